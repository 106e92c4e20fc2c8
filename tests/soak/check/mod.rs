//! Which promises a history breaks. Pure.

mod rest;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

pub use self::rest::unsettled;
use crate::history::{Entry, Event, Usage};

/// The wrong PINs in a row that lock one of the soak's tokens.
const PIN_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LostWrite,
    /// Data that is not the whole of one write that may have landed.
    Mixed,
    RolledBack,
    DeletedWithoutTombstone,
    PinSpent,
    NotConverged,
    NeedlessChange,
    Growth,
    Crash,
}

#[derive(Debug)]
pub struct Violation {
    pub kind: Kind,
    pub at: u64,
    pub what: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {} ms: {}", self.kind, self.at, self.what)
    }
}

type Finding = (Kind, String);

pub fn check(history: &[Entry]) -> Vec<Violation> {
    let mut values = values::Checker::new(history);
    let (mut first_rest, mut last_rest, mut first_usage) = (None, None, BTreeMap::new());
    let mut violations = Vec::new();
    for Entry { at, event } in history {
        let mut findings = values.see(*at, event);
        match event {
            Event::Rest(rest) => {
                let behind = unsettled(first_rest.get_or_insert(rest), rest);
                findings.extend(behind.into_iter().map(|what| (Kind::NotConverged, what)));
                findings.extend(rest::needless_restarts(rest));
                last_rest = Some(rest);
            }
            Event::Dump { serial, secrets } => {
                findings
                    .extend(last_rest.into_iter().flat_map(|rest| rest::differences(rest, serial, secrets)));
            }
            Event::Pins { token, wrong_in_a_row, .. } if *wrong_in_a_row >= PIN_TRIES => {
                findings.push((Kind::PinSpent, format!("{token} is locked")));
            }
            Event::Pins { token, is_member: true, rejected_ever: count @ 1.., .. } => {
                findings.push((Kind::PinSpent, format!("{token} was given {count} wrong PINs")));
            }
            Event::Usage { leader, of } => {
                findings.extend(
                    growth(first_usage.entry(leader).or_insert(of), of)
                        .into_iter()
                        .map(|what| (Kind::Growth, what)),
                );
            }
            Event::Crash { what } => findings.push((Kind::Crash, what.clone())),
            _ => {}
        }
        violations.extend(findings.into_iter().map(|(kind, what)| Violation { kind, at: *at, what }));
    }
    violations
}

/// The allowances are for the allocator's slack, idle connections and threads that linger.
pub fn growth(before: &BTreeMap<String, Usage>, after: &BTreeMap<String, Usage>) -> Vec<String> {
    let pairs = before.iter().filter_map(|(process, before)| Some((process, before, after.get(process)?)));
    let measures = pairs.flat_map(|(process, before, after)| {
        [
            (process, "KiB of memory", before.memory_kib, after.memory_kib, before.memory_kib / 4 + 8192),
            (process, "file descriptors", before.descriptors, after.descriptors, 8),
            (process, "tasks", before.tasks, after.tasks, 16),
        ]
    });
    measures
        .filter(|(_, _, before, after, allowance)| *after > before + allowance)
        .map(|(process, what, before, after, _)| format!("{process} went from {before} to {after} {what}"))
        .collect()
}

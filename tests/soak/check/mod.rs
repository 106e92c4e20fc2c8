//! Which promises a history breaks. Pure.

mod rest;
#[cfg(test)]
mod tests;
mod undo;
mod values;

use std::collections::{BTreeMap, BTreeSet};

pub use self::rest::unsettled;
use crate::history::{Entry, Event, Usage};

/// The wrong PINs in a row that lock one of the soak's tokens.
const PIN_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LostWrite,
    /// Data that is not the whole of one write that may have landed.
    Mixed,
    DeletedWithoutTombstone,
    MintedTwice,
    RolledBack,
    PinSpent,
    Trespass,
    NotOurs,
    Leak,
    NeedlessChange,
    NotConverged,
    /// One actor's failure restarted another.
    Spread,
    Growth,
    Crash,
    Unrecoverable,
}

impl Kind {
    /// Its number in docs/architecture.md.
    fn promise(self) -> u8 {
        match self {
            Self::LostWrite | Self::Mixed => 1,
            Self::DeletedWithoutTombstone | Self::MintedTwice => 2,
            Self::RolledBack => 3,
            Self::PinSpent => 4,
            Self::Trespass => 5,
            Self::NotOurs => 6,
            Self::Leak => 7,
            Self::NeedlessChange => 8,
            Self::NotConverged | Self::Spread | Self::Growth | Self::Crash => 9,
            Self::Unrecoverable => 10,
        }
    }
}

#[derive(Debug)]
pub struct Violation {
    pub kind: Kind,
    pub at: u64,
    pub what: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "promise {}, {:?} at {} ms: {}", self.kind.promise(), self.kind, self.at, self.what)
    }
}

type Finding = (Kind, String);

pub fn check(history: &[Entry]) -> Vec<Violation> {
    let mut values = values::Checker::new(history);
    let (mut first_rest, mut last_rest, mut first_usage) = (None, None, BTreeMap::new());
    let (mut violations, mut pin_rotations) = (Vec::new(), 0);
    // For each generator, the rotations that were asked for and the values that were seen.
    let mut generators = BTreeMap::<_, (usize, BTreeSet<_>)>::new();
    for (index, Entry { at, event }) in history.iter().enumerate() {
        let mut findings = values.see(*at, event);
        match event {
            Event::Rest(rest) => {
                let behind = unsettled(first_rest.get_or_insert(rest), rest);
                findings.extend(behind.into_iter().map(|what| (Kind::NotConverged, what)));
                findings.extend(rest::needless_restarts(rest));
                findings.extend(undo::losses(&history[..index], rest));
                last_rest = Some(rest);
            }
            Event::Dump { serial, secrets } => {
                findings
                    .extend(last_rest.into_iter().flat_map(|rest| rest::differences(rest, serial, secrets)));
            }
            Event::Pins { token, wrong_in_a_row, .. } if *wrong_in_a_row >= PIN_TRIES => {
                findings.push((Kind::PinSpent, format!("{token} is locked")));
            }
            Event::PinRotation => pin_rotations += 1,
            // A crash in the middle of a change of PIN can cost a try.
            Event::Pins { token, is_member: true, rejected_ever: count, .. } if *count > pin_rotations => {
                findings.push((Kind::PinSpent, format!("{token} was given {count} wrong PINs")));
            }
            Event::Usage { leader, of } => {
                findings.extend(
                    growth(first_usage.entry(leader).or_insert(of), of)
                        .into_iter()
                        .map(|what| (Kind::Growth, what)),
                );
            }
            Event::RotationAsked { name } => generators.entry(name).or_default().0 += 1,
            Event::Generated { name, value } => {
                let (asked, values) = generators.entry(name).or_default();
                if values.insert(value) && values.len() > *asked + 1 {
                    let what =
                        format!("{name} has had {} values, after {asked} requests to rotate", values.len());
                    findings.push((Kind::MintedTwice, what));
                }
            }
            Event::Trespass { what } => findings.push((Kind::Trespass, format!("the intruder: {what}"))),
            Event::Theirs { namespace, is_intact: false } => {
                findings.push((Kind::NotOurs, format!("someone else's Secret in {namespace} was changed")));
            }
            Event::Search { place, found } => {
                findings.extend(found.iter().map(|text| (Kind::Leak, format!("{text} is in {place}"))));
            }
            Event::Idle { writes, restarted } => {
                findings.extend(
                    writes.iter().map(|write| (Kind::NeedlessChange, format!("a write at rest: {write}"))),
                );
                findings.extend(
                    restarted.iter().map(|path| (Kind::Spread, format!("{path} restarted for its child"))),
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

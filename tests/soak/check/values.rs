//! Whether the writes explain each value, and each absence, that was seen.
//!
//! Each path is a register. A write takes effect at one moment between its start and its acknowledgement; one in
//! doubt does so a while later at most, or never.

use std::collections::{BTreeMap, HashMap};

use hsm_proto::Version;

use super::{Finding, Kind};
use crate::{
    history::{Entry, Event, Held, Outcome, Place, Reign, SecretState, Write},
    layout::{Data, Item},
};

/// Longer than a manager is frozen and a token's queue takes, together.
const DOUBT_MS: u64 = 120_000;

/// A write that was not refused.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub write: &'a Write,
    ended: u64,
}

impl Attempt<'_> {
    fn is_acknowledged(&self) -> bool {
        matches!(self.write.outcome, Outcome::Acknowledged(_))
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.ended + if self.is_acknowledged() { 0 } else { DOUBT_MS } < other.write.began
    }
}

/// What one Secret last held.
struct Last {
    state: SecretState,
    write: Option<u64>,
    exists: bool,
}

pub struct Checker<'a> {
    attempts: BTreeMap<Item, Vec<Attempt<'a>>>,
    /// Of each write, as acknowledged or as first seen.
    versions: HashMap<u64, Version>,
    secrets: BTreeMap<(Place, Item), Last>,
}

impl<'a> Checker<'a> {
    pub fn new(history: &'a [Entry]) -> Self {
        let (mut attempts, mut versions) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
        for Entry { at, event } in history {
            let Event::Write(write) = event else { continue };
            if let Outcome::Acknowledged(Some(version)) = write.outcome {
                versions.insert(write.id, version);
            }
            if !matches!(write.outcome, Outcome::Refused(_)) {
                attempts.entry(write.item).or_default().push(Attempt { write, ended: *at });
            }
        }
        Self { attempts, versions, secrets: BTreeMap::new() }
    }

    pub fn see(&mut self, at: u64, event: &Event) -> Vec<Finding> {
        let whole = |checker: &mut Self, who: &str, secrets: &BTreeMap<Item, Held>| {
            let read = |item| checker.read(who, item, secrets.get(&item), (at, at), None).err();
            Item::all().filter_map(read).collect()
        };
        match event {
            Event::Read { item, began, reign, value } => self
                .read("the API", *item, value.as_ref(), (*began, at), Some(*reign))
                .err()
                .into_iter()
                .collect(),
            Event::Secret { place, item, state } => self.secret(*place, *item, state.as_ref(), at),
            // One that did not settle may have been read only in part.
            Event::Rest(rest) if rest.troubles.is_empty() => whole(self, "the store at rest", &rest.stored),
            Event::Rewind => {
                self.secrets.clear();
                Vec::new()
            }
            Event::Dump { serial, secrets } => whole(self, serial, secrets),
            _ => Vec::new(),
        }
    }

    pub fn attempts(&self, item: Item) -> impl Iterator<Item = Attempt<'a>> + Clone {
        self.attempts.get(&item).into_iter().flatten().copied()
    }

    /// The write that put this data there.
    fn source(
        &mut self,
        who: &str,
        item: Item,
        data: &Data,
        version: Option<Version>,
        at: u64,
    ) -> Result<Attempt<'a>, Finding> {
        let id = item.write_of(data);
        let attempt =
            self.attempts(item).find(|attempt| Some(attempt.write.id) == id && attempt.write.began <= at);
        let attempt = attempt.ok_or_else(|| {
            let start: Vec<_> = data.iter().map(|(key, value)| format!("{key}={value:.20}")).collect();
            (Kind::Mixed, format!("{who} shows {item} as {start:?}, which no write stored"))
        })?;
        // A push may store the same data again.
        if let Some(version) = version.filter(|_| !item.is_pushed()) {
            let known = *self.versions.entry(attempt.write.id).or_insert(version);
            if known != version {
                let id = attempt.write.id;
                return Err((
                    Kind::Mixed,
                    format!("{who} shows write {id} of {item} as {version}, but it is {known}"),
                ));
            }
        }
        Ok(attempt)
    }

    /// With a `reign`, only the writes of that reign have to show.
    fn read(
        &mut self,
        who: &str,
        item: Item,
        value: Option<&Held>,
        (began, ended): (u64, u64),
        reign: Option<Reign>,
    ) -> Result<(), Finding> {
        let source =
            value.map(|held| self.source(who, item, &held.data, Some(held.version), ended)).transpose()?;
        // A push is acknowledged by Kubernetes, and reaches the store later.
        if item.is_pushed() && reign.is_some() {
            return Ok(());
        }
        let due = self.attempts(item).filter(|attempt| {
            attempt.is_acknowledged()
                && attempt.ended < began
                && reign.is_none_or(|reign| attempt.write.reign == reign)
        });
        let lost = match source {
            Some(source) => due
                .filter(|later| source.precedes(later) || self.is_older(source.write.id, later.write.id))
                .last(),
            None => due.filter(|put| !put.write.deletes && !self.may_be_deleted(item, put, ended)).last(),
        };
        lost.map_or(Ok(()), |lost| {
            let shown = source.map_or("nothing".into(), |source| format!("write {}", source.write.id));
            let (id, at) = (lost.write.id, lost.ended);
            Err((
                Kind::LostWrite,
                format!("{who} shows {shown} for {item}, but write {id} was acknowledged at {at} ms"),
            ))
        })
    }

    fn is_older(&self, write: u64, than: u64) -> bool {
        self.versions.get(&write).zip(self.versions.get(&than)).is_some_and(|(own, other)| own < other)
    }

    fn may_be_deleted(&self, item: Item, put: &Attempt, by: u64) -> bool {
        self.attempts(item)
            .any(|delete| delete.write.deletes && delete.write.began <= by && !delete.precedes(put))
    }

    fn secret(&mut self, place: Place, item: Item, state: Option<&SecretState>, at: u64) -> Vec<Finding> {
        let who = format!("{place:?} Secret");
        let (last, mut findings) = (self.secrets.remove(&(place, item)), Vec::new());
        let last_put =
            last.as_ref().and_then(|last| self.attempts(item).find(|put| Some(put.write.id) == last.write));
        // Another uid is a deletion that the watch missed.
        let is_gone = |last: &Last| last.exists && state.is_none_or(|state| state.uid != last.state.uid);
        if last.as_ref().is_some_and(is_gone)
            && !(item.follows_deletion() && last_put.is_none_or(|put| self.may_be_deleted(item, &put, at)))
        {
            findings.push((Kind::DeletedWithoutTombstone, format!("{who} {item} is gone")));
        }
        let Some(state) = state else {
            self.secrets.extend(last.map(|last| ((place, item), Last { exists: false, ..last })));
            return findings;
        };
        let put = self
            .source(&who, item, &state.data, state.version, at)
            .map_err(|finding| findings.push(finding))
            .ok();
        if let (Some(put), Some(last_put), Some(last)) = (put, last_put, &last) {
            let (id, last_id) = (put.write.id, last_put.write.id);
            if state.version < last.state.version || put.precedes(&last_put) || self.is_older(id, last_id) {
                findings
                    .push((Kind::RolledBack, format!("{who} {item} went from write {last_id} back to {id}")));
            }
            if item.is_quiet() && state.revision != last.state.revision {
                findings.push((Kind::NeedlessChange, format!("{who} {item} was written again")));
            }
        }
        let write = put.map(|put| put.write.id);
        self.secrets.insert((place, item), Last { state: state.clone(), write, exists: true });
        findings
    }
}

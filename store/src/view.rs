//! What the manager knows of a pool's tokens. Plain data.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_proto::{Origin, SecretPath, Seen, StoreId, Summary, TokenId};
use serde::{Deserialize, Serialize};

use super::resolve::{Coverage, Resolver};

pub type Serial = Arc<str>;

/// The catalog of a token that is admitted, open and answering.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Replica {
    /// None until it is set up.
    pub token_id: Option<TokenId>,
    /// Of the writes that begin on it. A copy of a token has the same id, and another origin.
    pub origin: Option<Origin>,
    pub store_id: Option<StoreId>,
    /// It holds every write that this covers, or a later one of the same path, unless it is damaged.
    pub seen: Seen,
    /// It has dropped the tombstones that this covers.
    pub horizon: Seen,
    pub damaged: bool,
    /// Old-layout entries that it cannot read for certain.
    pub doubtful: BTreeSet<String>,
    pub entries: BTreeMap<SecretPath, Summary>,
}

/// How far one member was when it was last seen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mark {
    pub seen: Seen,
    pub horizon: Seen,
    /// It was found to hold all that the Go operator wrote, which no version vector counts.
    pub agreed: bool,
    /// And there was some.
    pub holds_old: bool,
}

/// The part of the view that is persisted. The high-water mark is the join of the members' marks,
/// so forgetting a member gives up exactly what it alone held.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marks {
    pub store_id: StoreId,
    /// Never lowered, so that a new version outranks those of a forgotten token too.
    pub clock: u64,
    pub members: BTreeMap<Serial, Mark>,
}

impl Marks {
    pub fn new(store_id: StoreId) -> Self {
        Self { store_id, clock: 0, members: BTreeMap::new() }
    }

    pub fn high_water(&self) -> Seen {
        self.members.values().map(|mark| &mark.seen).collect()
    }

    pub fn has_agreed(&self, serial: &str) -> bool {
        self.members.get(serial).is_some_and(|mark| mark.agreed)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct View {
    pub replicas: BTreeMap<Serial, Replica>,
    pub marks: Marks,
    pub mirrors: bool,
    /// Every token has had its chance to open since the manager started.
    pub settled: bool,
    /// Go-written paths whose copies have been read and compared, and those that differed.
    pub compared: BTreeSet<SecretPath>,
    pub disputed: BTreeSet<SecretPath>,
}

impl View {
    pub fn new(marks: Marks) -> Self {
        let (replicas, compared, disputed) = Default::default();
        Self { replicas, marks, mirrors: true, settled: false, compared, disputed }
    }

    /// Every path that some replica has an entry for, in order.
    pub fn paths(&self) -> Vec<&SecretPath> {
        let mut paths: Vec<_> = self.replicas.values().flat_map(|replica| replica.entries.keys()).collect();
        // A stable sort merges the sorted runs.
        paths.sort();
        paths.dedup();
        paths
    }

    /// The paths but for those that every replica holds as `own` does, in order.
    pub fn paths_in_question<'a>(&'a self, own: &'a Replica) -> Vec<&'a SecretPath> {
        let mut paths = Vec::new();
        for other in self.replicas.values().filter(|other| !std::ptr::eq(*other, own)) {
            let (mut theirs, same_horizon) = (other.entries.iter().peekable(), other.horizon == own.horizon);
            for (path, held) in &own.entries {
                while let Some((lacking, _)) = theirs.next_if(|(next, _)| *next < path) {
                    paths.push(lacking);
                }
                let twin = theirs.next_if(|(next, _)| *next == path).map(|(_, entry)| entry.version);
                if twin != Some(held.version) || held.version.is_legacy() || !same_horizon {
                    paths.push(path);
                }
            }
            paths.extend(theirs.map(|(path, _)| path));
        }
        paths.sort();
        paths.dedup();
        paths
    }

    /// The pool has no history yet, so it takes on that of the first token to bring one.
    pub fn is_fresh(&self) -> bool {
        self.marks.members.values().all(|mark| mark.seen.is_empty() && !mark.holds_old)
            && self.replicas.values().all(|replica| replica.store_id.is_none() || replica.entries.is_empty())
    }

    /// Raises the marks to what the replicas show. While they are stale nothing is served from
    /// them, and a stranger that drops by must not leave a mark that only it can meet.
    pub fn raise_marks(&mut self) {
        let clocks = self.replicas.values().map(|replica| replica.seen.highest_clock());
        self.marks.clock = clocks.fold(self.marks.clock, u64::max);
        if self.mirrors && Resolver::new(self).coverage == Coverage::Stale {
            return;
        }
        for (serial, replica) in &self.replicas {
            let mark = self.marks.members.entry(serial.clone()).or_default();
            mark.seen.join(&replica.seen);
            mark.horizon.join(&replica.horizon);
        }
    }

    /// Notes that the mirror found nothing that this token lacks.
    pub fn note_agreement(&mut self, serial: &Serial) {
        let resolver = Resolver::new(self);
        let whole =
            self.settled && (resolver.coverage == Coverage::Whole || resolver.mirrors_the_damaged(serial));
        if let Some(replica) = self.replicas.get(serial).filter(|replica| whole && !replica.damaged) {
            let mark = self.marks.members.entry(serial.clone()).or_default();
            mark.agreed = true;
            mark.holds_old = replica.entries.values().any(|entry| entry.version.is_legacy());
        }
    }
}

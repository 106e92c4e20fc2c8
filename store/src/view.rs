//! What the manager knows of a pool's tokens. Plain data.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_proto::{Origin, SecretPath, StoreId, Summary, TokenId, Version, VersionVector};
use serde::{Deserialize, Serialize};

use super::{
    index::Index,
    old_layout::Comparisons,
    resolve::{Coverage, Resolver},
};

pub type Serial = Arc<str>;

/// The catalog of a token that is admitted, open and answering.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Catalog {
    /// None until it is set up.
    pub token_id: Option<TokenId>,
    /// Of the writes that begin on it. A copy of a token has the same id, and another origin.
    pub origin: Option<Origin>,
    pub store_id: Option<StoreId>,
    /// Its version vector. Unless damaged, it holds every write that this covers, or a later one of that path.
    pub seen: VersionVector,
    /// It has dropped the tombstones that this covers.
    pub horizon: VersionVector,
    pub damaged: bool,
    /// The number of its newest page. Each commit raises it.
    pub last_page: u64,
    /// That of its newest damaged page, where that is known.
    pub last_lost_page: Option<u64>,
    /// The damage is that it was put back from an older copy, so any of its entries may be outdated.
    pub rolled_back: bool,
    /// Old-layout entries that it cannot read for certain.
    pub doubtful: BTreeSet<String>,
    pub entries: BTreeMap<SecretPath, Summary>,
}

impl Catalog {
    /// It has seen this write and lost nothing, so only a later write or a purge can have taken it away.
    pub fn would_hold(&self, entry: &Summary) -> bool {
        !self.damaged && self.seen.covers(&entry.seen)
    }
}

/// How far one member was when it was last seen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HighWaterMark {
    pub seen: VersionVector,
    pub horizon: VersionVector,
    /// It was found to hold all that the Go operator wrote, which no version vector counts.
    pub agreed: bool,
    /// When it was found so, it did hold entries that the Go operator wrote.
    pub holds_old: bool,
    /// It only lets damage heal by itself, so nothing is lost if an earlier release drops it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// It may hold copies from a member that was forgotten at this clock, which no version vector counts yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count_at: Option<u64>,
}

/// What a token had seen when `page` was its newest. No later write is on that page, or on an older one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    page: u64,
    seen: VersionVector,
}

impl Checkpoint {
    fn includes_damage_of(&self, catalog: &Catalog) -> bool {
        !catalog.rolled_back
            && catalog.seen.covers(&self.seen)
            && catalog.last_lost_page.is_some_and(|lost| lost <= self.page)
    }
}

/// The part of the view that is persisted. The high-water mark is the join of the members' marks,
/// so forgetting a member gives up exactly what it alone held.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HighWaterMarks {
    pub store_id: StoreId,
    /// Never lowered, so that a new version outranks those of a forgotten token too.
    pub clock: u64,
    pub(crate) members: BTreeMap<Serial, HighWaterMark>,
}

impl HighWaterMarks {
    pub fn new(store_id: StoreId) -> Self {
        Self { store_id, clock: 0, members: BTreeMap::new() }
    }

    pub fn high_water(&self) -> VersionVector {
        self.members.values().map(|mark| &mark.seen).collect()
    }

    pub fn has_copies_to_count(&self) -> bool {
        self.members.values().any(|mark| mark.count_at.is_some())
    }

    pub fn has_agreed(&self, serial: &str) -> bool {
        self.members.get(serial).is_some_and(|mark| mark.agreed)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct View {
    pub catalogs: BTreeMap<Serial, Catalog>,
    pub marks: HighWaterMarks,
    pub mirrors: bool,
    /// Every token has had its chance to open since the manager started.
    pub started: bool,
    pub comparisons: Comparisons,
    pub index: Index,
}

impl View {
    pub fn new(marks: HighWaterMarks) -> Self {
        Self {
            catalogs: BTreeMap::new(),
            marks,
            mirrors: true,
            started: false,
            comparisons: Comparisons::default(),
            index: Index::default(),
        }
    }

    /// What that token holds at the path.
    pub fn entry(&self, serial: &str, path: &SecretPath) -> Option<&Summary> {
        self.catalogs.get(serial)?.entries.get(path)
    }

    /// Whether that token holds this version of the path, or a later one.
    pub fn holds(&self, serial: &str, path: &SecretPath, version: Version) -> bool {
        self.entry(serial, path).is_some_and(|held| held.version >= version)
    }

    /// Every path that some catalog has an entry for, in order.
    pub fn paths(&self) -> Vec<&SecretPath> {
        let mut paths: Vec<_> = self.catalogs.values().flat_map(|catalog| catalog.entries.keys()).collect();
        // A stable sort merges the sorted runs.
        paths.sort();
        paths.dedup();
        paths
    }

    /// The path as some catalog has it already, so that its text is in memory once.
    pub fn shared(&self, path: &SecretPath) -> SecretPath {
        let known = self.catalogs.values().find_map(|catalog| catalog.entries.get_key_value(path));
        known.map_or(path, |(known, _)| known).clone()
    }

    /// The pool has no history yet, so it takes on that of the first token to bring one.
    pub fn is_fresh(&self) -> bool {
        self.marks.members.values().all(|mark| mark.seen.is_empty() && !mark.holds_old)
            && self.catalogs.values().all(|catalog| catalog.store_id.is_none() || catalog.entries.is_empty())
    }

    /// Raises the marks to what the catalogs show. While they are stale nothing is served from
    /// them, and an unrelated token that is attached briefly must not leave a mark that only it can meet.
    pub fn raise_marks(&mut self) {
        let clocks = self.catalogs.values().map(|catalog| catalog.seen.highest_clock());
        self.marks.clock = clocks.fold(self.marks.clock, u64::max);
        if !self.mirrors || Resolver::new(self).coverage != Coverage::Stale {
            for (serial, catalog) in &self.catalogs {
                let mark = self.marks.members.entry(serial.clone()).or_default();
                mark.seen.join(&catalog.seen);
                mark.horizon.join(&catalog.horizon);
            }
        }
        self.move_checkpoints();
    }

    /// A sound token's is where it last had a mirror. A damaged one's is the first that includes the damage.
    fn move_checkpoints(&mut self) {
        for (serial, catalog) in &self.catalogs {
            let Some(HighWaterMark { checkpoint, .. }) = self.marks.members.get_mut(serial) else { continue };
            let is_mirror = |(other, it): (&Serial, &Catalog)| {
                other != serial && !it.damaged && it.seen.covers(&catalog.seen)
            };
            let moves = match catalog.damaged {
                true => !checkpoint.as_ref().is_some_and(|it| it.includes_damage_of(catalog)),
                false => self.catalogs.iter().any(is_mirror),
            };
            if moves {
                *checkpoint = Some(Checkpoint { page: catalog.last_page, seen: catalog.seen.clone() });
            }
        }
    }

    /// The writes that may be on the damaged pages of this catalog.
    pub fn at_risk(&self, serial: &str, damaged: &Catalog) -> VersionVector {
        let checkpoint = self.marks.members.get(serial).and_then(|mark| mark.checkpoint.as_ref());
        let seen =
            checkpoint.filter(|it| it.includes_damage_of(damaged)).map_or(&damaged.seen, |it| &it.seen);
        [seen, &self.claim_for_copies(serial, damaged)].into_iter().collect()
    }

    /// Notes that the mirror found nothing that this token lacks.
    pub fn note_agreement(&mut self, serial: &Serial) {
        let resolver = Resolver::new(self);
        let whole =
            self.started && (resolver.coverage == Coverage::Whole || resolver.mirrors_the_damaged(serial));
        if whole && self.catalogs.get(serial).is_some_and(|catalog| !catalog.damaged) {
            let mark = self.marks.members.entry(serial.clone()).or_default();
            mark.agreed = true;
            mark.holds_old = self.index.token(serial).go_versions > 0;
        }
    }
}

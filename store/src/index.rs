//! What follows from the catalogs, kept up path by path so that no write has to walk them. Pure.

use std::collections::{BTreeMap, BTreeSet};

use hsm_proto::{SecretPath, Summary};

use super::{
    old_layout::identifies_value,
    resolve::Resolver,
    view::{Serial, View},
};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct NamespaceTally {
    pub paths: usize,
    /// Of the newest records, tombstones too.
    pub bytes: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TokenTally {
    pub secrets: usize,
    pub old_layout_secrets: usize,
    /// Tombstones too.
    pub old_layout_entries: usize,
    pub go_versions: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Index {
    /// On every other path the tokens are known to agree.
    pub in_question: BTreeSet<SecretPath>,
    /// Where the losers of concurrent writes are kept.
    pub conflicts: BTreeSet<SecretPath>,
    pub secrets: usize,
    pub tombstones: usize,
    /// Secrets whose newest version is on one token only.
    pub single_copy: usize,
    namespaces: BTreeMap<String, NamespaceTally>,
    tokens: BTreeMap<Serial, TokenTally>,
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    In,
    Out,
}

impl Index {
    pub fn namespace(&self, name: &str) -> NamespaceTally {
        self.namespaces.get(name).copied().unwrap_or_default()
    }

    pub fn token(&self, serial: &str) -> TokenTally {
        self.tokens.get(serial).copied().unwrap_or_default()
    }

    /// Adds all that one path contributes, or takes it away.
    fn count(&mut self, resolver: &Resolver, path: &SecretPath, count: Count) {
        let step = |tally: &mut usize, by: usize| {
            *tally = if count == Count::In { *tally + by } else { tally.saturating_sub(by) };
        };
        let list = |set: &mut BTreeSet<SecretPath>, belongs: bool| match belongs && count == Count::In {
            true => set.insert(path.clone()),
            false => set.remove(path),
        };
        let mut is_held = false;
        for (serial, catalog) in &resolver.view.catalogs {
            let tally = self.tokens.entry(serial.clone()).or_default();
            let Some(entry) = catalog.entries.get(path) else { continue };
            is_held = true;
            step(&mut tally.secrets, (!entry.deleted).into());
            step(&mut tally.old_layout_secrets, (entry.old_layout && !entry.deleted).into());
            step(&mut tally.old_layout_entries, entry.old_layout.into());
            step(&mut tally.go_versions, entry.version.is_legacy().into());
        }
        let votes: Vec<_> = resolver.votes(path).map(|(_, entry)| entry).collect();
        let Some(best) = votes.iter().max_by_key(|entry| entry.version) else {
            list(&mut self.in_question, is_held);
            return;
        };
        let equal = votes.iter().filter(|entry| entry.version == best.version).count();
        let is_doubted =
            !identifies_value(best.version) && resolver.doubt_about_go_copies(path, best).is_some();
        list(&mut self.in_question, equal < resolver.view.catalogs.len() || is_doubted);
        list(&mut self.conflicts, path.is_conflict() && !path.is_sealing_key() && !best.deleted);
        let copies = if identifies_value(best.version) { equal } else { votes.len() };
        step(if best.deleted { &mut self.tombstones } else { &mut self.secrets }, 1);
        step(&mut self.single_copy, (!best.deleted && copies == 1).into());
        if let Some(name) = path.namespace() {
            let tally = self.namespaces.entry(name.into()).or_default();
            step(&mut tally.paths, 1);
            step(&mut tally.bytes, best.size as usize);
            if tally.paths == 0 {
                self.namespaces.remove(name);
            }
        }
    }
}

impl View {
    /// Walks every path. It must follow any change of the tokens, their purge horizons, their agreement or the comparisons.
    pub fn reindex(&mut self) {
        let tokens = self.catalogs.keys().map(|serial| (serial.clone(), TokenTally::default())).collect();
        let mut index = Index { tokens, ..Index::default() };
        let resolver = Resolver::new(self);
        self.paths().into_iter().for_each(|path| index.count(&resolver, path, Count::In));
        self.index = index;
    }

    /// Changes one entry of a token's catalog. `None` removes it.
    pub fn amend(&mut self, serial: &str, path: &SecretPath, entry: Option<Summary>) {
        let mut index = std::mem::take(&mut self.index);
        index.count(&Resolver::new(self), path, Count::Out);
        let path = self.shared(path);
        if let Some(catalog) = self.catalogs.get_mut(serial) {
            entry.iter().for_each(|entry| self.comparisons.note_entry(&path, entry));
            match entry {
                Some(entry) => catalog.entries.insert(path.clone(), entry),
                None => catalog.entries.remove(&path),
            };
        }
        index.count(&Resolver::new(self), &path, Count::In);
        self.index = index;
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Origin, StoreId, Version, VersionVector};

    use super::*;
    use crate::{
        mirror_plan,
        view::{Catalog, HighWaterMarks},
    };

    const SERIALS: [&str; 3] = ["a", "b", "c"];

    fn view() -> View {
        let mut view = View { started: true, ..View::new(HighWaterMarks::new(StoreId([1; 16]))) };
        view.catalogs = SERIALS.map(|serial| (serial.into(), Catalog::default())).into();
        view.reindex();
        view
    }

    /// Clock 0 is what the Go operator wrote.
    fn entry(clock: u64, deleted: bool) -> Summary {
        let seen = VersionVector::from(Vec::from_iter((clock > 0).then_some((Origin(1), clock))));
        Summary {
            version: Version { clock, write_id: 1 },
            seen,
            deleted,
            size: 10 + clock as u32,
            old_layout: clock == 0,
        }
    }

    #[test]
    fn amendments_keep_it_as_a_walk_would_make_it_and_it_hides_nothing_from_a_plan() {
        let paths = ["ns/a/x", "ns/a/y", "ns/b/x", "_conflicts/x/1", "x"]
            .map(|path| path.parse::<SecretPath>().unwrap());
        for seed in 0..200 {
            let (mut view, mut random) = (view(), fastrand::Rng::with_seed(seed));
            for _ in 0..60 {
                let (serial, path) = (SERIALS[random.usize(..3)], &paths[random.usize(..paths.len())]);
                let entry = Some(entry(random.u64(..3), random.u8(..4) == 0)).filter(|_| random.u8(..5) > 0);
                match random.u8(..20) {
                    0 => view.catalogs.get_mut(serial).unwrap().horizon.note(Origin(1), random.u64(1..3)),
                    1 => view.marks.members.entry(serial.into()).or_default().agreed = true,
                    2..5 => view.comparisons.record(path.clone(), random.bool()),
                    step => {
                        let serials = if step < 10 { &SERIALS[..] } else { &[serial] };
                        serials.iter().for_each(|serial| view.amend(serial, path, entry.clone()));
                        let mut walked = view.clone();
                        walked.reindex();
                        assert_eq!(view.index, walked.index, "seed {seed}");
                        walked.index.in_question = view.paths().into_iter().cloned().collect();
                        let plan = |view| mirror_plan::plan(view, &serial.into());
                        assert_eq!(plan(&view), plan(&walked), "seed {seed}");
                        continue;
                    }
                }
                view.reindex();
            }
        }
    }

    #[test]
    fn one_write_puts_one_path_in_question_until_it_is_mirrored() {
        let (mut view, path) =
            (view(), |number: usize| format!("ns/a/s{number}").parse::<SecretPath>().unwrap());
        for number in 0..1000 {
            SERIALS.iter().for_each(|serial| view.amend(serial, &path(number), Some(entry(1, false))));
        }
        for (serial, in_question) in SERIALS.into_iter().zip([1, 1, 0]) {
            view.amend(serial, &path(7), Some(entry(2, false)));
            assert_eq!(view.index.in_question.len(), in_question);
        }
        assert_eq!(view.index.namespace("a"), NamespaceTally { paths: 1000, bytes: 11_001 });
    }
}

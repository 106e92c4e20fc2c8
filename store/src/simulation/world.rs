//! Tokens as plain maps, driven by the real resolver and plans.

use std::collections::{BTreeMap, BTreeSet};

use hsm_proto::{Destroyed, SecretPath, StoreId, Summary, TokenId, Version, VersionVector};

use crate::{
    Expected, PathState, Serial, Write,
    mirror_plan::{self, Copy, Step},
    resolve::Resolver,
    view::{Catalog, HighWaterMarks, View},
    write_plan,
};

const STORE: StoreId = StoreId([7; 16]);

pub struct Token {
    pub catalog: Catalog,
    pub plugged: bool,
    /// Every write that has ever been on it.
    pub has_held: BTreeSet<Version>,
    /// Copies that it lost before its vector counted them.
    lost_uncounted: BTreeSet<Version>,
    /// Those of them that it had lost by the time a member was forgotten, which may have been the last to hold them.
    pub given_up: BTreeSet<Version>,
    /// The earlier versions that it keeps.
    pub history: BTreeMap<SecretPath, BTreeSet<Version>>,
    /// Each entry has a page of its own.
    pub pages: BTreeMap<SecretPath, u64>,
}

impl Token {
    pub fn lose_page_of(&mut self, path: &SecretPath) {
        if let Some(lost) = self.catalog.entries.remove(path) {
            if !self.catalog.seen.covers(&lost.seen) {
                self.lost_uncounted.insert(lost.version);
            }
            let earlier = self.catalog.last_lost_page.filter(|_| self.catalog.damaged);
            self.catalog.last_lost_page = earlier.max(self.pages.remove(path));
            self.catalog.damaged = true;
        }
    }
}

/// What really happened, which the plans cannot see. A version stands for its value.
pub struct Fact {
    pub path: SecretPath,
    pub deleted: bool,
    /// The writes that its writer knowingly replaced, directly or not.
    pub replaces: BTreeSet<Version>,
    /// What its record orders destroyed.
    pub destroyed: Destroyed,
}

pub struct World {
    pub tokens: BTreeMap<Serial, Token>,
    pub marks: HighWaterMarks,
    pub saved_marks: HighWaterMarks,
    pub now: u64,
    pub facts: BTreeMap<Version, Fact>,
    /// For each path, the highest version acknowledged or served since the last accepted loss.
    pub promised: BTreeMap<SecretPath, Version>,
    /// What the next write destroys.
    pub destroying: Destroyed,
    made: u8,
}

impl World {
    pub fn new(tokens: usize) -> Self {
        let marks = HighWaterMarks::new(STORE);
        let (facts, promised) = Default::default();
        let mut world = Self {
            tokens: BTreeMap::new(),
            saved_marks: marks.clone(),
            marks,
            now: 1000,
            facts,
            promised,
            destroying: Destroyed::default(),
            made: 0,
        };
        (0..tokens).for_each(|_| world.add_blank());
        world
    }

    pub fn add_blank(&mut self) {
        self.made += 1;
        let token_id = Some(TokenId([self.made; 16]));
        let catalog = Catalog {
            token_id,
            origin: token_id.map(TokenId::origin),
            store_id: Some(STORE),
            ..Catalog::default()
        };
        self.tokens.insert(
            format!("t{}", self.made).into(),
            Token {
                catalog,
                plugged: true,
                has_held: BTreeSet::new(),
                lost_uncounted: BTreeSet::new(),
                given_up: BTreeSet::new(),
                history: BTreeMap::new(),
                pages: BTreeMap::new(),
            },
        );
    }

    /// What a manager sees now.
    pub fn view(&mut self) -> View {
        let mut view = View { started: true, ..View::new(self.marks.clone()) };
        let plugged = self.tokens.iter().filter(|(_, token)| token.plugged);
        view.catalogs = plugged.map(|(serial, token)| (serial.clone(), token.catalog.clone())).collect();
        view.reindex();
        view.raise_marks();
        self.marks = view.marks.clone();
        view
    }

    fn store(&mut self, serial: &Serial, path: &SecretPath, entry: Summary) {
        let token = self.tokens.get_mut(serial).unwrap();
        token.has_held.insert(entry.version);
        token.catalog.last_page += 1;
        token.pages.insert(path.clone(), token.catalog.last_page);
        let replaced = token.catalog.entries.insert(path.clone(), entry.clone());
        let history = token.history.entry(path.clone()).or_default();
        history.extend(replaced.iter().map(|replaced| replaced.version));
        if let Some(fact) = self.facts.get(&entry.version) {
            history.retain(|version| !fact.destroyed.covers(*version));
        }
        assert!(
            replaced.is_none_or(|replaced| replaced.version <= entry.version),
            "a plan went back in time"
        );
    }

    fn originate(
        &mut self,
        serial: &Serial,
        path: &SecretPath,
        deleted: bool,
        replaced: Option<Version>,
        mut seen: VersionVector,
        above: u64,
    ) -> Version {
        // Not random, so that a seed repeats exactly.
        let version =
            Version { write_id: self.facts.len() as u64, ..Version::mint(above, self.now).unwrap() };
        let Token { catalog, has_held, .. } = self.tokens.get_mut(serial).unwrap();
        // Whoever writes a path on a damaged token means to replace what the token held there.
        let is_damaged = catalog.damaged;
        let unreadable = has_held.iter().filter(|held| is_damaged && self.facts[held].path == *path);
        let origin = catalog.origin.unwrap();
        seen.note(origin, version.clock);
        catalog.seen.note(origin, version.clock);
        let replaces = replaced
            .iter()
            .chain(unreadable)
            .flat_map(|replaced| self.facts[replaced].replaces.iter().chain([replaced]))
            .copied()
            .collect();
        let mut destroyed = std::mem::take(&mut self.destroying);
        replaced.iter().for_each(|replaced| destroyed.join(&self.facts[replaced].destroyed));
        self.facts.insert(version, Fact { path: path.clone(), deleted, replaces, destroyed });
        self.store(serial, path, Summary { version, seen, deleted, size: 1, old_layout: false });
        version
    }

    /// Through the manager. `skip` origins fail before one takes it.
    pub fn write(&mut self, path: &SecretPath, deleted: bool, blind: bool, skip: usize) {
        let view = self.view();
        let resolver = Resolver::new(&view);
        let expected = match resolver.resolve(path) {
            _ if blind => Expected::Anything,
            PathState::Present(version) => Expected::Version(version),
            _ => Expected::Absent,
        };
        let Ok(route) = write_plan::route(&resolver, &Write::new(path.clone(), expected, None), 1) else {
            return;
        };
        let origin = &route.origins[skip % route.origins.len()];
        // Where no entry counts, the writer was told of those that predate a purge.
        let held =
            view.catalogs.values().filter_map(|catalog| Some(catalog.entries.get(path)?.version)).max();
        let replaced = resolver.best(path).map(|best| best.version).or(held);
        let version = self.originate(origin, path, deleted, replaced, route.replaces, route.above);
        let own = VersionVector::from(vec![(view.catalogs[origin].origin.unwrap(), version.clock)]);
        self.marks.members.entry(origin.clone()).or_default().seen.join(&own);
        self.marks.clock = version.clock;
        let promised = self.promised.entry(path.clone()).or_insert(version);
        *promised = version.max(*promised);
    }

    /// With `hsm-operator token`, on a token that the manager does not see.
    pub fn write_offline(&mut self, serial: &Serial, path: &SecretPath, deleted: bool) {
        let catalog = &self.tokens[serial].catalog;
        let held = catalog.entries.get(path).cloned();
        let clocks = catalog.entries.values().map(|entry| entry.version.clock);
        let above = clocks.fold(catalog.seen.highest_clock().max(catalog.horizon.highest_clock()), u64::max);
        self.originate(
            serial,
            path,
            deleted,
            held.as_ref().map(|held| held.version),
            held.map(|held| held.seen).unwrap_or_default(),
            above,
        );
    }

    /// One step of one mirror, cut off after `limit` copies. Says whether there was one to take.
    pub fn mirror(&mut self, serial: &Serial, limit: usize) -> bool {
        let mut view = self.view();
        let plan = mirror_plan::plan(&view, serial);
        match plan.step {
            Step::Idle => {
                view.note_counted(serial);
                if plan.is_in_sync() {
                    view.note_agreement(serial);
                }
                // New marks wake the other mirrors.
                return std::mem::replace(&mut self.marks, view.marks) != self.marks;
            }
            Step::Copy { copies, caught_up } => {
                if self.pass_on_destroy(&view, serial, &copies) {
                    return true;
                }
                for copy in copies.iter().take(limit) {
                    let missed = self
                        .shown(&copy.path, &copy.sources)
                        .into_iter()
                        .filter(|it| Some(*it) > copy.replaces);
                    self.tokens
                        .get_mut(serial)
                        .unwrap()
                        .history
                        .entry(copy.path.clone())
                        .or_default()
                        .extend(missed);
                    if let Some(place) = &copy.keep_at {
                        self.store(serial, place, view.catalogs[serial].entries[&copy.path].clone());
                    }
                    self.store(
                        serial,
                        &copy.path,
                        view.catalogs[&copy.sources[0]].entries[&copy.path].clone(),
                    );
                }
                if let Some(seen) = caught_up.filter(|_| copies.len() <= limit) {
                    self.tokens.get_mut(serial).unwrap().catalog.seen.join(&seen);
                }
            }
            Step::Count(claim) => self.tokens.get_mut(serial).unwrap().catalog.seen.join(&claim),
            Step::DropDamage => self.tokens.get_mut(serial).unwrap().catalog.damaged = false,
            Step::Purge(horizon) => self.purge(serial, &horizon),
        }
        true
    }

    /// The history of a path, as the tokens that hold its current version give it.
    pub fn shown(&self, path: &SecretPath, holders: &[Serial]) -> BTreeSet<Version> {
        holders.iter().filter_map(|serial| self.tokens[serial].history.get(path)).flatten().copied().collect()
    }

    /// Says whether a copy would have dropped an order to destroy, for which its winner is written again.
    fn pass_on_destroy(&mut self, view: &View, serial: &Serial, copies: &[Copy]) -> bool {
        let dropping = copies.iter().find_map(|copy| {
            let (loser, winner) =
                (view.entry(serial, &copy.path)?, view.entry(&copy.sources[0], &copy.path)?);
            let [order, carried] =
                [loser, winner].map(|entry| Some(self.facts.get(&entry.version)?.destroyed.clone()));
            let is_dropped = !winner.seen.covers(&loser.seen) && !carried?.includes(order.as_ref()?);
            is_dropped.then(|| (&copy.path, winner.deleted, order.unwrap()))
        });
        let Some((path, deleted, order)) = dropping else { return false };
        self.destroying = order;
        self.write(path, deleted, true, 0);
        self.destroying = Destroyed::default();
        true
    }

    pub fn purge(&mut self, serial: &Serial, horizon: &VersionVector) {
        let Token { catalog, history, .. } = self.tokens.get_mut(serial).unwrap();
        for (path, _) in
            catalog.entries.extract_if(.., |_, entry| entry.deleted && horizon.covers(&entry.seen))
        {
            history.remove(&path);
        }
        catalog.horizon.join(horizon);
    }

    pub fn mirror_until_idle(&mut self) {
        let serials: Vec<_> = self.tokens.keys().cloned().collect();
        let busy =
            |world: &mut Self| serials.iter().filter(|serial| world.mirror(serial, usize::MAX)).count() > 0;
        assert!((0..20).any(|_| !busy(self)), "the mirrors never come to rest");
    }

    /// An administrator accepts the loss of what only this member held.
    pub fn forget(&mut self, serial: &Serial) -> Token {
        let mut view = self.view();
        view.forget(serial);
        self.marks = view.marks;
        self.saved_marks = self.marks.clone();
        for token in self.tokens.values_mut() {
            token.given_up.extend(&token.lost_uncounted);
        }
        self.promised.clear();
        self.tokens.remove(serial).unwrap()
    }
}

//! The handle to a pool's store, and how the tokens' catalogs flow into it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hsm_proto::{
    Retention, SecretPath, StoreId, TokenId, VersionVector, is_far_ahead, now_millis,
    wire::agent_v1::{TokenState, TokenStatus},
};
use hsm_supervisor::{Address, Signal, Subscription, Tick, Waker};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::{
    in_flight::Room,
    queue::Queued,
    recent::Recent,
    resolve::{Resolver, Unknown},
    view::{Catalog, HighWaterMarks, Serial, View},
};
use crate::agent::{Agent, CatalogUpdate};

/// What the pool allows of the token under one serial.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Admission {
    pub bound_to: Option<TokenId>,
    /// Its secrets may be merged in, should they be another store's.
    pub may_merge: bool,
}

/// Whether the store uses a token, or why not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acceptance {
    Closed,
    Serving,
    /// It is not the token that was admitted under this serial.
    Replaced,
    /// It holds this many entries of another store.
    Foreign(usize),
    /// It was written to under a clock that is absurdly far ahead, which must not spread to the others.
    ClockAhead,
}

/// How to reach a serving token, and how its mirror is doing.
pub(super) struct Connection {
    pub agent: Agent,
    pub revision: u64,
    pub capacity: Option<u64>,
    /// Writes do not wait for it, or begin on it, until it has caught up.
    pub slow: bool,
    pub mirror_error: Option<String>,
    pub last_copy: Option<(Serial, Timestamp)>,
}

pub(super) struct State {
    pub view: View,
    pub connections: BTreeMap<Serial, Connection>,
    pub min_copies: usize,
    pub retention: Retention,
    /// The tokens that the pool has admitted, whether or not they ever opened.
    pub admitted: BTreeSet<Serial>,
    /// The high-water mark that a restart would find.
    pub saved_high_water: VersionVector,
    pub awaits_save: bool,
    /// It holds nothing of a path since that last changed in a catalog.
    pub recent: Mutex<Recent>,
    closing: bool,
}

pub(super) struct Inner {
    pub state: RwLock<State>,
    pub paths: Signal<SecretPath>,
    pub anything: Signal<()>,
    pub tick: Tick,
    pub writer: Address<Queued>,
    pub reads: Room,
    pub writes: Room,
}

/// Lookups answer from memory; only reads and writes reach an agent. Cloning is cheap.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Inner>);

impl Store {
    pub fn new(marks: HighWaterMarks) -> Self {
        let state = State {
            saved_high_water: marks.high_water(),
            awaits_save: false,
            admitted: BTreeSet::new(),
            view: View::new(marks),
            connections: BTreeMap::new(),
            min_copies: 1,
            retention: Retention::default(),
            recent: Mutex::default(),
            closing: false,
        };
        let (paths, anything, tick, writer) = Default::default();
        let (reads, writes) = (Room::for_reads(), Room::for_writes());
        Self(Arc::new(Inner { state: RwLock::new(state), paths, anything, tick, writer, reads, writes }))
    }

    pub fn id(&self) -> StoreId {
        self.0.state.read().view.marks.store_id
    }

    /// Where writes wait for the owner of the [`WriteQueue`](crate::WriteQueue).
    pub fn writer(&self) -> &Address<Queued> {
        &self.0.writer
    }

    /// The tokens that are admitted, open and answering.
    pub fn serving(&self) -> BTreeSet<Serial> {
        self.0.state.read().connections.keys().cloned().collect()
    }

    /// Why no path at all can be answered for.
    pub fn outage(&self) -> Option<Unknown> {
        Resolver::new(&self.0.state.read().view).outage()
    }

    /// Wakes when this path, or the store as a whole, may answer otherwise.
    pub fn subscribe(&self, path: SecretPath, waker: Waker) -> Subscription {
        self.0.paths.subscribe(path, waker)
    }

    pub fn subscribe_all(&self, waker: Waker) -> Subscription {
        self.0.anything.subscribe_all(waker)
    }

    pub fn has_started(&self) -> bool {
        self.0.state.read().view.started
    }

    /// Every token has had its chance to open.
    pub fn finish_start(&self) {
        if !self.has_started() {
            self.change_everything(|state| state.view.started = !state.closing);
        }
    }

    /// The pool is stopping. As during a start, the lack of tokens is then no outage to report.
    pub fn close(&self) {
        let mut state = self.0.state.write();
        state.closing = true;
        state.view.started = false;
        drop(state);
        self.0.tick.tick();
    }

    pub fn configure(&self, mirrors: bool, min_copies: usize, retention: Retention) {
        self.0.state.write().min_copies = min_copies;
        self.0.state.write().retention = retention;
        if self.0.state.read().view.mirrors != mirrors {
            self.change_everything(|state| state.view.mirrors = mirrors);
        }
    }

    pub(super) fn change_everything(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.write();
        change(&mut state);
        state.recent = Mutex::default();
        state.view.reindex();
        state.view.raise_marks();
        drop(state);
        self.0.paths.notify_everyone();
        self.announce();
    }

    pub(super) fn announce(&self) {
        self.0.anything.notify_everyone();
        self.0.tick.tick();
    }

    /// Waits until `look` finds something, for at most `limit`. A closed store never opens again, so that
    /// ends the wait: a request may be holding up others, which the pool's next life could serve.
    pub(super) async fn wait_for<T>(
        &self,
        limit: Duration,
        mut look: impl FnMut(&State) -> Option<T>,
    ) -> Option<T> {
        let found_or_closed = || {
            let state = self.0.state.read();
            let found = look(&state);
            (found.is_some() || state.closing).then_some(found)
        };
        self.0.tick.wait_for(limit, found_or_closed).await.flatten()
    }

    /// The token is out of reach, or no longer to be used.
    pub fn withdraw(&self, serial: &Serial) {
        // An actor that planned just before the close would still write what it saw after.
        let is_serving = |state: &State| !state.closing && state.connections.contains_key(serial);
        if is_serving(&self.0.state.read()) {
            self.change_everything(|state| {
                state.connections.remove(serial);
                state.view.catalogs.remove(serial);
            });
        }
    }

    /// Takes in one update of a token's catalog. `None` asks for the whole catalog, because this
    /// update amends one that was not kept.
    pub fn observe(
        &self,
        serial: &Serial,
        agent: &Agent,
        update: CatalogUpdate,
        admission: Admission,
    ) -> Option<Acceptance> {
        let CatalogUpdate { revision, status, whole, entries, removed } = update;
        let mut catalog = catalog_of(&status);
        let mut state = self.0.state.write();
        let known = state.connections.contains_key(serial);
        let other_store = catalog.store_id.filter(|id| *id != state.view.marks.store_id);
        let has_history = !entries.is_empty() || !catalog.seen.is_empty();
        let clock =
            entries.iter().map(|(_, entry)| entry.version.clock).fold(catalog.seen.highest_clock(), u64::max);
        let acceptance = if status.state() != TokenState::Open {
            Acceptance::Closed
        } else if admission.bound_to.is_some_and(|bound| catalog.token_id != Some(bound)) {
            Acceptance::Replaced
        } else if !known && !whole {
            return None;
        } else if !known
            && is_far_ahead(clock, now_millis().max(state.view.marks.clock))
            && !state.view.is_fresh()
        {
            Acceptance::ClockAhead
        } else if let Some(id) = other_store.filter(|_| !known && has_history && state.view.is_fresh()) {
            state.view.marks.store_id = id;
            Acceptance::Serving
        } else if other_store.is_some() && whole && !entries.is_empty() && !admission.may_merge {
            Acceptance::Foreign(entries.len())
        } else {
            Acceptance::Serving
        };
        if acceptance != Acceptance::Serving {
            drop(state);
            self.withdraw(serial);
            return Some(acceptance);
        }

        let coverage = Resolver::new(&state.view).coverage;
        let previous = state.view.catalogs.remove(serial).unwrap_or_default();
        let same_doubts = (previous.damaged, &previous.doubtful, &previous.horizon)
            == (catalog.damaged, &catalog.doubtful, &catalog.horizon);
        let view = &mut state.view;
        // A restored record may be ahead of every token's own clock.
        view.marks.clock = view.marks.clock.max(clock);
        let mut touched = Vec::new();
        if whole {
            view.comparisons.repeat_all();
            entries.iter().for_each(|(path, entry)| view.comparisons.note_entry(path, entry));
            catalog.entries = entries.into_iter().map(|(path, entry)| (view.shared(&path), entry)).collect();
            view.catalogs.insert(serial.clone(), catalog);
            view.reindex();
        } else {
            let has_purged = previous.horizon != catalog.horizon;
            view.catalogs.insert(serial.clone(), Catalog { entries: previous.entries, ..catalog });
            if has_purged {
                view.reindex();
            }
            let removed = removed.into_iter().map(|path| (path, None));
            for (path, entry) in removed.chain(entries.into_iter().map(|(path, entry)| (path, Some(entry)))) {
                view.amend(serial, &path, entry);
                touched.push(path);
            }
        }
        touched.iter().for_each(|path| state.recent.get_mut().forget(path));
        if whole {
            state.recent = Mutex::default();
        }
        state.view.raise_marks();
        state.note_connection(serial, agent, revision, &status);
        let everything = whole || !same_doubts || Resolver::new(&state.view).coverage != coverage;
        drop(state);

        if everything {
            self.0.paths.notify_everyone();
        } else {
            touched.iter().for_each(|path| self.0.paths.notify(path));
        }
        self.announce();
        Some(Acceptance::Serving)
    }
}

impl State {
    /// A token that is out of reach counts as slow.
    pub fn is_slow(&self, serial: &str) -> bool {
        self.connections.get(serial).is_none_or(|connection| connection.slow)
    }

    /// The token is serving, and no failure of its mirror is on record.
    pub fn is_mirroring(&self, serial: &str) -> bool {
        self.connections.get(serial).is_some_and(|connection| connection.mirror_error.is_none())
    }

    pub fn mirror_error(&self, serial: &str) -> Option<String> {
        self.connections.get(serial)?.mirror_error.clone()
    }

    fn note_connection(&mut self, serial: &Serial, agent: &Agent, revision: u64, status: &TokenStatus) {
        let capacity = status.usage.as_ref().and_then(|usage| Some(usage.used_bytes + usage.free_bytes?));
        let fresh = || Connection {
            agent: agent.clone(),
            revision,
            capacity,
            slow: false,
            mirror_error: None,
            last_copy: None,
        };
        let connection = self.connections.entry(serial.clone()).or_insert_with(fresh);
        connection.revision = revision;
        connection.capacity = capacity;
    }
}

fn catalog_of(status: &TokenStatus) -> Catalog {
    let usage = status.usage.as_ref();
    let token_id: Option<TokenId> = status.token_id.as_slice().try_into().ok();
    Catalog {
        token_id,
        // An earlier release's agent names none.
        origin: status.origin.map(hsm_proto::Origin).or(token_id.map(TokenId::origin)),
        store_id: status.store_id.as_slice().try_into().ok(),
        seen: VersionVector::from_wire(&status.seen),
        horizon: VersionVector::from_wire(&status.purge_horizon),
        damaged: usage.is_some_and(|usage| usage.damaged_pages > 0),
        last_page: usage.map_or(0, |usage| usage.last_page),
        last_lost_page: usage.and_then(|usage| usage.last_lost_page),
        rolled_back: usage.is_some_and(|usage| usage.rolled_back),
        doubtful: usage.iter().flat_map(|usage| usage.doubtful_paths.iter().cloned()).collect(),
        entries: BTreeMap::new(),
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::{Expected, Write};

    #[tokio::test]
    async fn no_one_waits_for_the_store_of_a_pool_that_has_ended() {
        let store = Store::new(HighWaterMarks::new(StoreId::random().unwrap()));
        let path: SecretPath = "orders-db".parse().unwrap();
        let requests = || {
            let write = Write::new(path.clone(), Expected::Anything, None);
            [
                store.read(&path).map(|read| read.is_err()).boxed(),
                store.list().map(|listed| listed.is_err()).boxed(),
                store.write(write).map(|written| written.is_err()).boxed(),
            ]
        };
        let mut waiting = requests();
        assert_eq!(waiting.each_mut().map(|request| request.now_or_never()), [None; 3]);
        store.close();
        assert_eq!(waiting.map(FutureExt::now_or_never), [Some(true); 3]);
        assert_eq!(requests().map(FutureExt::now_or_never), [Some(true); 3]);
    }
}

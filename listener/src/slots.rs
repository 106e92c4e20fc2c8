//! Shares a port's connections between its clients.
//!
//! When all slots are taken, a newcomer gets that of the oldest connection of the address that has the most. A fixed
//! cap for each address would not do: behind a proxy or a port-forward, all clients have the same one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

pub(crate) struct Slots {
    count: usize,
    grace: Duration,
    table: Mutex<Table>,
    /// A slot has been freed, or has lost its protection.
    changed: Notify,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    taken: BTreeMap<u64, Entry>,
}

struct Entry {
    peer: IpAddr,
    accepted: Instant,
    protections: usize,
    is_evicted: bool,
    eviction: Arc<Notify>,
}

impl Slots {
    /// A connection keeps its slot for at least `grace`, in which to say who it is.
    pub fn new(count: usize, grace: Duration) -> Arc<Self> {
        Arc::new(Self { count, grace, table: Mutex::default(), changed: Notify::new() })
    }

    pub async fn take(self: &Arc<Self>, peer: IpAddr) -> Slot {
        loop {
            let changed = self.changed.notified();
            let wait = {
                let mut table = self.table.lock();
                if table.taken.len() < self.count {
                    let (id, eviction) = table.add(peer);
                    return Slot(Arc::new(Taken { slots: self.clone(), id, eviction }));
                }
                table.evict(self.grace)
            };
            let _ = timeout(wait.unwrap_or(Duration::MAX), changed).await;
        }
    }
}

impl Table {
    fn add(&mut self, peer: IpAddr) -> (u64, Arc<Notify>) {
        self.last_id += 1;
        let (accepted, eviction) = (Instant::now(), Arc::new(Notify::new()));
        let entry = Entry { peer, accepted, protections: 0, is_evicted: false, eviction: eviction.clone() };
        self.taken.insert(self.last_id, entry);
        (self.last_id, eviction)
    }

    /// Tells one connection to end, or says how soon one can be told.
    fn evict(&mut self, grace: Duration) -> Option<Duration> {
        let mut held = HashMap::<IpAddr, usize>::new();
        self.taken.values().for_each(|entry| *held.entry(entry.peer).or_default() += 1);
        let unprotected = self.taken.values_mut().filter(|entry| entry.protections == 0);
        // One that has been told already goes first, so that a newcomer costs only one.
        let victim = unprotected.max_by_key(|entry| {
            (entry.is_evicted, held.get(&entry.peer).copied(), Reverse(entry.accepted))
        })?;
        let wait = grace.checked_sub(victim.accepted.elapsed());
        if wait.is_none() {
            victim.is_evicted = true;
            victim.eviction.notify_one();
        }
        wait
    }
}

/// One connection's place on its port, until the last clone is dropped. Each HTTP request has it as an extension.
#[derive(Clone)]
pub struct Slot(Arc<Taken>);

struct Taken {
    slots: Arc<Slots>,
    id: u64,
    eviction: Arc<Notify>,
}

impl Slot {
    /// Keeps the connection from being evicted. The server must bound how many of these one caller gets.
    pub fn protect(&self) -> Protection {
        let (slots, id) = (self.0.slots.clone(), self.0.id);
        slots.table.lock().taken.entry(id).and_modify(|entry| entry.protections += 1);
        Protection { slots, id }
    }

    /// Runs `work`, unless a newcomer needs the slot first.
    pub(crate) async fn until_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.0.eviction.notified() => None,
        }
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.slots.table.lock().taken.remove(&self.id);
        self.slots.changed.notify_waiters();
    }
}

/// Lasts until it is dropped.
pub struct Protection {
    slots: Arc<Slots>,
    id: u64,
}

impl Drop for Protection {
    fn drop(&mut self) {
        self.slots.table.lock().taken.entry(self.id).and_modify(|entry| entry.protections -= 1);
        self.slots.changed.notify_waiters();
    }
}

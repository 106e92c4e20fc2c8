//! Answers that are remembered for a moment.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// How long a revoked right or token may still work. It spares a burst of requests a review each.
const LIFETIME: Duration = Duration::from_secs(5);

pub struct Memo<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).filter(|(at, _)| at.elapsed() < LIFETIME).map(|(_, value)| value.clone())
    }

    pub fn put(&self, key: K, value: V) {
        let mut entries = self.0.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|_, (at, _)| at.elapsed() < LIFETIME);
        }
        entries.insert(key, (Instant::now(), value));
    }
}

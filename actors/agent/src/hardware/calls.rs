//! Counts and times each call to a token.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Readable from any thread, also while a call hangs.
#[derive(Debug, Default)]
pub struct Calls {
    counts: Mutex<BTreeMap<&'static str, u64>>,
    running: Mutex<Option<(&'static str, Instant)>>,
    /// Held for the length of each call.
    call_lock: Mutex<()>,
}

impl Calls {
    /// By function. A search counts once, and so does the pair of calls that reads an attribute.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.counts.lock().iter().map(|(function, count)| ((*function).into(), *count)).collect()
    }

    /// The function that has been running for longer than `limit`.
    pub fn overdue(&self, limit: Duration) -> Option<&'static str> {
        self.running.lock().filter(|(_, since)| since.elapsed() > limit).map(|(function, _)| function)
    }

    /// Waits up to `patience` for the running call, and lets no other begin. For a process that is
    /// about to exit: an interrupted destroy leaves an object that OpenSC itself cannot remove.
    pub fn stop(&self, patience: Duration) {
        std::mem::forget(self.call_lock.try_lock_for(patience));
    }

    pub(crate) fn time<T>(&self, function: &'static str, call: impl FnOnce() -> T) -> T {
        let _guard = self.call_lock.lock();
        *self.counts.lock().entry(function).or_default() += 1;
        *self.running.lock() = Some((function, Instant::now()));
        let outcome = call();
        *self.running.lock() = None;
        outcome
    }
}

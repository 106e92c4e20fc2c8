//! Counts the memory that each namespace costs, and suspends the heaviest when all together cost too much.
//!
//! A suspended namespace is dropped from every cache, whole. With only some of its objects, an actor would take the
//! others for deleted.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::{Duration, Instant},
};

use hsm_supervisor::{Backoff, Signal, Subscription, Waker};
use parking_lot::{Mutex, RwLock};

/// Each return costs a list of the namespace, and may end in another suspension.
const SUSPENSION: Backoff = Backoff::new(Duration::from_secs(15), Duration::from_secs(300));
/// For this long after its return a namespace is suspended first, so that its tries cost no other its place.
const PROBATION: Duration = Duration::from_secs(120);

/// A cache, as the ledger sees it.
pub(super) trait Charged: Send + Sync {
    fn drop_namespace(&self, namespace: &Arc<str>);
    /// Why each failing stream fails, by its namespace.
    fn failures(&self) -> BTreeMap<Arc<str>, String>;
}

pub struct Ledger {
    /// For all namespaces together, in bytes.
    pub allowance: usize,
    /// The operator's own namespace, without which nothing runs.
    home: Arc<str>,
    total: Arc<AtomicUsize>,
    accounts: Mutex<BTreeMap<Arc<str>, Weak<Account>>>,
    /// Each poll of [`Self::unless_suspended`] holds it for reading, so the work within must not lock it again.
    suspensions: RwLock<BTreeMap<Arc<str>, Suspension>>,
    caches: Mutex<Vec<Weak<dyn Charged>>>,
    changed: Signal<()>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suspension {
    /// What the namespace cost when it was suspended.
    pub bytes: usize,
    pub until: Instant,
    /// How often it has been suspended again on its return.
    pub relapses: usize,
}

struct Account {
    bytes: AtomicUsize,
    total: Arc<AtomicUsize>,
}

/// Counts against a namespace until it is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
        self.account.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl Ledger {
    pub fn new(allowance: usize, home: &str) -> Arc<Self> {
        let (total, accounts, suspensions, caches, changed) = Default::default();
        Arc::new(Self { allowance, home: home.into(), total, accounts, suspensions, caches, changed })
    }

    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn charge(&self, namespace: &Arc<str>, bytes: usize) -> Charge {
        let mut accounts = self.accounts.lock();
        let account = accounts.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            if accounts.len().is_power_of_two() {
                accounts.retain(|_, account| account.strong_count() > 0);
            }
            let account = Arc::new(Account { bytes: AtomicUsize::new(0), total: self.total.clone() });
            accounts.insert(namespace.clone(), Arc::downgrade(&account));
            account
        });
        account.bytes.fetch_add(bytes, Relaxed);
        if self.total.fetch_add(bytes, Relaxed) + bytes > self.allowance {
            self.announce();
        }
        Charge { account, bytes }
    }

    /// Wakes it when the total is over the allowance, a namespace is suspended, or a stream fails or recovers.
    pub fn subscribe(&self, waker: Waker) -> Subscription {
        self.changed.subscribe_all(waker)
    }

    pub(super) fn announce(&self) {
        self.changed.notify_everyone();
    }

    pub(super) fn register(&self, cache: &Arc<impl Charged + 'static>) {
        let mut caches = self.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(cache) as _);
        drop(caches);
        self.suspended(Instant::now()).keys().for_each(|namespace| cache.drop_namespace(namespace));
    }

    fn caches(&self) -> Vec<Arc<dyn Charged>> {
        self.caches.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Suspends namespaces until the rest fit.
    pub fn settle(&self, now: Instant) {
        if self.total() <= self.allowance || self.victim(&self.suspensions.read(), now).is_none() {
            return;
        }
        let mut suspensions = self.suspensions.write();
        suspensions.retain(|_, suspension| now < suspension.until + PROBATION);
        while let Some((namespace, bytes)) = self.victim(&suspensions, now) {
            let relapses = suspensions.get(&namespace).map_or(0, |earlier| earlier.relapses + 1);
            let until = now + SUSPENSION.delay(relapses);
            self.caches().iter().for_each(|cache| cache.drop_namespace(&namespace));
            suspensions.insert(namespace, Suspension { bytes, until, relapses });
        }
        self.announce();
    }

    fn victim(
        &self,
        suspensions: &BTreeMap<Arc<str>, Suspension>,
        now: Instant,
    ) -> Option<(Arc<str>, usize)> {
        let end = |namespace: &str| suspensions.get(namespace).map(|suspension| suspension.until);
        let accounts = self.accounts.lock();
        // What the actors of a suspended namespace still hold is about to be freed.
        let served = accounts.iter().filter(|(namespace, _)| end(namespace).is_none_or(|end| end <= now));
        let served: Vec<_> = served
            .filter_map(|(namespace, it)| Some((namespace, it.upgrade()?.bytes.load(Relaxed))))
            .collect();
        let excess = served.iter().map(|(_, bytes)| bytes).sum::<usize>().checked_sub(self.allowance)?;
        let own =
            served.iter().find(|(namespace, _)| **namespace == self.home).map_or(0, |(_, bytes)| *bytes);
        // If the operator's own namespace is too much alone, suspending the others would not help.
        let candidates = served
            .iter()
            .filter(|(namespace, _)| **namespace != self.home && excess > 0 && own < self.allowance);
        let is_on_probation = |namespace: &str| end(namespace).is_some_and(|end| now < end + PROBATION);
        let (namespace, bytes) =
            candidates.max_by_key(|(namespace, bytes)| (is_on_probation(namespace), *bytes))?;
        Some(((*namespace).clone(), *bytes))
    }

    pub fn suspended(&self, now: Instant) -> BTreeMap<Arc<str>, Suspension> {
        let mut all = self.suspensions.read().clone();
        all.retain(|_, suspension| now < suspension.until);
        all
    }

    /// Why each namespace cannot be watched. The empty name stands for all.
    pub fn failures(&self) -> BTreeMap<Arc<str>, String> {
        self.caches().iter().rev().flat_map(|cache| cache.failures()).collect()
    }

    /// How many are suspended or cannot be watched.
    pub fn failing_namespaces(&self) -> usize {
        let failures = self.failures();
        failures.len()
            + self.suspended(Instant::now()).keys().filter(|it| !failures.contains_key(*it)).count()
    }

    /// Runs `work`, and cancels it if the namespace is suspended meanwhile. No cache drops any namespace between two
    /// of its awaits, so it never sees one half gone.
    pub async fn unless_suspended<T>(&self, namespace: &str, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, began) = (pin!(work), Instant::now());
        poll_fn(|cx| {
            let suspensions = self.suspensions.read();
            match suspensions.get(namespace) {
                Some(suspension) if began < suspension.until => Poll::Ready(None),
                _ => work.as_mut().poll(cx).map(Some),
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suspended_after(ledger: &Ledger, charges: &[(&str, usize)], now: Instant) -> String {
        let _held: Vec<_> =
            charges.iter().map(|(name, bytes)| ledger.charge(&(*name).into(), *bytes)).collect();
        ledger.settle(now);
        Vec::from_iter(ledger.suspended(now).into_keys()).join(" ")
    }

    #[test]
    fn the_heaviest_go_until_the_rest_fit() {
        for (charges, suspended) in [
            (&[("a", 99), ("b", 1)][..], ""),
            (&[("a", 99), ("b", 2)], "a"),
            (&[("a", 70), ("b", 80), ("c", 40)], "a b"),
            (&[("home", 70), ("a", 30), ("b", 5)], "a"),
            (&[("home", 120), ("a", 5)], ""),
        ] {
            let ledger = Ledger::new(100, "home");
            assert_eq!(suspended_after(&ledger, charges, Instant::now()), suspended, "{charges:?}");
            assert_eq!(ledger.total(), 0);
        }
    }

    #[test]
    fn one_that_returns_displaces_no_other_and_waits_longer_each_time() {
        let (ledger, start) = (Ledger::new(100, "home"), Instant::now());
        assert_eq!(suspended_after(&ledger, &[("flood", 101)], start), "flood");
        let back = ledger.suspended(start)["flood"].until;
        assert_eq!(suspended_after(&ledger, &[("shop", 60)], back), "");
        assert_eq!(suspended_after(&ledger, &[("shop", 60), ("flood", 41)], back), "flood");
        assert_eq!(ledger.suspended(back)["flood"].relapses, 1);
    }

    #[tokio::test]
    async fn a_suspension_cancels_the_work_of_that_namespace_alone() {
        let ledger = Ledger::new(100, "home");
        let work = |namespace| ledger.unless_suspended(namespace, tokio::task::yield_now());
        let suspend = async { suspended_after(&ledger, &[("a", 101)], Instant::now()) };
        assert_eq!(futures::join!(work("a"), work("b"), suspend), (None, Some(()), "a".into()));
    }
}

//! A semaphore of which no tenant gets more than a share.
//!
//! A tenant queues at its own share first. So however much it asks for, no more than that share is ever ahead of
//! another tenant.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Fair<T = Arc<str>> {
    all: Arc<Semaphore>,
    share: u32,
    /// Each lasts while someone holds it or waits for it.
    shares: Mutex<HashMap<T, Weak<Semaphore>>>,
}

/// Given back when it is dropped.
pub struct Held {
    _permits: Option<[OwnedSemaphorePermit; 2]>,
}

impl<T: Clone + Eq + Hash> Fair<T> {
    pub fn new(total: u32, share: u32) -> Self {
        Self { all: Arc::new(Semaphore::new(total as usize)), share, shares: Mutex::default() }
    }

    pub fn try_take(&self, tenant: &T) -> Option<Held> {
        let own = self.share_of(tenant).try_acquire_owned().ok()?;
        Some(Held { _permits: Some([own, self.all.clone().try_acquire_owned().ok()?]) })
    }

    /// An amount above the share takes the whole share.
    pub fn take(&self, tenant: &T, amount: usize) -> impl Future<Output = Held> + use<T> {
        let (own, all) = (self.share_of(tenant), self.all.clone());
        let amount = u32::try_from(amount).map_or(self.share, |amount| amount.min(self.share));
        async move {
            // They fail only when closed, and nothing closes them.
            let (own, all) = (own.acquire_many_owned(amount).await, all.acquire_many_owned(amount).await);
            Held { _permits: own.ok().zip(all.ok()).map(Into::into) }
        }
    }

    fn share_of(&self, tenant: &T) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            if shares.len() == shares.capacity() {
                shares.retain(|_, share| share.strong_count() > 0);
            }
            let share = Arc::new(Semaphore::new(self.share as usize));
            shares.insert(tenant.clone(), Arc::downgrade(&share));
            share
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_backlog_of_one_tenant_is_not_ahead_of_another() {
        let fair = Fair::new(3, 2);
        let whole_share = fair.take(&"flood", 99).await;
        let mut backlog: Vec<_> = (0..100).map(|_| fair.take(&"flood", 1).boxed()).collect();
        for waiting in &mut backlog {
            assert!(poll!(waiting).is_pending());
        }
        let _first = fair.try_take(&"shop").unwrap();
        let mut second = fair.take(&"shop", 1).boxed();
        assert!(poll!(&mut second).is_pending());
        drop(whole_share);
        let running = backlog.iter_mut().filter_map(|waiting| waiting.now_or_never()).collect::<Vec<_>>();
        assert_eq!((running.len(), second.now_or_never().is_some()), (1, true));
    }
}

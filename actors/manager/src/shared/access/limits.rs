//! Each namespace's byte quota and write rate, so that one tenant cannot fill or wear out a token.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hsm_crds::{HSMDevice, reasons};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::shared::rate::{Limiter, Rate};

const MINUTE: Duration = Duration::from_secs(60);

/// What a write does to the bytes under the writer's `ns/<namespace>/`. All zero for a write elsewhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// The bytes there now.
    pub used: u64,
    /// The bytes that the write adds: zero if it shrinks or deletes.
    pub added: u64,
    /// The capacity of the pool's smallest token, from which the default quota follows.
    pub capacity: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitExceeded {
    #[error(
        "the write would take namespace {namespace} over its quota of {quota} bytes; delete or shrink its secrets, \
         or ask an administrator to raise spec.namespaceQuota.bytes of HSMDevice {device}"
    )]
    Quota { namespace: String, quota: u64, device: String },
    #[error(
        "namespace {namespace} has used its {per_minute} writes a minute; try again shortly, or ask an administrator to raise \
         spec.namespaceQuota.writesPerMinute of HSMDevice {device}"
    )]
    Rate { namespace: String, per_minute: u32, device: String, retry_after: Duration },
}

impl LimitExceeded {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Quota { .. } => reasons::QUOTA_EXCEEDED,
            Self::Rate { .. } => reasons::RATE_LIMITED,
        }
    }
}

/// One for each pool. Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct WriteLimiter(Arc<Mutex<HashMap<String, Account>>>);

#[derive(Debug, Default)]
struct Account {
    writes: Limiter,
    /// Bytes of admitted writes that the catalog may not count yet.
    reserved: u64,
}

/// Hold it until the write has finished, so that concurrent writes cannot pass the quota together.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    limiter: WriteLimiter,
    namespace: String,
    bytes: u64,
}

pub fn check_quota(device: &HSMDevice, namespace: &str, growth: Growth) -> Result<(), LimitExceeded> {
    match device.spec.quota_bytes(growth.capacity).filter(|_| !super::is_operator(device, namespace)) {
        Some(quota) if growth.added > 0 && growth.used + growth.added > quota => {
            Err(LimitExceeded::Quota { namespace: namespace.to_owned(), quota, device: device.name_any() })
        }
        _ => Ok(()),
    }
}

impl WriteLimiter {
    /// Counts one write or deletion by `namespace`. A refused one costs nothing.
    pub fn admit(
        &self,
        device: &HSMDevice,
        namespace: &str,
        growth: Growth,
        now: Instant,
    ) -> Result<Reservation, LimitExceeded> {
        let reservation =
            |bytes| Reservation { limiter: self.clone(), namespace: namespace.to_owned(), bytes };
        if super::is_operator(device, namespace) {
            return Ok(reservation(0));
        }
        let mut accounts = self.0.lock();
        accounts.retain(|_, account| account.reserved > 0 || !account.writes.is_idle(now));
        let account = accounts.entry(namespace.to_owned()).or_default();
        check_quota(device, namespace, Growth { used: growth.used + account.reserved, ..growth })?;
        if let Some(per_minute) = device.spec.writes_per_minute() {
            let rate = Rate { interval: MINUTE / per_minute, burst: MINUTE };
            account.writes.admit(rate, now).map_err(|retry_after| {
                let (namespace, device) = (namespace.to_owned(), device.name_any());
                LimitExceeded::Rate { namespace, per_minute, device, retry_after }
            })?;
        }
        account.reserved += growth.added;
        Ok(reservation(growth.added))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(account) = self.limiter.0.lock().get_mut(&self.namespace) {
            account.reserved = account.reserved.saturating_sub(self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shared::access::tests::device;

    #[test]
    fn the_quota_counts_writes_in_flight_and_never_stops_a_shrink() {
        let (limiter, now) = (WriteLimiter::default(), Instant::now());
        let device = device(json!({"namespaceQuota": {"bytes": 100}}));
        let admit = |namespace, used, added| {
            limiter.admit(&device, namespace, Growth { used, added, capacity: None }, now)
        };
        let in_flight = admit("a", 40, 60).unwrap();
        assert!(matches!(admit("a", 40, 1), Err(LimitExceeded::Quota { quota: 100, .. })));
        assert!(admit("b", 0, 100).is_ok());
        drop(in_flight);
        assert!(admit("a", 40, 60).is_ok());
        assert!(admit("a", 500, 0).is_ok());
        assert!(admit("operator", 500, 500).is_ok());
    }

    #[test]
    fn the_rate_allows_a_minutes_burst_and_says_when_to_retry() {
        let (limiter, start) = (WriteLimiter::default(), Instant::now());
        let device = device(json!({"namespaceQuota": {"writesPerMinute": 3}}));
        let admit = |namespace, seconds| {
            limiter
                .admit(&device, namespace, Growth::default(), start + Duration::from_secs(seconds))
                .map(drop)
        };
        (0..3).for_each(|_| admit("a", 0).unwrap());
        assert!(
            matches!(admit("a", 5), Err(LimitExceeded::Rate { retry_after, .. }) if retry_after.as_secs() == 15)
        );
        assert_eq!((admit("b", 5), admit("a", 20)), (Ok(()), Ok(())));
        assert!(admit("a", 20).is_err());
    }
}

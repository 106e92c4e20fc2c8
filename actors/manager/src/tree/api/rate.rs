//! A bound on each caller's request rate.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::error::{ApiError, Result};
use crate::shared::rate::{Limiter, Rate};

/// A caller may run this far ahead of the rate.
const BURST: Duration = Duration::from_secs(5);

pub struct RateLimit<K> {
    per_second: u32,
    callers: Mutex<HashMap<K, Limiter>>,
}

impl<K: Eq + Hash> RateLimit<K> {
    /// Zero means no limit.
    pub fn new(per_second: u32) -> Self {
        Self { per_second, callers: Mutex::default() }
    }

    /// A refused request costs nothing.
    pub fn admit(&self, caller: K, now: Instant) -> Result<()> {
        let Some(interval) = Duration::from_secs(1).checked_div(self.per_second) else { return Ok(()) };
        let mut callers = self.callers.lock();
        if callers.len() == callers.capacity() {
            callers.retain(|_, limiter| !limiter.is_idle(now));
        }
        callers.entry(caller).or_default().admit(Rate { interval, burst: BURST }, now).map_err(|wait| {
            let message =
                format!("over the limit of {} requests a second; try again shortly", self.per_second);
            ApiError::rate_limited(message, wait)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_its_burst_then_its_rate_and_slows_nobody_else() {
        let (limit, start) = (RateLimit::new(10), Instant::now());
        let admitted = |caller, second| {
            (0..100).filter(|_| limit.admit(caller, start + Duration::from_secs(second)).is_ok()).count()
        };
        assert_eq!(
            [admitted("a", 0), admitted("b", 0), admitted("a", 1), admitted("a", 60)],
            [50, 50, 10, 50]
        );
    }
}

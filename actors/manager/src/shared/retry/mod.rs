//! Backoff for a request that failed.

mod pace;

use std::time::Duration;

use hsm_crds::reasons;
use hsm_supervisor::Context;
pub use pace::Pace;
use tokio::time::Instant;

use crate::kube::{ApiError, RETRY};
use crate::shared::problem::Failure;

/// An actor's own status write wakes it, so a timer alone would not slow it down.
pub struct Retry {
    timer: &'static str,
    failures: usize,
    not_before: Option<Instant>,
}

/// An actor's work and its status write fail, and back off, apart.
pub struct Retries {
    pub work: Retry,
    pub status: Retry,
}

impl Default for Retries {
    fn default() -> Self {
        Self { work: Retry::new("retry"), status: Retry::new("status retry") }
    }
}

impl Retry {
    pub fn new(timer: &'static str) -> Self {
        Self { timer, failures: 0, not_before: None }
    }

    pub fn failed(&mut self, cx: &mut Context) {
        let delay = RETRY.delay(self.failures);
        (self.failures, self.not_before) = (self.failures + 1, Some(Instant::now() + delay));
        cx.wake_after(self.timer, delay);
    }

    pub fn succeeded(&mut self, cx: &mut Context) {
        if self.not_before.take().is_some() {
            self.failures = 0;
            cx.cancel_timer(self.timer);
        }
    }

    /// Notes how a request went that has no status to fail into, such as the status write itself.
    pub fn note(&mut self, result: Result<(), ApiError>, cx: &mut Context) {
        match result {
            Ok(()) => self.succeeded(cx),
            Err(error) => {
                cx.report().troubled(reasons::API_ERROR, error.to_string());
                self.failed(cx);
            }
        }
    }

    pub fn after(&mut self, failure: Option<&Failure>, cx: &mut Context) {
        if failure.is_some_and(|failure| failure.passing) { self.failed(cx) } else { self.succeeded(cx) }
    }

    pub fn is_due(&self) -> bool {
        self.not_before.is_some_and(|instant| instant <= Instant::now())
    }

    pub fn is_waiting(&self) -> bool {
        self.not_before.is_some() && !self.is_due()
    }
}

/// So many repairs in a row are a fight with another controller, not a person's slips.
const FREE_REPAIRS: u32 = 10;
const SLOW_REPAIR: Duration = Duration::from_secs(10);

/// Slows repairs down to one in ten seconds while something keeps undoing them.
#[derive(Default)]
pub struct Contest {
    paid_at: Option<Instant>,
}

impl Contest {
    pub fn allows_repair(&mut self, now: Instant) -> bool {
        let paid_at = self.paid_at.map_or(now, |paid_at| paid_at.max(now)) + SLOW_REPAIR;
        let allowed = paid_at <= now + SLOW_REPAIR * FREE_REPAIRS;
        if allowed {
            self.paid_at = Some(paid_at);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_repairs_down_and_never_ends_them() {
        let (mut contest, start) = (Contest::default(), Instant::now());
        let allowed =
            (0..6_000).filter(|tick| contest.allows_repair(start + Duration::from_millis(10) * *tick));
        assert_eq!(allowed.count(), 15);
    }
}

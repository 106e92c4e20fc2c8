//! Backing off from work that keeps failing.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Backoff, Context};

/// Counts failures in a row, and knows when the next try is due. Anything can wake an actor, so a timer alone would
/// not slow it down: it asks [`is_waiting`](Self::is_waiting) before it tries.
#[derive(Debug, Clone)]
pub struct Retry {
    timer: &'static str,
    backoff: Backoff,
    failures: usize,
    due: Option<Instant>,
}

impl Default for Retry {
    /// From 0.25 s to 30 s, which suits requests to a server.
    fn default() -> Self {
        Self::new(Backoff::new(Duration::from_millis(250), Duration::from_secs(30)))
    }
}

impl Retry {
    pub const fn new(backoff: Backoff) -> Self {
        Self { timer: "retry", backoff, failures: 0, due: None }
    }

    /// For an actor's second retry, which needs a timer of its own.
    pub fn named(self, timer: &'static str) -> Self {
        Self { timer, ..self }
    }

    /// Wakes the actor when the next try is due.
    pub fn failed(&mut self, cx: &mut Context) {
        cx.wake_after(self.timer, self.next_delay());
    }

    pub fn succeeded(&mut self, cx: &mut Context) {
        if self.is_failing() {
            self.reset();
            cx.cancel_timer(self.timer);
        }
    }

    /// Counts a failure, for a caller that does its own waiting.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.backoff.delay(self.failures);
        self.failures += 1;
        self.due = Some(Instant::now() + delay);
        delay
    }

    pub fn reset(&mut self) {
        self.failures = 0;
        self.due = None;
    }

    pub fn is_failing(&self) -> bool {
        self.due.is_some()
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    pub fn is_waiting(&self) -> bool {
        self.is_failing() && !self.is_due()
    }
}

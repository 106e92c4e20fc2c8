//! When a child that ended runs again, and when its parent gives up on it.

use std::{collections::VecDeque, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

use crate::Retry;

/// Doubles from `first` to `longest`; jitter then adds up to as much again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The wait after `earlier` failures in a row came before this one.
    pub fn delay(self, earlier: usize) -> Duration {
        let delays = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest);
        // Any `first` has doubled past any `longest` by then.
        let step = earlier.min(40);
        delays.with_jitter().without_max_times().build().nth(step).unwrap_or(self.longest)
    }
}

/// A child that needs more restarts than this fails its parent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    pub restarts: usize,
    pub within: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub backoff: Backoff,
    pub budget: Option<Budget>,
}

#[derive(Default)]
pub(crate) struct History {
    restarts: VecDeque<Instant>,
    retry: Option<Retry>,
}

impl Policy {
    /// The wait before the child's next life, or `None` if it is past its budget.
    pub fn restart_delay(&self, history: &mut History, lived: Duration, now: Instant) -> Option<Duration> {
        if let Some(budget) = self.budget {
            history.restarts.retain(|at| now.duration_since(*at) < budget.within);
            if history.restarts.len() >= budget.restarts {
                return None;
            }
            history.restarts.push_back(now);
        }
        if lived >= self.backoff.longest {
            history.retry = None;
        }
        Some(history.retry.get_or_insert(Retry::new(self.backoff)).next_delay())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BACKOFF: Backoff = Backoff::new(SECOND, Duration::from_secs(8));

    fn policy(budget: Option<Budget>) -> Policy {
        Policy { backoff: BACKOFF, budget }
    }

    #[test]
    fn delays_double_up_to_the_longest_with_jitter() {
        for (earlier, base) in [(0, 1), (1, 2), (2, 4), (3, 8), (4, 8), (usize::MAX, 8)] {
            let delays: Vec<_> = (0..20).map(|_| BACKOFF.delay(earlier)).collect();
            assert!(
                delays.iter().all(|delay| (SECOND * base..=SECOND * base * 2).contains(delay)),
                "{delays:?}"
            );
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
    }

    #[test]
    fn a_long_life_resets_the_backoff() {
        let (policy, mut history) = (policy(None), History::default());
        let mut delay = |lived| policy.restart_delay(&mut history, lived, Instant::now()).unwrap();
        assert!((0..5).map(|_| delay(SECOND)).max() >= Some(SECOND * 8));
        assert!(delay(SECOND * 60) <= SECOND * 2);
    }

    #[test]
    fn only_restarts_inside_the_window_count() {
        let policy = policy(Some(Budget { restarts: 2, within: SECOND * 10 }));
        let (mut history, start) = (History::default(), Instant::now());
        let escalations = [0, 1, 12, 13, 14]
            .map(|at| policy.restart_delay(&mut history, SECOND, start + SECOND * at).is_none());
        assert_eq!(escalations, [false, false, false, false, true]);
    }
}

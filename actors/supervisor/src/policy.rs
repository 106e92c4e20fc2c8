//! Whether and when a child that ended runs again. Pure: the time comes in as an argument.

use std::{collections::VecDeque, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Always,
    OnFailure,
    Never,
}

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
    pub restart: Restart,
    pub backoff: Backoff,
    pub budget: Option<Budget>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Leave,
    RestartAfter(Duration),
    Escalate,
}

#[derive(Default)]
pub(crate) struct History {
    restarts: VecDeque<Instant>,
    in_a_row: usize,
}

impl Policy {
    pub fn judge(&self, history: &mut History, failed: bool, lived: Duration, now: Instant) -> Verdict {
        if self.restart == Restart::Never || (self.restart == Restart::OnFailure && !failed) {
            return Verdict::Leave;
        }
        if let Some(budget) = self.budget {
            history.restarts.retain(|at| now.duration_since(*at) < budget.within);
            if history.restarts.len() >= budget.restarts {
                return Verdict::Escalate;
            }
            history.restarts.push_back(now);
        }
        if lived >= self.backoff.longest {
            history.in_a_row = 0;
        }
        let delay = self.backoff.delay(history.in_a_row);
        history.in_a_row += 1;
        Verdict::RestartAfter(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BACKOFF: Backoff = Backoff::new(SECOND, Duration::from_secs(8));

    fn policy(restart: Restart, budget: Option<Budget>) -> Policy {
        Policy { restart, backoff: BACKOFF, budget }
    }

    #[test]
    fn the_policy_decides_by_how_the_child_ended() {
        use Restart::*;
        for (restart, failed, restarts) in [
            (Always, false, true),
            (Always, true, true),
            (OnFailure, false, false),
            (OnFailure, true, true),
            (Never, false, false),
            (Never, true, false),
        ] {
            let verdict =
                policy(restart, None).judge(&mut History::default(), failed, SECOND, Instant::now());
            assert_eq!(verdict != Verdict::Leave, restarts, "{restart:?}, failed: {failed}");
        }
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
        let (policy, mut history) = (policy(Restart::Always, None), History::default());
        let mut delay = |lived| match policy.judge(&mut history, true, lived, Instant::now()) {
            Verdict::RestartAfter(delay) => delay,
            other => panic!("{other:?}"),
        };
        assert!((0..5).map(|_| delay(SECOND)).max() >= Some(SECOND * 8));
        assert!(delay(SECOND * 60) <= SECOND * 2);
    }

    #[test]
    fn only_restarts_inside_the_window_count() {
        let policy = policy(Restart::Always, Some(Budget { restarts: 2, within: SECOND * 10 }));
        let (mut history, start) = (History::default(), Instant::now());
        let escalations = [0, 1, 12, 13, 14]
            .map(|at| policy.judge(&mut history, true, SECOND, start + SECOND * at) == Verdict::Escalate);
        assert_eq!(escalations, [false, false, false, false, true]);
    }
}

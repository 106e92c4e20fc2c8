//! The one rate limiter: the generic cell rate algorithm, which needs one instant for each client.

use std::time::{Duration, Instant};

/// One action in each `interval`, after a burst.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub interval: Duration,
    /// How far a client may run ahead of the rate.
    pub burst: Duration,
}

impl Rate {
    /// More repairs in a row than this are a fight with another controller, not a person's slips.
    pub const REPAIRS: Self = Self { interval: Duration::from_secs(10), burst: Duration::from_secs(100) };
}

/// One client's use of a rate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limiter {
    /// When its actions so far would have ended, had they come at the allowed rate.
    caught_up_at: Option<Instant>,
}

impl Limiter {
    /// Counts one action, or says how long to wait. A refused one costs nothing.
    pub fn admit(&mut self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let next = self.caught_up_at.map_or(now, |at| at.max(now)) + rate.interval;
        match next.saturating_duration_since(now + rate.burst) {
            Duration::ZERO => self.caught_up_at = Some(next),
            wait => return Err(wait),
        }
        Ok(())
    }

    pub fn allows_repair(&mut self) -> bool {
        self.admit(Rate::REPAIRS, Instant::now()).is_ok()
    }

    /// It is as good as new, so it can be dropped.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.caught_up_at.is_none_or(|at| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_repairs_down_and_never_ends_them() {
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        let allowed = (0..6_000)
            .filter(|tick| limiter.admit(Rate::REPAIRS, start + Duration::from_millis(10) * *tick).is_ok());
        assert_eq!(allowed.count(), 15);
    }
}

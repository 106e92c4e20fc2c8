//! How near its end a certificate is, whoever issued it. Pure.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hsm_supervisor::Published;
use jiff::Timestamp;
use x509_parser::pem::Pem;

/// Of every certificate in use, by the name of its Secret, for the metrics.
pub type Expiries = Arc<Published<BTreeMap<String, Expiry>>>;

/// A timer does not run while a machine sleeps, and a clock may be set.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry {
    pub at: Timestamp,
    /// Whoever renews it would have done so by then.
    pub overdue_at: Timestamp,
}

impl Expiry {
    /// A chain ends with its first certificate to end, and a bundle of CAs with its last. Both are in PEM.
    ///
    /// Issuers renew with a third of the lifetime left, or `renew_before`. With half of that left, they have failed to.
    pub(super) fn of(chain: &[u8], authorities: &[u8], renew_before: Duration) -> Option<Self> {
        let each = |pem| {
            Pem::iter_from_buffer(pem).map_while(Result::ok).filter_map(|pem| Self::one(&pem, renew_before))
        };
        each(chain).chain(each(authorities).max()).min()
    }

    fn one(pem: &Pem, renew_before: Duration) -> Option<Self> {
        let validity = pem.parse_x509().ok()?.validity().clone();
        let (start, end) = (validity.not_before.timestamp(), validity.not_after.timestamp());
        let margin = ((end - start) / 3).min(renew_before.as_secs().try_into().unwrap_or(i64::MAX)) / 2;
        // "No end" is written as the last second of 9999, which is beyond a Timestamp.
        let time = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        Some(Self { at: time(end), overdue_at: time(end - margin) })
    }

    /// The state of an actor that holds it, and what to say, if that is not good.
    pub(super) fn trouble(self, now: Timestamp) -> Option<(&'static str, String)> {
        if now > self.at {
            Some(("Expired", format!("expired at {}", self.at)))
        } else {
            (now >= self.overdue_at)
                .then(|| ("Expiring", format!("expires at {} and has not been renewed", self.at)))
        }
    }

    /// The time until [`trouble`](Self::trouble) may say something else.
    pub(super) fn next_change(self, now: Timestamp) -> Duration {
        let left =
            [self.overdue_at, self.at].into_iter().find_map(|at| at.duration_since(now).try_into().ok());
        left.unwrap_or(LONGEST_WAIT).clamp(Duration::from_secs(1), LONGEST_WAIT)
    }
}

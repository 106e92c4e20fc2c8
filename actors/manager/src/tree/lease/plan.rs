//! Whether to claim the Lease. Pure: the time comes in as an argument.
//!
//! Clocks of different machines are never compared. A Lease has expired when this process has watched
//! it stay unchanged for its whole duration.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;

/// How long the others wait for a silent leader.
pub const DURATION: Duration = Duration::from_secs(15);

/// What a candidate remembers of the Lease.
#[derive(Debug, Default)]
pub struct Observer {
    /// The latest claim by another: its revision, and when it runs out.
    rival: Option<(Option<String>, Instant)>,
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Observer {
    /// Takes in the Lease as just read, and says whether `me` may write itself into it.
    pub fn may_claim(&mut self, lease: Option<&Lease>, me: &str, now: Instant) -> bool {
        match lease {
            Some(lease) if holder(lease).is_none_or(|holder| holder == me) => self.rival = None,
            Some(lease) => {
                let revision = &lease.metadata.resource_version;
                if self.rival.as_ref().is_none_or(|(seen, _)| seen != revision) {
                    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
                    let stated = seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs);
                    self.rival = Some((revision.clone(), now + stated.unwrap_or(DURATION)));
                }
            }
            // Deleting the Lease does not stop its holder, who may have renewed since we looked.
            None => {
                if let Some((Some(_), _)) = self.rival {
                    self.rival = Some((None, now + DURATION));
                }
            }
        }
        self.rival.as_ref().is_none_or(|(_, expiry)| now >= *expiry)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A second, the holder and revision (none if there is no Lease), and whether it may be claimed.
    type Look<'a> = (u64, Option<(&'a str, &'a str)>, bool);

    fn check(looks: &[Look]) {
        let (mut observer, start) = (Observer::default(), Instant::now());
        for &(second, state, expected) in looks {
            let lease: Option<Lease> = state.map(|(holder, revision)| {
                // A renewal time long past must count for nothing.
                let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 20, "renewTime": "2001-01-01T00:00:00.000000Z"});
                serde_json::from_value(json!({"metadata": {"resourceVersion": revision}, "spec": spec})).unwrap()
            });
            let now = start + Duration::from_secs(second);
            assert_eq!(observer.may_claim(lease.as_ref(), "me", now), expected, "at {second} of {looks:?}");
        }
    }

    #[test]
    fn a_missing_released_or_own_lease_is_claimed_at_once() {
        check(&[(0, None, true)]);
        check(&[(0, Some(("me", "1")), true)]);
        check(&[(0, Some(("other", "1")), false), (1, Some(("", "2")), true)]);
    }

    #[test]
    fn a_rival_keeps_it_for_its_stated_duration_from_each_renewal() {
        let rival = |revision| Some(("other", revision));
        check(&[
            (0, rival("1"), false),
            (19, rival("2"), false),
            (38, rival("2"), false),
            (39, rival("2"), true),
        ]);
    }

    #[test]
    fn deleting_the_lease_does_not_shorten_the_wait() {
        check(&[(0, Some(("other", "1")), false), (19, None, false), (33, None, false), (34, None, true)]);
    }
}

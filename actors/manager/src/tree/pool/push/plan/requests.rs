//! Rotation requests, and which of them have been answered.
//!
//! A request is a value of the rotate annotation, on the push or on its generator. Git or an etcd restore can bring
//! back any earlier value, so it is not enough to remember the last one.

use hsm_proto::{Owner, naming::short_hash};

/// Room on a token is scarce.
const DIGITS: usize = 12;
const MOST_REMEMBERED: usize = 256;

/// The rotate annotations of the push and of the generator; empty where there is none.
pub type Requests = [String; 2];

/// Digests of requests, oldest first. The lowest bit tells the push's from the generator's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answered(Vec<u64>);

impl Answered {
    pub fn of(requests: &Requests) -> Self {
        Self::of_latest(&latest("", requests))
    }

    pub fn recorded_in(owner: &Owner) -> Self {
        Self(owner.earlier_rotations.clone()).and(&Self::of_latest(&owner.rotation))
    }

    fn of_latest(latest: &str) -> Self {
        let digest = |(part, asker): (&str, u64)| Some(u64::from_str_radix(part, 16).ok()? << 1 | asker);
        Self(latest.split(',').zip([0, 1]).filter_map(digest).collect())
    }

    pub fn parse(digests: &[String]) -> Self {
        Self(digests.iter().filter_map(|digits| u64::from_str_radix(digits, 16).ok()).collect())
    }

    pub fn to_strings(&self) -> Vec<String> {
        self.0.iter().map(|digest| format!("{digest:x}")).collect()
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|digest| self.0.contains(digest))
    }

    /// Both, with `later` at the end, where it is forgotten last.
    pub fn and(mut self, later: &Self) -> Self {
        self.0.retain(|digest| !later.0.contains(digest));
        self.0.extend(&later.0);
        self.0.drain(..self.0.len().saturating_sub(MOST_REMEMBERED));
        self
    }

    pub fn record_in(&self, owner: &mut Owner, requests: &Requests) {
        owner.rotation = latest(&owner.rotation, requests);
        let latest = Self::of_latest(&owner.rotation);
        owner.earlier_rotations =
            self.0.iter().copied().filter(|digest| !latest.0.contains(digest)).collect();
    }
}

/// `Owner.rotation` once these requests are answered. Removing an annotation is no request, so its part stays.
fn latest(earlier: &str, requests: &Requests) -> String {
    let (first, second) = earlier.split_once(',').unwrap_or((earlier, ""));
    let parts = [(first, &requests[0]), (second, &requests[1])].map(|(earlier, request)| {
        if request.is_empty() { earlier.to_owned() } else { short_hash(request, DIGITS) }
    });
    parts.join(",").trim_end_matches(',').to_owned()
}

//! Slows down the repair of a status that someone else keeps writing.
//!
//! The Lease parts the managers of one namespace. Those of two namespaces cannot see each other's, and both serve a
//! resource if both are the default instance.

use std::time::{Duration, Instant};

use super::{Status, fingerprint};
use crate::shared::rate::{Limiter, Rate};

#[derive(Default)]
pub struct Overwrites {
    /// Of the status that was last written here.
    written: Option<u64>,
    repairs: Limiter,
}

impl Overwrites {
    /// Lets a write replace `found`, or says how long to wait.
    pub fn admit(&mut self, found: Option<&impl Status>) -> Result<(), Duration> {
        let found = found.filter(|status| status.ready().is_some());
        if found.zip(self.written).is_none_or(|(found, written)| digest(found) == written) {
            return Ok(());
        }
        self.repairs.admit(Rate::REPAIRS, Instant::now()).inspect_err(|_| {
            tracing::warn!(
                "something else keeps writing this resource's status; if it is another operator, run one of the two \
                 with --default-instance=false or other --watch-namespaces"
            );
        })
    }

    pub fn note(&mut self, written: &impl Status) {
        self.written = Some(digest(written));
    }
}

fn digest(status: &impl Status) -> u64 {
    fingerprint(serde_json::to_vec(status).unwrap_or_default())
}

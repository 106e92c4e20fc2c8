//! Leader election on a Lease, by compare-and-swap.
//!
//! A leader may act for `RENEW_DEADLINE` from the moment it *began* its last successful renewal. The others wait
//! `plan::DURATION` from the moment they *saw* it, so the two never overlap. Past that deadline it ends, or, if it
//! outlasts outages, writes nothing until it knows that the Lease still names it.

mod actor;
mod leadership;
mod plan;

pub(crate) use actor::lease;
pub use actor::{Candidate, LEASE_NAME};
pub use leadership::Leadership;

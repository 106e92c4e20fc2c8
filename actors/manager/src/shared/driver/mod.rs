//! What the actors of users' resources have in common.

pub mod force_sync;
mod report;
mod turns;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use self::report::publish;
pub use self::turns::{Lane, Ticket, Turns};

/// Stands for everything that a pass depends on, so an actor can tell that another would end the same.
/// No value goes into it.
pub fn fingerprint(inputs: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    hasher.finish()
}

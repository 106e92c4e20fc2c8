//! What the actors of users' resources have in common.

mod finalizer;
pub mod force_sync;
mod pace;
mod report;
mod retry;
mod secrets;
mod turns;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use self::finalizer::set_finalizer;
pub use self::pace::Pace;
pub use self::report::{Failure, Problem, Verdict, publish};
pub use self::retry::{Contest, Retries, Retry};
pub use self::secrets::SecretContent;
pub use self::turns::{Lane, Ticket, Turns};

/// Stands for everything that a pass depends on, so an actor can tell that another would end the same.
/// No value goes into it.
pub fn fingerprint(inputs: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    hasher.finish()
}

//! Writes an encrypted backup to `spec.backup.url` after each change.

mod actor;
mod pass;
mod plan;

pub use actor::backer;
use hsm_archive::Name;
use hsm_proto::SecretPath;
pub use pass::check_recipients;

use crate::shared::problem::Problem;

/// What the actor publishes, for the pool's status.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BackupReport {
    /// The destination has been listed, so `last` is known.
    pub has_looked: bool,
    /// The newest of this store, verified.
    pub last: Option<Name>,
    pub is_up_to_date: bool,
    pub problem: Option<Problem>,
    /// Backups of this store with writes that it lacks. They are never deleted.
    pub ahead: Vec<Name>,
    /// The paths of the sealing keys that `last` is known to hold.
    pub sealing_keys: Vec<SecretPath>,
}

//! The token actor. Each life is one thread and one life of the PKCS#11 module.
//!
//! An absent token or a wrong PIN is a state. Losing a token that was found fails the actor, and its
//! restart is the reset: the old thread has finalised the module before the new one initialises it.

mod actor;
mod handle;
mod pins;
mod thread;
mod view;

use std::time::Duration;

pub use self::{
    actor::child,
    handle::{Attempt, Handle, Refusal, Request},
    view::{DIRECTORY_DELETED, View},
};

/// Long enough to finish a commit on a slow card, and inside a pod's usual 30 s of grace.
pub const STOP_WITHIN: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub probe_interval: Duration,
    /// A call that takes longer has hung. After a third of it the token counts as absent.
    pub call_timeout: Duration,
}

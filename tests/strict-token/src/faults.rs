//! What a test can do to a token while a process is using it. The module reads these before every call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Call;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Faults {
    /// The token is out of its reader.
    pub removed: bool,
    /// Calls block until this is cleared.
    pub hung: bool,
    /// Creates answer `CKR_OK` and store nothing. A card reads them back from memory until reloaded.
    pub drop_writes: bool,
    pub latency_per_call: Duration,
    pub(crate) insertions: u64,
    pub(crate) logouts: u64,
    pub(crate) triggers: Vec<Trigger>,
}

/// Fires once, when the count of `call` (or of all calls) reaches `at`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Trigger {
    pub call: Option<Call>,
    pub at: u64,
    pub effect: Effect,
}

/// What happens at a chosen call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// SIGKILL before the call does anything.
    Kill,
    /// SIGKILL halfway through a create or destroy that is not atomic on this token; after any other call.
    KillMidway,
    /// SIGKILL once the call has had its effect.
    KillAfter,
    /// The token is pulled before the call. To the token this is `Kill`, but the test's process lives on.
    Remove,
    /// The token is pulled at the moment of `KillMidway`.
    RemoveMidway,
    /// The call blocks until `hung` is cleared.
    Hang,
    /// The card logs out just before the call.
    Logout,
    /// The call does nothing and returns this code.
    Fail(u64),
    /// As `drop_writes`, for this call alone.
    DropWrite,
}

impl Effect {
    pub const DEVICE_ERROR: Self = Self::Fail(0x30);
}

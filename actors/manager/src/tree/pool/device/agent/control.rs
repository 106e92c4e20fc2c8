//! What a device actor asks of its agent, and what it is told.

use hsm_store::Serial;
use hsm_supervisor::Published;

use crate::tree::pool::discovery::{Location, Reach};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Wanted {
    /// Start nothing and remove nothing, and reach the agent if there is one.
    #[default]
    AsItIs,
    At(Location),
    Gone,
}

/// Between one device actor and its `agent` child.
#[derive(Default)]
pub struct Control {
    pub serial: Serial,
    pub wanted: Published<Wanted>,
    /// The agent is looking for its token, or waits for the PIN.
    pub is_looking: Published<bool>,
    pub reach: Published<Reach>,
}

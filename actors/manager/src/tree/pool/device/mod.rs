//! One actor for each serial: where the token's agent runs, how it is unlocked, and what to say of it.

mod actor;
mod agent;
mod agent_status;
mod handles;
mod plan;
mod presence;
mod report;
mod stream;
mod unlock;

pub(crate) use actor::{PREFIX, Request, device};
pub use handles::Handles;
pub use report::{TokenReport, TokenState};

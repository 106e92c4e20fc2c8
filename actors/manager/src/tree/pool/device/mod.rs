//! One actor for each serial: where the token's agent runs, how it is unlocked, and what to say of it.

mod actor;
mod link;
mod pin_plan;
mod presence;
mod report;
mod unlock;

pub(crate) use actor::{PREFIX, Request, device};
pub use report::{TokenReport, TokenState};

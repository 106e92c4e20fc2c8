//! One HSMDevice's tokens, the store that they hold, and the resources that use it.

mod actor;
mod admin;
mod backup;
mod catalog;
pub mod device;
pub mod discovery;
mod expiries;
mod handle;
mod pin;
pub(crate) mod push;
mod resources;
mod rotation;
pub(crate) mod sealing;
pub(crate) mod secret;
mod state;
pub(crate) mod status;

pub(crate) use actor::pool;
pub use admin::Approval;
pub(crate) use backup::check_recipients;
pub use handle::{Pool, Pools};
pub use rotation::PinChange;

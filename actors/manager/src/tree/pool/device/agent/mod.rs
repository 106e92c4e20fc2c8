//! Runs one token's agent where its device actor wants it, and says how to reach it.

mod actor;
mod control;
mod local;
mod plan;
#[cfg(test)]
mod tests;

pub use actor::agent;
pub use control::{Control, Wanted};

//! Keeps the HSMPool in existence, and writes its status and the HSMDevice's when they change.

mod actor;
mod backup;
mod events;
mod plan;
mod sealing;

pub use actor::{refuse, writer};

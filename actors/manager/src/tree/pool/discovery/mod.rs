//! Finds a pool's tokens, and publishes a [`Survey`] of them.

mod actor;
mod local;
mod plan;
mod reports;
mod survey;

pub(crate) use actor::discovery;
pub use survey::{Location, NodeSurvey, Reach, Survey};

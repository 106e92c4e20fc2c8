//! Backing off from the API server.

mod pace;

use hsm_crds::reasons;
use hsm_supervisor::{Context, Retry};
pub use pace::Pace;

use super::problem::Failure;
use crate::kube::ApiError;

/// An actor's work and its status write fail, and back off, apart.
pub struct Retries {
    pub work: Retry,
    pub status: Retry,
}

impl Default for Retries {
    fn default() -> Self {
        Self { work: Retry::default(), status: Retry::default().named("status retry") }
    }
}

pub trait NoteOutcome {
    /// For a request that has no status to fail into, such as the status write itself.
    fn note(&mut self, result: Result<(), ApiError>, cx: &mut Context);
    fn after(&mut self, failure: Option<&Failure>, cx: &mut Context);
}

impl NoteOutcome for Retry {
    fn note(&mut self, result: Result<(), ApiError>, cx: &mut Context) {
        match result {
            Ok(()) => self.succeeded(cx),
            Err(error) => {
                cx.report().troubled(reasons::API_ERROR, error.to_string());
                self.failed(cx);
            }
        }
    }

    fn after(&mut self, failure: Option<&Failure>, cx: &mut Context) {
        if failure.is_some_and(|failure| failure.passing) { self.failed(cx) } else { self.succeeded(cx) }
    }
}

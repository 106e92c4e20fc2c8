//! Requests to the API server that every actor makes in the same way, and caches of what it holds.

mod cache;
mod error;
mod events;
mod finalizer;
mod json;
mod owner;
mod parse;
mod scope;
mod source;
mod status;
pub mod stream;
pub mod trim;

use std::time::Duration;

pub use cache::{Cache, Health, Key, revision};
pub use error::ApiError;
pub use events::Events;
pub use finalizer::set_finalizer;
use hsm_supervisor::Backoff;
use kube::api::PostParams;
pub use owner::owner_stands;
pub(crate) use parse::parse_object;
pub use scope::{Scope, Watchable};
pub use source::Source;
pub use status::write_status;

/// kube has no read timeout, and would retry an overloaded server for minutes.
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

/// Between tries of a request that failed.
pub const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// Gives a request a deadline, and an error that is safe to show.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(REQUEST_DEADLINE, call).await.map_err(|_| ApiError::TimedOut)??)
}

/// For a create or a replace in our name.
pub fn post() -> PostParams {
    PostParams { field_manager: Some(hsm_crds::names::OPERATOR.to_owned()), dry_run: false }
}

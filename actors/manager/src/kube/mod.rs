//! Requests to the API server that every actor makes in the same way, and caches of what it holds.

mod cache;
mod error;
mod events;
mod finalizer;
mod footprint;
mod json;
mod key;
mod ledger;
mod owner;
mod packed;
pub mod quota;
mod readmit;
mod scope;
mod source;
mod status;
pub mod stream;
pub mod trim;
mod watchable;
mod write;

use std::time::Duration;

pub use cache::{Cache, revision};
pub use error::ApiError;
pub use events::Events;
pub use finalizer::set_finalizer;
pub use footprint::Footprint;
pub use key::Key;
use kube::api::{PatchParams, PostParams};
pub use ledger::{Charge, Ledger, Suspension};
pub use owner::owner_stands;
pub use scope::Scope;
pub use source::{Sink, Source};
pub use status::write_status;
pub use watchable::Watchable;
pub use write::{delete, put};

/// kube has no read timeout, and would retry an overloaded server for minutes.
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

/// Gives a request a deadline, and an error that is safe to show.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(REQUEST_DEADLINE, call).await.map_err(|_| ApiError::TimedOut)??)
}

/// For a create or a replace in our name.
pub fn post() -> PostParams {
    PostParams { field_manager: Some(hsm_crds::names::OPERATOR.to_owned()), dry_run: false }
}

fn patch_parameters() -> PatchParams {
    PatchParams { field_manager: post().field_manager, ..PatchParams::default() }
}

/// For requests about this object, whether or not its kind has namespaces.
fn collection<K: Watchable>(object: &K) -> kube::core::Request {
    kube::core::Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
}

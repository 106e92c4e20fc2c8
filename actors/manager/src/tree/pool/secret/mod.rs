//! Keeps a Secret in step with a path on the token, for each HSMSecret.

mod actor;
mod plan;
mod render;
mod sealed;
mod stale_nodes;
mod status;
mod sync;

pub use actor::SecretSync;
pub use status::summarize;

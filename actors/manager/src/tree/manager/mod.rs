//! The whole running manager, as the root and the servers see it. No other actor may import it.

mod handle;
mod introspection;

pub use handle::Manager;
pub use introspection::RestartError;

//! What can be done to a secret, with no token and no cluster: editing, importing, backing up, restoring and rendering.

pub mod backup;
pub mod bytes;
pub mod edit;
pub mod import;
#[cfg(feature = "render")]
pub mod render;

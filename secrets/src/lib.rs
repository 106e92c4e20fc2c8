//! What can be done to a secret, with no token and no cluster: editing, going back, importing, backing up, restoring,
//! sealing and rendering.

pub mod backup;
pub mod bytes;
pub mod certificate;
pub mod ciphertext;
pub mod edit;
pub mod history;
pub mod import;
pub mod pin;
#[cfg(feature = "render")]
pub mod render;
pub mod sealed;

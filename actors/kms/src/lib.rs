//! A Kubernetes KMS v2 plugin. It starts before the API server, so it knows no manager, agent or Secret.
//!
//! ```text
//! kms
//! |- keyring   waits for the token, opens the keyring once, and follows its file
//! '- grpc      answers the API server from memory
//! ```
//!
//! docs/kms.md says how it is used, and docs/format.md what the keyring holds.

mod access;
mod error;
pub mod file;
mod key;
mod keyring;
pub mod snapshot;
mod tree;

pub use self::{
    access::Access,
    error::KmsError,
    key::{Key, with_identities},
    keyring::{Keyring, Member, OpenKeyring},
    tree::{ask, run},
};

/// The generated messages and service.
pub mod wire {
    tonic::include_proto!("v2");

    impl Drop for EncryptRequest {
        fn drop(&mut self) {
            zeroize::Zeroize::zeroize(&mut self.plaintext);
        }
    }

    impl Drop for DecryptResponse {
        fn drop(&mut self) {
            zeroize::Zeroize::zeroize(&mut self.plaintext);
        }
    }
}

//! The token's tree: PKCS#11 or a TPM, the page store and its gRPC service. It knows nothing of Kubernetes.
//!
//! ```text
//! root
//! |- pcscd    only where the module needs one
//! |- token    owns the module on a thread of its own, and restarts to reset it
//! |- grpc
//! '- health
//! ```
//!
//! A [`Driver`] finds and claims a token, through [`pkcs11`] or [`tpm`]. [`store`] keeps records on it, and [`format`] is
//! their bytes. The offline tool uses those three without the tree.

mod config;
mod driver;
mod error;
pub mod format;
mod grpc;
pub mod hardware;
mod health;
mod pcscd;
pub mod pkcs11;
mod root;
pub mod store;
mod token;
pub mod tpm;

pub use self::{
    config::{Encryption, Interface, Overrides, Selector, SerialCheck, TokenConfig},
    driver::Driver,
    error::{Loss, StoreError, TokenError, Unusable},
    root::{AgentConfig, Listen, run},
    token::Timing,
};

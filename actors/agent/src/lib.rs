//! The token's tree: PKCS#11, the page store and its gRPC service. It knows nothing of Kubernetes.
//!
//! ```text
//! root
//! |- pcscd    only where the module needs one
//! |- token    owns the module on a thread of its own, and restarts to reset it
//! |- grpc
//! '- health
//! ```
//!
//! [`pkcs11`] finds and claims a token and logs in, [`store`] keeps records on it, and [`format`] is
//! their bytes. The offline tool uses those three without the tree.

mod config;
mod error;
pub mod format;
mod grpc;
mod health;
mod pcscd;
pub mod pkcs11;
mod root;
pub mod store;
mod token;

pub use self::{
    config::{Encryption, Overrides, Selector, SerialCheck, TokenConfig},
    error::{StoreError, TokenError, Unusable},
    root::{AgentConfig, Listen, run},
    token::Timing,
};

//! The gRPC protocols, and the checked types that cross a process or land on a token.
//!
//! A [`Record`] is one secret: a [`SecretPath`], a [`Version`], a [`VersionVector`] of the writes that it
//! replaces, and its [`Content`], or none for a tombstone. The generated, unchecked messages are in [`wire`].

mod catalog;
mod content;
pub mod discovery;
mod history;
mod id;
pub mod naming;
mod path;
mod profile;
mod record;
mod secret;
pub mod tls;
mod tpm;
mod tree_service;
mod version;
pub mod wire;

pub use catalog::{MAX_NAMESPACE_PATHS, MAX_PATHS, Summary};
pub use content::{
    Content, ContentError, KeyName, MAX_KEYS, MAX_SECRET_BYTES, Metadata, Owner, SourceVersion,
};
pub use history::{
    Destroyed, HistoryEntry, Note, Retention, TRAVELLING_HISTORY_BYTES, changed_keys, travelling,
};
pub use id::{IdError, Origin, StoreId, TokenId};
pub use path::{PathError, SEALING_KEYS, SecretPath};
pub use profile::{Encryption, Profile};
pub use record::{Record, RecordError};
pub use secret::{Pin, RandomError, Value, random_bytes};
pub use tpm::{STORE_LOST, TPM_PROFILE, Tcti, TctiError};
pub use tree_service::TreeService;
pub use version::{MintError, Version, VersionError, VersionVector, is_far_ahead, now_millis};

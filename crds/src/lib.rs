//! The custom resource types, and the YAML generated from them.
//!
//! An [`HSMDevice`] selects tokens and owns one [`HSMPool`], which reports on them. An [`HSMSecret`] keeps a
//! Secret in step with a path on a pool's tokens.
//!
//! Doc comments on these types are what `kubectl explain` shows. Fields keep the shape that the user wrote;
//! read them through the accessor methods, which fold in defaults and older shapes.

// Clippy takes the repeated column types of `printcolumn` for duplicates.
#![allow(clippy::duplicated_attributes)]

pub mod conditions;
mod device;
pub mod duration;
mod fan_out;
mod generator;
mod manifests;
pub mod names;
mod pool;
mod push;
pub mod reasons;
mod replica;
mod secret;
mod service;
pub mod time;

pub use device::*;
pub use fan_out::*;
pub use generator::*;
pub use manifests::{ManifestError, all_crds, all_crds_yaml, crd_file_name, crd_yaml};
pub use pool::*;
pub use push::*;
pub use replica::*;
pub use secret::*;
pub use service::*;

//! The manager, in three layers. Imports go one way, down this list.
//!
//! - [`tree`]: the actors, each in a folder with the name that `kubectl hsm actors` shows.
//! - [`shared`]: what several actors need, such as the access check and the Secret writer.
//! - [`kube`]: requests to the API server, and caches of its objects. It knows none of our kinds.

pub mod kube;
pub mod shared;
pub mod tree;

//! One watch per kind. A watch keeps a [`Cache`] and wakes its subscribers; it does no work itself.

mod actor;
mod cache;
mod follower;
mod json;
mod source;
mod stream;
pub(crate) mod trim;

pub use actor::{Scope, Watchable, watch, watch_as};
pub use cache::{Cache, Health, Key, revision};
pub use follower::Follower;

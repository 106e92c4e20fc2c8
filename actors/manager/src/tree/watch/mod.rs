//! One watch per kind. A watch keeps a cache and wakes its subscribers; it does no work itself.

mod actor;
pub mod config_maps;

pub use actor::{watch, watch_as};

//! Makes Services from a Secret's keys, for each SecretService.

mod actor;
mod address;
mod objects;
mod plan;

pub use actor::Services;
pub use objects::slice_selector;

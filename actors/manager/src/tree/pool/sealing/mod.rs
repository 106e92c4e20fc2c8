//! The store's sealing keys: holding them for the HSMSecrets, publishing them, and what an administrator does to them.

mod actor;
mod admin;
mod records;

pub use actor::keeper;
pub use records::{publish, read};

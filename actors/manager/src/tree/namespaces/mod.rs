//! Says which namespaces are not served, and why.

mod actor;

pub use actor::child;

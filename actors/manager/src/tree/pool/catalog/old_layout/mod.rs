//! Compares the tokens' copies of what the Go operator wrote, whose versions prove nothing.

mod actor;

pub use actor::comparer;

//! One actor for each token, which copies to it what the others hold. The store makes its plans.

mod actor;

pub use actor::{PREFIX, mirror};

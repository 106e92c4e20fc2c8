//! The actors that drive the store: this one commits writes, and its children bring the tokens into line.

mod actor;
mod mirror;
mod old_layout;

pub use actor::catalog;

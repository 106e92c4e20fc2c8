//! A pool's tokens as one store: what each holds, which version counts, and how they become equal.
//!
//! Each token's catalog streams into the [`View`]. Three pure parts read it: the [`Resolver`] says
//! what a path holds, [`write_plan`] where a write begins, and [`mirror_plan`] what a token lacks.
//! A write lands on one token, its origin, and the mirror of each other token copies it from there,
//! so a new write and a long absence are caught up in the same way.

mod actor;
pub mod agent;
mod commit;
mod error;
mod high_water;
mod lineage;
mod mirror;
mod mirror_plan;
mod old_layout;
mod originate;
mod read;
mod resolve;
#[cfg(test)]
mod simulation;
mod store;
mod summary;
mod upkeep;
mod view;
mod write;
mod write_plan;

pub use actor::catalog;
pub use error::StoreError;
pub use lineage::Lineage;
pub use read::Listed;
pub use resolve::{PathState, Unknown};
pub use store::Store;
pub use store::{Admission, Standing};
pub use summary::{Holder, ReplicaSummary, StoreSummary};
pub use upkeep::Settled;
pub use view::Marks;
pub use view::Serial;
pub use write::Written;
pub use write_plan::{Body, Expected, Write};

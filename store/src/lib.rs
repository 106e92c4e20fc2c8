//! A pool's tokens as one store: what each holds, which version counts, and how they become equal.
//!
//! Each token's catalog streams into the [`View`]. Three pure parts read it: the [`Resolver`] says
//! what a path holds, [`write_plan`] where a write begins, and [`mirror_plan`] what a token lacks.
//! A write lands on one token, its origin, and the mirror of each other token copies it from there,
//! so a new write and a long absence are caught up in the same way.
//!
//! It runs nothing by itself: the manager's `catalog` actor and its children drive it.

pub mod agent;
mod commit;
mod error;
mod export;
mod forget;
mod high_water;
mod history;
mod in_flight;
mod index;
mod lineage;
mod migrate;
mod mirror;
mod mirror_plan;
mod old_layout;
mod originate;
mod queue;
mod read;
mod recent;
mod rehearse;
mod resolve;
#[cfg(test)]
mod simulation;
mod store;
mod summary;
mod upkeep;
mod view;
mod write;
mod write_plan;

pub use error::StoreError;
pub use export::Export;
pub use lineage::Lineage;
pub use migrate::{Migration, SettledDispute};
pub use mirror_plan::Plan as MirrorPlan;
pub use queue::{Queued, WriteQueue};
pub use read::Listed;
pub use resolve::{PathState, Unknown};
pub use store::{Acceptance, Admission, Store};
pub use summary::{MemberVersion, StoreSummary, TokenSummary};
pub use view::{HighWaterMarks, Serial};
pub use write::Receipt;
pub use write_plan::{Body, Expected, Write};

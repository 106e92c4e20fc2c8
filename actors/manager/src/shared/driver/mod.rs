//! The one driver of the actors of users' resources.
//!
//! A [`Kind`] names its inputs, plans, and carries the plan out. The driver subscribes to those inputs, skips a
//! wake-up that changed none of them, waits for a permit, backs off, keeps the finalizer, and writes the status, the
//! Events and the metrics. So a resync or a restart costs no request.

mod actor;
mod follower;
pub mod force_sync;
mod inputs;
mod overwrites;
mod permits;
mod status;

use std::time::Duration;

use hsm_supervisor::Context;
use kube::core::object::HasStatus;

pub use self::actor::Pass;
pub use self::follower::Follower;
pub use self::inputs::{Inputs, fingerprint};
pub use self::status::Status;
use super::Cluster;
use super::problem::{Failure, Verdict};
use crate::kube::{Cache, Watchable};

pub type StatusOf<K> = <<K as Kind>::Resource as HasStatus>::Status;

/// What is particular to one kind of resource. Each resource's actor has an instance, as its memory.
pub trait Kind: Send + Sync + Sized + 'static {
    type Resource: Watchable + HasStatus<Status: Status>;
    /// What `observe` found, for `apply`.
    type Observed: Send + Sync;

    /// The least time between two passes.
    const PAUSE: Duration = Duration::ZERO;
    /// Whether a pass can wait minutes for a token. Such a kind's heavy passes hold up no other kind's.
    const WRITES_TO_TOKENS: bool = false;

    fn cache(cluster: &Cluster) -> &Cache<Self::Resource>;

    /// Reads, from memory and through `inputs`, all that a pass depends on besides the resource itself. An error is
    /// the state to show while it is too early to say anything.
    fn observe(
        &mut self,
        resource: &Self::Resource,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Result<Self::Observed, &'static str>;

    /// One pass: it makes the requests, and notes their results in `status`.
    fn apply(
        &mut self,
        resource: &Self::Resource,
        observed: &Self::Observed,
        status: &mut StatusOf<Self>,
        pass: &mut Pass,
    ) -> impl Future<Output = Result<Verdict, Failure>> + Send;

    /// The verdict, if it is known without a request.
    fn recall(&mut self, _: &Self::Resource, _: &Self::Observed, _: &mut StatusOf<Self>) -> Option<Verdict> {
        None
    }

    /// Fills in the parts of the status that can change without a pass. Gives how long after a pass they may be
    /// waited for, if they are about to change again.
    fn describe(&self, _: &Self::Resource, _: &Self::Observed, _: &mut StatusOf<Self>) -> Duration {
        Duration::ZERO
    }

    /// A finalizer, and whether the resource should have it. With it, `apply` also runs during a deletion.
    fn finalizer(_: &Self::Resource) -> Option<(&'static str, bool)> {
        None
    }

    /// Whether the resource's author can make a pass slow, as with a template.
    fn may_be_slow(_: &Self::Resource) -> bool {
        false
    }

    /// Whether all resources are held up alike, so that their first passes will come in a flood.
    fn is_outage(_: &Self::Observed) -> bool {
        false
    }
}

//! Supervision trees on ractor: restarts, backoff, timers and snapshots.
//!
//! A [`Worker`] is an actor's behaviour. Its [`Context`] starts children, timers and tasks, all of
//! which end with it. An [`Address`] or a [`Waker`] reaches the actor across its restarts. A [`Tree`]
//! runs the root, and an [`Inspector`] reads every actor's [`Snapshot`] without calling it.

mod address;
mod child;
mod children;
mod context;
mod node;
mod policy;
mod retry;
mod runner;
mod signal;
mod snapshot;
mod tree;
mod worker;

pub use address::{Address, CallError, Reply, Waker};
pub use child::Child;
pub use context::{Context, Task};
pub use node::Reporter;
pub use policy::{Backoff, Budget};
pub use retry::Retry;
pub use signal::{Feed, Published, Signal, Subscription, Tick};
pub use snapshot::{Lifecycle, Snapshot, Timer, Transition};
pub use tree::{Inspector, Tree, TreeFailed};
pub use worker::{Failure, Outcome, Worker, describe};

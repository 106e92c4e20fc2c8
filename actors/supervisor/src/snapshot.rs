//! What introspection shows of an actor.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifecycle {
    #[default]
    Starting,
    Running,
    /// It ended and waits out its backoff.
    Restarting,
    Stopping,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    pub name: Cow<'static, str>,
    pub due: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transition {
    pub state: Cow<'static, str>,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    /// The names from below the root down to here, joined by `/`; empty for the root.
    pub path: String,
    pub lifecycle: Lifecycle,
    /// The actor's own word for it, such as `InSync`.
    pub state: Cow<'static, str>,
    pub since: Timestamp,
    pub healthy: bool,
    pub restarts: u32,
    /// The present problem or, for a healthy actor, the last one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_timer: Option<Timer>,
    pub mailbox_depth: usize,
    /// When the handler that is running began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_since: Option<Timestamp>,
    /// The last few states, oldest first.
    pub transitions: Vec<Transition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Snapshot>,
}

impl Snapshot {
    /// This actor and all below it, parents first.
    pub fn iter(&self) -> impl Iterator<Item = &Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let next = stack.pop()?;
            stack.extend(next.children.iter().rev());
            Some(next)
        })
    }

    pub fn find(&self, path: &str) -> Option<&Self> {
        self.iter().find(|actor| actor.path == path)
    }
}

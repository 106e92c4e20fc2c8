//! An actor's entry in the tree, which outlives its restarts.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{Lifecycle, Snapshot, Timer, Transition, Waker, child::Spec};

const TRANSITIONS_KEPT: usize = 8;

pub(crate) struct Node {
    pub name: Arc<str>,
    pub path: Box<str>,
    pub waker: Waker,
    pub stop_within: Duration,
    pub restart_requested: AtomicBool,
    pub status: Mutex<Status>,
    pub children: Mutex<BTreeMap<Arc<str>, Arc<Node>>>,
    /// Shared by the whole tree, so it keeps the restarts of actors that are gone.
    pub restarts_by_kind: Arc<Mutex<BTreeMap<String, u64>>>,
}

#[derive(Default)]
pub(crate) struct Status {
    pub lifecycle: Lifecycle,
    pub troubled: bool,
    pub restarts: u32,
    pub last_error: Option<String>,
    /// Why the previous life ended, if it failed.
    pub failure: Option<String>,
    pub timers: Vec<Timer>,
    pub busy_since: Option<Timestamp>,
    transitions: Vec<Transition>,
}

impl Status {
    pub fn enter(&mut self, state: Cow<'static, str>) {
        if self.is_in(&state) {
            return;
        }
        if self.transitions.len() == TRANSITIONS_KEPT {
            self.transitions.remove(0);
        }
        self.transitions.push(Transition { state, at: Timestamp::now() });
    }

    pub fn is_in(&self, state: &str) -> bool {
        self.transitions.last().is_some_and(|last| last.state == state)
    }

    pub fn begin(&mut self, lifecycle: Lifecycle, state: &'static str) {
        self.lifecycle = lifecycle;
        self.enter(state.into());
    }
}

impl Node {
    pub fn new(parent: Option<&Node>, spec: &Spec) -> Arc<Self> {
        let path = match parent {
            None => String::new(),
            Some(parent) if parent.path.is_empty() => spec.name.to_string(),
            Some(parent) => format!("{}/{}", parent.path, spec.name),
        };
        Arc::new(Self {
            name: spec.name.clone(),
            path: path.into(),
            waker: spec.waker.clone(),
            stop_within: spec.stop_within,
            restart_requested: AtomicBool::new(false),
            status: Mutex::default(),
            children: Mutex::default(),
            restarts_by_kind: parent.map(|parent| parent.restarts_by_kind.clone()).unwrap_or_default(),
        })
    }

    pub fn count_restart(&self) {
        self.status.lock().restarts += 1;
        let kind = self.name.split('/').next().unwrap_or_default();
        *self.restarts_by_kind.lock().entry(kind.to_owned()).or_default() += 1;
    }

    /// Names may hold `/` themselves, so each place to split the path is tried.
    pub fn find(self: &Arc<Self>, path: &str) -> Option<Arc<Self>> {
        if path.is_empty() {
            return Some(self.clone());
        }
        let splits =
            path.match_indices('/').map(|(at, _)| (&path[..at], &path[at + 1..])).chain([(path, "")]);
        splits.into_iter().find_map(|(name, rest)| {
            let child = self.children.lock().get(name).cloned()?;
            child.find(rest)
        })
    }

    /// Asks the present life to stop, and kills it if it has not in time.
    pub fn stop(&self) -> impl Future<Output = ()> + use<> {
        self.status.lock().lifecycle = Lifecycle::Stopping;
        let actor = self.waker.0.actor();
        let limit = self.stop_within;
        if let Some(actor) = &actor {
            actor.stop(None);
        }
        async move {
            if let Some(actor) = actor
                && actor.wait(Some(limit)).await.is_err()
            {
                // It fails only by timing out, and nothing more can be done about that.
                let _ = actor.kill_and_wait(Some(Duration::from_secs(1))).await;
            }
        }
    }

    /// An actor that is not running has nothing to stop, and is left to its policy.
    pub fn request_restart(&self) {
        // Lets the soak test make any actor panic.
        #[cfg(feature = "test-hooks")]
        if std::env::var_os("HSM_PANIC_ON_RESTART").is_some() {
            self.waker.0.post(crate::address::Envelope::Panic);
            return;
        }
        if matches!(self.status.lock().lifecycle, Lifecycle::Starting | Lifecycle::Running) {
            self.restart_requested.store(true, Ordering::SeqCst);
            tokio::spawn(self.stop());
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let children: Vec<_> = self.children.lock().values().cloned().collect();
        let children = children.iter().map(|child| child.snapshot()).collect();
        let status = self.status.lock();
        let now = Timestamp::now();
        let current = status.transitions.last();
        Snapshot {
            name: self.name.to_string(),
            path: self.path.to_string(),
            lifecycle: status.lifecycle,
            state: current.map_or("Starting".into(), |current| current.state.clone()),
            since: current.map_or(now, |current| current.at),
            healthy: !status.troubled,
            restarts: status.restarts,
            last_error: status.last_error.clone(),
            next_timer: status
                .timers
                .iter()
                .filter(|timer| timer.due > now)
                .min_by_key(|timer| timer.due)
                .cloned(),
            mailbox_depth: self.waker.0.depth(),
            busy_since: status.busy_since,
            transitions: status.transitions.clone(),
            children,
        }
    }
}

/// Publishes an actor's state, also from its tasks. What it is given must hold no secret.
#[derive(Clone)]
pub struct Reporter(pub(crate) Arc<Node>);

impl Reporter {
    pub fn healthy(&self, state: impl Into<Cow<'static, str>>) {
        let mut status = self.0.status.lock();
        status.troubled = false;
        status.enter(state.into());
    }

    /// Logs the problem too, unless it is the one already reported.
    pub fn troubled(&self, state: impl Into<Cow<'static, str>>, problem: impl Into<String>) {
        let state = state.into();
        let problem = problem.into();
        let mut status = self.0.status.lock();
        if !status.troubled || status.last_error.as_ref() != Some(&problem) {
            tracing::warn!(actor = &*self.0.path, %state, "{problem}");
        }
        status.troubled = true;
        status.last_error = Some(problem);
        status.enter(state);
    }
}

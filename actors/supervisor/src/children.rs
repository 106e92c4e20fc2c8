//! A parent's bookkeeping: starting, restarting and stopping its children.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use ractor::{ActorCell, ActorId};
use tokio::time::Instant;

use crate::{
    Lifecycle, Task, address::Envelope, child::Spec, context::timer, node::Node, policy::History, runner,
};

#[derive(Debug, thiserror::Error)]
#[error("child {name} is past its restart budget: {cause}")]
pub(crate) struct Escalation {
    name: Arc<str>,
    cause: String,
}

enum Phase {
    Running,
    /// The task ends the backoff.
    Waiting {
        _timer: Task,
    },
    /// A successor under the same name starts only when this one is gone.
    Leaving {
        successor: Option<Box<Spec>>,
        _deadline: Task,
    },
    Ended,
}

struct Slot {
    spec: Spec,
    node: Arc<Node>,
    order: u64,
    history: History,
    started: Instant,
    phase: Phase,
}

pub(crate) struct Children {
    parent: Arc<Node>,
    cell: ActorCell,
    slots: BTreeMap<Arc<str>, Box<Slot>>,
    running: HashMap<ActorId, Arc<str>>,
    added: u64,
}

impl Children {
    pub fn new(parent: Arc<Node>, cell: ActorCell) -> Self {
        parent.children.lock().clear();
        Self { parent, cell, slots: BTreeMap::new(), running: HashMap::new(), added: 0 }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.slots.get(name).is_some_and(|slot| slot.is_wanted())
    }

    /// It does not visit the others, of which there may be ten thousand.
    pub fn names_starting<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let from_there = self.slots.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let matching = from_there.take_while(move |(name, _)| name.starts_with(prefix));
        matching.filter(|(_, slot)| slot.is_wanted()).map(|(name, _)| &**name)
    }

    pub async fn add(&mut self, spec: Spec) {
        match self.slots.get_mut(&spec.name).map(|slot| &mut slot.phase) {
            Some(Phase::Leaving { successor: successor @ None, .. }) => *successor = Some(Box::new(spec)),
            Some(_) => {}
            None => {
                let name = spec.name.clone();
                let node = Node::new(Some(&self.parent), &spec);
                self.parent.children.lock().insert(name.clone(), node.clone());
                self.added += 1;
                let history = History::default();
                let started = Instant::now();
                let slot = Slot { spec, node, order: self.added, history, started, phase: Phase::Ended };
                self.slots.insert(name.clone(), Box::new(slot));
                self.run(name).await;
            }
        }
    }

    pub fn remove(&mut self, name: &str) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        match &mut slot.phase {
            Phase::Running => {
                slot.phase = Phase::Leaving { successor: None, _deadline: Task::spawn(slot.node.stop()) };
            }
            Phase::Leaving { successor, .. } => *successor = None,
            Phase::Waiting { .. } | Phase::Ended => self.forget(name),
        }
    }

    fn forget(&mut self, name: &str) {
        self.slots.remove(name);
        self.parent.children.lock().remove(name);
    }

    async fn run(&mut self, name: Arc<str>) {
        let Some(slot) = self.slots.get_mut(&name) else { return };
        // Spawning fails only when this parent is itself ending.
        if let Ok((actor, _)) = runner::spawn(&slot.spec, slot.node.clone(), Some(self.cell.clone())).await {
            slot.phase = Phase::Running;
            slot.started = Instant::now();
            self.running.insert(actor.get_id(), name);
        }
    }

    pub async fn respawn(&mut self, name: Arc<str>) {
        if let Some(slot) = self.slots.get(&name).filter(|slot| matches!(slot.phase, Phase::Waiting { .. })) {
            slot.node.count_restart();
            self.run(name).await;
        }
    }

    pub async fn ended(&mut self, id: ActorId, failure: Option<String>) -> Result<(), Escalation> {
        let Some(name) = self.running.remove(&id) else { return Ok(()) };
        let Some(slot) = self.slots.get_mut(&name) else { return Ok(()) };
        if let Phase::Leaving { successor, .. } = &mut slot.phase {
            let successor = successor.take();
            self.forget(&name);
            if let Some(spec) = successor {
                self.add(*spec).await;
            }
            return Ok(());
        }
        let requested = slot.node.restart_requested.swap(false, Ordering::SeqCst);
        let failure = failure.filter(|_| !requested);
        let delay = if requested {
            Some(Duration::ZERO)
        } else {
            slot.spec.policy.restart_delay(&mut slot.history, slot.started.elapsed(), Instant::now())
        };
        slot.node.children.lock().clear();
        let mut status = slot.node.status.lock();
        status.troubled = failure.is_some();
        status.busy_since = None;
        status.timers.clear();
        status.failure.clone_from(&failure);
        if let Some(failure) = &failure {
            tracing::error!(actor = &*slot.node.path, "failed: {failure}");
            status.last_error = Some(failure.clone());
        }
        slot.phase = Phase::Ended;
        let Some(delay) = delay else {
            return Err(Escalation { name, cause: failure.unwrap_or_else(|| "it keeps exiting".into()) });
        };
        status.begin(Lifecycle::Restarting, "Restarting");
        status.timers.push(timer("restart", delay));
        let parent = self.parent.waker.clone();
        let backoff = async move {
            tokio::time::sleep(delay).await;
            parent.0.post(Envelope::Respawn(name));
        };
        slot.phase = Phase::Waiting { _timer: Task::spawn(backoff) };
        Ok(())
    }

    /// Last started, first stopped; neighbours of a uniform set stop together.
    pub async fn stop_all(&mut self) {
        let mut slots: Vec<_> = std::mem::take(&mut self.slots).into_values().collect();
        slots.sort_unstable_by_key(|slot| std::cmp::Reverse(slot.order));
        for group in slots.chunk_by(|a, b| a.spec.one_of_many && b.spec.one_of_many) {
            join_all(group.iter().map(|slot| slot.node.stop())).await;
        }
        self.running.clear();
    }
}

impl Slot {
    fn is_wanted(&self) -> bool {
        !matches!(self.phase, Phase::Leaving { successor: None, .. })
    }
}

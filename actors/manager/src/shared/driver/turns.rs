//! Bounds how many actors use the API server at once.
//!
//! An actor that has to wait returns from its handler and is woken for its turn. So a backlog of ten thousand
//! holds no half-built request, and any of them can still notice that its work has become urgent.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::future::OptionFuture;
use hsm_supervisor::{Context, Task};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Enough to keep an API server busy, and well below its default limit of 200 writes in flight.
const ROUTINE_TURNS: usize = 32;
const URGENT_TURNS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// First syncs and status updates, which come in floods.
    Routine,
    /// Something has changed since the actor first looked.
    Urgent,
}

pub struct Turns {
    routine: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
    gates: Mutex<Gates>,
}

/// By namespace. Each lasts while someone is in it or waits at it.
type Gates = HashMap<(Arc<str>, Lane), Weak<Semaphore>>;

impl Default for Turns {
    fn default() -> Self {
        Self {
            routine: Arc::new(Semaphore::new(ROUTINE_TURNS)),
            urgent: Arc::new(Semaphore::new(URGENT_TURNS)),
            gates: Mutex::default(),
        }
    }
}

/// Ends when dropped.
pub struct Turn {
    _lane: OwnedSemaphorePermit,
    _gate: Option<OwnedSemaphorePermit>,
}

/// A place in a lane's queue. Dropping it gives the place up.
pub struct Ticket {
    lane: Lane,
    turn: oneshot::Receiver<Turn>,
    _waiting: Task,
}

impl Turns {
    /// A turn now, or else a ticket and a wake-up later. `ticket` is the one from the last call, if any.
    ///
    /// Work that its author can make slow names its namespace in `slow_in`. A namespace has one such turn in a
    /// lane at a time, so that it cannot take up all of them.
    pub fn take(
        &self,
        ticket: Option<Ticket>,
        lane: Lane,
        slow_in: Option<&Arc<str>>,
        cx: &Context,
    ) -> Result<Turn, Ticket> {
        if let Some(mut ticket) = ticket {
            match ticket.turn.try_recv() {
                Ok(turn) => return Ok(turn),
                Err(_) if ticket.lane == lane => return Err(ticket),
                Err(_) => {}
            }
        }
        let queue = if lane == Lane::Urgent { &self.urgent } else { &self.routine }.clone();
        let gate = slow_in.map(|namespace| self.gate(namespace, lane));
        let at_once = || {
            let _gate = gate.clone().map(Semaphore::try_acquire_owned).transpose()?;
            let lane =
                self.routine.clone().try_acquire_owned().or_else(|_| queue.clone().try_acquire_owned());
            lane.map(|_lane| Turn { _lane, _gate })
        };
        if let Ok(turn) = at_once() {
            return Ok(turn);
        }
        let ((grant, turn), waker) = (oneshot::channel(), cx.waker());
        let waiting = cx.task(async move {
            let _gate = OptionFuture::from(gate.map(Semaphore::acquire_owned)).await.transpose()?;
            if grant.send(Turn { _lane: queue.acquire_owned().await?, _gate }).is_ok() {
                waker.wake();
            }
            Ok(())
        });
        Err(Ticket { lane, turn, _waiting: waiting })
    }

    fn gate(&self, namespace: &Arc<str>, lane: Lane) -> Arc<Semaphore> {
        let (mut gates, key) = (self.gates.lock(), (namespace.clone(), lane));
        gates.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            gates.retain(|_, gate| gate.strong_count() > 0);
            let gate = Arc::new(Semaphore::new(1));
            gates.insert(key, Arc::downgrade(&gate));
            gate
        })
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hsm_supervisor::{Child, Inspector, Outcome, Tree, Worker};

    use super::*;

    /// Fills the routine lane, queues behind it, and says when its turn has come.
    struct Probe {
        turns: Turns,
        held: Vec<Turn>,
        ticket: Option<Ticket>,
        done: Arc<tokio::sync::Notify>,
    }

    impl Worker for Probe {
        type Message = Infallible;

        async fn wake(&mut self, cx: &mut Context) -> Outcome {
            if self.ticket.is_some() {
                assert!(self.turns.take(self.ticket.take(), Lane::Routine, None, cx).is_ok());
                self.done.notify_one();
                return Ok(());
            }
            let slow = |namespace: &str, lane| self.turns.take(None, lane, Some(&namespace.into()), cx).ok();
            let turns =
                [("a", Lane::Routine), ("a", Lane::Routine), ("a", Lane::Urgent), ("b", Lane::Routine)]
                    .map(|(namespace, lane)| slow(namespace, lane));
            assert_eq!(turns.map(|turn| turn.is_some()), [true, false, true, true]);

            self.held = std::iter::from_fn(|| self.turns.take(None, Lane::Routine, None, cx).ok()).collect();
            assert_eq!(self.held.len(), ROUTINE_TURNS);
            let queued = self.turns.take(None, Lane::Routine, None, cx).err();
            assert!(self.turns.take(queued, Lane::Urgent, None, cx).is_ok());
            self.ticket = self.turns.take(None, Lane::Routine, None, cx).err();
            self.held.pop();
            Ok(())
        }
    }

    #[tokio::test]
    async fn urgent_work_leaves_the_backlog_and_the_rest_is_woken_in_turn() {
        let done = Arc::new(tokio::sync::Notify::new());
        let signal = done.clone();
        let probe =
            move || Probe { turns: Turns::default(), held: Vec::new(), ticket: None, done: signal.clone() };
        let child = Child::new("probe", probe);
        let _tree = Tree::start(child, &Inspector::default()).await.unwrap();
        tokio::time::timeout(std::time::Duration::from_secs(60), done.notified()).await.unwrap();
    }
}

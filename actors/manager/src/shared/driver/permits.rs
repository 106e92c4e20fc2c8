//! Bounds how many actors use the API server at once. Each kind has permits of its own in each
//! pool, so that a hung token or a flood of one kind holds up no other.
//!
//! An actor that has to wait returns from its handler and is woken when it has one. So a backlog of ten thousand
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
const ROUTINE_PERMITS: usize = 32;
const URGENT_PERMITS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// First syncs and status updates, which come in floods.
    Routine,
    /// Something has changed since the actor first looked.
    Urgent,
}

pub struct Permits {
    routine: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
    gates: Mutex<Gates>,
}

/// By namespace. Each lasts while someone is in it or waits at it.
type Gates = HashMap<(Arc<str>, Lane), Weak<Semaphore>>;

impl Default for Permits {
    fn default() -> Self {
        Self {
            routine: Arc::new(Semaphore::new(ROUTINE_PERMITS)),
            urgent: Arc::new(Semaphore::new(URGENT_PERMITS)),
            gates: Mutex::default(),
        }
    }
}

/// Ends when dropped.
pub struct Permit {
    lane: Option<OwnedSemaphorePermit>,
    _gate: Option<OwnedSemaphorePermit>,
}

impl Permit {
    /// Gives its place in the lane up during `work`, and then waits for another.
    pub async fn lend<T>(&mut self, work: impl Future<Output = T>) -> T {
        let lane = self.lane.take().map(|place| place.semaphore().clone());
        let done = work.await;
        self.lane = OptionFuture::from(lane.map(Semaphore::acquire_owned)).await.and_then(Result::ok);
        done
    }
}

/// A place in a lane's queue. Dropping it gives the place up.
pub struct Waiter {
    lane: Lane,
    permit: oneshot::Receiver<Permit>,
    _waiting: Task,
}

impl Permits {
    /// A permit now, or else a waiter and a wake-up later. `waiter` is the one from the last call, if any.
    ///
    /// Work that its author can make slow names its namespace in `slow_in`. A namespace has one such permit in a
    /// lane at a time, so that it cannot take up all of them.
    pub fn take(
        &self,
        waiter: Option<Waiter>,
        lane: Lane,
        slow_in: Option<&Arc<str>>,
        cx: &Context,
    ) -> Result<Permit, Waiter> {
        if let Some(mut waiter) = waiter {
            match waiter.permit.try_recv() {
                Ok(permit) => return Ok(permit),
                Err(_) if waiter.lane == lane => return Err(waiter),
                Err(_) => {}
            }
        }
        let queue = if lane == Lane::Urgent { &self.urgent } else { &self.routine }.clone();
        let gate = slow_in.map(|namespace| self.gate(namespace, lane));
        let at_once = || {
            let _gate = gate.clone().map(Semaphore::try_acquire_owned).transpose()?;
            let lane =
                self.routine.clone().try_acquire_owned().or_else(|_| queue.clone().try_acquire_owned());
            lane.map(|lane| Permit { lane: Some(lane), _gate })
        };
        if let Ok(permit) = at_once() {
            return Ok(permit);
        }
        let ((grant, permit), waker) = (oneshot::channel(), cx.waker());
        let waiting = cx.task(async move {
            let _gate = OptionFuture::from(gate.map(Semaphore::acquire_owned)).await.transpose()?;
            if grant.send(Permit { lane: Some(queue.acquire_owned().await?), _gate }).is_ok() {
                waker.wake();
            }
            Ok(())
        });
        Err(Waiter { lane, permit, _waiting: waiting })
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

    /// Fills the routine lane, queues behind it, and says when its permit has come.
    struct Probe {
        permits: Permits,
        held: Vec<Permit>,
        waiter: Option<Waiter>,
        done: Arc<tokio::sync::Notify>,
    }

    impl Worker for Probe {
        type Message = Infallible;

        async fn wake(&mut self, cx: &mut Context) -> Outcome {
            if self.waiter.is_some() {
                assert!(self.permits.take(self.waiter.take(), Lane::Routine, None, cx).is_ok());
                self.done.notify_one();
                return Ok(());
            }
            let slow =
                |namespace: &str, lane| self.permits.take(None, lane, Some(&namespace.into()), cx).ok();
            let permits =
                [("a", Lane::Routine), ("a", Lane::Routine), ("a", Lane::Urgent), ("b", Lane::Routine)]
                    .map(|(namespace, lane)| slow(namespace, lane));
            assert_eq!(permits.map(|permit| permit.is_some()), [true, false, true, true]);

            self.held =
                std::iter::from_fn(|| self.permits.take(None, Lane::Routine, None, cx).ok()).collect();
            assert_eq!(self.held.len(), ROUTINE_PERMITS);
            let queued = self.permits.take(None, Lane::Routine, None, cx).err();
            assert!(self.permits.take(queued, Lane::Urgent, None, cx).is_ok());
            self.waiter = self.permits.take(None, Lane::Routine, None, cx).err();
            self.held.pop();
            Ok(())
        }
    }

    #[tokio::test]
    async fn urgent_work_leaves_the_backlog_and_the_rest_is_woken_in_order() {
        let done = Arc::new(tokio::sync::Notify::new());
        let signal = done.clone();
        let probe = move || Probe {
            permits: Permits::default(),
            held: Vec::new(),
            waiter: None,
            done: signal.clone(),
        };
        let child = Child::new("probe", probe);
        let _tree = Tree::start(child, &Inspector::default()).await.unwrap();
        tokio::time::timeout(std::time::Duration::from_secs(60), done.notified()).await.unwrap();
    }
}

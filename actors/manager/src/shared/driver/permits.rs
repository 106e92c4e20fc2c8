//! Bounds how many actors use the API server at once. Each kind has permits of its own in each pool, so that a hung
//! token or a flood of one kind holds up no other. No namespace gets all of them.
//!
//! An actor that has to wait returns from its handler and is woken when it has one. So a backlog of ten thousand
//! holds no half-built request, and any of them can still notice that its work has become urgent.

use std::sync::Arc;

use futures::FutureExt;
use hsm_supervisor::{Context, Task};
use tokio::sync::oneshot;

use crate::shared::fair::{Fair, Held};
use crate::shared::heavy::{self, HeavyPermits};

/// What a permit is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    /// Something has changed since the actor first looked. First syncs and status updates come in floods.
    pub is_urgent: bool,
    /// The work is large or slow.
    pub is_heavy: bool,
}

pub struct Permits {
    routine: Fair,
    urgent: Fair,
    /// For passes that wait for a token.
    waiting: Fair,
    heavy: HeavyPermits,
}

/// Ends when dropped.
pub struct Permit {
    _held: Held,
    pub is_heavy: bool,
    is_traded: bool,
}

/// A place in a queue. Dropping it gives the place up.
pub struct Waiter {
    need: Need,
    permit: oneshot::Receiver<Permit>,
    _waiting: Task,
}

impl Permits {
    /// One namespace's share keeps an API server busy, and all stay well below its default of 200 writes in flight.
    pub fn new(heavy: HeavyPermits) -> Self {
        Self { routine: Fair::new(40, 32), urgent: Fair::new(24, 16), waiting: Fair::new(128, 64), heavy }
    }

    /// A permit now, or else a waiter and a wake-up later. `waiter` is the one from the last call, if any.
    pub fn take(
        &self,
        waiter: Option<Waiter>,
        need: Need,
        namespace: &Arc<str>,
        cx: &Context,
    ) -> Result<Permit, Waiter> {
        if let Some(mut waiter) = waiter.filter(|waiter| waiter.need.is_heavy == need.is_heavy) {
            match waiter.permit.try_recv() {
                Ok(permit) => return Ok(permit),
                Err(_) if waiter.need == need => return Err(waiter),
                Err(_) => {}
            }
        }
        let permit_of = move |_held| Permit { _held, is_heavy: need.is_heavy, is_traded: false };
        let (tenant, lane) =
            ((namespace.clone(), need.is_urgent), if need.is_urgent { &self.urgent } else { &self.routine });
        let at_once = match need.is_heavy {
            true => self.heavy.try_take(&tenant),
            false => self.routine.try_take(namespace).or_else(|| lane.try_take(namespace)),
        };
        if let Some(held) = at_once {
            return Ok(permit_of(held));
        }
        let turn = match need.is_heavy {
            true => self.heavy.take(&tenant, 1).left_future(),
            false => lane.take(namespace, 1).right_future(),
        };
        let ((grant, permit), waker) = (oneshot::channel(), cx.waker());
        let waiting = cx.task(async move {
            if grant.send(permit_of(turn.await)).is_ok() {
                waker.wake();
            }
            Ok(())
        });
        Err(Waiter { need, permit, _waiting: waiting })
    }

    /// Frees the permit for another resource, in exchange for a place among those that wait for a token. A pass that
    /// holds large data keeps it.
    pub async fn trade(&self, permit: &mut Permit, namespace: &Arc<str>) {
        if !permit.is_traded && !heavy::is_large() {
            (permit._held, permit.is_traded) = (self.waiting.take(namespace, 1).await, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hsm_supervisor::{Child, Inspector, Outcome, Tree, Worker};

    use super::*;

    /// Takes its namespace's routine permits, queues behind them, and says when its permit has come.
    struct Probe {
        permits: Permits,
        held: Vec<Permit>,
        waiter: Option<Waiter>,
        done: Arc<tokio::sync::Notify>,
    }

    impl Worker for Probe {
        type Message = Infallible;

        async fn wake(&mut self, cx: &mut Context) -> Outcome {
            let take = |waiter, namespace: &str, is_urgent, is_heavy| {
                self.permits.take(waiter, Need { is_urgent, is_heavy }, &namespace.into(), cx)
            };
            if self.waiter.is_some() {
                assert!(take(self.waiter.take(), "a", false, false).is_ok());
                self.done.notify_one();
                return Ok(());
            }
            let heavy = [("a", false), ("a", false), ("a", true), ("b", false)]
                .map(|(namespace, is_urgent)| take(None, namespace, is_urgent, true).ok());
            assert_eq!(heavy.map(|permit| permit.is_some()), [true, false, true, true]);

            self.held = std::iter::from_fn(|| take(None, "a", false, false).ok()).collect();
            assert_eq!(self.held.len(), 32);
            assert!(take(None, "b", false, false).is_ok());
            let queued = take(None, "a", false, false).err();
            assert!(take(queued, "a", true, false).is_ok());
            self.waiter = take(None, "a", false, false).err();
            self.held.pop();
            Ok(())
        }
    }

    #[tokio::test]
    async fn urgent_work_and_other_namespaces_pass_the_backlog_and_the_rest_is_woken() {
        let done = Arc::new(tokio::sync::Notify::new());
        let signal = done.clone();
        let probe = move || Probe {
            permits: Permits::new(Arc::new(Fair::new(3, 1))),
            held: Vec::new(),
            waiter: None,
            done: signal.clone(),
        };
        let child = Child::new("probe", probe);
        let _tree = Tree::start(child, &Inspector::default()).await.unwrap();
        tokio::time::timeout(std::time::Duration::from_secs(60), done.notified()).await.unwrap();
    }
}

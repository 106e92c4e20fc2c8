//! Ways to reach an actor that stay valid across its restarts.

use std::{
    any::Any,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    task::Wake,
    time::Duration,
};

use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::oneshot;

pub(crate) enum Envelope {
    Wake,
    Message(Box<dyn Any + Send>),
    /// The backoff of this child is over.
    Respawn(Arc<str>),
    TaskFailed(String),
    #[cfg(feature = "test-hooks")]
    Panic,
}

/// ractor's mailboxes have no length, so this counts what it sends.
#[derive(Default)]
pub(crate) struct Mailbox {
    actor: Mutex<Option<ActorRef<Envelope>>>,
    woken: AtomicBool,
    depth: AtomicUsize,
}

impl Mailbox {
    /// Points at a new life of the actor, which begins with a wake-up.
    pub fn attach(&self, actor: ActorRef<Envelope>) {
        let mut current = self.actor.lock();
        self.depth.store(0, Ordering::Relaxed);
        self.woken.store(true, Ordering::SeqCst);
        *current = Some(actor);
        drop(current);
        self.post(Envelope::Wake);
    }

    pub fn actor(&self) -> Option<ActorRef<Envelope>> {
        self.actor.lock().clone()
    }

    pub fn post(&self, envelope: Envelope) -> bool {
        let actor = self.actor.lock();
        let sent = actor.as_ref().is_some_and(|actor| actor.send_message(envelope).is_ok());
        self.depth.fetch_add(sent.into(), Ordering::Relaxed);
        sent
    }

    pub fn received(&self, envelope: &Envelope) {
        // The lock orders this after the sender's increment.
        let _actor = self.actor.lock();
        self.depth.store(self.depth().saturating_sub(1), Ordering::Relaxed);
        if matches!(envelope, Envelope::Wake) {
            self.woken.store(false, Ordering::SeqCst);
        }
    }

    pub fn depth(&self) -> usize {
        self.depth.load(Ordering::Relaxed)
    }
}

/// Asks an actor to look again. At most one wake-up is ever queued.
#[derive(Clone, Default)]
pub struct Waker(pub(crate) Arc<Mailbox>);

impl Waker {
    pub fn wake(&self) {
        self.0.wake_by_ref();
    }
}

impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, Ordering::SeqCst) {
            self.post(Envelope::Wake);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the actor is not running")]
    NotRunning,
    #[error("the actor stopped before it answered")]
    Dropped,
    #[error("the actor did not answer in time")]
    TimedOut,
}

pub type Reply<T> = oneshot::Sender<T>;

/// Made before its actor, and given to it with [`Child::at`](crate::Child::at).
pub struct Address<M> {
    waker: Waker,
    message: PhantomData<fn(M)>,
}

impl<M> Default for Address<M> {
    fn default() -> Self {
        Self { waker: Waker::default(), message: PhantomData }
    }
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { waker: self.waker.clone(), message: PhantomData }
    }
}

impl<M: Send + 'static> Address<M> {
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub fn wake(&self) {
        self.waker.wake();
    }

    /// A message is lost if the actor fails before it gets there.
    pub fn send(&self, message: M) -> Result<(), CallError> {
        self.waker.0.post(Envelope::Message(Box::new(message))).then_some(()).ok_or(CallError::NotRunning)
    }

    pub async fn call<T>(
        &self,
        limit: Duration,
        message: impl FnOnce(Reply<T>) -> M,
    ) -> Result<T, CallError> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply))?;
        tokio::time::timeout(limit, answer)
            .await
            .map_err(|_| CallError::TimedOut)?
            .map_err(|_| CallError::Dropped)
    }
}

//! How the rest of the agent reaches the token's thread, across its lives.

use std::sync::{Arc, Weak, mpsc};

use hsm_proto::{
    Pin, TokenId,
    wire::agent_v1::{PinOutcome, PinReply},
};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{Timing, View, thread::Memory};
use crate::{
    config::TokenConfig,
    driver::Driver,
    error::StoreError,
    hardware::{Calls, FinalTry, Initiative, Token},
    store::{Store, Write},
};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// With the token's status message.
    #[error("the token is not open: {0}")]
    NotOpen(String),
    #[error("the token was reset before it answered")]
    Interrupted,
    #[error(transparent)]
    Failed(#[from] StoreError),
}

/// On success, the revision of the view that shows the result.
pub type Reply<T = u64> = oneshot::Sender<Result<T, Refusal>>;
pub type Job = Box<dyn FnOnce(&mut Store, &mut dyn Token) -> Result<(), StoreError> + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// Never a login: it only compares with the PIN of a token that is open.
    Confirm,
    Automatic {
        has_worked: bool,
    },
    /// May repeat a PIN that was rejected.
    ByPerson(FinalTry),
}

pub enum Request {
    /// Those that wait together are committed together.
    Write(Write, Reply),
    /// Any other work on an open token.
    Run(Job, Reply),
    Unlock {
        pin: Pin,
        attempt: Attempt,
        /// The token that the pool has under this serial.
        member: Option<TokenId>,
        reply: Reply<PinReply>,
    },
    ChangePin {
        pin: Pin,
        token_id: Vec<u8>,
        reply: Reply<PinReply>,
    },
    Provision {
        pin: Pin,
        so_pin: Pin,
        initiative: Initiative,
        reply: Reply,
    },
}

impl Request {
    pub(super) fn refuse(self, refusal: Refusal) {
        match self {
            Self::Write(_, reply) | Self::Run(_, reply) | Self::Provision { reply, .. } => {
                answer(reply, Err(refusal))
            }
            Self::Unlock { reply, .. } | Self::ChangePin { reply, .. } => answer(reply, Err(refusal)),
        }
    }
}

/// A caller that has given up gets no answer.
pub(super) fn answer<T>(reply: Reply<T>, outcome: Result<T, Refusal>) {
    let _ = reply.send(outcome);
}

pub(super) struct Shared {
    pub driver: Driver,
    /// A thread holds this for its whole life, so two never use the module at once.
    pub memory: Mutex<Memory>,
    timing: Timing,
    requests: Mutex<Weak<mpsc::Sender<Request>>>,
    views: watch::Sender<Arc<View>>,
}

#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

impl Handle {
    pub fn new(config: TokenConfig, timing: Timing) -> Self {
        let views = watch::Sender::new(Arc::new(View::starting()));
        Self(Arc::new(Shared {
            driver: Driver::new(config),
            memory: Mutex::default(),
            timing,
            requests: Mutex::default(),
            views,
        }))
    }

    pub fn timing(&self) -> Timing {
        self.0.timing
    }

    pub fn calls(&self) -> &Calls {
        self.0.driver.calls()
    }

    /// The function that has run past its time. Nothing can cancel it but the end of the process.
    pub fn hung_call(&self) -> Option<&'static str> {
        self.calls().overdue(self.0.timing.call_timeout)
    }

    pub fn view(&self) -> Arc<View> {
        self.0.views.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<Arc<View>> {
        self.0.views.subscribe()
    }

    pub(super) fn connect(&self, requests: Weak<mpsc::Sender<Request>>) {
        *self.0.requests.lock() = requests;
    }

    /// Does nothing if nothing changed. Gives the revision that shows `view`.
    pub(super) fn publish(&self, view: View) -> u64 {
        let mut revision = 0;
        self.0.views.send_if_modified(|current| {
            let is_news = !current.shows_same_as(&view);
            revision = current.revision + u64::from(is_news);
            if is_news {
                *current = Arc::new(View { revision, ..view });
            }
            is_news
        });
        revision
    }

    pub async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        let sent =
            self.0.requests.lock().upgrade().is_some_and(|requests| requests.send(request(reply)).is_ok());
        if !sent {
            return Err(Refusal::NotOpen(self.view().status.message.clone()));
        }
        answer.await.map_err(|_| Refusal::Interrupted)?
    }

    /// An error means that a try may have been spent, so a request that was never begun is not one.
    pub async fn ask_with_pin(
        &self,
        request: impl FnOnce(Reply<PinReply>) -> Request,
    ) -> Result<PinReply, Refusal> {
        match self.ask(request).await {
            Err(Refusal::NotOpen(message)) => Ok(self.view().pin_reply(PinOutcome::NotTried, Some(message))),
            outcome => outcome,
        }
    }

    /// Runs `work` on the token's thread, and gives its result with the revision that shows it.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store, &mut dyn Token) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<(T, u64), Refusal> {
        let (done, result) = oneshot::channel();
        let job: Job = Box::new(|store, token| work(store, token).map(|value| _ = done.send(value)));
        let revision = self.ask(|reply| Request::Run(job, reply)).await?;
        Ok((result.await.map_err(|_| Refusal::Interrupted)?, revision))
    }
}

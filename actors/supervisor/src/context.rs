//! What a running actor can start. All of it ends with the actor.

use std::{
    panic::AssertUnwindSafe,
    pin::{Pin, pin},
    sync::Arc,
    task,
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use ractor::ActorRef;
use tokio::{
    task::{AbortHandle, unconstrained},
    time::{Sleep, sleep},
};

use crate::{
    Child, Outcome, Reporter, Subscription, Timer, Waker, address::Envelope, children::Children, describe,
    node::Node, runner::panic_message,
};

/// Background work that is cancelled when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) fn timer(name: &'static str, delay: Duration) -> Timer {
    Timer { name: name.into(), due: Timestamp::now().checked_add(delay).unwrap_or(Timestamp::MAX) }
}

/// A plain `push` would make room for four.
fn push_exactly<T>(list: &mut Vec<T>, item: T) {
    list.reserve_exact(1);
    list.push(item);
}

pub struct Context {
    pub(crate) node: Arc<Node>,
    pub(crate) children: Children,
    actor: ActorRef<Envelope>,
    timers: Vec<(&'static str, Pin<Box<Sleep>>)>,
    tasks: Vec<Task>,
    subscriptions: Vec<Subscription>,
}

impl Context {
    pub(crate) fn new(node: Arc<Node>, actor: ActorRef<Envelope>) -> Self {
        let children = Children::new(node.clone(), actor.get_cell());
        Self { node, children, actor, timers: Vec::new(), tasks: Vec::new(), subscriptions: Vec::new() }
    }

    pub fn waker(&self) -> Waker {
        self.node.waker.clone()
    }

    /// Keeps these subscriptions for as long as the actor lives.
    pub fn keep(&mut self, subscriptions: impl IntoIterator<Item = Subscription>) {
        self.subscriptions.extend(subscriptions);
    }

    pub fn report(&self) -> Reporter {
        Reporter(self.node.clone())
    }

    /// How long the running handler has taken so far.
    pub fn busy_for(&self) -> Duration {
        let since = self.node.status.lock().busy_since;
        since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok()).unwrap_or_default()
    }

    /// Why this actor's previous life ended, if it failed.
    pub fn previous_failure(&self) -> Option<String> {
        self.node.status.lock().failure.clone()
    }

    /// Starts the child, unless one of that name is there already.
    pub async fn spawn<M>(&mut self, child: Child<M>) {
        self.children.add(child.spec).await;
    }

    /// Asks the child to stop and does not wait. A new child of that name starts once it has.
    pub fn remove(&mut self, name: &str) {
        self.children.remove(name);
    }

    pub fn has_child(&self, name: &str) -> bool {
        self.children.contains(name)
    }

    /// Removes the children whose names start with `prefix`, but for those whose rest `keep` accepts.
    pub fn retain_children(&mut self, prefix: &str, keep: impl Fn(&str) -> bool) {
        let unwanted = |name: &&str| name.strip_prefix(prefix).is_some_and(|rest| !keep(rest));
        let names: Vec<_> =
            self.children.names_starting(prefix).filter(unwanted).map(str::to_owned).collect();
        names.iter().for_each(|name| self.remove(name));
    }

    /// Wakes this actor after `delay`, in place of an earlier timer of that name.
    pub fn wake_after(&mut self, name: &'static str, delay: Duration) {
        self.cancel_timer(name);
        push_exactly(&mut self.node.status.lock().timers, timer(name, delay));
        // Polled once with the mailbox as its waker, it needs no task. Ten thousand actors each have one.
        let (mut alarm, mailbox) = (Box::pin(sleep(delay)), task::Waker::from(self.waker().0));
        if pin!(unconstrained(&mut alarm)).poll(&mut task::Context::from_waker(&mailbox)).is_ready() {
            mailbox.wake();
        }
        push_exactly(&mut self.timers, (name, alarm));
    }

    pub fn cancel_timer(&mut self, name: &str) {
        self.timers.retain(|(own, _)| *own != name);
        self.node.status.lock().timers.retain(|timer| timer.name != name);
    }

    /// Runs `work` beside the actor until it is done or the actor ends. Its error or panic fails the actor.
    pub fn run(&mut self, work: impl Future<Output = Outcome> + Send + 'static) {
        self.tasks.retain(|task| !task.is_finished());
        self.tasks.push(self.task(work));
    }

    /// Like [`run`](Self::run), for as long as the caller keeps the result.
    #[must_use = "the task is cancelled when this is dropped"]
    pub fn task(&self, work: impl Future<Output = Outcome> + Send + 'static) -> Task {
        let actor = self.actor.clone();
        Task::spawn(AssertUnwindSafe(work.boxed()).catch_unwind().map(move |ended| {
            let failure = match ended {
                Ok(Ok(())) => return,
                Ok(Err(error)) => describe(&*error),
                Err(panic) => panic_message(&*panic),
            };
            // An actor that is gone has nothing left to fail.
            let _ = actor.send_message(Envelope::TaskFailed(failure));
        }))
    }

    pub(crate) fn end_background_work(&mut self) {
        self.timers.clear();
        self.tasks.clear();
    }
}

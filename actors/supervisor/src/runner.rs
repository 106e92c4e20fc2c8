//! The one ractor actor, which runs any worker.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use jiff::Timestamp;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::{
    Context, Lifecycle, Outcome,
    address::Envelope,
    child::{Factory, Spec},
    describe,
    node::Node,
    worker::AnyWorker,
};

/// The reason ractor gives for an actor that was killed.
const KILLED: &str = "killed";

pub(crate) async fn spawn(
    spec: &Spec,
    node: Arc<Node>,
    parent: Option<ActorCell>,
) -> Result<(ActorRef<Envelope>, JoinHandle<()>), SpawnErr> {
    let runner = Runner { factory: spec.factory.clone() };
    // Unnamed: ractor's registry is one per process, and trees must not collide in it.
    match parent {
        Some(parent) => Actor::spawn_linked(None, runner, node, parent).boxed().await,
        None => Actor::spawn(None, runner, node).boxed().await,
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text =
        panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message"))
}

struct Runner {
    factory: Factory,
}

struct Life {
    cx: Context,
    /// Made in `post_start`, where a panic reaches the supervisor.
    worker: Option<Box<dyn AnyWorker>>,
}

enum Step {
    Start(Factory),
    Receive(Envelope),
    ChildEnded(ractor::ActorId, Option<String>),
}

impl Life {
    async fn perform(&mut self, step: Step) -> Outcome {
        let Self { cx, worker } = self;
        match (step, worker.as_mut()) {
            (Step::Start(make), _) => worker.insert(make()).start(cx).await,
            (Step::Receive(Envelope::Wake), Some(worker)) => worker.wake(cx).await,
            (Step::Receive(Envelope::Message(message)), Some(worker)) => worker.handle(message, cx).await,
            (Step::Receive(Envelope::Wake | Envelope::Message(_)), None) => Ok(()),
            (Step::Receive(Envelope::TaskFailed(failure)), _) => Err(failure.into()),
            #[cfg(feature = "test-hooks")]
            #[expect(clippy::panic)]
            (Step::Receive(Envelope::Panic), _) => panic!("a test asked for this panic"),
            (Step::Receive(Envelope::Respawn(name)), _) => {
                cx.children.respawn(name).await;
                Ok(())
            }
            (Step::ChildEnded(id, failure), _) => Ok(cx.children.ended(id, failure).await?),
        }
    }

    async fn stop_children(&mut self) {
        self.worker.iter_mut().for_each(|worker| worker.ending());
        self.cx.children.stop_all().await;
    }

    /// ractor kills the children of an actor that fails, so they are stopped in order first.
    async fn step(&mut self, step: Step) -> Result<(), ActorProcessingErr> {
        let node = self.cx.node.clone();
        node.status.lock().busy_since = Some(Timestamp::now());
        let span = tracing::info_span!(parent: None, "actor", path = &*node.path);
        let ended = AssertUnwindSafe(self.perform(step)).catch_unwind().instrument(span).await;
        node.status.lock().busy_since = None;
        let failure = match ended {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => describe(&*error),
            Err(panic) => panic_message(&*panic),
        };
        node.status.lock().failure = Some(failure.clone());
        self.stop_children().await;
        self.worker = None;
        Err(failure.into())
    }
}

impl Actor for Runner {
    type Msg = Envelope;
    type State = Box<Life>;
    type Arguments = Arc<Node>;

    async fn pre_start(
        &self,
        myself: ActorRef<Envelope>,
        node: Arc<Node>,
    ) -> Result<Box<Life>, ActorProcessingErr> {
        node.status.lock().begin(Lifecycle::Starting, "Starting");
        node.waker.0.attach(myself.clone());
        Ok(Box::new(Life { cx: Context::new(node, myself), worker: None }))
    }

    async fn post_start(
        &self,
        _: ActorRef<Envelope>,
        life: &mut Box<Life>,
    ) -> Result<(), ActorProcessingErr> {
        life.step(Step::Start(self.factory.clone())).boxed().await?;
        let mut status = life.cx.node.status.lock();
        if status.lifecycle == Lifecycle::Starting {
            status.lifecycle = Lifecycle::Running;
        }
        if status.is_in("Starting") {
            status.troubled = false;
            status.enter("Running".into());
        }
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Envelope>,
        envelope: Envelope,
        life: &mut Box<Life>,
    ) -> Result<(), ActorProcessingErr> {
        life.cx.node.waker.0.received(&envelope);
        life.step(Step::Receive(envelope)).boxed().await
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Envelope>,
        event: SupervisionEvent,
        life: &mut Box<Life>,
    ) -> Result<(), ActorProcessingErr> {
        let (child, failure) = match event {
            SupervisionEvent::ActorFailed(child, error) => (child, Some(error.to_string())),
            SupervisionEvent::ActorTerminated(child, _, reason) => {
                (child, reason.filter(|reason| reason == KILLED))
            }
            _ => return Ok(()),
        };
        life.step(Step::ChildEnded(child.get_id(), failure)).boxed().await
    }

    async fn post_stop(&self, _: ActorRef<Envelope>, life: &mut Box<Life>) -> Result<(), ActorProcessingErr> {
        life.stop_children().boxed().await;
        // Taken, because ractor would keep the state alive until the parent reads of this end.
        if let Some(mut worker) = life.worker.take() {
            worker.stop().await;
        }
        life.cx.end_background_work();
        Ok(())
    }
}

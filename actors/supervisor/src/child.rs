//! How to make a child, and how to treat it.

use std::{convert::Infallible, marker::PhantomData, sync::Arc, time::Duration};

use crate::{Address, Backoff, Budget, Context, Outcome, Waker, Worker, policy::Policy, worker::AnyWorker};

pub(crate) type Factory = Arc<dyn Fn() -> Box<dyn AnyWorker> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Spec {
    pub name: Arc<str>,
    pub factory: Factory,
    pub waker: Waker,
    pub policy: Policy,
    pub stop_within: Duration,
    pub one_of_many: bool,
}

#[derive(Clone)]
pub struct Child<M> {
    pub(crate) spec: Spec,
    message: PhantomData<fn(M)>,
}

impl<M: Send + 'static> Child<M> {
    /// A child that restarts after 0.1 s to 30 s, and escalates at its ninth restart in two minutes.
    /// `make` runs anew for each life.
    pub fn new<W: Worker<Message = M>>(
        name: impl AsRef<str>,
        make: impl Fn() -> W + Send + Sync + 'static,
    ) -> Self {
        let spec = Spec {
            name: name.as_ref().into(),
            factory: Arc::new(move || Box::new(make())),
            waker: Waker::default(),
            policy: Policy {
                backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
                budget: Some(Budget { restarts: 8, within: Duration::from_secs(120) }),
            },
            stop_within: Duration::from_secs(10),
            one_of_many: false,
        };
        Self { spec, message: PhantomData }
    }

    /// One of a uniform set, such as the actor of one resource. It never escalates, so that it
    /// cannot take its siblings down, and it stops together with them.
    pub fn one_of_many(mut self) -> Self {
        self.spec.one_of_many = true;
        self.budget(None)
    }

    pub fn at(mut self, address: &Address<M>) -> Self {
        self.spec.waker = address.waker();
        self
    }

    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.spec.policy.backoff = backoff;
        self
    }

    /// With none it is restarted for ever.
    pub fn budget(mut self, budget: Option<Budget>) -> Self {
        self.spec.policy.budget = budget;
        self
    }

    /// How long it may take to stop, its own children included, before it is killed.
    pub fn stop_within(mut self, limit: Duration) -> Self {
        self.spec.stop_within = limit;
        self
    }
}

impl Child<Infallible> {
    /// An actor that only starts background work in each life, such as a server.
    pub fn from_fn(name: &str, start: impl Fn(&mut Context) -> Outcome + Send + Sync + 'static) -> Self {
        let start = Arc::new(start);
        Self::new(name, move || StartOnly(start.clone()))
    }

    /// An actor that only supervises `children`, which it starts in this order.
    pub fn group(name: &str, children: Vec<Self>) -> Self {
        Self::new(name, move || Group(children.clone()))
    }
}

struct Group(Vec<Child<Infallible>>);

impl Worker for Group {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        for child in self.0.drain(..) {
            cx.spawn(child).await;
        }
        Ok(())
    }
}

struct StartOnly<F>(Arc<F>);

impl<F: Fn(&mut Context) -> Outcome + Send + Sync + 'static> Worker for StartOnly<F> {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        (self.0)(cx)
    }
}

//! Real ractor trees of a puppet actor.
#![cfg(test)]

use std::{sync::Arc, time::Duration};

use hsm_supervisor::*;
use parking_lot::Mutex;
use tokio::sync::oneshot;

const QUICK: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(4));
const PATIENCE: Duration = Duration::from_secs(60);

enum Order {
    Do(Box<dyn FnOnce(&mut Context) -> Outcome + Send>),
    Adopt(Child<Order>),
    Hold(oneshot::Receiver<()>),
    Answer(Reply<()>),
}

type Log = Arc<Mutex<Vec<String>>>;

struct Puppet(&'static str, Log);

impl Worker for Puppet {
    type Message = Order;

    async fn wake(&mut self, _: &mut Context) -> Outcome {
        self.1.lock().push(format!("wake {}", self.0));
        Ok(())
    }

    async fn handle(&mut self, order: Order, cx: &mut Context) -> Outcome {
        match order {
            Order::Do(act) => act(cx)?,
            Order::Adopt(child) => cx.spawn(child).await,
            Order::Hold(release) => release.await?,
            Order::Answer(reply) => reply.send(()).unwrap(),
        }
        Ok(())
    }

    fn ending(&mut self) {
        self.1.lock().push(format!("ending {}", self.0));
    }

    async fn stop(&mut self) {
        self.1.lock().push(format!("stop {}", self.0));
    }
}

struct Stage {
    tree: Tree,
    root: Address<Order>,
    inspector: Inspector,
    log: Log,
}

fn puppet(name: &'static str, log: &Log, address: &Address<Order>) -> Child<Order> {
    let log = log.clone();
    Child::new(name, move || Puppet(name, log.clone())).at(address).backoff(QUICK)
}

fn order(actor: &Address<Order>, act: impl FnOnce(&mut Context) -> Outcome + Send + 'static) {
    actor.send(Order::Do(Box::new(act))).unwrap();
}

async fn settle(actor: &Address<Order>) {
    actor.call(PATIENCE, Order::Answer).await.unwrap();
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect(what);
}

impl Stage {
    async fn new() -> Self {
        let (log, root, inspector) = Default::default();
        let tree = Tree::start(puppet("root", &log, &root), &inspector).await.unwrap();
        Self { tree, root, inspector, log }
    }

    async fn add(
        &self,
        parent: &Address<Order>,
        name: &'static str,
        tune: impl FnOnce(Child<Order>) -> Child<Order>,
    ) -> Address<Order> {
        let address = Address::default();
        parent.send(Order::Adopt(tune(puppet(name, &self.log, &address)))).unwrap();
        settle(parent).await;
        address
    }

    fn actor(&self, path: &str) -> Snapshot {
        self.inspector.snapshot(path).expect(path)
    }

    async fn restarted(&self, path: &str, times: u32) {
        let back = |actor: Snapshot| actor.restarts == times && actor.lifecycle == Lifecycle::Running;
        until("a restart", || back(self.actor(path))).await;
    }

    fn count(&self, line: &str) -> usize {
        self.log.lock().iter().filter(|logged| *logged == line).count()
    }
}

#[tokio::test]
async fn a_panic_restarts_one_child_at_the_same_address() {
    let stage = Stage::new().await;
    let a = stage.add(&stage.root, "a/1", |child| child).await;
    stage.add(&stage.root, "b", |child| child).await;
    order(&a, |_| panic!("boom"));
    stage.restarted("a/1", 1).await;
    settle(&a).await;
    assert_eq!(stage.actor("a/1").last_error.as_deref(), Some("panicked: boom"));
    assert!(stage.actor("a/1").healthy);
    assert_eq!((stage.actor("b").restarts, stage.count("wake a/1")), (0, 2));
}

#[tokio::test]
async fn a_call_to_a_child_that_was_removed_fails_at_once() {
    let stage = Stage::new().await;
    let once = stage.add(&stage.root, "once", |child| child).await;
    order(&stage.root, |cx| {
        cx.remove("once");
        Ok(())
    });
    until("the end", || stage.inspector.snapshot("once").is_none()).await;
    assert_eq!(once.call(PATIENCE, Order::Answer).await, Err(CallError::NotRunning));
}

#[tokio::test]
async fn a_spent_budget_fails_the_parent_after_stopping_the_siblings() {
    let stage = Stage::new().await;
    let budget = Some(Budget { restarts: 1, within: PATIENCE * 10 });
    let frail = stage.add(&stage.root, "frail", |child| child.budget(budget)).await;
    stage.add(&stage.root, "sibling", |child| child).await;
    order(&frail, |_| Err("first".into()));
    stage.restarted("frail", 1).await;
    order(&frail, |cx| {
        cx.run(async { Err("second".into()) });
        Ok(())
    });
    let failure = stage.tree.run_until(std::future::pending()).await.unwrap_err();
    assert_eq!(failure.to_string(), "root failed: child frail is past its restart budget: second");
    assert!(stage.log.lock().contains(&"stop sibling".to_owned()));
}

#[tokio::test]
async fn shutdown_goes_in_reverse_and_kills_what_hangs() {
    let stage = Stage::new().await;
    let first = stage.add(&stage.root, "first", |child| child).await;
    stage.add(&first, "inner", |child| child).await;
    let stuck = stage.add(&stage.root, "stuck", |child| child.stop_within(Duration::from_millis(5))).await;
    stage.add(&stage.root, "last", |child| child).await;
    let (_never, release) = oneshot::channel();
    stuck.send(Order::Hold(release)).unwrap();
    until("the hang", || {
        stage.actor("stuck").busy_since.is_some() && stage.actor("stuck").mailbox_depth == 0
    })
    .await;
    stage.tree.run_until(async {}).await.unwrap();
    let stops: Vec<_> = stage.log.lock().iter().filter(|line| !line.starts_with("wake")).cloned().collect();
    assert_eq!(
        stops.join(", "),
        "ending root, ending last, stop last, ending first, ending inner, stop inner, stop first, stop root"
    );
}

#[tokio::test]
async fn wake_ups_coalesce_and_a_busy_actor_can_be_inspected() {
    let stage = Stage::new().await;
    let (release, held) = oneshot::channel();
    stage.root.send(Order::Hold(held)).unwrap();
    until("the hold", || stage.actor("").busy_since.is_some() && stage.actor("").mailbox_depth == 0).await;
    (0..10_000).for_each(|_| stage.root.wake());
    assert_eq!(stage.actor("").mailbox_depth, 1);
    release.send(()).unwrap();
    settle(&stage.root).await;
    assert_eq!(stage.count("wake root"), 2);
}

#[tokio::test]
async fn timers_wake_their_actor_and_die_with_it_as_tasks_do() {
    let stage = Stage::new().await;
    let a = stage.add(&stage.root, "a", |child| child).await;
    let (alive, cancelled) = oneshot::channel::<()>();
    order(&a, |cx| {
        cx.wake_after("grace", PATIENCE * 10);
        cx.wake_after("soon", Duration::from_millis(1));
        cx.run(async move {
            let _alive = alive;
            std::future::pending().await
        });
        Ok(())
    });
    until("the timer", || stage.count("wake a") == 2).await;
    assert_eq!(stage.actor("a").next_timer.unwrap().name, "grace");
    assert!(
        stage.inspector.restart("a") && !stage.inspector.restart("nobody") && !stage.inspector.restart("")
    );
    stage.restarted("a", 1).await;
    assert!(cancelled.await.is_err());
    assert_eq!((stage.actor("a").next_timer, stage.actor("a").last_error), (None, None));
}

#[tokio::test]
async fn a_successor_waits_for_the_child_it_replaces() {
    let stage = Stage::new().await;
    let old = stage.add(&stage.root, "a", |child| child).await;
    let (release, held) = oneshot::channel();
    old.send(Order::Hold(held)).unwrap();
    until("the hold", || stage.actor("a").busy_since.is_some() && stage.actor("a").mailbox_depth == 0).await;
    order(&stage.root, |cx| {
        cx.retain_children("", |_| false);
        Ok(())
    });
    let new = stage.add(&stage.root, "a", |child| child).await;
    assert_eq!(new.send(Order::Do(Box::new(|_| Ok(())))), Err(CallError::NotRunning));
    release.send(()).unwrap();
    until("the successor", || stage.count("wake a") == 2).await;
    assert_eq!(stage.log.lock()[2..], ["ending a", "stop a", "wake a"]);
}

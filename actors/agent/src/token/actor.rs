//! Starts and stops the token's thread, and reports its state.

use std::{
    convert::Infallible,
    sync::{Arc, mpsc},
    time::Duration,
};

use hsm_supervisor::{Backoff, Child, Context, Outcome, Reporter, Worker};
use tokio::sync::{oneshot, watch};

use super::{Handle, Request, STOP_WITHIN, View, thread::TokenThread, view};

pub fn child(handle: &Handle) -> Child<Infallible> {
    let handle = handle.clone();
    Child::new("token", move || TokenActor { handle: handle.clone(), requests: None, thread: None })
        // A token that keeps dropping off the bus is no reason to end the process.
        .budget(None)
        .backoff(Backoff::new(Duration::from_millis(50), Duration::from_secs(1)))
        .stop_within(STOP_WITHIN)
}

struct TokenActor {
    handle: Handle,
    /// The only strong reference. Without it, the thread finishes what it has in hand and ends.
    requests: Option<Arc<mpsc::Sender<Request>>>,
    /// Closes when the thread has ended.
    thread: Option<watch::Receiver<()>>,
}

impl Worker for TokenActor {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let (requests, inbox) = mpsc::channel();
        let (ending, ended) = oneshot::channel();
        let (alive, thread) = watch::channel(());
        let handle = self.handle.clone();
        let sender = Arc::downgrade(self.requests.insert(Arc::new(requests)));
        handle.connect(sender.clone());
        std::thread::Builder::new().name("token".into()).spawn(move || {
            let _alive = alive;
            // No one listens once the actor has stopped.
            let _ = ending.send(TokenThread::run(&handle, &inbox, &|| sender.strong_count() > 0));
        })?;
        self.thread = Some(thread);
        cx.run(async move { Ok(ended.await.map_err(|_| "the token's thread panicked")??) });
        cx.run(supervise_calls(self.handle.clone(), cx.report()));
        Ok(())
    }

    async fn stop(&mut self) {
        self.requests = None;
        if let Some(thread) = &mut self.thread {
            while thread.changed().await.is_ok() {}
        }
    }
}

/// Shows the token's state in the actor's snapshot, and publishes a hung call, as the blocked thread cannot.
async fn supervise_calls(handle: Handle, report: Reporter) -> Outcome {
    let mut views = handle.views();
    let patience = handle.timing().call_timeout / 3;
    loop {
        if let Some(function) = handle.calls().overdue(patience) {
            handle.publish(View::hung(function));
        }
        let status = views.borrow_and_update().status.clone();
        match status.reason.as_str() {
            "" => report.healthy("Open"),
            view::NEEDS_PIN | view::STARTING => report.healthy(status.reason),
            _ => report.troubled(status.reason, status.message),
        }
        // Running out of time is the usual way round this loop.
        let _ = tokio::time::timeout(patience / 4, views.changed()).await;
    }
}

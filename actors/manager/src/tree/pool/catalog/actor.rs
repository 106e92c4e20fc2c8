//! Commits the store's writes in order, and keeps a mirror for each serving token.

use hsm_store::{Queued, Store, Unknown, WriteQueue};
use hsm_supervisor::{Child, Context, Outcome, Worker};

use super::{mirror, old_layout};
use crate::shared::problem::Reason;

pub fn catalog(store: &Store) -> Child<Queued> {
    let own = store.clone();
    let make = move || Writer { store: own.clone(), queue: WriteQueue::new(own.clone()) };
    Child::new("catalog", make).at(store.writer())
}

struct Writer {
    store: Store,
    queue: WriteQueue,
}

impl Worker for Writer {
    type Message = Queued;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.store.subscribe_all(cx.waker())]);
        cx.spawn(old_layout::comparer(&self.store)).await;
        Ok(())
    }

    /// The wake-up queues behind the writes that are waiting, so they commit together.
    async fn handle(&mut self, queued: Queued, cx: &mut Context) -> Outcome {
        self.queue.push(queued);
        cx.waker().wake();
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let serials = self.store.serving();
        cx.retain_children(mirror::PREFIX, |serial| serials.contains(serial));
        for serial in serials {
            cx.spawn(mirror::mirror(&self.store, serial)).await;
        }
        match self.store.outage() {
            None => cx.report().healthy("Serving"),
            Some(Unknown::Starting) => cx.report().healthy("Opening"),
            Some(why) => cx.report().troubled(why.reason(), why.to_string()),
        }
        self.queue.commit_next_batch().await;
        if !self.queue.is_empty() {
            cx.waker().wake();
        }
        Ok(())
    }
}

//! The catalog actor: it puts writes in order, and supervises the mirrors.

use std::collections::{BTreeSet, VecDeque};

use hsm_proto::Version;
use hsm_supervisor::{Child, Context, Outcome, Reply, Worker};

use super::{
    Body, Serial, Store, StoreError, Write, mirror, old_layout,
    read::BATCH_BYTES,
    resolve::Resolver,
    write_plan::{self, Route},
};
use hsm_supervisor::Subscription;

/// A mirror's copy can land between a write's plan and its commit.
const REPLANS: u8 = 3;

pub(super) struct Queued {
    pub write: Write,
    reply: Reply<Result<(Version, Serial), StoreError>>,
    replans: u8,
    /// The most writes to commit with: halved each time a batch does not fit.
    company: usize,
}

impl Queued {
    pub fn new(write: Write, reply: Reply<Result<(Version, Serial), StoreError>>) -> Self {
        Self { write, reply, replans: 0, company: usize::MAX }
    }

    fn answer(self, result: Result<(Version, Serial), StoreError>) {
        // The caller may have given up.
        let _ = self.reply.send(result);
    }
}

pub fn catalog(store: &Store) -> Child<impl Send + use<>> {
    let own = store.clone();
    Child::new("catalog", move || Catalog { store: own.clone(), queue: VecDeque::new(), _changes: None })
        .at(&store.0.writer)
}

struct Catalog {
    store: Store,
    queue: VecDeque<Queued>,
    _changes: Option<Subscription>,
}

impl Worker for Catalog {
    type Message = Queued;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._changes = Some(self.store.subscribe_all(cx.waker()));
        cx.spawn(old_layout::comparer(&self.store)).await;
        Ok(())
    }

    /// The wake-up queues behind the writes that are waiting, so they commit together.
    async fn handle(&mut self, queued: Queued, cx: &mut Context) -> Outcome {
        self.queue.push_back(queued);
        cx.waker().wake();
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (serials, outage): (BTreeSet<Serial>, _) = {
            let state = self.store.0.state.read();
            (state.links.keys().cloned().collect(), Resolver::new(&state.view).outage())
        };
        cx.retain_children(mirror::PREFIX, |serial| serials.contains(serial));
        for serial in serials {
            cx.spawn(mirror::mirror(&self.store, serial)).await;
        }
        match outage {
            None => cx.report().healthy("Serving"),
            Some(super::Unknown::Starting) => cx.report().healthy("Opening"),
            Some(why) => cx.report().troubled(why.reason(), why.to_string()),
        }
        let batch = self.next_batch();
        if !batch.is_empty() {
            self.commit(batch).await;
        }
        if !self.queue.is_empty() {
            cx.waker().wake();
        }
        Ok(())
    }
}

impl Catalog {
    /// The first writes in the queue that can share a commit. Those of one path keep their order.
    fn next_batch(&mut self) -> Vec<(Queued, Route)> {
        let state = self.store.0.state.read();
        let resolver = Resolver::new(&state.view);
        let (mut batch, mut paths, mut bytes) = (Vec::<(Queued, Route)>::new(), BTreeSet::new(), 0);
        for queued in std::mem::take(&mut self.queue) {
            if queued.reply.is_closed() {
                continue;
            }
            let full =
                bytes >= BATCH_BYTES || batch.first().is_some_and(|(first, _)| batch.len() >= first.company);
            if !paths.insert(queued.write.path.clone()) || full {
                self.queue.push_back(queued);
                continue;
            }
            match write_plan::route(&resolver, &queued.write, state.min_copies) {
                Err(error) => queued.answer(Err(error)),
                Ok(mut route) => {
                    route.origins.sort_by_key(|serial| state.links.get(serial).is_none_or(|link| link.slow));
                    if !state.view.mirrors {
                        route.origins.truncate(1);
                    }
                    if batch.first().is_some_and(|(_, first)| first.origins != route.origins) {
                        self.queue.push_back(queued);
                    } else {
                        bytes += queued.write.bytes();
                        batch.push((queued, route));
                    }
                }
            }
        }
        batch
    }

    async fn commit(&mut self, batch: Vec<(Queued, Route)>) {
        let outcome = self.store.originate(&batch).await;
        let size = batch.len();
        for (mut queued, _) in batch.into_iter().rev() {
            match &outcome {
                Ok((minted, origin)) => {
                    let version = if let Body::Restored(record) = &queued.write.body {
                        record.version()
                    } else {
                        *minted
                    };
                    queued.answer(Ok((version, origin.clone())));
                }
                Err(StoreError::Changed) if queued.replans < REPLANS => {
                    queued.replans += 1;
                    self.queue.push_front(queued);
                }
                Err(StoreError::Full { .. } | StoreError::Changed) if size > 1 => {
                    queued.company = size / 2;
                    self.queue.push_front(queued);
                }
                Err(error) => queued.answer(Err(error.clone())),
            }
        }
    }
}

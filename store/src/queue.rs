//! Puts writes in order, and commits those that wait together.

use std::collections::{BTreeSet, VecDeque};

use hsm_supervisor::Reply;

use super::{
    Store, StoreError, Write,
    in_flight::{BATCH_BYTES, weight},
    originate::Origination,
    resolve::Resolver,
    write_plan::{self, Body, Route},
};

/// A mirror's copy can land between a write's plan and its commit.
const REPLANS: u8 = 3;

/// A write whose caller is waiting.
pub struct Queued {
    pub(super) write: Write,
    reply: Reply<Result<Origination, StoreError>>,
    replans: u8,
    /// The most writes to commit with: halved each time a batch does not fit.
    batch_limit: usize,
}

impl Queued {
    pub(super) fn new(write: Write, reply: Reply<Result<Origination, StoreError>>) -> Self {
        Self { write, reply, replans: 0, batch_limit: usize::MAX }
    }

    fn answer(self, result: Result<Origination, StoreError>) {
        // The caller may have given up.
        let _ = self.reply.send(result);
    }
}

/// Whoever receives at [`Store::writer`] keeps one.
pub struct WriteQueue {
    store: Store,
    queue: VecDeque<Queued>,
}

impl WriteQueue {
    pub fn new(store: Store) -> Self {
        Self { store, queue: VecDeque::new() }
    }

    pub fn push(&mut self, queued: Queued) {
        self.queue.push_back(queued);
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The first writes in the queue that can share a commit. Those of one path keep their order.
    fn next_batch(&mut self) -> Vec<(Queued, Route)> {
        let state = self.store.0.state.read();
        let resolver = Resolver::new(&state.view);
        let (mut batch, mut paths, mut bytes) = (Vec::<(Queued, Route)>::new(), BTreeSet::new(), 0);
        for queued in std::mem::take(&mut self.queue) {
            if queued.reply.is_closed() {
                continue;
            }
            let full = bytes >= BATCH_BYTES
                || batch.first().is_some_and(|(first, _)| batch.len() >= first.batch_limit);
            if !paths.insert(queued.write.path.clone()) || full {
                self.queue.push_back(queued);
                continue;
            }
            match write_plan::route(&resolver, &queued.write, state.min_copies) {
                Err(error) => queued.answer(Err(error)),
                Ok(mut route) => {
                    route.origins.sort_by_key(|serial| state.is_slow(serial));
                    if !state.view.mirrors {
                        route.origins.truncate(1);
                    }
                    if batch.first().is_some_and(|(_, first)| first.origins != route.origins) {
                        self.queue.push_back(queued);
                    } else {
                        bytes += weight(queued.write.bytes());
                        batch.push((queued, route));
                    }
                }
            }
        }
        batch
    }

    /// Answers the callers of one batch, or queues their writes again.
    pub async fn commit_next_batch(&mut self) {
        let batch = self.next_batch();
        if batch.is_empty() {
            return;
        }
        let outcome = self.store.originate(&batch).await;
        let size = batch.len();
        for (mut queued, _) in batch.into_iter().rev() {
            match &outcome {
                Ok(Origination { version, origin, unkept }) => {
                    let Write { path, body, .. } = &queued.write;
                    let version = if let Body::Restored(record) = body { record.version() } else { *version };
                    let unkept = unkept.iter().filter(|unkept| *unkept == path.as_str()).cloned().collect();
                    queued.answer(Ok(Origination { version, origin: origin.clone(), unkept }));
                }
                Err(StoreError::Changed) if queued.replans < REPLANS => {
                    queued.replans += 1;
                    self.queue.push_front(queued);
                }
                Err(StoreError::Full { .. } | StoreError::Changed) if size > 1 => {
                    queued.batch_limit = size / 2;
                    self.queue.push_front(queued);
                }
                Err(error) => queued.answer(Err(error.clone())),
            }
        }
    }
}

//! Compares the tokens' copies of what the Go operator wrote, whose versions prove nothing.

use std::{convert::Infallible, time::Duration};

use hsm_proto::{Record, SecretPath};
use hsm_supervisor::{Child, Context, Outcome, Worker};

use super::{Serial, Store, StoreError, resolve::Resolver};
use hsm_supervisor::Subscription;

const RETRY_AFTER: Duration = Duration::from_secs(2);

pub(super) fn comparer(store: &Store) -> Child<Infallible> {
    let store = store.clone();
    Child::new("old-layout", move || Comparer { store: store.clone(), _changes: None })
        .stop_within(Duration::ZERO)
}

struct Comparer {
    store: Store,
    _changes: Option<Subscription>,
}

impl Worker for Comparer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._changes = Some(self.store.subscribe_all(cx.waker()));
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (epoch, paths): (_, Vec<_>) = {
            let state = self.store.0.state.read();
            let resolver = Resolver::new(&state.view);
            let may_differ = state.view.replicas.len() > 1 && state.old_epoch > 0;
            let paths = if may_differ { state.view.paths() } else { Vec::new() };
            (
                state.old_epoch,
                paths.into_iter().filter(|path| resolver.needs_comparing(path)).cloned().collect(),
            )
        };
        let mut verdicts = Vec::new();
        for path in paths {
            match self.store.copies_of(&path).await {
                Ok(copies) => {
                    verdicts.push((path, copies.windows(2).all(|pair| pair[0].1.has_data_of(&pair[1].1))))
                }
                Err(error) => {
                    cx.report()
                        .troubled(error.reason(), format!("cannot compare the copies of {path}: {error}"));
                    cx.wake_after("retry", RETRY_AFTER);
                    return Ok(());
                }
            }
        }
        cx.report().healthy("Idle");
        if !verdicts.is_empty() {
            self.store.change_everything(|state| {
                for (path, same) in verdicts.into_iter().filter(|_| state.old_epoch == epoch) {
                    state.view.compared.insert(path.clone());
                    if same {
                        state.view.disputed.remove(&path)
                    } else {
                        state.view.disputed.insert(path)
                    };
                }
            });
        }
        Ok(())
    }
}

impl Store {
    /// Each token's own record of the path.
    pub(super) async fn copies_of(&self, path: &SecretPath) -> Result<Vec<(Serial, Record)>, StoreError> {
        let holders: Vec<_> =
            Resolver::new(&self.0.state.read().view).votes(path).map(|(serial, _)| serial.clone()).collect();
        let mut copies = Vec::new();
        for serial in holders {
            let read = self.agent(&serial)?.read(std::slice::from_ref(path)).await;
            let record =
                read.map_err(|error| StoreError::at(&serial, error))?.pop().ok_or(StoreError::Changed)?;
            copies.push((serial, record));
        }
        Ok(copies)
    }
}

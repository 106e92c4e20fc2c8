//! Has the store compare them whenever a token's catalog changes.

use std::{convert::Infallible, time::Duration};

use hsm_store::Store;
use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::shared::problem::Reason;

const RETRY_AFTER: Duration = Duration::from_secs(2);

pub fn comparer(store: &Store) -> Child<Infallible> {
    let store = store.clone();
    Child::new("old-layout", move || Comparer { store: store.clone() }).stop_within(Duration::ZERO)
}

struct Comparer {
    store: Store,
}

impl Worker for Comparer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.store.subscribe_all(cx.waker())]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        match self.store.compare_go_copies().await {
            Ok(()) => cx.report().healthy("Idle"),
            Err((path, error)) => {
                cx.report().troubled(error.reason(), format!("cannot compare the copies of {path}: {error}"));
                cx.wake_after("retry", RETRY_AFTER);
            }
        }
        Ok(())
    }
}

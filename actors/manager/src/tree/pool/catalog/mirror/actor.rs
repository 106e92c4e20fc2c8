//! Takes one step of the token's mirror plan at a time, and backs off from a step that fails.

use std::{convert::Infallible, time::Duration};

use hsm_store::{MirrorPlan, Serial, Store, StoreError};
use hsm_supervisor::{Backoff, Child, Context, Outcome, Retry, Worker};

use crate::shared::problem::Reason;

pub const PREFIX: &str = "mirror/";
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(60));

pub fn mirror(store: &Store, serial: Serial) -> Child<Infallible> {
    let (store, name) = (store.clone(), format!("{PREFIX}{serial}"));
    let make = move || Mirror {
        store: store.clone(),
        serial: serial.clone(),
        retry: Retry::new(BACKOFF),
        failed: None,
    };
    // The agent finishes a commit that it has begun, whether or not anyone waits for it.
    Child::new(name, make).one_of_many().stop_within(Duration::ZERO)
}

struct Mirror {
    store: Store,
    serial: Serial,
    retry: Retry,
    /// Only this plan's step waits for the retry. Another is taken at once.
    failed: Option<MirrorPlan>,
}

impl Worker for Mirror {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.store.subscribe_all(cx.waker())]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let plan = self.store.mirror_plan(&self.serial);
        let repeats = self.failed.as_ref().is_some_and(|failed| failed.has_step_of(&plan));
        if repeats && self.retry.is_waiting() && !self.store.may_mirror_at_once(&self.serial) {
            return Ok(());
        }
        if plan.is_idle() {
            cx.report().healthy(if plan.is_in_sync() { "InSync" } else { "Waiting" });
        } else if self.failed.is_none() {
            cx.report().healthy("Copying");
        }
        match self.store.mirror(&self.serial, &plan).await {
            Ok(()) => {
                self.failed = None;
                self.retry.succeeded(cx);
            }
            Err(error) => {
                self.failed = Some(plan);
                self.retry.failed(cx);
                if error != StoreError::Changed {
                    cx.report().troubled(error.reason(), error.to_string());
                }
            }
        }
        Ok(())
    }
}

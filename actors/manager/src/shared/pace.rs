//! Spaces out an actor's writes, so that a burst of changes costs one request.

use std::time::Duration;

use hsm_crds::reasons;
use hsm_supervisor::{Context, Retry};
use tokio::time::Instant;

const AT_MOST_EVERY: Duration = Duration::from_millis(500);
/// Finding that nothing has changed can take a walk through the whole store.
const LOOK_AT_MOST_EVERY: Duration = Duration::from_millis(100);
const TIMER: &str = "write";

#[derive(Default)]
pub struct Pace {
    not_before: Option<Instant>,
    retry: Retry,
}

impl Pace {
    /// If it is too soon, the actor is woken when it no longer is.
    pub fn allows(&self, cx: &mut Context) -> bool {
        let wait = self.not_before.and_then(|instant| instant.checked_duration_since(Instant::now()));
        wait.inspect(|wait| cx.wake_after(TIMER, *wait)).is_none()
    }

    /// Someone is waiting for the next write. After a failure it still backs off.
    pub fn hurry(&mut self) {
        self.not_before.take_if(|_| !self.retry.is_failing());
    }

    /// Reports `state`, or else the problem, which is then retried. `Ok` says whether a request was made.
    pub fn note(&mut self, outcome: Result<bool, String>, state: &'static str, cx: &mut Context) {
        match outcome {
            Ok(wrote) => {
                self.retry.reset();
                self.not_before =
                    Some(Instant::now() + if wrote { AT_MOST_EVERY } else { LOOK_AT_MOST_EVERY });
                cx.report().healthy(state);
            }
            Err(problem) => {
                let delay = self.retry.next_delay();
                self.not_before = Some(Instant::now() + delay);
                cx.wake_after(TIMER, delay);
                cx.report().troubled(reasons::API_ERROR, problem);
            }
        }
    }
}

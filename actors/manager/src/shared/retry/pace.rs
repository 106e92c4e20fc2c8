//! Spaces out an actor's writes, so that a burst of changes costs one request.

use std::time::Duration;

use hsm_crds::reasons;
use hsm_supervisor::Context;
use tokio::time::Instant;

use crate::kube::RETRY;

const AT_MOST_EVERY: Duration = Duration::from_millis(500);
/// Finding that nothing has changed can take a walk through the whole store.
const LOOK_AT_MOST_EVERY: Duration = Duration::from_millis(100);
const TIMER: &str = "write";

#[derive(Default)]
pub struct Pace {
    not_before: Option<Instant>,
    failures: usize,
}

impl Pace {
    /// If it is too soon, the actor is woken when it no longer is.
    pub fn allows(&self, cx: &mut Context) -> bool {
        let wait = self.not_before.and_then(|instant| instant.checked_duration_since(Instant::now()));
        wait.inspect(|wait| cx.wake_after(TIMER, *wait)).is_none()
    }

    /// Someone is waiting for the next write. After a failure it still backs off.
    pub fn hurry(&mut self) {
        self.not_before.take_if(|_| self.failures == 0);
    }

    /// Reports `state`, or else the problem, which is then retried. `Ok` says whether a request was made.
    pub fn note(&mut self, outcome: Result<bool, String>, state: &'static str, cx: &mut Context) {
        match outcome {
            Ok(wrote) => {
                (self.failures, self.not_before) =
                    (0, Some(Instant::now() + if wrote { AT_MOST_EVERY } else { LOOK_AT_MOST_EVERY }));
                cx.report().healthy(state);
            }
            Err(problem) => {
                let delay = RETRY.delay(self.failures);
                (self.failures, self.not_before) = (self.failures + 1, Some(Instant::now() + delay));
                cx.wake_after(TIMER, delay);
                cx.report().troubled(reasons::API_ERROR, problem);
            }
        }
    }
}

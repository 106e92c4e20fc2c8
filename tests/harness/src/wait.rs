//! Waiting on conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Long enough for a machine that is running many tests at once.
const DEADLINE: Duration = Duration::from_secs(120);

/// What one look at a condition found. An `Err` is shown if the wait times out.
pub trait Observation {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Observation for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Observation for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Debug> Observation for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Looks until `look` gives `true`, `Some` or `Ok`, and returns what that holds.
pub async fn eventually<O: Observation>(what: &str, look: impl AsyncFnMut() -> O) -> O::Value {
    eventually_within(DEADLINE, what, look).await
}

/// [`eventually`], with another deadline.
pub async fn eventually_within<O: Observation>(
    deadline: Duration,
    what: &str,
    mut look: impl AsyncFnMut() -> O,
) -> O::Value {
    let started = Instant::now();
    loop {
        match look().await.into_result() {
            Ok(value) => return value,
            Err(last) if started.elapsed() > deadline => {
                panic!("waited {deadline:?} for: {what}\nlast seen: {last}")
            }
            // Quick conditions are noticed quickly, and slow ones cost little.
            Err(_) => {
                let pause =
                    (started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(500));
                tokio::time::sleep(pause).await;
            }
        }
    }
}

/// Checks that `look` keeps holding for `period`: for things that must not happen.
pub async fn stays<O: Observation>(period: Duration, what: &str, mut look: impl AsyncFnMut() -> O) {
    let started = Instant::now();
    loop {
        let last_look = started.elapsed() >= period;
        if let Err(seen) = look().await.into_result() {
            panic!("stopped holding after {:?}: {what}\nseen: {seen}", started.elapsed());
        }
        if last_look {
            return;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

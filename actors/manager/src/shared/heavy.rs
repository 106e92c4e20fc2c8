//! Lets only a few passes at a time handle large data, while dozens handle small data.
//!
//! A Secret's size shows only when it is read. So a pass starts with an ordinary permit, and one that meets large data
//! is cancelled, to start again with a heavy permit. It holds nothing while it waits for that.

use std::{
    cell::Cell,
    future::{pending, poll_fn},
    pin::pin,
    sync::Arc,
    task::Poll,
};

use super::fair::Fair;

/// More than a certificate with its chain and key. A pass holds up to eight copies of its data.
pub const LARGE_BYTES: usize = 32 << 10;

/// By namespace, and by whether the work is urgent.
pub type HeavyPermits = Arc<Fair<(Arc<str>, bool)>>;

tokio::task_local! {
    static PASS: Pass;
}

struct Pass {
    has_permit: bool,
    is_large: Cell<bool>,
}

/// Whether the caller may handle large data. What is no pass may: such an actor does one thing at a time.
pub fn is_permitted() -> bool {
    PASS.try_with(|pass| pass.has_permit).unwrap_or(true)
}

/// Whether the running pass has declared large data.
pub fn is_large() -> bool {
    PASS.try_with(|pass| pass.is_large.get()).unwrap_or(false)
}

/// Call this before taking on `bytes`, at a point where the pass may be cancelled.
pub async fn declare(bytes: usize) {
    if bytes > LARGE_BYTES && PASS.try_with(|pass| pass.is_large.set(true)).is_ok() && !is_permitted() {
        pending().await
    }
}

/// Gives the result, unless the pass needs a permit that it lacks, and whether it declared large data.
pub async fn run<T>(has_permit: bool, pass: impl Future<Output = T>) -> (Option<T>, bool) {
    let mut pass = pin!(pass);
    let watched = poll_fn(|cx| match pass.as_mut().poll(cx) {
        Poll::Pending if is_large() && !has_permit => Poll::Ready((None, true)),
        other => other.map(|done| (Some(done), is_large())),
    });
    PASS.scope(Pass { has_permit, is_large: Cell::new(false) }, watched).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_data_cancels_a_pass_that_has_no_permit_for_it() {
        assert_eq!(run(false, declare(LARGE_BYTES)).await, (Some(()), false));
        assert_eq!(run(false, declare(LARGE_BYTES + 1)).await, (None, true));
        assert_eq!(run(true, declare(LARGE_BYTES + 1)).await, (Some(()), true));
        declare(usize::MAX).await;
    }
}

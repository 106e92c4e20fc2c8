//! kube's watcher says when it fails, but not when it has resumed. Of a kind that never changes, the
//! failure would be its last word for ever.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};

/// The items of `start()`, started anew when an error is followed by `silence`. Its listing then shows that it works.
pub fn restarting<T, E, S>(silence: Duration, start: impl Fn() -> S) -> impl Stream<Item = Result<T, E>>
where
    S: Stream<Item = Result<T, E>> + Unpin,
{
    stream::unfold((start(), start, false), move |(mut items, start, failed)| async move {
        let heard = if failed {
            tokio::time::timeout(silence, items.next()).await.ok()
        } else {
            Some(items.next().await)
        };
        let item = match heard {
            Some(item) => item,
            None => {
                items = start();
                items.next().await
            }
        }?;
        let failed = item.is_err();
        Some((item, (items, start, failed)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first few items of a watch that says `script` at each start, and then nothing.
    async fn heard(script: &[Result<u8, u8>]) -> Vec<Result<u8, u8>> {
        let start = || stream::iter(script.iter().copied()).chain(stream::pending());
        let items = restarting(Duration::ZERO, start).take(4);
        items.take_until(tokio::time::sleep(Duration::from_secs(1))).collect().await
    }

    #[tokio::test]
    async fn only_silence_after_a_failure_starts_a_watch_anew() {
        assert_eq!(heard(&[Ok(1), Err(2)]).await, [Ok(1), Err(2), Ok(1), Err(2)]);
        assert_eq!(heard(&[Err(1), Ok(2)]).await, [Err(1), Ok(2)]);
    }
}

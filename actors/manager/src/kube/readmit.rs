//! Takes a suspended namespace back into a cache. It is listed by itself, while the watch of all others goes on.

use std::{convert::Infallible, time::Duration};

use kube::core::ObjectMeta;

use super::{ApiError, Cache, Sink, Source, Watchable};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// It must run only while `source` is watched without a gap, since the watch tells what changes during the list.
pub(super) async fn run<K: Watchable, V: Send + Sync>(cache: &Cache<K, V>, source: &Source) -> Infallible {
    let Some(ledger) = cache.ledger() else { return std::future::pending().await };
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        for namespace in cache.dropped() {
            let is_ours = source.namespace.is_empty() || source.namespace == namespace;
            // Begun so, it cannot undo a suspension that comes at the same moment.
            let begin = async { cache.begin_readmission(&namespace) };
            if is_ours
                && ledger.unless_suspended(&namespace, begin).await.is_some()
                && source.within::<K>(&namespace).list(&mut Readmission(cache)).await.is_ok()
            {
                cache.end_readmission(&namespace);
            }
        }
    }
}

struct Readmission<'a, K, V>(&'a Cache<K, V>);

impl<K: Watchable, V: Send + Sync> Sink for Readmission<'_, K, V> {
    /// One that cannot be read is passed over, as at a start.
    fn listed(&mut self, text: &str) -> Result<(), ApiError> {
        let goes_on = serde_json::from_str(text).ok().is_none_or(|object| self.0.readmit(object));
        goes_on.then_some(()).ok_or_else(|| ApiError::Unreachable("the namespace is suspended again".into()))
    }

    fn watching(&mut self) {}

    fn applied(&mut self, _: &str) -> Result<Option<String>, ApiError> {
        Ok(None)
    }

    fn deleted(&mut self, _: &ObjectMeta) {}
}

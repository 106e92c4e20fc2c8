//! Keeps a cache in step with one source, through failures.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use hsm_crds::reasons;
use hsm_supervisor::{Backoff, Context, Outcome, Reporter, Retry};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{core::ObjectMeta, runtime::events::EventType};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Cache, Key, Watchable,
    cache::revision,
    readmit,
    source::{self, Sink, Source},
};
use crate::kube::{ApiError, Events};

const RELIST: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
/// A watch that lasted this long was a working one. No two begin closer together.
const SOUND_WATCH: Duration = Duration::from_secs(1);
const MOST_COMPLAINTS: usize = 32;

/// An object that cannot be read, and why.
type Complaint = Box<(ObjectReference, String)>;

/// `unlisted` counts the cache's streams that have yet to list for the first time, or to fail alone.
pub fn start<K: Watchable, V: Send + Sync + 'static>(
    cache: Cache<K, V>,
    source: Source,
    unlisted: Arc<AtomicUsize>,
    cx: &mut Context,
) {
    let (complaints, waiting) = mpsc::channel(MOST_COMPLAINTS);
    cx.run(complain(Events::new(source.client.clone()), waiting));
    let (namespace, report, listed) = (source.namespace.clone(), cx.report(), BTreeSet::new());
    let (may_fail_alone, is_new) = (source.may_fail_alone, true);
    let sink = Stream {
        cache: cache.clone(),
        namespace,
        may_fail_alone,
        report,
        unlisted,
        is_new,
        listed,
        complaints,
    };
    cx.run(
        async move { follow_with(&source, Box::new(sink), &|| readmit::run(&cache, &source).boxed()).await },
    );
}

async fn complain(events: Events, mut waiting: mpsc::Receiver<Complaint>) -> Outcome {
    while let Some(complaint) = waiting.recv().await {
        let (about, note) = *complaint;
        events.publish(about, EventType::Warning, reasons::INVALID_SPEC, &note).await;
    }
    Ok(())
}

/// After any failure it lists again: the server may have come back with an etcd from the past.
pub async fn follow(source: Source, sink: Box<dyn Sink>) -> Outcome {
    follow_with(&source, sink, &|| std::future::pending().boxed()).await
}

/// What `beside` makes runs for as long as the watch goes on without a gap.
async fn follow_with<'a>(
    source: &Source,
    mut sink: Box<dyn Sink>,
    beside: &(dyn Fn() -> BoxFuture<'a, Infallible> + Sync),
) -> Outcome {
    let mut retry = Retry::new(RELIST);
    loop {
        let Err(error) = match source.list(&mut *sink).await {
            Ok(reached) => tokio::select! {
                ended = watch(source, reached, &mut *sink, &mut retry) => ended,
                never = beside() => Ok(never),
            },
            Err(error) => Err(error),
        };
        sink.failed(&error);
        sleep(retry.next_delay()).await;
    }
}

async fn watch(
    source: &Source,
    mut reached: String,
    sink: &mut dyn Sink,
    retry: &mut Retry,
) -> Result<Infallible, ApiError> {
    sink.list_ended();
    loop {
        let sound_at = Instant::now() + SOUND_WATCH;
        let ended = source.watch(&mut reached, sink).await;
        if Instant::now() >= sound_at && ended != Err(ApiError::TimedOut) {
            retry.reset();
        }
        ended?;
        sleep_until(sound_at).await;
    }
}

struct Stream<K, V> {
    cache: Cache<K, V>,
    namespace: Arc<str>,
    may_fail_alone: bool,
    report: Reporter,
    unlisted: Arc<AtomicUsize>,
    /// It is one of those.
    is_new: bool,
    /// What the list in progress has named.
    listed: BTreeSet<Key>,
    complaints: mpsc::Sender<Complaint>,
}

impl<K: Watchable, V: Send + Sync> Sink for Stream<K, V> {
    fn listed(&mut self, text: &str) -> Result<(), ApiError> {
        let key = match serde_json::from_str::<K>(text) {
            Ok(object) => {
                let key = Key::of(&object);
                self.cache.relist(&key, object);
                key
            }
            Err(error) => Key::named_in(&self.pass_over(text, &error)?),
        };
        // The names of a suspended namespace would take memory too.
        if self.cache.contains(&key) {
            self.listed.insert(key);
        }
        Ok(())
    }

    fn watching(&mut self) {
        self.cache.set_failing(&self.namespace, None);
        self.show();
    }

    fn applied(&mut self, text: &str) -> Result<Option<String>, ApiError> {
        match serde_json::from_str::<K>(text) {
            Ok(object) => {
                let reached = object.meta().resource_version.clone();
                self.cache.apply(&self.namespace, Key::of(&object), revision(object.meta()), Some(object));
                Ok(reached)
            }
            Err(error) => Ok(self.pass_over(text, &error)?.resource_version),
        }
    }

    fn deleted(&mut self, object: &ObjectMeta) {
        self.cache.apply(&self.namespace, Key::named_in(object), revision(object), None);
    }

    fn list_ended(&mut self) {
        self.cache.keep_only(&self.namespace, &std::mem::take(&mut self.listed));
        self.stop_holding_up();
    }

    fn failed(&mut self, error: &ApiError) {
        self.listed.clear();
        let fix = match error.code() {
            Some(404) => "; install the CRDs: hsm-operator crds | kubectl apply -f -",
            Some(403) if self.may_fail_alone => {
                "; create the namespace and run `helm upgrade` for its Role, or take it out of watchNamespaces"
            }
            _ => "",
        };
        let why = format!("cannot watch {}: {error}{fix}", K::plural(&()));
        self.cache.set_failing(&self.namespace, Some(why));
        self.show();
        if self.may_fail_alone {
            self.stop_holding_up();
        }
    }
}

impl<K: Watchable, V> Stream<K, V> {
    /// All streams of a cache share one actor. If each showed its own failure, every retry would be logged as news.
    fn show(&self) {
        match self.cache.failure() {
            Some(why) => self.report.troubled("Failing", why),
            None if self.unlisted.load(Ordering::SeqCst) == 0 => self.report.healthy("Watching"),
            None => {}
        }
    }

    fn stop_holding_up(&mut self) {
        if std::mem::take(&mut self.is_new) && self.unlisted.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.cache.set_listed();
        }
    }

    /// What was last parsed stays in the cache: a bad edit must not read as a deletion.
    fn pass_over(&self, text: &str, cause: &serde_json::Error) -> Result<ObjectMeta, ApiError> {
        let metadata = source::metadata(text)?;
        let note = format!("it cannot be read, and is passed over until it is corrected: {cause}");
        tracing::warn!("{} {}: {note}", K::kind(&()), Key::named_in(&metadata));
        let about = ObjectReference {
            api_version: Some(K::api_version(&()).into()),
            kind: Some(K::kind(&()).into()),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        };
        // No actor serves it, so only an Event can tell its owner. With too many waiting, the log has to do.
        let _ = self.complaints.try_send(Box::new((about, note)));
        Ok(metadata)
    }
}

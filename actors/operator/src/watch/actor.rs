//! The actor that keeps a cache up to date.

use std::{collections::BTreeSet, convert::Infallible, fmt::Debug, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use hsm_supervisor::{Child, Context, Outcome, Reporter, Worker};
use kube::{
    Api, Client, Resource,
    core::NamespaceResourceScope,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;

use super::{Cache, Key, cache::revision, lenient::Lenient, recovery::restarting};
use crate::kubernetes::ApiError;

/// A connection that stays silent for a little longer than this is taken to be dead.
const WATCH_SECONDS: u32 = 120;
/// A page is held whole while it is parsed, other people's large annotations included.
const PAGE_SIZE: u32 = 100;
/// A watch that has said nothing for this long since it failed lists again.
const SILENCE_AFTER_FAILURE: Duration = Duration::from_secs(20);

pub trait Watchable:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watchable
    for K
{
}

/// The streams of one watch. An object that does not parse is passed over, not allowed to end them.
pub struct Scope<K> {
    streams: Vec<(Arc<str>, Api<Lenient<K>>)>,
    config: watcher::Config,
}

impl<K: Watchable> Scope<K> {
    fn of(streams: Vec<(Arc<str>, Api<Lenient<K>>)>) -> Self {
        Self { streams, config: watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE) }
    }

    pub fn cluster(client: &Client) -> Self {
        Self::of(vec![("".into(), Api::all(client.clone()))])
    }

    /// No namespaces means all of them.
    pub fn namespaces(client: &Client, namespaces: &[String]) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        if namespaces.is_empty() {
            return Self::cluster(client);
        }
        Self::of(
            namespaces
                .iter()
                .map(|name| (name.as_str().into(), Api::namespaced(client.clone(), name)))
                .collect(),
        )
    }

    pub fn labelled(mut self, selector: &str) -> Self {
        self.config = self.config.labels(selector);
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.config = self.config.fields(&format!("metadata.name={name}"));
        self
    }
}

/// The child `watch/<plural>`.
pub fn watch<K: Watchable, V: Send + Sync + 'static>(
    cache: &Cache<K, V>,
    scope: Scope<K>,
) -> Child<Infallible> {
    watch_as(&K::plural(&()), cache, scope)
}

/// The child `watch/<name>`.
pub fn watch_as<K: Watchable, V: Send + Sync + 'static>(
    name: &str,
    cache: &Cache<K, V>,
    scope: Scope<K>,
) -> Child<Infallible> {
    let (cache, scope) = (cache.clone(), Arc::new(scope));
    Child::new(format!("watch/{name}"), move || Watch { cache: cache.clone(), scope: scope.clone() })
}

struct Watch<K, V> {
    cache: Cache<K, V>,
    scope: Arc<Scope<K>>,
}

impl<K: Watchable, V: Send + Sync + 'static> Worker for Watch<K, V> {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.report().healthy("Listing");
        cx.run(follow(self.cache.clone(), self.scope.clone(), cx.report()));
        Ok(())
    }
}

async fn follow<K: Watchable, V>(cache: Cache<K, V>, scope: Arc<Scope<K>>, report: Reporter) -> Outcome {
    let mut events = stream::select_all(scope.streams.iter().enumerate().map(|(index, (_, api))| {
        let (api, config) = (api.clone(), scope.config.clone());
        let start = move || watcher::watcher(api.clone(), config.clone()).default_backoff().boxed();
        restarting(SILENCE_AFTER_FAILURE, start).map(move |event| (index, event)).boxed()
    }));
    let mut listed = vec![BTreeSet::new(); scope.streams.len()];
    let mut unlisted: BTreeSet<_> = (0..scope.streams.len()).collect();
    while let Some((index, event)) = events.next().await {
        let (namespace, listed) = (&scope.streams[index].0, &mut listed[index]);
        // `Init` comes before the request, so it says nothing of the server.
        if !matches!(event, Ok(Event::Init)) {
            cache.set_failing(namespace, event.is_err());
        }
        match event {
            Err(error) => report.troubled("Failing", explain::<K>(error)),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                let key = Key::of(&object);
                listed.insert(key.clone());
                parsed(object).into_iter().for_each(|object| cache.relist(key.clone(), object));
            }
            Ok(Event::InitDone) => {
                cache.keep_only(namespace, &std::mem::take(listed));
                unlisted.remove(&index);
            }
            Ok(Event::Apply(object)) => {
                let (key, revision) = (Key::of(&object), revision(&object));
                if let Some(object) = parsed(object) {
                    cache.apply(namespace, key, revision, Some(object));
                }
            }
            Ok(Event::Delete(object)) => cache.apply(namespace, Key::of(&object), revision(&object), None),
        }
        if unlisted.is_empty() {
            cache.set_listed();
            if cache.health().failing_since.is_none() {
                report.healthy("Watching");
            }
        }
    }
    Err("the watch ended".into())
}

/// What was last parsed stays in the cache: a bad edit must not read as a deletion.
fn parsed<K: Watchable>(object: Lenient<K>) -> Option<K> {
    let key = Key::of(&object);
    object
        .parsed()
        .inspect_err(|invalid| tracing::warn!("passing over {} {key}: {}", K::kind(&()), invalid.error))
        .ok()
}

fn explain<K: Watchable>(error: watcher::Error) -> String {
    use watcher::Error::*;
    let error = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => ApiError::from(error),
        WatchError(status) => ApiError::from(kube::Error::Api(status)),
        NoResourceVersion => return error.to_string(),
    };
    let fix =
        if error.is_not_found() { "; install the CRDs: hsm-operator crds | kubectl apply -f -" } else { "" };
    format!("cannot watch {}: {error}{fix}", K::plural(&()))
}

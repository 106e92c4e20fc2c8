//! Says which of the ConfigMaps in use have changed. Nothing is kept of the others, and none is watched until one is used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_supervisor::{Child, Context, Reporter, Waker};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{ObjectMeta, PartialObjectMeta};
use parking_lot::Mutex;

use crate::kube::{ApiError, Sink, stream};
use crate::shared::Cluster;

type Metadata = PartialObjectMeta<ConfigMap>;

#[derive(Default)]
struct State {
    /// By namespace and name. Each is the `events` at which it may last have changed.
    used: BTreeMap<Arc<str>, BTreeMap<String, u64>>,
    events: u64,
    changed: BTreeSet<Arc<str>>,
}

#[derive(Clone, Default)]
pub struct ConfigMaps(Arc<Mutex<State>>);

impl ConfigMaps {
    /// Follows these and no others in the namespace. Each gets a mark that changes whenever it must be read again.
    pub fn follow<'a>(&self, namespace: &str, names: impl Iterator<Item = &'a str>) -> BTreeMap<String, u64> {
        let mut state = self.0.lock();
        let earlier = state.used.remove(namespace).unwrap_or_default();
        state.events += 1;
        let mark = |name: &str| (name.to_owned(), earlier.get(name).copied().unwrap_or(state.events));
        let marks = BTreeMap::from_iter(names.map(mark));
        if !marks.is_empty() {
            state.used.insert(namespace.into(), marks.clone());
        }
        marks
    }

    /// The namespaces in which one has changed since the last call.
    pub fn take_changes(&self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.0.lock().changed)
    }

    /// Forgets the other namespaces, and runs the child `watch/configmaps` while any ConfigMap is used.
    pub async fn watch_for(&self, is_served: impl Fn(&str) -> bool, cluster: &Cluster, cx: &mut Context) {
        let is_needed = {
            let used = &mut self.0.lock().used;
            used.retain(|namespace, _| is_served(namespace));
            !used.is_empty()
        };
        if !is_needed {
            cx.retain_children("watch/", |kind| kind != "configmaps");
            return;
        }
        let (all, waker, sources) = (self.clone(), cx.waker(), cluster.watched::<Metadata>().sources);
        let watch = Child::from_fn("watch/configmaps", move |cx| {
            for source in &sources {
                let (all, waker, namespace) = (all.clone(), waker.clone(), source.namespace.clone());
                cx.run(stream::follow(
                    source.clone(),
                    Box::new(Changes { all, waker, namespace, report: cx.report() }),
                ));
            }
            Ok(())
        });
        cx.spawn(watch).await;
    }
}

struct Changes {
    all: ConfigMaps,
    waker: Waker,
    /// Empty for the whole cluster.
    namespace: Arc<str>,
    report: Reporter,
}

impl Changes {
    fn note(&self, object: &ObjectMeta) {
        let State { used, events, changed } = &mut *self.all.0.lock();
        let [namespace, name] = [&object.namespace, &object.name].map(|it| it.as_deref().unwrap_or_default());
        if let Some(mark) = used.get_mut(namespace).and_then(|names| names.get_mut(name)) {
            *events += 1;
            *mark = *events;
            changed.insert(namespace.into());
            self.waker.wake();
        }
    }
}

impl Sink for Changes {
    fn listed(&mut self, _: &str) -> Result<(), ApiError> {
        Ok(())
    }

    /// Any may have changed while nothing watched.
    fn list_ended(&mut self) {
        let State { used, events, changed } = &mut *self.all.0.lock();
        *events += 1;
        for (namespace, marks) in
            used.iter_mut().filter(|(it, _)| self.namespace.is_empty() || **it == self.namespace)
        {
            marks.values_mut().for_each(|mark| *mark = *events);
            changed.insert(namespace.clone());
        }
        self.waker.wake();
    }

    fn watching(&mut self) {
        self.report.healthy("Watching");
    }

    fn failed(&mut self, error: &ApiError) {
        self.report.troubled("Failing", format!("cannot watch configmaps: {error}"));
    }

    fn applied(&mut self, text: &str) -> Result<Option<String>, ApiError> {
        let object: Metadata = serde_json::from_str(text).map_err(|_| ApiError::Unparsable)?;
        self.note(&object.metadata);
        Ok(object.metadata.resource_version)
    }

    fn deleted(&mut self, object: &ObjectMeta) {
        self.note(object);
    }
}

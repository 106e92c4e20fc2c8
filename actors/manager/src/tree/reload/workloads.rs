//! The three kinds of workload as one set, and the patch that restarts one.

use std::collections::BTreeSet;
use std::sync::Arc;

use hsm_crds::names::{self, annotations};
use hsm_supervisor::Context;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use serde_json::json;

use super::workload::Workload;
use crate::kube::{ApiError, Footprint, request};
use crate::shared::{Cluster, pod_uses::Kind};
use crate::{
    kube::{Cache, Key, Watchable},
    tree::watch::watch,
};
use hsm_supervisor::Feed;

type Watched<K> = Cache<K, Option<Arc<Workload>>>;

#[derive(Clone)]
pub struct Workloads {
    deployments: Watched<Deployment>,
    stateful_sets: Watched<StatefulSet>,
    daemon_sets: Watched<DaemonSet>,
    feeds: Arc<[Feed<Key>; 3]>,
}

impl Workloads {
    pub async fn watch(cluster: &Cluster, cx: &mut Context) -> Self {
        let deployments =
            Cache::charged(&cluster.ledger, |object| Workload::of_deployment(object).map(Arc::new), weigh);
        let stateful_sets =
            Cache::charged(&cluster.ledger, |object| Workload::of_stateful_set(object).map(Arc::new), weigh);
        let daemon_sets =
            Cache::charged(&cluster.ledger, |object| Workload::of_daemon_set(object).map(Arc::new), weigh);
        let feeds =
            [deployments.feed(cx.waker()), stateful_sets.feed(cx.waker()), daemon_sets.feed(cx.waker())];
        cx.spawn(watch(&deployments, cluster.watched())).await;
        cx.spawn(watch(&stateful_sets, cluster.watched())).await;
        cx.spawn(watch(&daemon_sets, cluster.watched())).await;
        Self { deployments, stateful_sets, daemon_sets, feeds: Arc::new(feeds) }
    }

    pub fn is_listed(&self) -> bool {
        self.deployments.is_listed() && self.stateful_sets.is_listed() && self.daemon_sets.is_listed()
    }

    pub fn is_listed_in(&self, namespace: &str) -> bool {
        self.deployments.is_listed_in(namespace)
            && self.stateful_sets.is_listed_in(namespace)
            && self.daemon_sets.is_listed_in(namespace)
    }

    /// The namespaces in which a workload has changed since the last call.
    pub fn take_changes(&self) -> BTreeSet<Arc<str>> {
        self.feeds.iter().flat_map(Feed::take).map(|key| key.namespace).collect()
    }

    pub fn opted_in(&self, namespace: &str, by_reloader_too: bool) -> Vec<Arc<Workload>> {
        let lists = [
            self.deployments.list_in(namespace),
            self.stateful_sets.list_in(namespace),
            self.daemon_sets.list_in(namespace),
        ];
        let workloads = lists.iter().flatten().filter_map(|(_, workload)| Option::as_ref(workload));
        workloads.filter(|workload| by_reloader_too || !workload.by_reloader).cloned().collect()
    }

    /// Those that restart for a Secret, as `Kind/name`.
    pub fn using(&self, secret: &Key, by_reloader_too: bool) -> Option<Vec<String>> {
        let mut all = self.opted_in(&secret.namespace, by_reloader_too);
        all.retain(|it| it.uses.keys().any(|used| used.kind == Kind::Secret && used.name == *secret.name));
        let name = |it: &Arc<Workload>| {
            Some(format!("{}/{}", it.reference.kind.as_ref()?, it.reference.name.as_ref()?))
        };
        self.is_listed_in(&secret.namespace).then(|| all.iter().filter_map(name).collect())
    }

    pub async fn stamp(&self, client: &Client, workload: &Workload, stamp: &str) -> Result<(), ApiError> {
        match workload.reference.kind.as_deref() {
            Some("StatefulSet") => patch(client, &self.stateful_sets, workload, stamp).await,
            Some("DaemonSet") => patch(client, &self.daemon_sets, workload, stamp).await,
            _ => patch(client, &self.deployments, workload, stamp).await,
        }
    }
}

/// Its uses are kept here, and again in the saved state.
fn weigh(workload: &Option<Arc<Workload>>) -> usize {
    workload.as_ref().map_or(0, |workload| {
        let uses = workload.uses.keys().map(|it| (it.name.len(), it.key.as_ref().map_or(0, String::len)));
        let stamp = workload.stamp.as_ref().map_or(0, String::len);
        2 * (size_of::<Workload>() + stamp + Footprint::of(&workload.reference) + Footprint::of_entries(uses))
    })
}

async fn patch<K>(
    client: &Client,
    cache: &Watched<K>,
    workload: &Workload,
    stamp: &str,
) -> Result<(), ApiError>
where
    K: Watchable + Resource<Scope = NamespaceResourceScope>,
{
    let reference = &workload.reference;
    let template = json!({"metadata": {"annotations": {annotations::RELOADED: stamp}}});
    let patch = Patch::Merge(json!({"metadata": {"uid": reference.uid}, "spec": {"template": template}}));
    let parameters =
        PatchParams { field_manager: Some(format!("{}-reload", names::OPERATOR)), ..PatchParams::default() };
    let api = Api::<K>::namespaced(client.clone(), reference.namespace.as_deref().unwrap_or_default());
    cache.record(
        request(api.patch(reference.name.as_deref().unwrap_or_default(), &parameters, &patch)).await?,
    );
    Ok(())
}

//! Keeping a DaemonSet or a Deployment as it should be, without a write while it is.
//!
//! The API server and admission webhooks add to what we send, so the two cannot be compared. Instead each
//! write is stamped with a digest of what was sent, and the generation that it produced. Any edit of the spec
//! raises the generation.

use std::collections::BTreeMap;

use hsm_proto::naming::short_hash;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::PodTemplateSpec,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    core::NamespaceResourceScope,
};
use serde::Serialize;
use serde_json::json;

use crate::{
    kube::{ApiError, Cache, Watchable, owner_stands, request},
    shared::Cluster,
};

const STAMP: &str = "hsm.j5t.io/applied";
/// `kubectl rollout restart` sets it. Taking it away would restart the pods a second time.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub trait Workload: Watchable + Resource<Scope = NamespaceResourceScope> + Serialize {
    fn template_mut(&mut self) -> &mut PodTemplateSpec;
}

impl Workload for DaemonSet {
    fn template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().template
    }
}

impl Workload for Deployment {
    fn template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().template
    }
}

fn template_annotations(workload: &mut impl Workload) -> &mut BTreeMap<String, String> {
    workload.template_mut().metadata.get_or_insert_default().annotations.get_or_insert_default()
}

fn stamp(desired: &impl Workload, generation: i64) -> String {
    format!("{}@{generation}", short_hash(&json!(desired).to_string(), 16))
}

/// Whether someone else has changed it since we last wrote it.
pub fn is_edited(existing: &impl Workload) -> bool {
    let generation = format!("@{}", existing.meta().generation.unwrap_or(1));
    !existing.annotations().get(STAMP).is_some_and(|stamp| stamp.ends_with(&generation))
}

pub fn is_current<K: Workload>(existing: &K, desired: &K) -> bool {
    existing.annotations().get(STAMP) == Some(&stamp(desired, existing.meta().generation.unwrap_or(1)))
        && desired.labels().iter().all(|(label, value)| existing.labels().get(label) == Some(value))
        && desired.owner_references().iter().all(|owner| existing.owner_references().contains(owner))
}

/// What to send so that `existing` becomes `desired`. Others' labels and annotations stay.
pub fn stamped<K: Workload>(existing: Option<&K>, desired: &K) -> K {
    let mut next = desired.clone();
    if let Some(existing) = existing {
        *next.meta_mut() = existing.meta().clone();
        next.labels_mut().extend(desired.labels().clone());
        *next.owner_references_mut() = desired.owner_references().to_vec();
        let restart = template_annotations(&mut existing.clone()).remove_entry(RESTARTED_AT);
        template_annotations(&mut next).extend(restart);
    }
    let generation = existing.and_then(|existing| existing.meta().generation).unwrap_or(0) + 1;
    next.annotations_mut().insert(STAMP.into(), stamp(desired, generation));
    next
}

pub async fn put<K: Workload>(
    cluster: &Cluster,
    cache: &Cache<K>,
    existing: Option<&K>,
    desired: &K,
) -> Result<(), ApiError> {
    let api = Api::<K>::namespaced(cluster.client.clone(), &cluster.settings.namespace);
    let is_missing =
        |owner: &&_| existing.is_some_and(|existing| !existing.owner_references().contains(owner));
    if let Some(owner) = desired.owner_references().iter().find(is_missing)
        && !owner_stands(&cluster.client, &cluster.settings.namespace, owner).await?
    {
        return Ok(());
    }
    let (name, next, parameters) = (desired.name_any(), stamped(existing, desired), PostParams::default());
    let mut written = match existing {
        Some(_) => request(api.replace(&name, &parameters, &next)).await?,
        None => request(api.create(&parameters, &next)).await?,
    };
    // A DaemonSet's generation stays as it is when only its metadata needed repair.
    if is_edited(&written) {
        let stamp = stamp(desired, written.meta().generation.unwrap_or(1));
        written.annotations_mut().insert(STAMP.into(), stamp);
        written = request(api.replace(&name, &parameters, &written)).await?;
    }
    tracing::info!("wrote the {} {name}", K::kind(&()));
    cache.record(written);
    Ok(())
}

/// In the background, so that a pod on a dead node holds nothing up. A namesake is left alone.
pub async fn delete<K>(cluster: &Cluster, name: &str, uid: Option<String>) -> Result<(), ApiError>
where
    K: Watchable + Resource<Scope = NamespaceResourceScope>,
{
    let api = Api::<K>::namespaced(cluster.client.clone(), &cluster.settings.namespace);
    let parameters = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
    match request(api.delete(name, &parameters)).await {
        Ok(_) => tracing::info!("deleted the {} {name}", K::kind(&())),
        Err(error) if error.is_not_found() || error.is_conflict() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

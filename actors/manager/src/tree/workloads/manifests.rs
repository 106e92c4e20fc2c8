//! The DaemonSets and Deployments that should exist. Pure.

use std::{collections::BTreeMap, time::Duration};

use hsm_crds::HSMDevice;
use hsm_proto::naming::{MAX_NAME_LENGTH, distinct_name, short_hash};
use k8s_openapi::api::core::v1::{
    EnvVar, LocalObjectReference, ResourceRequirements, Toleration, Volume, VolumeMount,
};
use kube::Resource;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// On a pod and its template: a digest of the rest of the template.
pub const REVISION: &str = "hsm.j5t.io/revision";

/// What the administrator chose for our pods.
#[derive(Clone, Debug, Default)]
pub struct Manifests {
    pub agent_image: String,
    pub agent: PodOptions,
    pub discovery_image: String,
    pub discovery: PodOptions,
    pub scan_interval: Duration,
    /// Paths on the nodes.
    pub sysfs_root: String,
    pub device_plugin_dir: String,
    /// The Secret with the pods' certificate; none means plaintext.
    pub tls_secret: Option<String>,
    pub log_flags: Vec<String>,
}

/// The administrator's additions to one kind of pod.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct PodOptions {
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<LocalObjectReference>,
    pub resources: ResourceRequirements,
    pub tolerations: Vec<Toleration>,
    pub priority_class_name: String,
    pub pod_annotations: BTreeMap<String, String>,
    pub pod_labels: BTreeMap<String, String>,
    pub extra_volumes: Vec<Volume>,
    pub extra_volume_mounts: Vec<VolumeMount>,
    pub extra_env: Vec<EnvVar>,
}

/// The text itself if a label can hold it.
pub fn label_value(text: &str) -> String {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let fits = text.len() <= MAX_NAME_LENGTH && text.chars().all(|c| edge(c) || "-_.".contains(c));
    if fits && text.starts_with(edge) && text.ends_with(edge) {
        text.into()
    } else {
        distinct_name(&[text], MAX_NAME_LENGTH)
    }
}

pub(super) fn string_map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// Completes a workload whose `spec` has its pod template.
pub(super) fn owned_by<K: DeserializeOwned>(
    device: &HSMDevice,
    name: &str,
    labels: &BTreeMap<String, String>,
    mut spec: Value,
) -> serde_json::Result<K> {
    let revision = short_hash(&spec["template"].to_string(), 16);
    spec["template"]["metadata"]["annotations"][REVISION] = json!(revision);
    let owners = Vec::from_iter(device.controller_owner_ref(&()));
    let metadata = json!({"name": name, "namespace": device.metadata.namespace, "labels": labels, "ownerReferences": owners});
    // By way of text, since a second parser of pods would add a third of a megabyte to the program.
    serde_json::from_str(&json!({"metadata": metadata, "spec": spec}).to_string())
}

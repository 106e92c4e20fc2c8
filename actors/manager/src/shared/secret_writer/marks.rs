//! The labels and annotations by which a Secret says who writes it.

use std::collections::BTreeSet;

use hsm_crds::CreationPolicy;
use hsm_crds::names::{self, annotations, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};

use super::{Desired, Origin, Owner, Strings};
use crate::shared::ownership::{Holder, annotation};
pub(super) use crate::shared::ownership::{controller, holder, is_ours};

const MAX_LABEL_BYTES: usize = 63;
/// `kubectl apply` keeps a Secret's values here, so an adopted Secret must lose it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const RECORD_LABELS: [&str; 2] = [labels::MANAGED_BY, labels::HSM_PATH];
const RECORD_ANNOTATIONS: [&str; 7] = [
    annotations::OWNER,
    annotations::MANAGED_METADATA,
    annotations::DEVICE,
    annotations::STORE_ID,
    annotations::PATH,
    annotations::VERSION,
    annotations::SOURCES,
];

/// What one resource merged into a Secret.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Merged {
    #[serde(flatten)]
    pub holder: Holder,
    pub keys: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(flatten)]
    pub managed: Managed,
}

/// The names of the labels and annotations that the owner asked for.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Managed {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    annotations: Vec<String>,
}

impl Managed {
    fn of(desired: &Desired) -> Self {
        Self {
            labels: desired.labels.keys().cloned().collect(),
            annotations: desired.annotations.keys().cloned().collect(),
        }
    }
}

pub(super) fn is_reserved_label(key: &str) -> bool {
    RECORD_LABELS.contains(&key)
}

/// A Secret that was moved in keeps the labels that it had, since others may select it by them.
pub(super) fn adds_labels(desired: &Desired) -> bool {
    desired.policy != CreationPolicy::AdoptOrphan
}

pub(super) fn is_reserved_annotation(key: &str) -> bool {
    RECORD_ANNOTATIONS.contains(&key) || key == LAST_APPLIED || key.starts_with(annotations::MERGED_PREFIX)
}

/// Whether a resource of ours has written the whole Secret. The Go operator left no such mark.
pub(super) fn names_a_writer(meta: &ObjectMeta) -> bool {
    annotation(meta, annotations::OWNER).is_some()
}

pub(super) fn merged(meta: &ObjectMeta) -> impl Iterator<Item = Merged> {
    let records =
        meta.annotations.iter().flatten().filter(|(key, _)| key.starts_with(annotations::MERGED_PREFIX));
    records.filter_map(|(_, record)| serde_json::from_str(record).ok())
}

/// Each resource that writes all or part of this Secret, and where its data came from.
pub fn writers_of(meta: &ObjectMeta) -> impl Iterator<Item = (Holder, Option<Origin>)> {
    let whole =
        holder(meta).map(|holder| (holder, meta.annotations.as_ref().and_then(Origin::from_annotations)));
    whole.into_iter().chain(merged(meta).map(|record| (record.holder, record.origin)))
}

pub(super) fn origin_of(meta: &ObjectMeta, holder: &Holder) -> Option<Origin> {
    writers_of(meta).find(|(writer, _)| writer == holder)?.1
}

/// Whether the Go operator filled this Secret from that path. It left some without an owner reference.
pub(super) fn is_from_go_operator(meta: &ObjectMeta, origin: &Origin) -> bool {
    let label = |key| meta.labels.as_ref().and_then(|labels| labels.get(key)).map(String::as_str);
    label(labels::MANAGED_BY) == Some(names::OPERATOR)
        && label(labels::HSM_PATH) == Some(origin.path.as_str())
}

/// `meta` without anything that `owner`, or an earlier writer of the whole Secret, put there.
pub(super) fn unmarked(meta: &ObjectMeta, owner: &Owner) -> ObjectMeta {
    let managed =
        annotation(meta, annotations::MANAGED_METADATA).and_then(|list| serde_json::from_str(list).ok());
    let managed: Managed = managed.unwrap_or_default();
    let mut meta = meta.clone();
    meta.managed_fields = None;
    if let Some(labels) = &mut meta.labels {
        let are_ours = labels.get(labels::MANAGED_BY).is_some_and(|by| by == names::OPERATOR);
        labels.retain(|key, _| !(managed.labels.contains(key) || (are_ours && is_reserved_label(key))));
    }
    if let Some(annotations) = &mut meta.annotations {
        annotations.retain(|key, _| !is_reserved_annotation(key) && !managed.annotations.contains(key));
    }
    if let Some(references) = &mut meta.owner_references {
        let is_writer = |r: &OwnerReference| r.controller == Some(true) || Holder::from(r) == owner.holder;
        references.retain(|reference| !(is_ours(reference) && is_writer(reference)));
    }
    meta
}

/// `meta` as it should be when `owner` writes the whole Secret. What others added stays.
pub(super) fn marked(meta: &ObjectMeta, owner: &Owner, desired: &Desired) -> ObjectMeta {
    let mut meta = unmarked(meta, owner);
    let labels = meta.labels.get_or_insert_default();
    labels.extend(desired.labels.clone());
    if adds_labels(desired) {
        labels.insert(labels::MANAGED_BY.to_owned(), names::OPERATOR.to_owned());
        labels.extend(
            desired.origin.iter().map(|it| (labels::HSM_PATH.to_owned(), path_label(it.path.as_str()))),
        );
    }
    meta.labels.take_if(|labels| labels.is_empty());
    let annotations = meta.annotations.get_or_insert_default();
    annotations.extend(desired.annotations.clone());
    annotations.insert(annotations::OWNER.to_owned(), owner.holder.to_string());
    if let Some(origin) = &desired.origin {
        origin.annotate(annotations);
    }
    let managed = Managed::of(desired);
    if managed != Managed::default() {
        annotations.insert(annotations::MANAGED_METADATA.to_owned(), serde_json::json!(managed).to_string());
    }
    if !desired.policy.orphans() {
        meta.owner_references.get_or_insert_default().push(owner.reference.clone());
    }
    meta
}

/// The annotations that `owner` applies when it merges: its own, and its record.
pub(super) fn merge_annotations(owner: &Owner, desired: &Desired) -> Strings {
    let record = Merged {
        holder: owner.holder.clone(),
        keys: desired.data.keys().cloned().collect(),
        origin: desired.origin.clone(),
        managed: Managed::of(desired),
    };
    let mut all = desired.annotations.clone();
    all.insert(
        format!("{}{}", annotations::MERGED_PREFIX, owner.holder.tag()),
        serde_json::json!(record).to_string(),
    );
    all
}

/// Whether `existing` needs no write to be `wanted`.
pub(super) fn agree(existing: &ObjectMeta, wanted: &ObjectMeta) -> bool {
    fn annotations(meta: &ObjectMeta) -> impl Iterator<Item = (&String, &String)> {
        meta.annotations.iter().flatten().filter(|(key, _)| *key != LAST_APPLIED)
    }
    fn owners(meta: &ObjectMeta) -> BTreeSet<(&String, Option<bool>)> {
        meta.owner_references
            .iter()
            .flatten()
            .map(|reference| (&reference.uid, reference.controller))
            .collect()
    }
    existing.labels == wanted.labels
        && annotations(existing).eq(annotations(wanted))
        && owners(existing) == owners(wanted)
}

/// A label cannot hold `/`, more than 63 characters, or punctuation at its ends.
fn path_label(path: &str) -> String {
    let label: String = path.replace('/', ".").chars().take(MAX_LABEL_BYTES).collect();
    label.trim_matches(['.', '_', '-']).to_owned()
}

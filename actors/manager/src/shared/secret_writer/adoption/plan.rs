//! What a write would replace that is not ours, and what an adopted Secret returns with. Pure.

use hsm_crds::CreationPolicy;
use hsm_crds::names::labels;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::shared::secret_writer::existing::{Existing, is_own_data};
use crate::shared::secret_writer::{Data, Desired, Owner, Strings, marks};

/// The labels and annotations by which a tool knows an object for its own. A Secret that returned with them
/// would be pruned again. One that ends in `/` stands for all that start with it.
const TRACKING_MARKS: [&str; 15] = [
    // Argo CD
    labels::APP_INSTANCE,
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    // Flux
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "kustomize.toolkit.fluxcd.io/checksum",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    // Helm
    "meta.helm.sh/",
    "helm.sh/chart",
    // kubectl and kpt
    "applyset.kubernetes.io/",
    "config.k8s.io/owning-inventory",
    // kapp and Fleet
    "kapp.k14s.io/",
    "objectset.rio.cattle.io/",
];

fn is_tracking_mark(key: &str, value: &str) -> bool {
    (key, value) == (labels::APP_MANAGED_BY, "Helm")
        || TRACKING_MARKS.iter().any(|mark| key == *mark || (mark.ends_with('/') && key.starts_with(mark)))
}

/// The data to keep before `desired` is written: none if no value of someone else's would be lost.
pub fn displaced(owner: &Owner, desired: &Desired, existing: &Existing) -> Option<Data> {
    let data = existing.data.as_ref()?;
    let mut lost = data.iter().filter(|(key, value)| desired.data.get(*key) != Some(value));
    if desired.policy != CreationPolicy::Merge {
        // All of it, since keys that belong together are of no use apart.
        return (!is_own_data(owner, existing) && lost.next().is_some()).then(|| data.clone());
    }
    let own = marks::merged(&existing.meta).find(|record| record.holder == owner.holder);
    let is_own = |key| own.as_ref().is_some_and(|record| record.keys.contains(key));
    let lost = lost.filter(|(key, _)| desired.data.contains_key(*key) && !is_own(*key));
    Some(lost.map(|(key, value)| (key.clone(), value.clone())).collect())
        .filter(|lost: &Data| !lost.is_empty())
}

/// What an adopted Secret has that its owner's spec does not say.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    /// The Secret's name.
    pub secret: String,
    labels: Strings,
    annotations: Strings,
    pub immutable: bool,
}

impl Traits {
    /// `meta` bears `owner`'s marks, which say what is the spec's.
    pub fn of(meta: &ObjectMeta, owner: &Owner, immutable: bool) -> Self {
        let ObjectMeta { name, labels, annotations, .. } = marks::unmarked(meta, owner);
        let [labels, annotations] = [labels, annotations].map(|all| {
            all.into_iter().flatten().filter(|(key, value)| !is_tracking_mark(key, value)).collect()
        });
        Self { secret: name.unwrap_or_default(), labels, annotations, immutable }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty() && !self.immutable
    }

    pub fn into_meta(self) -> ObjectMeta {
        ObjectMeta { labels: Some(self.labels), annotations: Some(self.annotations), ..ObjectMeta::default() }
    }
}

#[cfg(test)]
mod tests {
    use hsm_crds::CreationPolicy::{Adopt, Merge, Orphan};
    use hsm_crds::HSMSecret;
    use hsm_proto::Value;
    use serde_json::json;

    use super::*;

    fn data(entries: &[(&str, &str)]) -> Data {
        entries.iter().map(|(key, value)| (key.to_string(), Value::new(*value))).collect()
    }

    #[test]
    fn only_values_of_others_that_would_be_lost_are_kept() {
        let mut owner = Owner::of(&HSMSecret::new("me", Default::default()));
        owner.last_written = Some("known".into());
        let desired =
            |policy| Desired { data: data(&[("a", "1"), ("b", "2")]), policy, ..Desired::default() };
        let (marked, reference) = (json!({"hsm.j5t.io/owner": "HSMSecret/me"}), json!([owner.reference]));
        let merged = marks::merge_annotations(&owner, &desired(Merge));
        let differing = [("a", "1"), ("b", "x"), ("c", "y")];
        for (case, policy, meta, held, kept) in [
            ("equal", Adopt, json!({}), &[("a", "1"), ("b", "2")][..], ""),
            ("a part", Adopt, json!({}), &[("a", "1")], ""),
            ("a further key", Adopt, json!({}), &[("a", "1"), ("c", "y")], "ac"),
            ("ours", Adopt, json!({"annotations": marked, "ownerReferences": reference}), &differing, ""),
            ("the Go operator's", Adopt, json!({"ownerReferences": reference}), &differing, "abc"),
            ("our orphan", Orphan, json!({"annotations": marked, "uid": "known"}), &differing, ""),
            (
                "a namesake's orphan",
                Orphan,
                json!({"annotations": marked, "uid": "other"}),
                &differing,
                "abc",
            ),
            ("merging over their key", Merge, json!({}), &differing, "b"),
            ("merging over our key", Merge, json!({"annotations": merged}), &differing, ""),
        ] {
            let meta = serde_json::from_value(meta).unwrap();
            let existing = Existing { meta, shape: None, data: Some(data(held)), written_by_us: false };
            let displaced = displaced(&owner, &desired(policy), &existing).unwrap_or_default();
            assert_eq!(displaced.into_keys().collect::<String>(), kept, "{case}");
        }
    }
}

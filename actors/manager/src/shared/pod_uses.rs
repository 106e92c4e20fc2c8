//! Which Secrets a pod's containers see.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{KeyToPath, PodSpec};

/// One key of a Secret, or all of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub secret: String,
    pub key: Option<String>,
}

/// Each use, and whether the pod starts without it.
pub fn uses(pod: &PodSpec) -> BTreeMap<Use, bool> {
    let mut uses = BTreeMap::new();
    let mut add = |secret: &str, keys: Vec<&String>, optional: Option<bool>| {
        let whole = keys.is_empty().then_some(None);
        for key in keys.into_iter().cloned().map(Some).chain(whole) {
            *uses.entry(Use { secret: secret.to_owned(), key }).or_insert(true) &= optional == Some(true);
        }
    };
    fn keys(items: &Option<Vec<KeyToPath>>) -> Vec<&String> {
        items.iter().flatten().map(|item| &item.key).collect()
    }
    // Native sidecars are init containers.
    for container in pod.containers.iter().chain(pod.init_containers.iter().flatten()) {
        for from in
            container.env.iter().flatten().filter_map(|env| env.value_from.as_ref()?.secret_key_ref.as_ref())
        {
            add(&from.name, vec![&from.key], from.optional);
        }
        for from in container.env_from.iter().flatten().filter_map(|from| from.secret_ref.as_ref()) {
            add(&from.name, Vec::new(), from.optional);
        }
    }
    for volume in pod.volumes.iter().flatten() {
        if let Some(from) = &volume.secret {
            add(from.secret_name.as_deref().unwrap_or_default(), keys(&from.items), from.optional);
        }
        let projected = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        for from in projected.filter_map(|source| source.secret.as_ref()) {
            add(&from.name, keys(&from.items), from.optional);
        }
    }
    uses
}

//! Which Secrets and ConfigMaps a pod's containers see.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{KeyToPath, PodSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Secret,
    ConfigMap,
}

/// One key of a Secret or a ConfigMap, or all of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub kind: Kind,
    pub name: String,
    pub key: Option<String>,
}

/// Each use, and whether the pod starts without it.
pub fn uses(pod: &PodSpec) -> BTreeMap<Use, bool> {
    let mut uses = BTreeMap::new();
    let mut add = |kind, name: &str, keys: Vec<&String>, optional: Option<bool>| {
        let whole = keys.is_empty().then_some(None);
        for key in keys.into_iter().cloned().map(Some).chain(whole) {
            *uses.entry(Use { kind, name: name.to_owned(), key }).or_insert(true) &= optional == Some(true);
        }
    };
    fn keys(items: &Option<Vec<KeyToPath>>) -> Vec<&String> {
        items.iter().flatten().map(|item| &item.key).collect()
    }
    // Native sidecars are init containers.
    for container in pod.containers.iter().chain(pod.init_containers.iter().flatten()) {
        for from in container.env.iter().flatten().filter_map(|env| env.value_from.as_ref()) {
            from.secret_key_ref.iter().for_each(|it| add(Kind::Secret, &it.name, vec![&it.key], it.optional));
            from.config_map_key_ref
                .iter()
                .for_each(|it| add(Kind::ConfigMap, &it.name, vec![&it.key], it.optional));
        }
        for from in container.env_from.iter().flatten() {
            from.secret_ref.iter().for_each(|it| add(Kind::Secret, &it.name, Vec::new(), it.optional));
            from.config_map_ref.iter().for_each(|it| add(Kind::ConfigMap, &it.name, Vec::new(), it.optional));
        }
    }
    for volume in pod.volumes.iter().flatten() {
        if let Some(from) = &volume.secret {
            add(
                Kind::Secret,
                from.secret_name.as_deref().unwrap_or_default(),
                keys(&from.items),
                from.optional,
            );
        }
        volume.config_map.iter().for_each(|it| add(Kind::ConfigMap, &it.name, keys(&it.items), it.optional));
        for from in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            from.secret.iter().for_each(|it| add(Kind::Secret, &it.name, keys(&it.items), it.optional));
            from.config_map
                .iter()
                .for_each(|it| add(Kind::ConfigMap, &it.name, keys(&it.items), it.optional));
        }
    }
    uses
}

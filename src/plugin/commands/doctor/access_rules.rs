//! The access rules that keep the Go operator's HSMSecrets working, where every namespace could read every path.

use std::collections::{BTreeMap, BTreeSet};

use hsm_crds::{AccessRule, HSMDevice, HSMSecret, Verb, conditions};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::plugin::{
    cluster::Cluster,
    error::{Error, Result},
    options::Options,
};

/// A merge patch for the HSMDevice.
pub async fn patch(options: &Options, cluster: &Cluster) -> Result<Value> {
    let api = cluster.api::<HSMDevice>(options.namespace.as_deref());
    let mut devices =
        api.list(&Default::default()).await.map_err(Error::kubernetes("list HSMDevices"))?.items;
    devices.retain(|device| options.device.as_ref().is_none_or(|wanted| *wanted == device.name_any()));
    match &devices[..] {
        [device] => {
            let secrets = cluster.api(options.tenant.as_deref()).list(&Default::default()).await;
            let secrets = secrets.map_err(Error::kubernetes("list HSMSecrets"))?;
            Ok(json!({"spec": {"access": rules(device, &secrets.items)}}))
        }
        others => {
            Err(Error::stopped(format!("found {} HSMDevices; choose one with -n and --device", others.len())))
        }
    }
}

/// The device's rules, and one more for each namespace that needs it.
fn rules(device: &HSMDevice, secrets: &[HSMSecret]) -> Vec<AccessRule> {
    let mut needed = BTreeMap::<String, BTreeSet<String>>::new();
    for secret in secrets.iter().filter(|secret| secret.spec.has_main_path()) {
        let namespace = secret.namespace().unwrap_or_default();
        let path = secret.spec.explicit_path().map_or_else(|| secret.name_any(), str::to_owned);
        let listed = |rule: &AccessRule| {
            rule.grants(Verb::Read) && rule.namespaces.contains(&namespace) && rule.paths.contains(&path)
        };
        // The Go operator sets no `status.path`, so one that is ready and has it is allowed already.
        let served = secret.status.as_ref().is_some_and(|status| {
            status.path.is_some() && conditions::is_true(&status.conditions, conditions::READY)
        });
        let own =
            device.namespace().as_ref() == Some(&namespace) || path.starts_with(&format!("ns/{namespace}/"));
        let elsewhere = secret.spec.device().is_some_and(|name| name != device.name_any());
        // Left out, since a rule could take a malformed path for a pattern and grant too much.
        let malformed = path.parse::<hsm_proto::SecretPath>().is_err();
        if !(served || own || elsewhere || malformed || device.spec.access.iter().any(listed)) {
            needed.entry(namespace).or_default().insert(path);
        }
    }
    let rule = |(namespace, paths): (String, BTreeSet<String>)| AccessRule {
        namespaces: vec![namespace],
        paths: paths.into_iter().collect(),
        ..AccessRule::default()
    };
    device.spec.access.iter().cloned().chain(needed.into_iter().map(rule)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_text_becomes_no_pattern() {
        let device =
            json!({"metadata": {"name": "lab", "namespace": "home"}, "spec": {"deviceType": "PicoHSM"}});
        let secrets = ["db", "**", "a*", "a b"]
            .map(|path| json!({"metadata": {"name": "x", "namespace": "shop"}, "spec": {"hsmPath": path}}))
            .map(|secret| serde_json::from_value(secret).unwrap());
        let rules = rules(&serde_json::from_value(device).unwrap(), &secrets);
        assert_eq!(json!(rules), json!([{"namespaces": ["shop"], "paths": ["db"]}]));
    }
}

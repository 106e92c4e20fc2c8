//! The HSMSecret that takes a Secret over as it is, and who else still has a hand on that Secret. Pure.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::{CreationPolicy, HSMSecretSpec, SecretTemplate};
use hsm_proto::{Content, SecretPath};
use hsm_secrets::import::Manifest;
use serde::Serialize;

/// The starts of labels and annotations by which a tool would delete a Secret that it no longer lists, or in which it
/// keeps values or their digests. They stay on the live Secret, and are not for Git.
const LEFT_OUT: [&str; 12] = [
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/tracking-id",
    "config.k8s.io/owning-inventory",
    "hsm.j5t.io/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/checksum",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    "reconcile.external-secrets.io/",
    "sealedsecrets.bitnami.com/",
    "secrets.doppler.com/",
];
/// Ours, and the user's to set.
const KEPT: &str = hsm_crds::names::annotations::REPLICATE_TO;
/// A shorter value turns up in any text by chance.
const MIN_TELLING_BYTES: usize = 6;

/// A tool that deploys Secrets, the marks that it leaves, and the annotation that keeps it from pruning one.
const DEPLOYERS: [(&str, &[&str], (&str, &str)); 3] = [
    ("Helm", &["meta.helm.sh/release-name"], ("helm.sh/resource-policy", "keep")),
    ("Flux", &["kustomize.toolkit.fluxcd.io/name"], ("kustomize.toolkit.fluxcd.io/prune", "disabled")),
    (
        "Argo CD",
        &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "app.kubernetes.io/instance"],
        ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    api_version: &'static str,
    kind: &'static str,
    metadata: BTreeMap<&'static str, String>,
    spec: HSMSecretSpec,
}

pub struct Takeover {
    pub resource: Resource,
    pub notes: Vec<String>,
}

pub fn plan(secret: &Manifest, path: &SecretPath, content: &Content, device: Option<&str>) -> Takeover {
    let (name, namespace) = (&secret.name, path.namespace().or(secret.namespace.as_deref()));
    let has = |mark: &&str| secret.labels.contains_key(*mark) || secret.annotations.contains_key(*mark);
    let is_listed = |key: &str| key != KEPT && LEFT_OUT.iter().any(|start| key.starts_with(start));
    let (mut template, mut left_out, mut notes) = (SecretTemplate::default(), Vec::new(), Vec::new());
    for (key, text) in &secret.labels {
        match is_listed(key) {
            true => left_out.push(&**key),
            false => _ = template.labels.insert(key.clone(), literal(text)),
        }
    }
    for (key, text) in &secret.annotations {
        match is_listed(key) || may_reveal(key, text, content) {
            true => left_out.push(key),
            false => _ = template.annotations.insert(key.clone(), literal(text)),
        }
    }
    left_out.retain(|key| !key.starts_with("kubectl.") && !key.starts_with("hsm.j5t.io/"));
    if !left_out.is_empty() {
        notes.push(format!("{name} keeps {}, but its manifest leaves that out", left_out.join(", ")));
    }
    for (tool, marks, (key, value)) in DEPLOYERS.iter().filter(|(_, marks, _)| marks.iter().any(has)) {
        template.annotations.entry((*key).into()).or_insert_with(|| (*value).into());
        // Many charts and people set the common label too.
        if marks.iter().any(|mark| has(mark) && !mark.starts_with("app.")) {
            notes.push(format!("{name} is still deployed by {tool}; apply its HSMSecret, and then take the Secret out of there"));
        }
    }
    if let Some((kind, owner)) = &secret.controller {
        let (resource, scope) = (
            kind.to_lowercase(),
            secret.namespace.as_ref().map(|it| format!(" -n {it}")).unwrap_or_default(),
        );
        notes.push(format!(
            "{name} is still owned by {kind} {owner}, and its HSMSecret waits until that lets go. If the {kind} is there \
             only for the Secret: kubectl{scope} delete {resource} {owner} --cascade=orphan"
        ));
    } else if has(&"reconcile.external-secrets.io/managed") {
        notes.push(format!("{name} is still written by External Secrets; delete its ExternalSecret first"));
    }
    let spec = HSMSecretSpec {
        path: Some(path.to_string()),
        device_ref: device.map(String::from),
        secret_type: secret.type_.clone(),
        immutable: secret.immutable.then_some(true),
        creation_policy: Some(CreationPolicy::AdoptOrphan),
        template: Some(template).filter(|template| *template != SecretTemplate::default()),
        ..HSMSecretSpec::default()
    };
    let metadata = [("name", name.clone())]
        .into_iter()
        .chain(namespace.map(|it| ("namespace", it.to_owned())))
        .collect();
    Takeover {
        resource: Resource { api_version: "hsm.j5t.io/v1alpha1", kind: "HSMSecret", metadata, spec },
        notes,
    }
}

fn may_reveal(key: &str, text: &str, content: &Content) -> bool {
    let quotes = |value: &[u8]| {
        text.contains(&*String::from_utf8_lossy(value.trim_ascii()))
            || text.contains(&BASE64_STANDARD.encode(value))
    };
    ["checksum", "hash", "digest", "sha256"].iter().any(|word| key.to_ascii_lowercase().contains(word))
        || content
            .data
            .values()
            .map(|value| value.expose())
            .any(|value| value.trim_ascii().len() >= MIN_TELLING_BYTES && quotes(value))
}

/// A template that gives this text.
fn literal(text: &str) -> String {
    let opens_tag = ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening));
    if opens_tag { text.replace('{', "{{ '{' }}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_holds_no_value_and_keeps_deployers_from_pruning() {
        let strings = |json| serde_json::from_value(json).unwrap();
        let secret = Manifest {
            name: "db".into(),
            labels: strings(json!({"app.kubernetes.io/instance": "shop", "kapp.k14s.io/app": "1"})),
            annotations: strings(json!({
                "note": "{{ x }}", "url": "db://a:canary@h", "coded": "Y2FuYXJ5", "checksum/db": "1", "meta.helm.sh/release-name": "shop",
            })),
            controller: Some(("SealedSecret".into(), "db".into())),
            ..Manifest::default()
        };
        let content = Content::new([("k".parse().unwrap(), Value::new("canary"))]);
        let Takeover { resource, notes } = plan(&secret, &"ns/shop/db".parse().unwrap(), &content, None);
        let annotations = json!({
            "note": "{{ '{' }}{{ '{' }} x }}", "helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        });
        let template = json!({"labels": {"app.kubernetes.io/instance": "shop"}, "annotations": annotations});
        assert_eq!(
            json!(resource)["spec"],
            json!({"path": "ns/shop/db", "creationPolicy": "AdoptOrphan", "template": template})
        );
        assert!(
            notes.len() == 3 && notes[1].contains("by Helm") && notes[2].contains("delete sealedsecret db"),
            "{notes:?}"
        );
    }
}

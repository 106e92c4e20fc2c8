//! The HSMSecret that takes a Secret over as it is, and who else still has a hand on that Secret. Pure.

use hsm_crds::{CreationPolicy, HSMSecretSpec, SecretTemplate};
use hsm_proto::{Content, SecretPath};
use hsm_secrets::import::Manifest;

use crate::plugin::commands::resource::{Resource, template_of};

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

pub struct Takeover {
    pub resource: Resource<HSMSecretSpec>,
    pub notes: Vec<String>,
}

pub fn plan(secret: &Manifest, path: &SecretPath, content: &Content, device: Option<&str>) -> Takeover {
    let (name, namespace) = (&secret.name, path.namespace().or(secret.namespace.as_deref()));
    let has = |mark: &&str| secret.labels.contains_key(*mark) || secret.annotations.contains_key(*mark);
    let ((mut template, left_out), mut notes) = (template_of(secret, content), Vec::new());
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
    Takeover { resource: Resource::new("HSMSecret", namespace, name, spec), notes }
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

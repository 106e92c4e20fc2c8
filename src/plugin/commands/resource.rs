//! The manifests that the plugin writes for Git. Pure.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::SecretTemplate;
use hsm_proto::Content;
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource<S> {
    api_version: &'static str,
    kind: &'static str,
    metadata: BTreeMap<&'static str, String>,
    spec: S,
}

impl<S> Resource<S> {
    pub fn new(kind: &'static str, namespace: Option<&str>, name: &str, spec: S) -> Self {
        let metadata = [("name", name)].into_iter().chain(namespace.map(|it| ("namespace", it)));
        Self {
            api_version: "hsm.j5t.io/v1alpha1",
            kind,
            metadata: metadata.map(|(field, text)| (field, text.into())).collect(),
            spec,
        }
    }
}

/// The template that gives a Secret its labels and annotations, and the names of those that are not for Git.
pub fn template_of<'a>(secret: &'a Manifest, content: &Content) -> (SecretTemplate, Vec<&'a str>) {
    let is_listed = |key: &str| key != KEPT && LEFT_OUT.iter().any(|start| key.starts_with(start));
    let (mut template, mut left_out) = (SecretTemplate::default(), Vec::new());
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
    (template, left_out)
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

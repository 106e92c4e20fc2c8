//! Secrets in the cluster. Each is read as its manifest in a file would be.

use std::path::Path;

use hsm_crds::names::{self, annotations, labels};
use hsm_proto::Value;
use hsm_secrets::import::{self, Import, Manifest};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};

use crate::plugin::{
    cluster::Cluster,
    error::{Error, Result},
    options::Options,
};

/// Each may take a megabyte.
const PAGE_SIZE: u32 = 100;

fn parse(secret: &Secret, reading: &import::Options) -> Result<Import> {
    let json = Value::new(serde_json::to_vec(secret).map_err(Error::stopped)?);
    let name = format!("Secret {}/{}", secret.namespace().unwrap_or_default(), secret.name_any());
    let as_json = import::Options { format: Some(import::Format::Json), ..reading.clone() };
    Ok(import::parse(Path::new(&name), json.expose(), &as_json)?)
}

pub async fn secret(options: &Options, name: &str, reading: &import::Options) -> Result<Import> {
    let cluster = Cluster::connect(options).await?;
    let (namespace, name) = cluster.qualify(name, options);
    let secret = Api::<Secret>::namespaced(cluster.client.clone(), namespace).get(name).await;
    parse(&secret.map_err(Error::kubernetes(format!("read Secret {namespace}/{name}")))?, reading)
}

pub async fn namespace(
    options: &Options,
    namespace: &str,
    selector: Option<&str>,
    reading: &import::Options,
) -> Result<Import> {
    let api = Api::<Secret>::namespaced(Cluster::connect(options).await?.client, namespace);
    let mut parameters =
        ListParams { label_selector: selector.map(String::from), ..ListParams::default().limit(PAGE_SIZE) };
    let mut all = Import::default();
    loop {
        let page = api
            .list(&parameters)
            .await
            .map_err(Error::kubernetes(format!("list the Secrets of {namespace}")))?;
        for secret in &page.items {
            if let Some(what) = why_skipped(secret) {
                all.notes.push(format!("skipped {}: it is {what}", secret.name_any()));
                continue;
            }
            let one = parse(secret, reading)?;
            all.secrets.extend(one.secrets);
            all.manifests.extend(one.manifests);
        }
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            break;
        }
    }
    if all.secrets.is_empty() && all.notes.is_empty() {
        return Err(Error::stopped(format!(
            "there is no such Secret in namespace {namespace}; check its name, and any -l"
        )));
    }
    Ok(all)
}

fn why_skipped(secret: &Secret) -> Option<&'static str> {
    let manifest = Manifest {
        type_: secret.type_.clone(),
        labels: secret.labels().clone(),
        annotations: secret.annotations().clone(),
        ..Manifest::default()
    };
    let has_label = |name| manifest.labels.contains_key(name);
    let is_the_operators = has_label(labels::ADOPTION_RECORD)
        || has_label(labels::REPLACED_DATA)
        || manifest.labels.get(labels::APP_NAME).is_some_and(|name| name == names::OPERATOR);
    let is_merged_into = manifest.annotations.keys().any(|name| name.starts_with(annotations::MERGED_PREFIX));
    let reasons = [
        (manifest.is_ours() || is_merged_into, "written by this operator already"),
        (is_the_operators, "one of the operator's own records"),
        (
            manifest.annotations.contains_key("cert-manager.io/certificate-name"),
            "renewed by cert-manager; an HSMPushSecret keeps a copy of such a Secret",
        ),
        (secret.metadata.deletion_timestamp.is_some(), "being deleted"),
        (secret.data.as_ref().is_none_or(|data| data.is_empty()), "without keys"),
    ];
    manifest.why_skipped().or(reasons.into_iter().find_map(|(applies, what)| applies.then_some(what)))
}

//! Builds the desired Secret from an HSMSecret and its records.

use hsm_crds::names::{annotations, labels};
use hsm_crds::{CreationPolicy, HSMSecret, KeySelector, reasons};
use hsm_proto::{Metadata, Record};
use kube::ResourceExt;

use super::plan;
use crate::shared::problem::{Failure, Problem};
use crate::shared::secret_writer;
use crate::shared::secret_writer::{Data, Desired, Origin, Strings, is_label_value};
use hsm_secrets::render as template;

pub fn may_be_slow(resource: &HSMSecret) -> bool {
    let mut templates =
        resource.spec.template.iter().flat_map(|all| [&all.data, &all.labels, &all.annotations]);
    templates.any(template::needs_sandbox)
}

/// `sources` are in the order of the spec's. A tombstone among them adds no key.
pub async fn render(
    resource: &HSMSecret,
    origin: Origin,
    main: &Record,
    sources: &[Record],
) -> Result<Desired, Failure> {
    let spec = &resource.spec;
    let mut data = Data::new();
    select(main, &spec.keys, &mut data)?;
    for (record, source) in sources.iter().zip(&spec.sources) {
        select(record, &source.keys, &mut data)?;
    }
    let policy = spec.creation_policy.unwrap_or_default();
    // A merged Secret is someone else's to describe.
    let described = main.content().filter(|_| policy != CreationPolicy::Merge);
    let (mut labels, mut annotations) =
        described.map(|content| describe(&content.metadata)).unwrap_or_default();
    if let Some(template) = &spec.template {
        let (name, namespace) = (resource.name_any(), resource.namespace().unwrap_or_default());
        let variables = [("name", &*name), ("namespace", &*namespace), ("path", main.path().as_str())];
        labels.extend(template::render_metadata(&template.labels, &variables).await?);
        annotations.extend(template::render_metadata(&template.annotations, &variables).await?);
        data =
            template::render_data(&template.data, template.include_all_secrets == Some(true), data).await?;
    }
    Ok(Desired {
        type_: spec.target_type().to_owned(),
        data,
        labels,
        annotations,
        origin: Some(origin),
        last_origin: resource.status.as_ref().and_then(secret_writer::last_origin),
        names_device: spec.device().is_some(),
        store_is_chosen: plan::chooses_store(resource),
        policy,
        immutable: spec.immutable == Some(true),
        replace_immutable: spec.replace_immutable == Some(true),
    })
}

fn select(record: &Record, selectors: &[KeySelector], into: &mut Data) -> Result<(), Problem> {
    let Some(content) = record.content() else { return Ok(()) };
    if selectors.is_empty() {
        into.extend(content.data.iter().map(|(key, value)| (key.to_string(), value.clone())));
    }
    for KeySelector { key, rename } in selectors {
        let value = content.data.get(key.as_str()).ok_or_else(|| {
            let keys: Vec<_> = content.data.keys().take(20).map(|key| key.as_str()).collect();
            Problem::new(
                reasons::KEY_NOT_FOUND,
                format!("{} has no key {key}; its keys are: {}", record.path(), keys.join(", ")),
            )
        })?;
        into.insert(rename.as_ref().unwrap_or(key).clone(), value.clone());
    }
    Ok(())
}

/// The labels and annotations that the Go operator made of a secret's metadata.
fn describe(metadata: &Metadata) -> (Strings, Strings) {
    let is_key = |key: &str| {
        !key.is_empty() && is_label_value(key) && ![labels::MANAGED_BY, labels::HSM_PATH].contains(&key)
    };
    let labels = metadata.labels.iter().filter(|(key, value)| is_key(key) && is_label_value(value));
    let fields = [
        (annotations::DESCRIPTION, &metadata.description),
        (annotations::FORMAT, &metadata.format),
        (annotations::DATA_TYPE, &metadata.data_type),
        (annotations::SOURCE, &metadata.source),
        (annotations::CREATED_AT, &metadata.created_at),
    ];
    (
        labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
        fields
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| (key.to_owned(), text.clone()))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_metadata_that_is_a_valid_label_becomes_one() {
        let labels = [("team", "db"), ("a/b", "x"), ("when", "12:00"), ("managed-by", "me"), ("", "x")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let described = describe(&Metadata { labels, description: "Orders".into(), ..Metadata::default() });
        assert_eq!(json!(described), json!([{"team": "db"}, {"hsm.j5t.io/description": "Orders"}]));
    }
}

//! Builds the desired Secret from an HSMSecret and its records.

use std::collections::BTreeMap;

use hsm_crds::names::{annotations, labels};
use hsm_crds::{CreationPolicy, HSMSecret, KeySelector, reasons};
use hsm_proto::{Content, MAX_KEYS, MAX_SECRET_BYTES, Metadata, Record, Value};
use kube::ResourceExt;

use super::plan;
use crate::kube::Footprint;
use crate::shared::problem::{Failure, Problem};
use crate::shared::secret_writer::{Data, Desired, Origin, Strings, footprint, is_label_value};
use crate::shared::{heavy, secret_writer};
use hsm_secrets::render as template;

/// More than a Secret holds, since a template or a later source may leave much of it out.
const MAX_GATHERED_BYTES: usize = 2 * MAX_SECRET_BYTES;

pub fn may_be_slow(resource: &HSMSecret) -> bool {
    let mut templates =
        resource.spec.template.iter().flat_map(|all| [&all.data, &all.labels, &all.annotations]);
    templates.any(template::needs_sandbox)
}

/// The keys that an HSMSecret has taken from its records so far.
#[derive(Default)]
pub struct Gathered {
    data: Data,
    value_bytes: usize,
    /// Of the main record.
    metadata: Metadata,
}

impl Gathered {
    pub async fn add_main(&mut self, record: Record, selectors: &[KeySelector]) -> Result<(), Problem> {
        self.metadata = record.content().map(|content| content.metadata.clone()).unwrap_or_default();
        self.add(&record, selectors).await
    }

    /// A later key replaces an earlier one of its name. A tombstone adds none.
    pub async fn add(&mut self, record: &Record, selectors: &[KeySelector]) -> Result<(), Problem> {
        let Some(content) = record.content() else { return Ok(()) };
        self.add_content(record.path().as_str(), content, selectors).await
    }

    /// `source` names it in a message.
    pub async fn add_content(
        &mut self,
        source: &str,
        content: &Content,
        selectors: &[KeySelector],
    ) -> Result<(), Problem> {
        let chosen = select(source, content, selectors)?;
        let replaced: Vec<_> = chosen.keys().filter_map(|key| self.data.get(*key)).collect();
        let keys = self.data.len() + chosen.len() - replaced.len();
        self.value_bytes += chosen.values().map(|value| value.len()).sum::<usize>();
        self.value_bytes -= replaced.iter().map(|value| value.len()).sum::<usize>();
        // What was stored once is served, however many keys it has.
        if self.value_bytes > MAX_GATHERED_BYTES
            || keys > MAX_KEYS.max(content.data.len()).max(self.data.len())
        {
            let message = format!(
                "with those of {source} there are {keys} keys of {} bytes, and an HSMSecret may gather {MAX_KEYS} keys of \
                 {MAX_GATHERED_BYTES} bytes, for a Secret that holds {MAX_SECRET_BYTES}; select fewer keys, or split it",
                self.value_bytes
            );
            return Err(Problem::new(reasons::INVALID_SECRET_DATA, message));
        }
        let added = Footprint::of_entries(chosen.iter().map(|(key, value)| (key.len(), value.len())));
        heavy::declare(footprint(&self.data) + added).await;
        self.data.extend(chosen.into_iter().map(|(key, value)| (key.to_owned(), value.clone())));
        Ok(())
    }

    pub async fn render(self, resource: &HSMSecret, origin: Option<Origin>) -> Result<Desired, Failure> {
        let (spec, mut data) = (&resource.spec, self.data);
        let policy = spec.creation_policy.unwrap_or_default();
        // A merged Secret is someone else's to describe.
        let (mut labels, mut annotations) =
            if policy == CreationPolicy::Merge { Default::default() } else { describe(&self.metadata) };
        if let Some(template) = &spec.template {
            let (name, namespace) = (resource.name_any(), resource.namespace().unwrap_or_default());
            let path =
                origin.as_ref().filter(|_| spec.has_main_path()).map_or("", |origin| origin.path.as_str());
            let variables = [("name", &*name), ("namespace", &*namespace), ("path", path)];
            labels.extend(template::render_metadata(&template.labels, &variables).await?);
            annotations.extend(template::render_metadata(&template.annotations, &variables).await?);
            let lengths = labels.iter().chain(&annotations).map(|(key, text)| (key.len(), text.len()));
            let described = Footprint::of_entries(lengths);
            heavy::declare(described + template::most_bytes(&template.data, &data)).await;
            data = template::render_data(&template.data, template.include_all_secrets == Some(true), data)
                .await?;
        }
        Ok(Desired {
            type_: spec.target_type().to_owned(),
            data,
            labels,
            annotations,
            origin,
            last_origin: resource.status.as_ref().and_then(secret_writer::last_origin),
            names_device: spec.device().is_some(),
            store_is_chosen: plan::chooses_store(resource),
            policy,
            immutable: spec.immutable == Some(true),
            replace_immutable: spec.replace_immutable == Some(true),
        })
    }
}

/// The chosen values under their new names, not copied yet.
fn select<'a>(
    source: &str,
    content: &'a Content,
    selectors: &'a [KeySelector],
) -> Result<BTreeMap<&'a str, &'a Value>, Problem> {
    if selectors.is_empty() {
        return Ok(content.data.iter().map(|(key, value)| (key.as_str(), value)).collect());
    }
    let choose = |KeySelector { key, rename }: &'a KeySelector| {
        let value = content.data.get(key.as_str()).ok_or_else(|| {
            let keys: Vec<_> = content.data.keys().take(20).map(|key| key.as_str()).collect();
            Problem::new(
                reasons::KEY_NOT_FOUND,
                format!("{source} has no key {key}; its keys are: {}", keys.join(", ")),
            )
        })?;
        Ok((rename.as_ref().unwrap_or(key).as_str(), value))
    };
    selectors.iter().map(choose).collect()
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

//! An edit of a secret's keys and metadata. What it does not mention stays.

use std::collections::{BTreeMap, BTreeSet};

use hsm_proto::{Content, KeyName, Metadata, Value};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::EditError;

#[derive(Debug, Clone, Default)]
pub struct KeyEdit {
    /// Remove the keys that `set` lacks.
    pub replace: bool,
    pub set: BTreeMap<KeyName, Value>,
    /// The keys of `set` that yield to a stored value, as a file's `null` does.
    pub if_absent: BTreeSet<KeyName>,
    pub remove: BTreeSet<KeyName>,
    /// Old names and new ones. All move at once, so two keys can swap.
    pub rename: Vec<(KeyName, KeyName)>,
    pub metadata: MetadataFields,
    /// Empty the fields that `metadata` leaves out.
    pub replace_metadata: bool,
    /// Single labels to set, or with `None` to remove, after `metadata`.
    pub labels: BTreeMap<String, Option<String>>,
}

/// Metadata in which a field may be left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Metadata)]
pub struct MetadataFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Those that start with `sync.` are the server's: it adds them to replies and drops them from writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    #[serde(alias = "data_type", skip_serializing_if = "Option::is_none")]
    pub data_type: Option<String>,
    #[serde(alias = "created_at", skip_serializing_if = "Option::is_none")]
    pub created_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl KeyEdit {
    /// What a command line or a file gives, where an empty metadata field means that none was given.
    pub fn given(content: Content, nulls: BTreeSet<KeyName>, replace: bool) -> Self {
        let metadata = MetadataFields { labels: None, ..(&content.metadata).into() };
        let labels = content.metadata.labels.into_iter().map(|(name, value)| (name, Some(value))).collect();
        Self { replace, set: content.data, if_absent: nulls, metadata, labels, ..Self::default() }
    }

    /// The keys that get a value, also by renaming.
    pub fn keys_set(&self) -> impl Iterator<Item = &KeyName> {
        self.set.keys().chain(self.rename.iter().map(|(_, new)| new))
    }

    /// Owners stay, so that a push still repairs its keys, and a generator knows that its key was removed.
    pub(super) fn apply(&self, mut content: Content) -> Result<Content, EditError> {
        if self.replace {
            content.data.retain(|key, _| self.set.contains_key(key));
        }
        let mut renamed = Vec::new();
        for (old, new) in &self.rename {
            renamed.push((new, content.data.remove(old).ok_or_else(|| EditError::NoKey(old.clone()))?));
        }
        // First, so that a renamed key can take the place of a removed one.
        content.data.retain(|key, _| !self.remove.contains(key));
        for (new, value) in renamed {
            if content.data.insert(new.clone(), value).is_some() {
                return Err(EditError::KeyExists(new.clone()));
            }
        }
        for (key, value) in &self.set {
            if !(self.if_absent.contains(key) && content.data.contains_key(key)) {
                content.data.insert(key.clone(), value.clone());
            }
        }
        let kept = if self.replace_metadata { Metadata::default() } else { content.metadata };
        content.metadata = self.metadata.clone().over(kept);
        for (name, value) in self.labels.iter().filter(|(name, _)| !name.starts_with("sync.")) {
            match value {
                Some(value) => content.metadata.labels.insert(name.clone(), value.clone()),
                None => content.metadata.labels.remove(name),
            };
        }
        Ok(content)
    }
}

impl MetadataFields {
    /// `stored`, with the fields that are given here replaced.
    pub fn over(mut self, stored: Metadata) -> Metadata {
        if let Some(labels) = &mut self.labels {
            labels.retain(|name, _| !name.starts_with("sync."));
        }
        Metadata {
            description: self.description.unwrap_or(stored.description),
            labels: self.labels.unwrap_or(stored.labels),
            format: self.format.unwrap_or(stored.format),
            data_type: self.data_type.unwrap_or(stored.data_type),
            created_at: self.created_at.unwrap_or(stored.created_at),
            source: self.source.unwrap_or(stored.source),
        }
    }
}

/// The fields that are not empty.
impl From<&Metadata> for MetadataFields {
    fn from(metadata: &Metadata) -> Self {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        Self {
            description: given(&metadata.description),
            labels: (!metadata.labels.is_empty()).then(|| metadata.labels.clone()),
            format: given(&metadata.format),
            data_type: given(&metadata.data_type),
            created_at: given(&metadata.created_at),
            source: given(&metadata.source),
        }
    }
}

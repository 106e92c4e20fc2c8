//! An edit of a secret's keys and metadata. What it does not mention stays.

use std::collections::{BTreeMap, BTreeSet};

use hsm_proto::{Content, KeyName, Metadata, Value};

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
    pub metadata: MetadataEdit,
}

/// The fields to replace.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MetadataEdit {
    pub description: Option<String>,
    pub labels: Option<BTreeMap<String, String>>,
    pub format: Option<String>,
    pub data_type: Option<String>,
    pub created_at: Option<String>,
    pub source: Option<String>,
}

impl KeyEdit {
    /// What a command line or a file gives, where an empty metadata field means that none was given.
    pub fn given(content: Content, nulls: BTreeSet<KeyName>, replace: bool) -> Self {
        let metadata = MetadataEdit::from(&content.metadata);
        Self { replace, set: content.data, if_absent: nulls, metadata, ..Self::default() }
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
        for (new, value) in renamed {
            if content.data.insert(new.clone(), value).is_some() {
                return Err(EditError::KeyExists(new.clone()));
            }
        }
        content.data.retain(|key, _| !self.remove.contains(key));
        for (key, value) in &self.set {
            if !(self.if_absent.contains(key) && content.data.contains_key(key)) {
                content.data.insert(key.clone(), value.clone());
            }
        }
        content.metadata = self.metadata.clone().over(content.metadata);
        Ok(content)
    }
}

impl MetadataEdit {
    /// The same, but it also empties the fields that are not given.
    pub fn clearing_the_rest(self) -> Self {
        let all = self.over(Metadata::default());
        Self {
            description: Some(all.description),
            labels: Some(all.labels),
            format: Some(all.format),
            data_type: Some(all.data_type),
            created_at: Some(all.created_at),
            source: Some(all.source),
        }
    }

    pub fn over(mut self, stored: Metadata) -> Metadata {
        if let Some(labels) = &mut self.labels {
            // The API adds these to its replies, and a client may send them back.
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
impl From<&Metadata> for MetadataEdit {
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

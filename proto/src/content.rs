//! What a secret holds: keys and values, who maintains them, and metadata.

use std::{borrow::Borrow, collections::BTreeMap, fmt, str::FromStr};

pub use crate::wire::record::v1::{Metadata, Owner, SourceVersion};
use crate::{
    Value,
    path::{checked_string, is_name_character},
};

/// Kubernetes' limit on the values of one Secret.
pub const MAX_SECRET_BYTES: usize = 1 << 20;
/// In memory a key takes a hundred bytes or more, however short it is.
pub const MAX_KEYS: usize = 10_000;
const MAX_KEY_BYTES: usize = 253;
/// Keys, owners and metadata together, so that a record's size has a bound too.
const MAX_DESCRIPTIVE_BYTES: usize = 256 << 10;
const MAX_METADATA_FIELD_BYTES: usize = 4096;
/// The Go operator's layout keeps a secret's metadata under this name.
const RESERVED_KEY: &str = "_metadata";

/// A key is not quoted in these: a mistyped `key=value` can put a value in its place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ContentError {
    #[error(
        "a key must be 1 to {MAX_KEY_BYTES} letters, digits, '.', '_' or '-', not be '.' and not start with '..'"
    )]
    Key,
    #[error("the key {RESERVED_KEY} is reserved; choose another name")]
    ReservedKey,
    #[error("a secret needs at least one key; to remove it, delete it")]
    Empty,
    #[error("the values take {0} bytes and a secret holds at most {MAX_SECRET_BYTES}; split it")]
    TooLarge(usize),
    #[error(
        "the key names and metadata take {0} bytes, over the limit of {MAX_DESCRIPTIVE_BYTES}; split the secret"
    )]
    TooDescriptive(usize),
    #[error("a secret holds at most {MAX_KEYS} keys and labels; split it")]
    TooManyKeys,
    #[error("a metadata field has {0} bytes; shorten it to {MAX_METADATA_FIELD_BYTES}")]
    MetadataField(usize),
}

/// A key that Kubernetes accepts in a Secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct KeyName(String);

impl KeyName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for KeyName {
    type Err = ContentError;

    fn from_str(text: &str) -> Result<Self, ContentError> {
        let well_formed = (1..=MAX_KEY_BYTES).contains(&text.len()) && text.chars().all(is_name_character);
        if !well_formed || text == "." || text.starts_with("..") {
            return Err(ContentError::Key);
        }
        if text == RESERVED_KEY {
            return Err(ContentError::ReservedKey);
        }
        Ok(Self(text.to_owned()))
    }
}

checked_string!(KeyName, ContentError);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Content {
    pub data: BTreeMap<KeyName, Value>,
    /// An owner of a key that `data` lacks is stored only if it generated that key, or a rollback removed it.
    pub owners: BTreeMap<KeyName, Owner>,
    pub metadata: Metadata,
}

impl Content {
    pub fn new(data: impl IntoIterator<Item = (KeyName, Value)>) -> Self {
        Self { data: data.into_iter().collect(), ..Self::default() }
    }

    pub fn value_bytes(&self) -> usize {
        self.data.values().map(Value::len).sum()
    }

    /// About the size of its record, without the path and the version.
    pub fn stored_bytes(&self) -> usize {
        let keys = self.data.keys().map(|key| key.0.len());
        let owners = self.owners.values().map(prost::Message::encoded_len);
        self.value_bytes() + keys.chain(owners).sum::<usize>() + prost::Message::encoded_len(&self.metadata)
    }

    /// The limits on a new write. What is stored already is read whatever its size.
    pub fn check(&self) -> Result<(), ContentError> {
        if self.data.is_empty() {
            return Err(ContentError::Empty);
        }
        if self.value_bytes() > MAX_SECRET_BYTES {
            return Err(ContentError::TooLarge(self.value_bytes()));
        }
        let Metadata { description, labels, format, data_type, created_at, source } = &self.metadata;
        if self.data.len() + labels.len() > MAX_KEYS {
            return Err(ContentError::TooManyKeys);
        }
        let fields = [description, format, data_type, created_at, source]
            .into_iter()
            .chain(labels.iter().flat_map(|(key, value)| [key, value]))
            .chain(self.owners.values().flat_map(|owner| [&owner.name, &owner.rotation]))
            .map(String::len);
        if let Some(length) = fields.clone().find(|length| *length > MAX_METADATA_FIELD_BYTES) {
            return Err(ContentError::MetadataField(length));
        }
        match fields.chain(self.data.keys().map(|key| key.0.len())).sum() {
            total if total > MAX_DESCRIPTIVE_BYTES => Err(ContentError::TooDescriptive(total)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_rule_of_kubernetes() {
        for key in ["a", ".dockerconfigjson", "tls.crt", "A_b-9", &"k".repeat(253)] {
            assert_eq!(key.parse::<KeyName>().unwrap().as_str(), key);
        }
        for key in ["", ".", "..", "..data", "a/b", "a b", &"k".repeat(254)] {
            assert_eq!(key.parse::<KeyName>(), Err(ContentError::Key), "{key}");
        }
        assert_eq!("_metadata".parse::<KeyName>(), Err(ContentError::ReservedKey));
    }

    #[test]
    fn empty_and_oversized_secrets_are_refused() {
        let sized = |bytes| Content::new([("k".parse().unwrap(), Value::new(vec![0; bytes]))]);
        assert_eq!(Content::default().check(), Err(ContentError::Empty));
        assert_eq!(sized(0).check(), Ok(()));
        assert_eq!(sized(MAX_SECRET_BYTES).check(), Ok(()));
        assert_eq!(sized(MAX_SECRET_BYTES + 1).check(), Err(ContentError::TooLarge(MAX_SECRET_BYTES + 1)));
        let mut wordy = sized(1);
        wordy.metadata.description = "x".repeat(4097);
        assert_eq!(wordy.check(), Err(ContentError::MetadataField(4097)));
    }
}

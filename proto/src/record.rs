//! One version of one secret, with its encoding.

use std::{
    mem,
    sync::{Arc, OnceLock},
};

use prost::Message;

use crate::{
    Content, ContentError, KeyName, Metadata, Origin, PathError, SecretPath, Summary, Value, Version,
    VersionVector, wire::record::v1 as wire,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is not a well-formed message")]
    Malformed,
    #[error("the record has no version")]
    NoVersion,
    #[error("the record's path is not valid: {0}")]
    Path(#[from] PathError),
    #[error("the record's content is not valid: {0}")]
    Content(#[from] ContentError),
    #[error("the record holds a key twice")]
    DuplicateKey,
    #[error("the record is a tombstone and yet holds keys")]
    TombstoneWithKeys,
}

/// Immutable, and cheap to clone. It keeps the bytes it was read from and is stored and copied as
/// those, so fields that a later release adds survive this one.
#[derive(Debug, Clone, PartialEq)]
pub struct Record(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    path: SecretPath,
    version: Version,
    seen: VersionVector,
    /// `None` for a tombstone.
    content_bytes: Option<usize>,
    /// Decoded when it is first asked for. Most records are only held or passed on, and would take twice the memory.
    content: OnceLock<Option<Box<Content>>>,
    encoded: Value,
}

impl PartialEq for Parts {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.version, &self.seen, self.content_bytes, &self.encoded)
            == (&other.path, other.version, &other.seen, other.content_bytes, &other.encoded)
    }
}

/// Takes the content out of a message.
fn take_content(message: &mut wire::Record) -> Result<Option<Content>, RecordError> {
    if message.deleted && !message.entries.is_empty() {
        return Err(RecordError::TombstoneWithKeys);
    }
    let mut content = Content { metadata: message.metadata.take().unwrap_or_default(), ..Content::default() };
    for mut entry in mem::take(&mut message.removed) {
        content.owners.extend(entry.key.parse().ok().zip(entry.owner.take()));
    }
    for mut entry in mem::take(&mut message.entries) {
        let key: KeyName = entry.key.parse()?;
        if let Some(owner) = entry.owner.take() {
            content.owners.insert(key.clone(), owner);
        }
        if content.data.insert(key, Value::new(mem::take(&mut entry.value))).is_some() {
            return Err(RecordError::DuplicateKey);
        }
    }
    Ok((!message.deleted).then_some(content))
}

impl Record {
    /// A record with exactly these parts; no content makes a tombstone.
    pub fn new(
        path: SecretPath,
        version: Version,
        seen: VersionVector,
        mut content: Option<Content>,
    ) -> Self {
        let mut message = wire::Record {
            path: path.to_string(),
            version: Some(version.into()),
            seen: seen.to_wire(),
            deleted: content.is_none(),
            ..wire::Record::default()
        };
        if let Some(Content { data, owners, metadata }) = &mut content {
            owners.retain(|key, owner| data.contains_key(key) || owner.generated_at > 0 || owner.rolled_back);
            message.removed = (owners.iter().filter(|(key, _)| !data.contains_key(*key)))
                .map(|(key, owner)| wire::Entry {
                    key: key.to_string(),
                    value: Vec::new(),
                    owner: Some(owner.clone()),
                })
                .collect();
            message.metadata = (*metadata != Metadata::default()).then(|| metadata.clone());
            message.entries = (data.iter())
                .map(|(key, value)| wire::Entry {
                    key: key.to_string(),
                    value: value.expose().to_vec(),
                    owner: owners.get(key).cloned(),
                })
                .collect();
        }
        let content_bytes = content.as_ref().map(Content::stored_bytes);
        let encoded = Value::new(message.encode_to_vec());
        Self(Arc::new(Parts { path, version, seen, content_bytes, content: OnceLock::new(), encoded }))
    }

    /// A new write that begins on the token `origin`, and replaces the records that had seen `replaced`.
    pub fn written(
        path: SecretPath,
        version: Version,
        origin: Origin,
        mut replaced: VersionVector,
        content: Option<Content>,
    ) -> Self {
        replaced.note(origin, version.clock);
        Self::new(path, version, replaced, content)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let mut message = wire::Record::decode(bytes).map_err(|_| RecordError::Malformed)?;
        let content_bytes = take_content(&mut message)?.as_ref().map(Content::stored_bytes);
        Ok(Self(Arc::new(Parts {
            path: message.path.parse()?,
            version: message.version.ok_or(RecordError::NoVersion)?.into(),
            seen: VersionVector::from_wire(&message.seen),
            content_bytes,
            content: OnceLock::new(),
            encoded: Value::new(bytes),
        })))
    }

    /// The same record under another path.
    pub fn moved_to(&self, path: SecretPath) -> Self {
        // Of a repeated singular field the last counts, so appending keeps every other byte.
        let field = wire::Record { path: path.to_string(), ..wire::Record::default() }.encode_to_vec();
        self.extended(path, &field)
    }

    /// For fields that change none of its parts.
    pub(crate) fn with_bytes(&self, fields: &[u8]) -> Self {
        self.extended(self.path().clone(), fields)
    }

    fn extended(&self, path: SecretPath, fields: &[u8]) -> Self {
        let Parts { version, seen, content_bytes, encoded, .. } = &*self.0;
        let encoded = Value::new([encoded.expose(), fields].concat());
        Self(Arc::new(Parts {
            path,
            version: *version,
            seen: seen.clone(),
            content_bytes: *content_bytes,
            content: OnceLock::new(),
            encoded,
        }))
    }

    pub fn path(&self) -> &SecretPath {
        &self.0.path
    }

    pub fn version(&self) -> Version {
        self.0.version
    }

    pub fn seen(&self) -> &VersionVector {
        &self.0.seen
    }

    /// `None` for a tombstone.
    pub fn content(&self) -> Option<&Content> {
        self.0.content.get_or_init(|| self.decode_content().map(Box::new)).as_deref()
    }

    /// A copy of the content, of which the record keeps none.
    pub fn decode_content(&self) -> Option<Content> {
        // The bytes were checked, or made, with the record, so neither step fails.
        take_content(&mut wire::Record::decode(self.encoded().expose()).ok()?).ok()?
    }

    /// [`Content::stored_bytes`], without decoding it. 0 for a tombstone.
    pub fn content_bytes(&self) -> usize {
        self.0.content_bytes.unwrap_or(0)
    }

    pub fn is_tombstone(&self) -> bool {
        self.0.content_bytes.is_none()
    }

    /// The stored form, which holds the values.
    pub fn encoded(&self) -> &Value {
        &self.0.encoded
    }

    /// Whether both hold the same keys and values, or both are tombstones.
    pub fn has_data_of(&self, other: &Self) -> bool {
        self.content().map(|content| &content.data) == other.content().map(|content| &content.data)
    }

    pub fn summary(&self) -> Summary {
        Summary {
            version: self.version(),
            seen: self.seen().clone(),
            deleted: self.is_tombstone(),
            size: self.encoded().len().try_into().unwrap_or(u32::MAX),
            old_layout: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;

    fn record(content: Option<Content>) -> Record {
        let version = Version { clock: 7, write_id: 9 };
        Record::written("ns/a/db".parse().unwrap(), version, Origin(1), VersionVector::default(), content)
    }

    #[test]
    fn unknown_fields_survive_decoding_and_moving() {
        let field_99 = b"\x9a\x06\x03new";
        let later = Record::decode(&[record(None).encoded().expose(), field_99].concat()).unwrap();
        let moved = later.moved_to("b".parse().unwrap());
        assert!(moved.encoded().expose().windows(field_99.len()).any(|bytes| bytes == field_99));
        assert_eq!(Record::decode(moved.encoded().expose()), Ok(moved));
    }

    #[test]
    fn debug_output_holds_no_value() {
        let secret = record(Some(Content::new([("k".parse().unwrap(), Value::new([201, 202, 203]))])));
        assert!(!format!("{secret:?}").contains("201"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_content_survives_its_encoding(
            data in collection::btree_map("[a-z][a-z.]{0,8}", collection::vec(any::<u8>(), 0..40), 0..5),
            description in ".{0,10}",
        ) {
            let mut content = Content::new(data.into_iter().map(|(k, v)| (k.parse().unwrap(), Value::new(v))));
            content.metadata.description = description;
            let original = record(Some(content.clone()));
            prop_assert_eq!(original.content(), Some(&content));
            prop_assert_eq!(Record::decode(original.encoded().expose()), Ok(original));
        }
    }
}

//! The JSON inside a backup. Its field names are permanent.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use hsm_proto::{
    Content, HistoryEntry, KeyName, Metadata, Note, Owner, Record, SecretPath, StoreId, Version,
    VersionVector,
};
use serde::{Deserialize, Serialize};

use super::{Backup, BackupError};
use crate::bytes::Base64;

const FORMAT: &str = "hsm-secrets-operator-backup";
pub const FORMAT_VERSION: u64 = 1;

/// Read first, so that a later version is refused by its number and not by its shape.
#[derive(Deserialize)]
struct Preamble {
    format: String,
    version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    format: String,
    version: u64,
    created_at: jiff::Timestamp,
    store_id: Option<StoreId>,
    #[serde(default)]
    seen: VersionVector,
    #[serde(default)]
    purge_horizon: VersionVector,
    /// [`Encoder`] writes these two.
    #[serde(skip_serializing)]
    secrets: Vec<Secret>,
    #[serde(default, skip_serializing)]
    history: Vec<Past>,
}

/// An entry of the history.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Past {
    /// Its `deleted` says only that the values are not here.
    secret: Secret,
    #[serde(default, skip_serializing_if = "is_default")]
    author: String,
    #[serde(default, skip_serializing_if = "is_default")]
    changed: Vec<KeyName>,
    #[serde(default, skip_serializing_if = "is_default")]
    more_changed: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    deletes: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    replaces: Option<Version>,
}

impl Past {
    fn of(entry: &HistoryEntry) -> Self {
        let Note { author, changed, more_changed, deletes, replaces, .. } = entry.note();
        let record =
            Record::new(entry.path().clone(), entry.version(), VersionVector::default(), entry.content());
        let changed = changed.iter().filter_map(|key| key.parse().ok()).collect();
        Self {
            secret: Secret::of(&record),
            author,
            changed,
            more_changed,
            deletes,
            replaces: replaces.map(Into::into),
        }
    }

    fn into_entry(self) -> Result<HistoryEntry, BackupError> {
        let Self { secret, author, changed, more_changed, deletes, replaces } = self;
        let malformed = BackupError::Malformed(format!("in the history of {}", secret.path));
        let record = secret.into_record().ok_or(malformed)?;
        let note = Note {
            more_changed,
            deletes,
            replaces: replaces.map(Into::into),
            ..Note::new(&author, &changed)
        };
        Ok(HistoryEntry::new(record.path().clone(), record.version(), record.decode_content(), note))
    }
}

#[derive(Serialize, Deserialize)]
struct Secret {
    path: SecretPath,
    version: Version,
    #[serde(default)]
    seen: VersionVector,
    #[serde(default, skip_serializing_if = "is_default")]
    deleted: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    data: BTreeMap<KeyName, Base64>,
    #[serde(default, with = "MetadataFields", skip_serializing_if = "is_default")]
    metadata: Metadata,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    owners: BTreeMap<KeyName, KeyOwner>,
    /// The stored bytes, where they hold more than the fields above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encoded: Option<Base64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Metadata", rename_all = "camelCase")]
struct MetadataFields {
    #[serde(default, skip_serializing_if = "is_default")]
    description: String,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    format: String,
    #[serde(default, skip_serializing_if = "is_default")]
    data_type: String,
    #[serde(default, skip_serializing_if = "is_default")]
    created_at: String,
    #[serde(default, skip_serializing_if = "is_default")]
    source: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KeyOwner {
    name: String,
    generated_at: u64,
    rotation: String,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Without what the JSON has no field for. That travels in `encoded`, which every release restores whole.
fn as_in_json(content: &Content) -> Content {
    let mut content = content.clone();
    content.owners.retain(|key, _| content.data.contains_key(key));
    for owner in content.owners.values_mut() {
        (owner.earlier_rotations, owner.source, owner.rolled_back) = (Vec::new(), None, false);
    }
    content
}

impl Secret {
    fn of(record: &Record) -> Self {
        let path = record.path().clone();
        let version = record.version();
        let seen = record.seen().clone();
        let rebuilt = Record::new(path.clone(), version, seen.clone(), record.content().map(as_in_json));
        let Content { data, owners, metadata } = record.content().map(as_in_json).unwrap_or_default();
        let owner = |Owner { name, generated_at, rotation, .. }| KeyOwner { name, generated_at, rotation };
        Self {
            path,
            version,
            seen,
            deleted: record.is_tombstone(),
            data: data.into_iter().map(|(key, value)| (key, Base64(value))).collect(),
            metadata,
            owners: owners.into_iter().map(|(key, own)| (key, owner(own))).collect(),
            encoded: (rebuilt.encoded() != record.encoded()).then(|| Base64(record.encoded().clone())),
        }
    }

    /// `None` if its parts contradict each other.
    fn into_record(self) -> Option<Record> {
        if self.deleted != self.data.is_empty() {
            return None;
        }
        let owner = |KeyOwner { name, generated_at, rotation }| Owner {
            name,
            generated_at,
            rotation,
            ..Owner::default()
        };
        let content = Content {
            data: self.data.into_iter().map(|(key, value)| (key, value.0)).collect(),
            owners: self.owners.into_iter().map(|(key, own)| (key, owner(own))).collect(),
            metadata: self.metadata,
        };
        let plain = Record::new(self.path, self.version, self.seen, (!self.deleted).then_some(content));
        let Some(encoded) = self.encoded else { return Some(plain) };
        let agrees = |exact: &Record| {
            (exact.summary().seen, exact.version(), exact.path(), exact.content().map(as_in_json))
                == (plain.seen().clone(), plain.version(), plain.path(), plain.content().cloned())
        };
        Record::decode(encoded.0.expose()).ok().filter(agrees)
    }
}

pub fn names_the_format(file: &[u8]) -> bool {
    // Also when it is cut short, which is an error and no reason to try other formats.
    let start = &file[..file.len().min(256)];
    start.windows(FORMAT.len()).any(|text| text == FORMAT.as_bytes())
        && start
            .trim_ascii_start()
            .strip_prefix(b"{")
            .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"format\""))
        || serde_json::from_slice::<Preamble>(file).is_ok_and(|preamble| preamble.format == FORMAT)
}

pub struct Encoder<W> {
    out: W,
    has_reached_history: bool,
    /// What goes before the next element.
    separator: &'static str,
}

impl<W: Write> Encoder<W> {
    pub fn begin(head: &Backup, mut out: W) -> io::Result<Self> {
        let file = File {
            format: FORMAT.into(),
            version: FORMAT_VERSION,
            created_at: head.created_at,
            store_id: head.store_id,
            seen: head.seen.clone(),
            purge_horizon: head.purge_horizon.clone(),
            secrets: Vec::new(),
            history: Vec::new(),
        };
        let closed = serde_json::to_string_pretty(&file)?;
        write!(out, "{},\n  \"secrets\": [", closed.trim_end_matches(['}', '\n']))?;
        Ok(Self { out, has_reached_history: false, separator: "\n" })
    }

    fn add(&mut self, element: &impl Serialize) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer_pretty(&mut self.out, element)?)
    }

    pub fn add_records(&mut self, records: &[Record]) -> io::Result<()> {
        records.iter().try_for_each(|record| self.add(&Secret::of(record)))
    }

    pub fn add_history(&mut self, entries: &[HistoryEntry]) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_reached_history, true) {
            self.out.write_all(b"\n  ],\n  \"history\": [")?;
            self.separator = "\n";
        }
        entries.iter().try_for_each(|entry| self.add(&Past::of(entry)))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(b"\n  ]\n}\n").map(|()| self.out)
    }
}

pub fn decode(json: &[u8]) -> Result<Backup, BackupError> {
    if !names_the_format(json) {
        return Err(BackupError::NotABackup);
    }
    // serde's own message may quote a value.
    let malformed = |error: serde_json::Error| match error.is_eof() {
        true => BackupError::Damaged,
        false => BackupError::Malformed(format!("at line {}, column {}", error.line(), error.column())),
    };
    let Preamble { version, .. } = serde_json::from_slice(json).map_err(malformed)?;
    if version > FORMAT_VERSION {
        return Err(BackupError::Newer(version));
    }
    let File { created_at, store_id, seen, purge_horizon, secrets, history, .. } =
        serde_json::from_slice(json).map_err(malformed)?;
    let mut paths = BTreeSet::new();
    let record = |secret: Secret| {
        let path = secret.path.clone();
        let is_first = paths.insert(path.clone());
        secret
            .into_record()
            .filter(|_| is_first)
            .ok_or_else(|| BackupError::Malformed(format!("in its entry for {path}")))
    };
    let records = secrets.into_iter().map(record).collect::<Result<_, _>>()?;
    let history = history.into_iter().map(Past::into_entry).collect::<Result<Vec<_>, _>>()?;
    Ok(Backup { created_at, store_id, seen, purge_horizon, records, history: BTreeMap::new() }
        .with_history(history))
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    fn encode(backup: &Backup) -> io::Result<Value> {
        let mut encoder = Encoder::begin(backup, Vec::new())?;
        encoder.add_records(&backup.records)?;
        backup.history.values().try_for_each(|entries| encoder.add_history(entries))?;
        encoder.finish().map(Value::new)
    }

    fn backup() -> Backup {
        let mut content = Content::new([("k".parse().unwrap(), Value::new(Vec::from_iter(0..=255)))]);
        content.metadata.labels.insert("team".into(), "orders".into());
        content.owners.insert(
            "k".parse().unwrap(),
            Owner { name: "push/a".into(), generated_at: 5, rotation: "r".into(), ..Owner::default() },
        );
        let seen = VersionVector::from(vec![(hsm_proto::Origin(7), 9)]);
        let record = |path: &str, content| {
            Record::new(
                path.parse().unwrap(),
                Version { clock: 9, write_id: u64::MAX },
                seen.clone(),
                content,
            )
        };
        let with_field_99 = Record::decode(
            &[record("later", Some(content.clone())).encoded().expose(), b"\x9a\x06\x03new"].concat(),
        )
        .unwrap();
        let records = vec![record("a", Some(content)), record("gone", None), with_field_99];
        Backup {
            created_at: jiff::Timestamp::UNIX_EPOCH,
            store_id: Some(StoreId([1; 16])),
            seen,
            purge_horizon: VersionVector::default(),
            records,
            ..Backup::default()
        }
    }

    #[test]
    fn the_history_survives() {
        let first = &backup().records[0];
        let entry = |clock, content, note| {
            HistoryEntry::new(first.path().clone(), Version { clock, write_id: 1 }, content, note)
        };
        let note = Note {
            more_changed: 2,
            replaces: Some(first.version().into()),
            ..Note::new("user", &["k".parse().unwrap()])
        };
        let deletion = Note { deletes: true, ..Note::default() };
        let backup =
            backup().with_history([entry(8, None, deletion), entry(7, first.decode_content(), note)]);
        assert_eq!(decode(encode(&backup).unwrap().expose()).unwrap(), backup);
    }

    fn text() -> String {
        String::from_utf8(encode(&backup()).unwrap().expose().to_vec()).unwrap()
    }

    #[test]
    fn every_byte_of_a_record_survives() {
        assert_eq!(decode(text().as_bytes()).unwrap(), backup());
        assert_eq!(text().matches("\"encoded\"").count(), 1);
    }

    #[test]
    fn answered_rotations_and_the_source_of_a_push_survive() {
        let mut backup = backup();
        let (first, source) =
            (&backup.records[0], hsm_proto::SourceVersion { secret: 1, resource_version: 2 });
        let mut content = first.content().unwrap().clone();
        let owner = content.owners.get_mut("k").unwrap();
        (owner.earlier_rotations, owner.source) = (vec![3, 4], Some(source));
        content.owners.insert("removed".parse().unwrap(), Owner { generated_at: 1, ..Owner::default() });
        backup.records[0] =
            Record::new(first.path().clone(), first.version(), first.seen().clone(), Some(content));
        assert_eq!(decode(encode(&backup).unwrap().expose()).unwrap(), backup);
    }

    #[test]
    fn a_faulty_file_is_refused_whole_and_is_not_quoted() {
        for (from, to, says) in [
            ("\"version\": 1", "\"version\": 2", "format version 2"),
            (FORMAT, "other", "not a backup"),
            ("\"k\": \"AAEC", "\"k\": \"hunter2!", "at line"),
            ("\"gone\"", "\"a\"", "entry for a"),
            ("\"deleted\": true", "\"deleted\": false", "entry for gone"),
            ("\"later\"", "\"renamed\"", "entry for renamed"),
        ] {
            let message = decode(text().replace(from, to).as_bytes()).unwrap_err().to_string();
            assert!(message.contains(says) && !message.contains("hunter2"), "{to}: {message}");
        }
        assert!(matches!(decode(&text().as_bytes()[..900]), Err(BackupError::Damaged)));
    }
}

//! Reads the Go operator's layout: one object a key, labelled `<path>/<key>`, and `<path>/_metadata`.

use std::collections::BTreeMap;

use hsm_proto::{Content, Metadata, Record, SecretPath, Value, Version, VersionVector};

/// The `CKA_APPLICATION` of the objects that the Go operator wrote.
pub const GO_APPLICATION: &[u8] = b"hsm-secrets-operator";
const METADATA_SUFFIX: &str = "/_metadata";
/// The key whose object is labelled with the bare path.
const BARE_KEY: &str = "data";

/// All the objects under one label.
#[derive(Debug, Clone)]
pub struct OldObjects {
    pub label: String,
    /// `None` for one that cannot be read.
    pub values: Vec<Option<Value>>,
    pub by_go_operator: bool,
}

/// Why an entry is not served.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("an object of it cannot be read; write the secret again")]
    Unreadable,
    #[error(
        "an object whose label cannot be read may be one of its keys; inspect the token with pkcs11-tool"
    )]
    Unidentified,
    #[error(
        "two objects hold different values for one key; write the secret again, or delete the stale object with pkcs11-tool"
    )]
    Duplicate,
    #[error("the object {0:?} is no key that Kubernetes accepts; relabel or delete it with pkcs11-tool")]
    InvalidKey(String),
    #[error(
        "the object {0:?} may be a secret of its own or a key of its parent; delete the _metadata object of the wrong one with pkcs11-tool"
    )]
    Ambiguous(String),
}

/// What the old layout holds for one path.
#[derive(Debug, Clone)]
pub struct OldEntry {
    /// `Ok(None)` is metadata that outlived its keys.
    pub reading: Result<Option<Record>, Doubt>,
    /// Each label, and whether the Go operator wrote it. The metadata comes last.
    pub labels: Vec<(String, bool)>,
    /// The Go operator's time of writing, in Unix milliseconds; 0 if it left none.
    pub written_at: u64,
}

impl OldEntry {
    pub fn record(&self) -> Option<&Record> {
        self.reading.as_ref().ok()?.as_ref()
    }

    pub fn is_all_by_go_operator(&self) -> bool {
        self.labels.iter().all(|(_, by_go_operator)| *by_go_operator)
    }

    /// Its objects may hold something that no reading of this path shows.
    pub fn is_untouchable(&self) -> bool {
        matches!(self.reading, Err(Doubt::Ambiguous(_) | Doubt::InvalidKey(_)))
    }

    /// The labels that may be destroyed once a record replaces the entry, in a safe order.
    pub fn removable(&self, path: &SecretPath, adopt: bool) -> Vec<&str> {
        if self.is_untouchable() {
            return Vec::new();
        }
        // Without its metadata, a bare label `a/b` would turn into the key `b` of `a`.
        let bare_stays = self.labels.iter().any(|(label, by_go)| label == path.as_str() && !by_go && !adopt);
        let ours = self.labels.iter().filter(|(_, by_go)| adopt || *by_go).map(|(label, _)| label.as_str());
        ours.filter(|label| !(bare_stays && is_metadata(label))).collect()
    }
}

pub fn is_metadata(label: &str) -> bool {
    label.ends_with(METADATA_SUFFIX)
}

#[derive(Debug, Default)]
pub struct OldLayout {
    pub entries: BTreeMap<SecretPath, OldEntry>,
    /// Labels of the Go operator's objects that spell no valid path.
    pub strays: Vec<String>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GoMetadata {
    description: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    /// What early releases called `labels`.
    tags: Option<BTreeMap<String, String>>,
    format: Option<String>,
    data_type: Option<String>,
    created_at: Option<String>,
    source: Option<String>,
}

impl GoMetadata {
    fn sync(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }

    fn version(&self) -> u64 {
        self.sync("sync.version").and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    fn written_at(&self) -> u64 {
        let time = self.sync("sync.timestamp").and_then(|text| text.parse::<jiff::Timestamp>().ok());
        time.and_then(|time| time.as_millisecond().try_into().ok()).unwrap_or(0)
    }

    fn is_tombstone(&self) -> bool {
        self.sync("sync.deleted") == Some("true")
    }

    /// The `sync.` labels were the Go operator's bookkeeping, and differ between equal copies.
    fn into_metadata(self) -> Metadata {
        let labels = self.tags.into_iter().chain(self.labels).flatten();
        Metadata {
            description: self.description.unwrap_or_default(),
            labels: labels.filter(|(name, _)| !name.starts_with("sync.")).collect(),
            format: self.format.unwrap_or_default(),
            data_type: self.data_type.unwrap_or_default(),
            created_at: self.created_at.unwrap_or_default(),
            source: self.source.unwrap_or_default(),
        }
    }
}

/// The objects that belong to one path.
#[derive(Default)]
struct Group<'a> {
    keys: Vec<(&'a str, &'a OldObjects)>,
    metadata_objects: Option<&'a OldObjects>,
    metadata: GoMetadata,
    /// Some metadata object holds something else, perhaps the value of a key named `_metadata`.
    metadata_is_odd: bool,
    ambiguous: Option<&'a str>,
}

impl<'a> Group<'a> {
    fn with_metadata(objects: &'a OldObjects) -> Self {
        let parse = |value: &Value| serde_json::from_slice::<GoMetadata>(value.expose()).ok();
        // Sorted, so that a tie does not depend on the order of the token's listing.
        let mut values: Vec<_> = objects.values.iter().flatten().collect();
        values.sort_by_key(|value| value.expose());
        let parsed: Vec<_> = values.into_iter().map(parse).collect();
        let metadata_is_odd = parsed.iter().any(Option::is_none);
        let newest =
            parsed.into_iter().flatten().max_by_key(|metadata| (metadata.version(), metadata.written_at()));
        Self {
            metadata_objects: Some(objects),
            metadata: newest.unwrap_or_default(),
            metadata_is_odd,
            ..Self::default()
        }
    }

    /// A tombstone has no keys, so it lays claim to no label.
    fn claims_labels(&self) -> bool {
        self.metadata_objects.is_some() && !self.metadata.is_tombstone()
    }

    fn content(&self) -> Result<Content, Doubt> {
        if let Some(label) = self.ambiguous {
            return Err(Doubt::Ambiguous(label.to_owned()));
        }
        let named = |&(key, objects): &(&str, &'a OldObjects)| {
            key.parse().map(|key| (key, objects)).map_err(|_| Doubt::InvalidKey(objects.label.clone()))
        };
        let keys: Vec<(hsm_proto::KeyName, _)> = self.keys.iter().map(named).collect::<Result<_, _>>()?;
        let mut content = Content::default();
        for (key, objects) in keys {
            for value in &objects.values {
                let value = value.as_ref().ok_or(Doubt::Unreadable)?;
                if content.data.insert(key.clone(), value.clone()).is_some_and(|other| other != *value) {
                    return Err(Doubt::Duplicate);
                }
            }
        }
        match self.metadata_objects {
            Some(objects) if objects.values.contains(&None) => Err(Doubt::Unreadable),
            _ => Ok(content),
        }
    }

    fn into_entry(self, path: &SecretPath) -> OldEntry {
        let keys = self.keys.iter().map(|(_, objects)| (objects.label.clone(), objects.by_go_operator));
        let metadata_label = self
            .metadata_objects
            .map(|objects| (objects.label.clone(), objects.by_go_operator && !self.metadata_is_odd));
        let labels = keys.chain(metadata_label).collect();
        let written_at = self.metadata.written_at();
        let version = Version::legacy(self.metadata.version());
        let record = |content| Record::new(path.clone(), version, VersionVector::default(), content);
        let reading = self.content().map(|content| match content.data.is_empty() {
            true => self.metadata.is_tombstone().then(|| record(None)),
            false => Some(record(Some(Content { metadata: self.metadata.into_metadata(), ..content }))),
        });
        OldEntry { reading, labels, written_at }
    }
}

pub fn read(objects: &[OldObjects]) -> OldLayout {
    let with_metadata = |objects| Some((path_of_metadata(objects)?, Group::with_metadata(objects)));
    let mut groups: BTreeMap<&str, Group> = objects.iter().filter_map(with_metadata).collect();
    for objects in objects.iter().filter(|objects| !is_metadata(&objects.label)) {
        let label = objects.label.as_str();
        let claims = |path| groups.get(path).is_some_and(Group::claims_labels);
        match label.rsplit_once('/') {
            Some((parent, _)) if claims(label) && claims(parent) => {
                [label, parent]
                    .into_iter()
                    .for_each(|path| groups.entry(path).or_default().ambiguous = Some(label));
            }
            Some((parent, key)) if !claims(label) => {
                groups.entry(parent).or_default().keys.push((key, objects))
            }
            _ => groups.entry(label).or_default().keys.push((BARE_KEY, objects)),
        }
    }
    let mut layout = OldLayout::default();
    for (path, group) in groups {
        if let Ok(path) = path.parse() {
            let entry = group.into_entry(&path);
            layout.entries.insert(path, entry);
        } else {
            let by_go = group.keys.iter().filter(|(_, objects)| objects.by_go_operator);
            layout.strays.extend(by_go.map(|(_, objects)| objects.label.clone()));
        }
    }
    layout
}

fn path_of_metadata(objects: &OldObjects) -> Option<&str> {
    objects.label.strip_suffix(METADATA_SUFFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOMBSTONE: &str = r#"{"labels":{"sync.deleted":"true"}}"#;

    /// A value of "?" cannot be read, and "|" separates the values of duplicates.
    fn objects(list: &[(&str, &str)]) -> Vec<OldObjects> {
        let values =
            |text: &str| text.split('|').map(|value| (value != "?").then(|| Value::new(value))).collect();
        let objects = |&(label, text): &(&str, &str)| OldObjects {
            label: label.into(),
            values: values(text),
            by_go_operator: true,
        };
        list.iter().map(objects).collect()
    }

    fn describe(list: &[(&str, &str)]) -> String {
        let describe = |(path, entry): (SecretPath, OldEntry)| match entry.reading {
            Err(doubt) => format!("{path}: {doubt:?}"),
            Ok(None) => format!("{path}: nothing"),
            Ok(Some(record)) => {
                let keys = record.content().map(|content| content.data.keys().collect::<Vec<_>>());
                format!("{path}: v{} {keys:?}", record.version().write_id)
            }
        };
        read(&objects(list)).entries.into_iter().map(describe).collect::<Vec<_>>().join("; ").replace('"', "")
    }

    #[test]
    fn labels_have_one_reading_or_are_reported() {
        let v = |version| format!(r#"{{"labels":{{"sync.version":"{version}"}},"unknown":1}}"#);
        let cases: &[(&[(&str, &str)], &str)] = &[
            (&[("db/a", "1"), ("db-prod/b", "2")], "db: v0 Some([a]); db-prod: v0 Some([b])"),
            (&[("bare", "1")], "bare: v0 Some([data])"),
            (&[("a/b", "1"), ("a/b/_metadata", &v("3"))], "a/b: v3 Some([data])"),
            (
                &[("a/b/c", "1"), ("a/k", "1"), ("a/_metadata", &v("1760000000"))],
                "a: v1760000000 Some([k]); a/b: v0 Some([c])",
            ),
            (
                &[("a/b", "1"), ("a/b/_metadata", "{}"), ("a/_metadata", "{}")],
                "a: Ambiguous(a/b); a/b: Ambiguous(a/b)",
            ),
            (
                &[("a/b", "1"), ("a/b/_metadata", "{}"), ("a/_metadata", TOMBSTONE)],
                "a: v0 None; a/b: v0 Some([data])",
            ),
            (&[("a/k", "1"), ("a/_metadata", TOMBSTONE)], "a: v0 Some([k])"),
            (&[("a/_metadata", &v("2"))], "a: nothing"),
            (&[("a/k", "1|1"), ("a/_metadata", &format!("{}|{}", v("5"), v("2")))], "a: v5 Some([k])"),
            (&[("a/k", "1"), ("a/_metadata", &v("-4"))], "a: v0 Some([k])"),
            (&[("a/k", "1|2")], "a: Duplicate"),
            (&[("a", "1"), ("a/data", "2")], "a: Duplicate"),
            (&[("a/k", "1"), ("a/l", "?")], "a: Unreadable"),
            (&[("a/k", "1"), ("a/_metadata", "?")], "a: Unreadable"),
            (&[("a/k", "?"), ("a/my key", "1")], "a: InvalidKey(a/my key)"),
            (&[("not a path/k", "1"), ("/k", "1")], ""),
        ];
        for (list, expected) in cases {
            assert_eq!(describe(list), *expected);
        }
    }

    #[test]
    fn a_tie_between_duplicate_metadata_ignores_the_order_of_the_listing() {
        let (one, other) = (r#"{"description":"one"}"#, r#"{"description":"other"}"#);
        let record = |duplicates: String| {
            let mut layout = read(&objects(&[("a/k", "1"), ("a/_metadata", &duplicates)]));
            layout.entries.remove("a").unwrap().reading.unwrap().unwrap()
        };
        assert_ne!(record(one.into()), record(other.into()));
        assert_eq!(record(format!("{one}|{other}")), record(format!("{other}|{one}")));
    }

    #[test]
    fn only_what_the_go_operator_wrote_is_removable_without_adoption() {
        let mut list = objects(&[
            ("a/b", "1"),
            ("a/b/_metadata", "{}"),
            ("a/b/k", "1"),
            ("c/_metadata", "a value"),
            ("c/k", "1"),
        ]);
        list[0].by_go_operator = false;
        let layout = read(&list);
        let removable = |path: &str, adopt| layout.entries[path].removable(&path.parse().unwrap(), adopt);
        assert_eq!(removable("a/b", false), ["a/b/k"]);
        assert_eq!(removable("a/b", true), ["a/b", "a/b/k", "a/b/_metadata"]);
        assert_eq!(removable("c", false), ["c/k"]);
    }
}

//! The secrets of a soak: their names, what happens to each, and what a write puts in one.

use std::collections::BTreeMap;

pub const HOME: &str = "operator";
pub const APPS: &str = "apps";
/// Where the replicas are.
pub const COPIES: &str = "copies";
/// It is granted nothing, and asks for the others' secrets.
pub const INTRUDER: &str = "intruder";
/// The last starts with a store of its own, and is merged in during the run.
pub const PICOS: [&str; 3] = ["token-a", "token-b", "token-c"];
pub const TPM: &str = "tpm-localhost";
/// Of the pushes with a generator, and of their Secrets.
pub const GENERATED: [&str; 3] = ["generated-0", "generated-1", "generated-2"];
/// Of the HSMSecrets with a sealed value.
pub const SEALED: [&str; 3] = ["sealed-0", "sealed-1", "sealed-2"];
/// Of the Secrets that are someone else's, and of our resources that want to write them.
pub const THEIRS: &str = "theirs";
/// It is among the values of every write, so that one search finds a leak of any.
pub const CANARY: &str = "canary-7f3k9x";

pub type Data = BTreeMap<String, String>;

/// One path, with the HSMSecret and the Secret of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Item(pub usize);

impl Item {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..200).map(Self)
    }

    pub fn name(self) -> String {
        format!("s-{:03}", self.0)
    }

    pub fn path(self) -> String {
        format!("ns/{APPS}/{}", self.name())
    }

    /// From its name or its path.
    pub fn named(text: &str) -> Option<Self> {
        let name = text.strip_prefix(&format!("ns/{APPS}/")).unwrap_or(text);
        name.strip_prefix("s-")?.parse().ok().map(Self)
    }

    /// Written once, so nothing about it may ever change.
    pub fn is_quiet(self) -> bool {
        self.0 < 10
    }

    /// Gets half of all requests, so that writers meet.
    pub fn is_hot(self) -> bool {
        (10..15).contains(&self.0)
    }

    /// A Deployment uses its Secret, and asks for reloads.
    pub fn is_reloaded(self) -> bool {
        (7..20).contains(&self.0)
    }

    /// A SecretReplica copies its Secret.
    pub fn is_replicated(self) -> bool {
        (13..33).contains(&self.0)
    }

    pub fn is_deletable(self) -> bool {
        (20..50).contains(&self.0)
    }

    /// `deletionPolicy: Delete`. Many that are never deleted have it too: they are what an outage could harm.
    pub fn follows_deletion(self) -> bool {
        self.0.is_multiple_of(2)
    }

    /// Written by an HSMPushSecret from the Secret [`source`](Self::source), not through the API.
    pub fn is_pushed(self) -> bool {
        self.0 >= 190
    }

    pub fn source(self) -> String {
        format!("source-{:03}", self.0)
    }

    /// Every value names its write, and the set of keys varies, so that any mixture of two writes shows.
    pub fn data(self, write: u64) -> Data {
        let value = format!("{}#{write}", self.0);
        let mut data = Data::from([
            ("id".into(), value.clone()),
            (format!("key-{}", write % 3), value.clone()),
            ("password".into(), CANARY.into()),
        ]);
        // Now and then, more than a page holds.
        if write.is_multiple_of(97) {
            data.insert("large".into(), value.repeat(2500 / value.len()));
        }
        data
    }

    /// The write that `data` is the whole of.
    pub fn write_of(self, data: &Data) -> Option<u64> {
        let write = data.get("id")?.split_once('#')?.1.parse().ok()?;
        (*data == self.data(write)).then_some(write)
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name())
    }
}

pub fn text_data<K: ToString, V: AsRef<[u8]>>(data: impl IntoIterator<Item = (K, V)>) -> Data {
    data.into_iter()
        .map(|(key, value)| (key.to_string(), String::from_utf8_lossy(value.as_ref()).into()))
        .collect()
}

//! A store's sealing keys. Each is a record of its own, so keys that were made apart on two tokens are both kept.

use std::{cmp::Reverse, collections::BTreeSet};

use age::{secrecy::ExposeSecret, x25519::Identity};
use hsm_proto::{Content, ContentError, PathError, Record, SEALING_KEYS, SecretPath, Value};
use jiff::{SignedDuration, Timestamp};

use super::{Holder, SealError, SealedValue, header::Header};

const PRIVATE_KEY: &str = "identity";
const PUBLISHED: &str = "published";

/// It cannot be printed, and is zeroed on drop.
#[derive(Clone)]
pub struct SealingKey {
    identity: Identity,
    pub recipient: String,
    pub created_at: Timestamp,
    /// It has had a second copy, or a person has accepted a single one.
    pub is_published: bool,
}

impl PartialEq for SealingKey {
    fn eq(&self, other: &Self) -> bool {
        (&self.recipient, self.created_at, self.is_published)
            == (&other.recipient, other.created_at, other.is_published)
    }
}

impl SealingKey {
    pub fn path_of(recipient: &str) -> Result<SecretPath, PathError> {
        format!("{SEALING_KEYS}/{recipient}").parse()
    }

    /// `None` for anything but the key that `path` names.
    pub fn from_content(path: &SecretPath, content: &Content) -> Option<Self> {
        let identity: Identity =
            str::from_utf8(content.data.get(PRIVATE_KEY)?.expose()).ok()?.parse().ok()?;
        let recipient = identity.to_public().to_string();
        (Self::path_of(&recipient).as_ref() == Ok(path)).then(|| Self {
            identity,
            recipient,
            created_at: content.metadata.created_at.parse().unwrap_or_default(),
            is_published: content.metadata.labels.contains_key(PUBLISHED),
        })
    }

    pub fn from_record(record: &Record) -> Option<Self> {
        Self::from_content(record.path(), &record.decode_content()?)
    }

    pub fn to_content(&self) -> Result<Content, ContentError> {
        let mut content =
            Content::new([(PRIVATE_KEY.parse()?, Value::new(self.identity.to_string().expose_secret()))]);
        content.metadata.created_at = self.created_at.to_string();
        content.metadata.labels.extend(self.is_published.then(|| (PUBLISHED.into(), "true".into())));
        Ok(content)
    }
}

/// Newest first.
#[derive(Clone, Default, PartialEq)]
pub struct Keyring(Vec<SealingKey>);

impl FromIterator<SealingKey> for Keyring {
    fn from_iter<I: IntoIterator<Item = SealingKey>>(keys: I) -> Self {
        let mut keys = Vec::from_iter(keys);
        keys.sort_by_cached_key(|key| Reverse((key.created_at, key.recipient.clone())));
        Self(keys)
    }
}

impl Keyring {
    /// Each one is tried on every value that a newer one does not open.
    pub const MAX_KEYS: usize = 32;

    pub fn keys(&self) -> &[SealingKey] {
        &self.0
    }

    pub fn get(&self, recipient: &str) -> Option<&SealingKey> {
        self.0.iter().find(|key| key.recipient == recipient)
    }

    /// The one to seal to.
    pub fn current(&self) -> Option<&SealingKey> {
        self.0.iter().find(|key| key.is_published)
    }

    /// A key that is newer than all of these, even if the clock has gone back.
    pub fn generate(&self, now: Timestamp) -> SealingKey {
        #[expect(deprecated, reason = "the installed base of age makes and reads only these keys")]
        let identity = Identity::generate();
        let after = self
            .0
            .first()
            .and_then(|newest| newest.created_at.checked_add(SignedDuration::from_secs(1)).ok());
        let created_at =
            Timestamp::from_second(now.as_second()).unwrap_or(now).max(after.unwrap_or_default());
        SealingKey { recipient: identity.to_public().to_string(), identity, created_at, is_published: false }
    }

    /// Also gives the newest key that opens it.
    pub fn open(
        &self,
        sealed: &SealedValue,
        holders: &[Holder],
        key: &str,
    ) -> Result<(Value, &SealingKey), SealError> {
        let mut tries = self.0.iter().map(|own| Ok((sealed.open(&[&own.identity], holders, key)?, own)));
        tries.find(|tried| !matches!(tried, Err(SealError::UnknownKey))).unwrap_or(Err(SealError::UnknownKey))
    }

    /// The keys without which one of these values could no longer be opened.
    pub fn needed_by<'a>(&self, values: impl IntoIterator<Item = &'a String>) -> BTreeSet<&str> {
        let only_opener = |text: &String| {
            let sealed: SealedValue = text.parse().ok()?;
            let header = Header::parse(&sealed.0).ok()?;
            let mut openers = self.0.iter().filter(|key| header.find(&key.identity).is_some());
            openers.next().filter(|_| openers.next().is_none()).map(|key| &*key.recipient)
        };
        values.into_iter().filter_map(only_opener).collect()
    }

    /// Moves a value from this keyring's other keys to `to`, and keeps its other recipients. `None` if it is there already.
    pub fn reseal(
        &self,
        sealed: &SealedValue,
        holder: &Holder,
        key: &str,
        to: &SealingKey,
    ) -> Result<Option<SealedValue>, SealError> {
        // A new MAC must not make a damaged or foreign file pass for a sound one.
        self.open(sealed, std::slice::from_ref(holder), key)?;
        let header = Header::parse(&sealed.0)?;
        let found = Vec::from_iter(self.0.iter().filter_map(|own| Some((own, header.find(&own.identity)?))));
        match &found[..] {
            [] => Err(SealError::UnknownKey),
            [(only, _)] if only.recipient == to.recipient => Ok(None),
            [(_, (_, file_key)), ..] => {
                let own = Vec::from_iter(found.iter().map(|(_, (at, _))| *at));
                header.rewrap(file_key, &own, &to.identity.to_public()).map(|file| Some(SealedValue(file)))
            }
        }
    }
}

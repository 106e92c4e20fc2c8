//! A keyring with its keys, and the changes that only someone who has them can make. Pure.

use hsm_proto::Value;
use hsm_secrets::backup::Recipients;
use jiff::Timestamp;
use ring::hmac;

use super::{FORMAT, Keyring, Member, Rotation, WrappedKey};
use crate::{Key, KmsError};

/// Each lengthens every object in etcd.
const MAX_RECOVERY_KEYS: usize = 8;

#[derive(Debug, Clone)]
pub struct OpenKeyring {
    keyring: Keyring,
    /// In the order of the keyring's.
    keys: Vec<Key>,
}

fn age_keys(recipient: Vec<String>) -> Result<Vec<Box<dyn age::Recipient>>, KmsError> {
    Ok(Recipients { recipient, ..Recipients::default() }.keys()?)
}

impl Keyring {
    fn open_each(
        &self,
        open: impl Fn(&WrappedKey) -> Option<Key>,
        stranger: KmsError,
    ) -> Result<OpenKeyring, KmsError> {
        let keys = Vec::from_iter(self.keys.iter().filter_map(open));
        if keys.is_empty() {
            return Err(stranger);
        }
        let opened = OpenKeyring { keyring: self.clone(), keys };
        let is_whole = self.keys.iter().map(|key| &key.id).eq(opened.keys.iter().map(|key| &key.id));
        if is_whole && opened.mac() == self.mac { Ok(opened) } else { Err(KmsError::Tampered) }
    }

    pub fn open_as_member(&self, identity: &dyn age::Identity) -> Result<OpenKeyring, KmsError> {
        self.open_each(|key| Key::from_wrapped(key.for_members.as_bytes(), &[identity]), KmsError::Tampered)
    }

    pub fn open_for_recovery(&self, identities: &[&dyn age::Identity]) -> Result<OpenKeyring, KmsError> {
        self.open_each(
            |key| Key::from_wrapped(key.for_recovery.as_bytes(), identities),
            KmsError::NotRecoveryKey,
        )
    }
}

impl OpenKeyring {
    /// With a new key, and no member yet.
    pub fn new(recovery_recipients: Vec<String>) -> Result<Self, KmsError> {
        let mut open = Self { keyring: Keyring { format: FORMAT, ..Keyring::default() }, keys: Vec::new() };
        open.set_recovery_recipients(recovery_recipients)?;
        let key = Key::generate()?;
        open.keyring.current.clone_from(&key.id);
        open.insert(0, key);
        Ok(open)
    }

    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    pub(crate) fn key(&self, id: &str) -> Option<(&Key, &WrappedKey)> {
        self.keys.iter().zip(&self.keyring.keys).find(|(key, _)| key.id == id)
    }

    /// Anyone can wrap a key to a member. Only one who has all of them can make this, so nobody else can add a reader.
    fn mac(&self) -> String {
        let all = Value::new(Vec::from_iter(self.keys.iter().map(|key| key.bytes.expose())).concat());
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"hsm-kms keyring"), all.expose());
        let covered = Keyring { joining: Vec::new(), mac: String::new(), ..self.keyring.clone() };
        let text = serde_json::to_vec(&covered).unwrap_or_default();
        hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), &text))
    }

    /// The next revision, with every key wrapped to today's members and recovery keys.
    pub fn close(mut self) -> Result<Keyring, KmsError> {
        let members = age_keys(self.keyring.members.iter().map(|member| member.recipient.clone()).collect())?;
        let recovery = age_keys(self.keyring.recovery_recipients.clone())?;
        for (wrapped, key) in self.keyring.keys.iter_mut().zip(&self.keys) {
            (wrapped.for_members, wrapped.for_recovery) = (key.wrap(&members)?, key.wrap(&recovery)?);
        }
        self.keyring.revision = self.keyring.revision.saturating_add(1);
        Ok(Keyring { mac: self.mac(), ..self.keyring })
    }

    fn insert(&mut self, place: usize, key: Key) {
        let created_at = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let wrapped = WrappedKey {
            id: key.id.clone(),
            created_at,
            for_members: String::new(),
            for_recovery: String::new(),
        };
        self.keyring.keys.insert(place, wrapped);
        self.keys.insert(place, key);
    }

    /// Takes in keys that etcd needs, only to open with. Gives how many it lacked.
    pub fn absorb(&mut self, keys: Vec<Key>) -> usize {
        let before = self.keys.len();
        for key in keys {
            if self.key(&key.id).is_none() {
                self.insert(0, key);
            }
        }
        self.keys.len() - before
    }

    /// For two nodes that each changed the same keyring: this one's changes count, and the keys of both stay.
    pub fn reconcile(&mut self, other: Self) -> Result<(), KmsError> {
        let (own, theirs) = (&self.keyring, &other.keyring);
        let is_behind =
            own.place_of(&theirs.current).is_none_or(|place| Some(place) > own.place_of(&own.current));
        if is_behind || own.keys.iter().all(|key| theirs.place_of(&key.id).is_some()) {
            return Err(KmsError::Behind);
        }
        self.keyring.revision = own.revision.max(theirs.revision);
        self.absorb(other.keys);
        Ok(())
    }

    pub fn set_recovery_recipients(&mut self, recipients: Vec<String>) -> Result<(), KmsError> {
        match recipients.len() {
            0 => return Err(KmsError::NoRecoveryKey),
            count if count > MAX_RECOVERY_KEYS => {
                return Err(KmsError::TooManyRecoveryKeys(MAX_RECOVERY_KEYS));
            }
            _ => _ = Key::generate()?.wrap(&age_keys(recipients.clone())?)?,
        }
        self.keyring.recovery_recipients =
            recipients.iter().map(|recipient| recipient.trim().into()).collect();
        Ok(())
    }

    /// In place of any member of that name. The keyring that it gets has every key, so it holds up no rotation.
    pub fn admit(&mut self, member: Member) {
        self.keyring.joining.retain(|other| other.name != member.name);
        self.keyring.members.retain(|other| other.name != member.name);
        self.keyring
            .rotation
            .iter_mut()
            .for_each(|rotation| _ = rotation.confirmed_by.insert(member.name.clone()));
        self.keyring.members.push(member);
    }

    /// Gives the new member's name.
    pub fn approve(&mut self, code: &str) -> Result<String, KmsError> {
        let asking = self.keyring.joining.iter().find(|member| member.code() == code.trim()).cloned();
        let member = asking.ok_or_else(|| KmsError::NotJoining(code.into()))?;
        let name = member.name.clone();
        if self.check_member(&name).is_ok() {
            return Err(KmsError::IsMember(name));
        }
        self.admit(member);
        Ok(name)
    }

    fn check_member(&self, name: &str) -> Result<(), KmsError> {
        let is_member = self.keyring.members.iter().any(|member| member.name == name);
        is_member.then_some(()).ok_or_else(|| KmsError::NoSuchMember(name.into()))
    }

    pub fn remove_member(&mut self, name: &str) -> Result<(), KmsError> {
        self.check_member(name)?;
        if self.keyring.members.len() == 1 {
            return Err(KmsError::LastMember(name.into()));
        }
        self.keyring.members.retain(|member| member.name != name);
        Ok(())
    }

    /// Makes a new key unless one is waiting, and notes that these members have it. Once all have, it encrypts.
    pub fn rotate(&mut self, confirming: &[String]) -> Result<(), KmsError> {
        confirming.iter().try_for_each(|name| self.check_member(name))?;
        let mut rotation = match self.keyring.rotation.take() {
            Some(rotation) => rotation,
            None => {
                let key = Key::generate()?;
                let rotation = Rotation { key: key.id.clone(), confirmed_by: Default::default() };
                self.insert(self.keys.len(), key);
                rotation
            }
        };
        rotation.confirmed_by.extend(confirming.iter().cloned());
        let key = self.keyring.rotation.insert(rotation).key.clone();
        if self.keyring.awaited().is_empty() {
            (self.keyring.current, self.keyring.rotation) = (key, None);
        }
        Ok(())
    }
}

//! The keyring as its file has it, which is of no use without a member's token or a recovery key. Pure.

mod open;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use hsm_agent::tpm;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::open::OpenKeyring;

pub const FORMAT: u32 = 1;

/// One API server's token.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub serial: String,
    /// The age public key whose private half derives from the token's ECDH result with `point`.
    pub recipient: String,
    #[serde(with = "hex")]
    pub point: Vec<u8>,
    /// A PKCS#11 token keeps its key itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm_key: Option<tpm::Key>,
}

impl Member {
    /// For a person to carry from the node that asks to the one that approves.
    pub fn code(&self) -> String {
        hsm_proto::naming::short_hash(&serde_json::json!(self).to_string(), 20)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WrappedKey {
    pub id: String,
    pub created_at: Timestamp,
    for_members: String,
    pub(crate) for_recovery: String,
}

/// A new key that opens and does not yet encrypt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub key: String,
    /// The members that have had the keyring with this key, and opened it.
    pub confirmed_by: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    format: u32,
    pub revision: u64,
    pub recovery_recipients: Vec<String>,
    pub members: Vec<Member>,
    /// In the order in which they became current. None is ever taken out.
    pub keys: Vec<WrappedKey>,
    pub current: String,
    pub rotation: Option<Rotation>,
    /// Nodes that wait for a member's approval. They cannot open the keyring, so `mac` leaves them out.
    pub joining: Vec<Member>,
    mac: String,
}

impl Keyring {
    fn place_of(&self, id: &str) -> Option<usize> {
        self.keys.iter().position(|key| key.id == id)
    }

    /// Whether it can take `earlier`'s place: no key is lost, and none encrypts a second time. Even one that is only
    /// waiting here may be encrypting on another node by now.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.revision >= earlier.revision
            && earlier.keys.iter().all(|key| self.place_of(&key.id).is_some())
            && self.place_of(&self.current) >= self.place_of(&earlier.current)
    }

    /// The members that have yet to confirm the new key.
    pub fn awaited(&self) -> Vec<&str> {
        let lacks = |name: &&str| {
            self.rotation.as_ref().is_some_and(|rotation| !rotation.confirmed_by.contains(*name))
        };
        self.members.iter().map(|member| member.name.as_str()).filter(lacks).collect()
    }

    pub fn ask_to_join(&mut self, member: Member) {
        self.joining.retain(|other| other.name != member.name);
        self.joining.push(member);
    }
}

//! What a pool must remember whatever restarts. It is stored as JSON; keep old fields readable.

use std::collections::BTreeMap;

use hsm_proto::{Pin, TokenId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use hsm_store::Serial;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolState {
    /// It has had a member, so it is no longer new.
    pub founded: bool,
    pub members: BTreeMap<Serial, Member>,
    /// Kept when a member is forgotten, as is its SO PIN, so that a mistaken `forget` loses neither.
    pub pins: BTreeMap<Serial, PinHistory>,
    pub so_pins: BTreeMap<Serial, StoredPin>,
    pub rotation: Option<Rotation>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// It is admitted whether or not the spec names it.
    pub approved: bool,
    /// A person allowed merging in another store's secrets from it.
    pub may_merge: bool,
    pub token_id: Option<TokenId>,
    pub node: Option<String>,
    pub lost_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PinHistory {
    /// The last PIN that opened the token.
    pub working: Option<StoredPin>,
    /// A change to this PIN was begun, so the token may have either.
    pub changing_to: Option<StoredPin>,
    /// It had these, or was being changed to them, before another opened a token under its serial. That may have
    /// been a stranger, so they are kept until the member itself is open.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<StoredPin>,
    /// That token has been unplugged since, so the next one may be the member.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stranger_left: bool,
    /// The token would not change to this PIN.
    pub refused_change: Option<StoredPin>,
    pub attempts: Vec<Attempt>,
}

/// A try that is not known to have succeeded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub pin: StoredPin,
    pub result: AttemptResult,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AttemptResult {
    /// Recorded before the try, whose answer has not come.
    Unanswered,
    /// The same, for the second time.
    UnansweredTwice,
    /// The token's flags showed the failed try.
    RejectedAndCounted,
    Rejected,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    pub pin: StoredPin,
    /// A token that opens with one of these is changed to `pin`.
    pub retired: Vec<StoredPin>,
}

/// The only way that a PIN is ever serialised: into the pool's own Secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredPin(pub Pin);

impl Serialize for StoredPin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(hex::encode(self.0.expose())))
    }
}

impl<'de> Deserialize<'de> for StoredPin {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = Zeroizing::new(String::deserialize(deserializer)?);
        hex::decode(&*digits)
            .map(|bytes| Self(Pin::new(bytes)))
            .map_err(|_| serde::de::Error::custom("not hexadecimal"))
    }
}

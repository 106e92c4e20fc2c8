//! A P-256 key that one TPM has wrapped. It is kept in a file, and is of use only in that TPM, with its PIN.

use std::collections::BTreeSet;

use hsm_proto::{Pin, Value};
use serde::{Deserialize, Serialize};
use tpm2_protocol::{
    TpmUnmarshal,
    data::{Tpm2bEccPoint, Tpm2bPublic, Tpm2bSensitiveCreate, TpmRcBase, TpmsSensitiveCreate},
    frame::{
        TpmCreateCommand, TpmCreateResponse, TpmEcdhZGenCommand, TpmEcdhZGenResponse, TpmLoadCommand,
        TpmLoadResponse, TpmObjectChangeAuthCommand, TpmObjectChangeAuthResponse,
    },
};

use super::{
    Chip, ChipIdentity,
    chip::{point_of, template},
    link::{Fault, Link, Result, bytes_of},
    session::{Object, coordinate, to_tpm_point},
};
use crate::{
    error::{Loss, TokenError},
    format::{digest, header::Point},
};

/// The longest PIN that a SmartCard-HSM takes, so that one PIN serves both in a pool.
const MIN_LENGTH: usize = 15;
const MIN_DIGITS: usize = 20;
const MIN_DISTINCT: usize = 6;

/// Nothing counts wrong guesses, so the PIN alone must hold them off.
pub fn check_strength(pin: &Pin) -> Result<(), String> {
    let shortest = if pin.expose().iter().all(u8::is_ascii_digit) { MIN_DIGITS } else { MIN_LENGTH };
    if pin.len() >= shortest && BTreeSet::from_iter(pin.expose()).len() >= MIN_DISTINCT {
        return Ok(());
    }
    Err(format!(
        "the PIN is too weak for a TPM, which does not limit guesses: it needs {MIN_LENGTH} characters or {MIN_DIGITS} \
         digits, {MIN_DISTINCT} of them different. `openssl rand -base64 24` makes one"
    ))
}

/// A TPM's password is at most as long as a digest.
fn password(pin: &Pin) -> Value {
    Value::new(digest::<32>(&[b"hsm-operator tpm pin", pin.expose()]))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    chip: Option<String>,
    parent: String,
    /// `TPM2B_PUBLIC`.
    #[serde(with = "hex")]
    public: Vec<u8>,
    /// What is inside `TPM2B_PRIVATE`.
    #[serde(with = "hex")]
    private: Vec<u8>,
}

impl Key {
    pub(super) fn id(&self) -> [u8; 8] {
        digest(&[&self.public])
    }

    /// Why this TPM cannot load it.
    pub fn misfit(&self, tpm: &ChipIdentity) -> Option<Loss> {
        (self.parent != tpm.parent).then(|| match (&self.chip, &tpm.chip) {
            (Some(own), Some(other)) if own == other => Loss::TpmCleared,
            (Some(_), Some(_)) => Loss::ForeignDirectory,
            _ => Loss::ClearedOrForeign,
        })
    }

    /// Gives the parent, and the key.
    fn load(&self, link: &mut Link) -> Result<(Object, Object)> {
        let parent = link.parent()?;
        // This also keeps a device on the bus from putting its own key in the parent's place.
        if parent.id() != self.parent {
            return Err(Fault::Token(TokenError::Replaced));
        }
        let (in_public, _) = Tpm2bPublic::unmarshal(&self.public)?;
        let point = point_of(&in_public)?;
        let command =
            TpmLoadCommand { handles: [parent.handle], in_private: self.private[..].try_into()?, in_public };
        let loaded: TpmLoadResponse = link.call_unguarded(&command)?;
        link.loaded.extend(loaded.handles);
        Ok((parent, Object { handle: loaded.handles[0], name: loaded.name.to_vec(), point }))
    }
}

fn judged<T>(outcome: Result<T>) -> Result<T> {
    outcome.map_err(
        |fault| if fault.is(TpmRcBase::BadAuth) { Fault::Token(TokenError::PinRejected) } else { fault },
    )
}

impl Chip {
    pub fn create_key(&self, tpm: &ChipIdentity, pin: &Pin) -> Result<Key, TokenError> {
        check_strength(pin).map_err(TokenError::NotProvisioned)?;
        self.connect("TPM2_Create", |link| {
            let parent = link.parent()?;
            let inner = TpmsSensitiveCreate {
                user_auth: password(pin).expose().try_into()?,
                data: Default::default(),
            };
            let command = TpmCreateCommand {
                handles: [parent.handle],
                in_sensitive: Tpm2bSensitiveCreate { inner },
                in_public: template(false)?,
                outside_info: Default::default(),
                creation_pcr: Default::default(),
            };
            let created: TpmCreateResponse = link.call_guarded(&parent, &command, &[&parent], &[])?;
            Ok(Key {
                chip: tpm.chip.clone(),
                parent: parent.id(),
                public: bytes_of(&created.out_public)?,
                private: created.out_private.to_vec(),
            })
        })
    }

    /// The x coordinate of the ECDH result.
    pub fn agree(&self, key: &Key, pin: &Pin, point: &Point) -> Result<Value, TokenError> {
        self.connect("TPM2_ECDH_ZGen", |link| {
            let (parent, key) = key.load(link)?;
            let in_point = Tpm2bEccPoint { inner: to_tpm_point(point)? };
            let command = TpmEcdhZGenCommand { handles: [key.handle], in_point };
            let shared: TpmEcdhZGenResponse =
                judged(link.call_guarded(&parent, &command, &[&key], password(pin).expose()))?;
            coordinate(&shared.out_point.inner.x)
        })
    }

    /// The same key under another PIN. A copy of `key` goes on working with the old one.
    pub(super) fn with_pin(&self, key: &Key, old: &Pin, new: &Pin) -> Result<Key, TokenError> {
        self.connect("TPM2_ObjectChangeAuth", |link| {
            let (parent, loaded) = key.load(link)?;
            let new_auth = password(new).expose().try_into()?;
            let command = TpmObjectChangeAuthCommand { handles: [loaded.handle, parent.handle], new_auth };
            let changed: TpmObjectChangeAuthResponse =
                judged(link.call_guarded(&parent, &command, &[&loaded, &parent], password(old).expose()))?;
            Ok(Key { private: changed.out_private.to_vec(), ..key.clone() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_or_monotonous_pin_is_weak() {
        for (pin, is_strong) in [
            ("648219", false),
            ("k3Vq9xLm2Rt8Zp", false),
            ("k3Vq9xLm2Rt8Zpw", true),
            ("1234567890123456789", false),
            ("83920174658392017465", true),
            ("abababababababababababab", false),
        ] {
            assert_eq!(check_strength(&Pin::new(pin)).is_ok(), is_strong, "{pin}");
        }
    }
}

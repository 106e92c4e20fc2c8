//! A TPM, and the keys that it derives from its seeds. Each use is a connection of its own, so it can be shared.

use std::sync::Arc;

use hsm_proto::{TPM_PROFILE, Tcti, Value};
use tpm2_protocol::{
    data::{
        Tpm2bPublic, TpmAlgId, TpmCap, TpmEccCurve, TpmPt, TpmRh, TpmaObject, TpmsEccParms, TpmsEccPoint,
        TpmtPublic, TpmtSymDef, TpmuCapabilities, TpmuPublicId, TpmuPublicParms,
    },
    frame::{
        TpmCreatePrimaryCommand, TpmCreatePrimaryResponse, TpmGetRandomCommand, TpmGetRandomResponse,
        TpmReadPublicCommand, TpmReadPublicResponse,
    },
};

use super::{
    link::{Fault, Link, Result, handle},
    session::{Object, aes_128_cfb, from_tpm_point},
};
use crate::{
    error::TokenError,
    format::digest,
    hardware::{Calls, Identity},
};

const FIRST_TRANSIENT: u32 = 0x8000_0000;
/// Bits of `TPMA_PERMANENT`.
const OWNER_AUTH_SET: u32 = 1;
const ENDORSEMENT_AUTH_SET: u32 = 2;

/// The policy of all that we make. No session can meet it, so it serves only to tell ours from others'.
pub(super) fn mark() -> [u8; 32] {
    digest(&[b"hsm-operator tpm 1"])
}

/// A P-256 key that cannot leave this TPM, and whose password does not count toward the lockout.
pub(super) fn template(is_parent: bool) -> Result<Tpm2bPublic> {
    let attributes = TpmaObject::FIXED_TPM
        | TpmaObject::FIXED_PARENT
        | TpmaObject::SENSITIVE_DATA_ORIGIN
        | TpmaObject::USER_WITH_AUTH
        | TpmaObject::NO_DA
        | TpmaObject::DECRYPT;
    let symmetric = if is_parent {
        aes_128_cfb()
    } else {
        TpmtSymDef { algorithm: TpmAlgId::Null, ..Default::default() }
    };
    let inner = TpmtPublic {
        object_type: TpmAlgId::Ecc,
        name_alg: TpmAlgId::Sha256,
        object_attributes: if is_parent { attributes | TpmaObject::RESTRICTED } else { attributes },
        auth_policy: mark()[..].try_into()?,
        parameters: TpmuPublicParms::Ecc(TpmsEccParms {
            symmetric,
            curve_id: TpmEccCurve::NistP256,
            ..Default::default()
        }),
        unique: TpmuPublicId::Ecc(TpmsEccPoint::default()),
    };
    Ok(Tpm2bPublic { inner })
}

pub(super) fn point_of(public: &Tpm2bPublic) -> Result<crate::format::header::Point> {
    if let TpmuPublicId::Ecc(point) = &public.inner.unique {
        from_tpm_point(point)
    } else {
        Err(Fault::Malformed)
    }
}

impl Object {
    pub(super) fn id(&self) -> String {
        hex::encode(digest::<8>(&[&self.point]))
    }
}

#[derive(Debug, Clone)]
pub struct ChipIdentity {
    /// From the endorsement seed, which outlasts a clearing. `None` behind an endorsement password.
    pub(super) chip: Option<String>,
    /// From the storage seed, which does not.
    pub(super) parent: String,
    manufacturer: String,
    pub(super) firmware: String,
}

impl ChipIdentity {
    pub fn identity(&self) -> Identity {
        Identity {
            manufacturer: self.manufacturer.clone(),
            model: format!("{TPM_PROFILE} 2.0"),
            serial: self.chip.as_ref().unwrap_or(&self.parent).clone(),
            ..Identity::default()
        }
    }
}

impl Link {
    fn property(&mut self, wanted: TpmPt) -> Result<u32> {
        let TpmuCapabilities::TpmProperties(found) =
            self.capability(TpmCap::TpmProperties, wanted.value(), 1)?
        else {
            return Err(Fault::Malformed);
        };
        found
            .iter()
            .find(|found| found.property == wanted)
            .map(|found| found.value.value())
            .ok_or(Fault::Malformed)
    }

    fn primary(&mut self, hierarchy: TpmRh) -> Result<Object> {
        let created: TpmCreatePrimaryResponse = self.call_unguarded(&TpmCreatePrimaryCommand {
            handles: [handle(hierarchy)],
            in_sensitive: Default::default(),
            in_public: template(true)?,
            outside_info: Default::default(),
            creation_pcr: Default::default(),
        })?;
        self.loaded.extend(created.handles);
        Ok(Object {
            handle: created.handles[0],
            name: created.name.to_vec(),
            point: point_of(&created.out_public)?,
        })
    }

    /// The parent of our keys. The TPM derives it anew each time, so it takes no room there.
    pub(super) fn parent(&mut self) -> Result<Object> {
        if self.property(TpmPt::Permanent)? & OWNER_AUTH_SET != 0 {
            return Err(Fault::Token(TokenError::OwnerPassword));
        }
        self.flush_our_leftovers()?;
        self.primary(TpmRh::Owner)
    }

    /// Of a process that was killed, where no resource manager has tidied up.
    fn flush_our_leftovers(&mut self) -> Result<()> {
        for leftover in self.handles(FIRST_TRANSIENT, 16)? {
            let read: TpmReadPublicResponse = self.call(&TpmReadPublicCommand { handles: [leftover] })?;
            if *read.out_public.inner.auth_policy == mark() {
                self.flush(leftover);
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone)]
pub struct Chip {
    tcti: Tcti,
    pub calls: Arc<Calls>,
}

impl Chip {
    pub fn new(tcti: Tcti) -> Self {
        Self { tcti, calls: Arc::default() }
    }

    pub(super) fn connect<T>(
        &self,
        purpose: &'static str,
        work: impl FnOnce(&mut Link) -> Result<T>,
    ) -> Result<T, TokenError> {
        self.calls.time(purpose, || work(&mut Link::open(&self.tcti)?)).map_err(|fault| fault.at(&self.tcti))
    }

    pub fn identify(&self) -> Result<ChipIdentity, TokenError> {
        self.connect("TPM2_CreatePrimary", |link| {
            let parent = link.parent()?.id();
            let chip = match link.property(TpmPt::Permanent)? & ENDORSEMENT_AUTH_SET {
                0 => match link.primary(TpmRh::Endorsement) {
                    // The firmware can turn this hierarchy off alone.
                    Err(fault) if fault.is(tpm2_protocol::data::TpmRcBase::Hierarchy) => None,
                    key => Some(key?.id()),
                },
                _ => None,
            };
            let letters = link.property(TpmPt::Manufacturer)?.to_be_bytes();
            let firmware = link.property(TpmPt::FirmwareVersion1)?;
            Ok(ChipIdentity {
                chip,
                parent,
                manufacturer: letters.into_iter().filter(u8::is_ascii_graphic).map(char::from).collect(),
                firmware: format!("{}.{}", firmware >> 16, firmware & 0xffff),
            })
        })
    }

    pub(super) fn random(&self, length: usize) -> Result<Value, TokenError> {
        self.connect("TPM2_GetRandom", |link| {
            let mut bytes = zeroize::Zeroizing::new(Vec::with_capacity(length + 64));
            while bytes.len() < length {
                let more: TpmGetRandomResponse =
                    link.call(&TpmGetRandomCommand { handles: [], bytes_requested: 32.into() })?;
                if more.random_bytes.is_empty() {
                    return Err(Fault::Malformed);
                }
                bytes.extend(more.random_bytes.iter());
            }
            Ok(Value::new(&bytes[..length]))
        })
    }
}

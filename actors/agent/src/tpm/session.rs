//! A salted HMAC session for one command, so that neither the PIN nor the result can be read on the TPM's bus.
//!
//! The TPM 2.0 Library specification defines it in Part 1, under "Authorizations and Acknowledgments" and
//! "Session-based encryption".

use aes::{Aes128, cipher::KeyIvInit};
use hsm_proto::{RandomError, Value, random_bytes};
use ring::{agreement, hmac, rand::SystemRandom};
use tpm2_protocol::{
    TpmUnmarshal,
    basic::TpmHandle,
    data::{
        TpmAlgId, TpmRcBase, TpmRh, TpmSe, TpmSt, TpmaSession, TpmsAuthCommand, TpmsAuthResponse,
        TpmsEccPoint, TpmtSymDef, TpmuSymKeyBits, TpmuSymMode,
    },
    frame::{
        TpmFrame, TpmStartAuthSessionCommand, TpmStartAuthSessionResponse, TpmUnmarshalBody,
        tpm_marshal_command,
    },
};

use super::link::{Fault, HEADER_BYTES, Link, Result, bytes_of, handle, written};
use crate::format::{digest, header::Point};

const FIRST_LOADED_SESSION: u32 = 0x0200_0000;
const COORDINATE_BYTES: usize = 32;

/// Something that is loaded in the TPM.
pub struct Object {
    pub handle: TpmHandle,
    pub name: Vec<u8>,
    pub point: Point,
}

pub fn aes_128_cfb() -> TpmtSymDef {
    TpmtSymDef {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(128.into()),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    }
}

pub fn to_tpm_point(point: &[u8]) -> Result<TpmsEccPoint> {
    let (x, y) =
        point.get(1..).and_then(|both| both.split_at_checked(COORDINATE_BYTES)).ok_or(Fault::Malformed)?;
    Ok(TpmsEccPoint { x: x.try_into()?, y: y.try_into()? })
}

/// Some TPMs leave out a coordinate's leading zeros.
pub fn coordinate(bytes: &[u8]) -> Result<Value> {
    let zeros = COORDINATE_BYTES.checked_sub(bytes.len()).ok_or(Fault::Malformed)?;
    Ok(Value::new([&[0; COORDINATE_BYTES][..zeros], bytes].concat()))
}

pub fn from_tpm_point(point: &TpmsEccPoint) -> Result<Point> {
    let bytes = [&[4], coordinate(&point.x)?.expose(), coordinate(&point.y)?.expose()].concat();
    bytes.try_into().map_err(|_| Fault::Malformed)
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Value {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    parts.iter().for_each(|part| context.update(part));
    Value::new(context.sign().as_ref())
}

/// KDFa, for 256 bits.
fn derive(key: &[u8], label: &[u8], newer: &[u8], older: &[u8]) -> Value {
    mac(key, &[&1_u32.to_be_bytes(), label, &[0], newer, older, &256_u32.to_be_bytes()])
}

/// A salt that only the holder of `parent` can work out, and the point that it needs for that.
fn salt_for(parent: &Point) -> Result<(Value, TpmsEccPoint)> {
    let private = agreement::EphemeralPrivateKey::generate(&agreement::ECDH_P256, &SystemRandom::new())
        .map_err(|_| RandomError)?;
    let own = to_tpm_point(private.compute_public_key().map_err(|_| RandomError)?.as_ref())?;
    let theirs = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, parent);
    let kdf_e = |shared: &[u8]| {
        Value::new(digest::<32>(&[
            &1_u32.to_be_bytes(),
            shared,
            b"SECRET\0",
            &own.x,
            &parent[1..=COORDINATE_BYTES],
        ]))
    };
    Ok((agreement::agree_ephemeral(private, &theirs, kdf_e).map_err(|_| Fault::Malformed)?, own))
}

/// The bytes of the first parameter, after its length.
fn first_of(parameters: &mut [u8]) -> Result<&mut [u8]> {
    let (length, rest) = parameters.split_first_chunk_mut().ok_or(Fault::Malformed)?;
    rest.get_mut(..u16::from_be_bytes(*length).into()).ok_or(Fault::Malformed)
}

fn cipher<C: KeyIvInit>(key: &Value, newer: &[u8], older: &[u8]) -> Result<C> {
    let derived = derive(key.expose(), b"CFB", newer, older);
    let (key, iv) = derived.expose().split_at(16);
    C::new_from_slices(key, iv).map_err(|_| Fault::Malformed)
}

impl Link {
    /// Gives the session, the TPM's nonce and the session's key.
    fn start_session(&mut self, parent: &Object) -> Result<(TpmHandle, Vec<u8>, Value)> {
        let ((salt, point), nonce) = (salt_for(&parent.point)?, random_bytes::<32>()?);
        let command = TpmStartAuthSessionCommand {
            handles: [parent.handle, handle(TpmRh::Null)],
            nonce_caller: nonce[..].try_into()?,
            encrypted_salt: bytes_of(&point)?[..].try_into()?,
            session_type: TpmSe::Hmac,
            symmetric: aes_128_cfb(),
            auth_hash: TpmAlgId::Sha256,
        };
        let TpmStartAuthSessionResponse { handles: [session], nonce_tpm } = match self.call(&command) {
            // A simulator has one client at a time, and a session does not say whose it was.
            Err(fault) if fault.is(TpmRcBase::SessionMemory) && self.is_simulator => {
                self.handles(FIRST_LOADED_SESSION, 1)?.into_iter().for_each(|stale| self.flush(stale));
                self.call(&command)?
            }
            started => started?,
        };
        self.loaded.push(session);
        Ok((session, nonce_tpm.to_vec(), derive(salt.expose(), b"ATH", &nonce_tpm, &nonce)))
    }

    /// Runs a command on `objects`, of which the first has the password `auth`. The first parameter is encrypted
    /// both ways. The response must have no handle.
    pub fn call_guarded<R: TpmUnmarshalBody>(
        &mut self,
        parent: &Object,
        command: &impl TpmFrame,
        objects: &[&Object],
        auth: &[u8],
    ) -> Result<R> {
        let (session_handle, tpm_nonce, session_key) = self.start_session(parent)?;
        let (key, nonce) = (Value::new([session_key.expose(), auth].concat()), random_bytes::<32>()?);
        let (code, session_attributes) =
            (command.cc().value().to_be_bytes(), TpmaSession::DECRYPT | TpmaSession::ENCRYPT);

        let mut parameters = written(|writer| command.marshal_parameters(writer))?;
        cipher::<cfb_mode::Encryptor<Aes128>>(&key, &nonce, &tpm_nonce)?.encrypt(first_of(&mut parameters)?);
        let names = Vec::from_iter(objects.iter().flat_map(|object| object.name.iter().copied()));
        let hash = digest::<32>(&[&code, &names, &parameters]);
        let proof = mac(key.expose(), &[&hash, &nonce, &tpm_nonce, &[session_attributes.bits()]]);
        let session = TpmsAuthCommand {
            session_handle,
            nonce: nonce[..].try_into()?,
            session_attributes,
            hmac: proof.expose().try_into()?,
        };
        let mut frame = written(|writer| tpm_marshal_command(command, TpmSt::Sessions, &[session], writer))?;
        let start = frame.len() - parameters.len();
        frame[start..].copy_from_slice(&parameters);

        let mut response = self.send(command.cc(), &frame)?;
        // Without `continueSession`, a command that succeeds ends its session.
        self.loaded.retain(|loaded| *loaded != session_handle);
        let body = response.get_mut(HEADER_BYTES..).and_then(<[u8]>::split_first_chunk_mut);
        let (parameters, session) = body
            .and_then(|(length, rest)| rest.split_at_mut_checked(u32::from_be_bytes(*length) as usize))
            .ok_or(Fault::Malformed)?;
        let (session, _) = TpmsAuthResponse::unmarshal(session)?;
        let hash = digest::<32>(&[&[0; 4], &code, parameters]);
        let expected =
            mac(key.expose(), &[&hash, &session.nonce, &nonce, &[session.session_attributes.bits()]]);
        if expected != Value::new(&*session.hmac) {
            return Err(Fault::Malformed);
        }
        cipher::<cfb_mode::Decryptor<Aes128>>(&key, &session.nonce, &nonce)?.decrypt(first_of(parameters)?);
        Ok(R::unmarshal_body(&[], parameters)?)
    }
}

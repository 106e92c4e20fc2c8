//! The key pair on the token, from which the data key derives.

use cryptoki::{
    error::RvError,
    mechanism::{
        Mechanism, MechanismType,
        elliptic_curve::{EcKdf, Ecdh1DeriveParams},
    },
    object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle},
};
use hsm_proto::Value;

use super::{Profile, Token, library::CallError};
use crate::{
    error::TokenError,
    format::{header::Point, label},
};

/// The DER of the curve's name, 1.2.840.10045.3.1.7.
const P256: [u8; 10] = [0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
const SHARED_SECRET_BYTES: usize = 32;

/// Only a token that lacks the means is advised to go without encryption.
fn inability(error: CallError) -> TokenError {
    use RvError::*;
    match error.code() {
        Some(
            MechanismInvalid
            | MechanismParamInvalid
            | CurveNotSupported
            | DomainParamsInvalid
            | FunctionNotSupported
            | KeySizeRange
            | TemplateInconsistent
            | TemplateIncomplete
            | AttributeValueInvalid
            | AttributeTypeInvalid,
        ) => TokenError::CannotDerive(TokenError::from(error).to_string()),
        _ => error.refusal(),
    }
}

impl Token {
    fn private_keys(&self) -> Result<Vec<ObjectHandle>, TokenError> {
        self.search(&[Attribute::Class(ObjectClass::PRIVATE_KEY), Attribute::Label(label::KEY.into())])
    }

    /// SoftHSM stores a new key's label before its curve and its value, and crashes on a key without them.
    fn is_hollow(&mut self, key: ObjectHandle) -> Result<bool, TokenError> {
        Ok(self.description.family == Profile::SoftHsm
            && self.attribute(key, AttributeType::EcParams)?.is_some_and(|curve| curve.is_empty()))
    }

    fn shared_secret(
        &mut self,
        key: ObjectHandle,
        point: &Point,
    ) -> Result<Result<Value, TokenError>, TokenError> {
        let mechanism = Mechanism::Ecdh1Derive(Ecdh1DeriveParams::new(EcKdf::null(), point));
        let template = [
            Attribute::Class(ObjectClass::SECRET_KEY),
            Attribute::KeyType(KeyType::GENERIC_SECRET),
            Attribute::Token(false),
            Attribute::Sensitive(false),
            Attribute::Extractable(true),
            Attribute::ValueLen((SHARED_SECRET_BYTES as std::ffi::c_ulong).into()),
        ];
        let outcome =
            self.connection()?.call("C_DeriveKey", |session| session.derive_key(&mechanism, key, &template));
        let derived = match self.unless_lost(outcome)? {
            Ok(derived) => derived,
            Err(error) => return Ok(Err(inability(error))),
        };
        let secret = self.attribute(derived, AttributeType::Value)?.map(Value::new);
        // If destroying it fails, closing the session removes it.
        self.destroy_object(derived)?;
        let unreadable = TokenError::CannotDerive("the derived secret cannot be read".into());
        Ok(secret.filter(|secret| secret.len() == SHARED_SECRET_BYTES).ok_or(unreadable))
    }

    pub(super) fn shared_secrets(
        &mut self,
        point: &Point,
    ) -> Result<Vec<Result<Value, TokenError>>, TokenError> {
        if self.is_table_full()
            && let Some(secrets) = self.objects.link.as_ref().and_then(|link| link.agree(point))
        {
            return Ok(secrets.into_iter().map(Ok).collect());
        }
        let mut secrets = Vec::new();
        for key in self.private_keys()? {
            if !self.is_hollow(key)? {
                secrets.push(self.shared_secret(key, point)?);
            }
        }
        Ok(secrets)
    }

    pub(super) fn generate_key_pair(&mut self) -> Result<(), TokenError> {
        let slot = self.description.slot;
        let mechanisms =
            self.connection()?.module.call("C_GetMechanismList", |pkcs11| pkcs11.get_mechanism_list(slot))?;
        for (needed, name) in [
            (MechanismType::ECC_KEY_PAIR_GEN, "CKM_EC_KEY_PAIR_GEN"),
            (MechanismType::ECDH1_DERIVE, "CKM_ECDH1_DERIVE"),
        ] {
            if !mechanisms.contains(&needed) {
                return Err(TokenError::CannotDerive(format!("it lacks {name}")));
            }
        }
        for key in self.private_keys()? {
            if self.is_hollow(key)? {
                self.destroy_object(key)?;
            }
        }
        self.tidy_card()?;
        // Without the note, an interruption may cost two objects, and no more.
        self.objects.link.iter_mut().for_each(|link| _ = link.announce_key());
        self.divert_stray_write()?;
        let label = || Attribute::Label(label::KEY.into());
        let public = [Attribute::Token(true), Attribute::EcParams(P256.into()), label()];
        let private = [
            Attribute::Token(true),
            Attribute::Private(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
            Attribute::Derive(true),
            label(),
        ];
        let outcome = self.connection()?.call("C_GenerateKeyPair", |session| {
            session.generate_key_pair(&Mechanism::EccKeyPairGen, &public, &private)
        });
        let (public, private) = self.unless_lost(outcome)?.map_err(inability)?;
        self.objects.new_key = vec![private, public];
        Ok(())
    }

    pub(super) fn discard_new_key(&mut self) -> Result<(), TokenError> {
        for half in std::mem::take(&mut self.objects.new_key) {
            // On some tokens the public half goes with the private one. A key that stays serves the next set-up.
            self.destroy_object(half)
                .or_else(|error| if error.needs_reset() { Err(error) } else { Ok(false) })?;
        }
        Ok(())
    }
}

//! A logged-in token's objects, as the store sees them.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use cryptoki::{
    error::RvError,
    mechanism::{
        Mechanism, MechanismType,
        elliptic_curve::{EcKdf, Ecdh1DeriveParams},
    },
    object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle},
};
use hsm_proto::Value;

use super::{Profile, Token, library::CallError, softhsm::Files};
use crate::{
    error::TokenError,
    format::{header::Point, label},
    store::{Listing, Medium},
};

/// The DER of the curve's name, 1.2.840.10045.3.1.7.
const P256: [u8; 10] = [0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
const SHARED_SECRET_BYTES: usize = 32;
const APPLICATION: &[u8] = b"hsm-operator";
const HANDLES_A_CALL: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);
/// SoftHSM keeps about 800 bytes of each destroyed object until it is finalised, which we do after this many.
const SOFTHSM_DESTROYS: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct Objects {
    labelled: BTreeMap<String, Vec<ObjectHandle>>,
    /// Of every data object, labelled or not.
    handles: BTreeSet<u64>,
    others: usize,
    unidentified: usize,
    /// Since the module was initialised.
    destroyed: usize,
}

impl Token {
    /// The search is over when this returns: some tokens refuse a change during one.
    fn search(&self, template: &[Attribute]) -> Result<Vec<ObjectHandle>, TokenError> {
        Ok(self.connection()?.call("C_FindObjects", |session| {
            session.iter_objects_with_cache_size(template, HANDLES_A_CALL)?.collect()
        })?)
    }

    fn data_objects(&self) -> Result<Vec<ObjectHandle>, TokenError> {
        self.search(&[Attribute::Class(ObjectClass::DATA)])
    }

    fn keys(&self, class: ObjectClass) -> Result<Vec<ObjectHandle>, TokenError> {
        self.search(&[Attribute::Class(class), Attribute::Label(label::KEY.into())])
    }

    /// A failure is the object's own only if the token still answers.
    fn unless_lost<T>(&mut self, outcome: Result<T, CallError>) -> Result<Result<T, CallError>, TokenError> {
        use RvError::*;
        match outcome {
            Err(error)
                if matches!(
                    error.code(),
                    Some(
                        DeviceRemoved
                            | TokenNotPresent
                            | SessionClosed
                            | SessionHandleInvalid
                            | UserNotLoggedIn
                    )
                ) =>
            {
                Err(error.into())
            }
            Err(error) => self.check_alive().map(|()| Err(error)),
            Ok(value) => Ok(Ok(value)),
        }
    }

    fn attribute(
        &mut self,
        object: ObjectHandle,
        wanted: AttributeType,
    ) -> Result<Option<Vec<u8>>, TokenError> {
        let outcome = self
            .connection()?
            .call("C_GetAttributeValue", |session| session.get_attributes(object, &[wanted]));
        Ok(match self.unless_lost(outcome)?.ok().and_then(|mut attributes| attributes.pop()) {
            Some(
                Attribute::Label(bytes)
                | Attribute::Value(bytes)
                | Attribute::Application(bytes)
                | Attribute::EcParams(bytes),
            ) => Some(bytes),
            _ => None,
        })
    }

    pub(super) fn list(&mut self) -> Result<(), TokenError> {
        let data = self.data_objects()?;
        let others = self.search(&[])?.len().saturating_sub(data.len());
        let mut objects = Objects {
            handles: data.iter().map(ObjectHandle::handle).collect(),
            others,
            ..Objects::default()
        };
        for object in data {
            let label = self.attribute(object, AttributeType::Label)?;
            objects.unidentified += usize::from(label.is_none());
            match label.filter(|label| !label.is_empty()).and_then(|label| String::from_utf8(label).ok()) {
                Some(label) => objects.labelled.entry(label).or_default().push(object),
                None => objects.others += 1,
            }
        }
        self.objects = objects;
        Ok(())
    }

    fn labelled(&self, label: &str) -> Vec<ObjectHandle> {
        self.objects.labelled.get(label).cloned().unwrap_or_default()
    }

    fn destroy_object(&mut self, object: ObjectHandle) -> Result<bool, TokenError> {
        let outcome = self.connection()?.call("C_DestroyObject", |session| session.destroy_object(object));
        self.objects.destroyed += 1;
        self.files.iter_mut().for_each(Files::note_own_change);
        Ok(self.unless_lost(outcome)?.is_ok())
    }

    fn shared_secret(
        &mut self,
        key: ObjectHandle,
        point: &Point,
    ) -> Result<Result<Value, TokenError>, TokenError> {
        // SoftHSM stores a new key's label before its curve and value, and crashes on a key without them.
        if self.description.family == Profile::SoftHsm
            && self.attribute(key, AttributeType::EcParams)?.is_some_and(|curve| curve.is_empty())
        {
            return Ok(Err(TokenError::Call { function: "reading the key", code: "no curve".into() }));
        }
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
            Err(error) => return Ok(Err(error.into())),
        };
        let secret = self.attribute(derived, AttributeType::Value)?.map(Value::new);
        // If destroying it fails, closing the session removes it.
        self.destroy_object(derived)?;
        let unreadable = TokenError::Call { function: "reading the derived secret", code: "no value".into() };
        Ok(secret.filter(|secret| secret.len() == SHARED_SECRET_BYTES).ok_or(unreadable))
    }
}

impl Medium for Token {
    fn listing(&self) -> Listing {
        let Objects { labelled, others, unidentified, .. } = &self.objects;
        Listing {
            labels: labelled.keys().cloned().collect(),
            other_objects: *others,
            unidentified: *unidentified,
        }
    }

    fn read(&mut self, label: &str) -> Result<Vec<Option<Value>>, TokenError> {
        self.labelled(label)
            .into_iter()
            .map(|object| Ok(self.attribute(object, AttributeType::Value)?.map(Value::new)))
            .collect()
    }

    fn has_application(&mut self, label: &str, application: &[u8]) -> Result<bool, TokenError> {
        for object in self.labelled(label) {
            // OpenSC copies the label where there is no application, and it read the Go operator's
            // on to the next NUL, so bytes may follow that.
            let own =
                self.attribute(object, AttributeType::Application)?.filter(|own| own != label.as_bytes());
            let is_opensc = self.description.profile.is_opensc();
            if !own.is_some_and(|own| own == application || (is_opensc && own.starts_with(application))) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn create(&mut self, label: &str, value: &Value) -> Result<(), TokenError> {
        let mut template =
            vec![Attribute::Class(ObjectClass::DATA), Attribute::Token(true), Attribute::Label(label.into())];
        if self.description.profile.takes_private_attribute() {
            template.push(Attribute::Private(true));
        }
        // OpenSC reads this attribute up to a NUL, whatever length it is given.
        let mut application = [APPLICATION, b"\0"].concat();
        application.truncate(APPLICATION.len());
        template.extend([Attribute::Application(application), Attribute::Value(value.expose().to_vec())]);
        let outcome = self.connection()?.call("C_CreateObject", |session| session.create_object(&template));
        self.files.iter_mut().for_each(Files::note_own_change);
        if let Some(Attribute::Value(copy)) = template.pop() {
            drop(Value::new(copy));
        }
        match self.unless_lost(outcome)? {
            // OpenSC's answer past its limit: the object is on the card, and cannot be seen.
            Ok(object) if object.handle() == 0 => Err(TokenError::OutOfMemory),
            Ok(object) => {
                self.objects.labelled.entry(label.into()).or_default().push(object);
                self.objects.handles.insert(object.handle());
                Ok(())
            }
            Err(error) if error.code() == Some(RvError::TemplateInconsistent) => {
                Err(TokenError::NoDataObjects)
            }
            Err(error) => Err(error.refusal()),
        }
    }

    fn destroy(&mut self, label: &str) -> Result<bool, TokenError> {
        let mut remaining = Vec::new();
        for object in self.labelled(label) {
            match self.destroy_object(object)? {
                true => _ = self.objects.handles.remove(&object.handle()),
                false => remaining.push(object),
            }
        }
        let is_gone = remaining.is_empty();
        if is_gone {
            self.objects.labelled.remove(label)
        } else {
            self.objects.labelled.insert(label.into(), remaining)
        };
        Ok(is_gone)
    }

    fn settle(&mut self) -> Result<Option<Listing>, TokenError> {
        self.flush()?;
        let is_cluttered = self.files.is_some() && self.objects.destroyed >= SOFTHSM_DESTROYS;
        if !self.description.profile.caches() && !is_cluttered {
            return Ok(None);
        }
        self.log_in_again().map(|()| Some(self.listing()))
    }

    fn reconnect(&mut self) -> Result<(), TokenError> {
        self.log_in_again()
    }

    fn probe(&mut self) -> Result<(), TokenError> {
        self.files.iter_mut().for_each(Files::note_search);
        let present: BTreeSet<_> = self.data_objects()?.iter().map(ObjectHandle::handle).collect();
        self.check_alive()?;
        self.check_same_files()?;
        if present != self.objects.handles {
            return Err(TokenError::Changed);
        }
        self.files.iter_mut().for_each(Files::note_as_known);
        Ok(())
    }

    /// For a search, SoftHSM opens the file of every object.
    fn probe_for_write(&mut self) -> Result<(), TokenError> {
        if !self.files.as_mut().is_some_and(Files::are_as_known) {
            return self.probe();
        }
        self.check_alive()?;
        self.check_same_files()
    }

    fn generate_key(&mut self) -> Result<(), TokenError> {
        let mechanisms = self
            .connection()?
            .module
            .call("C_GetMechanismList", |pkcs11| pkcs11.get_mechanism_list(self.description.slot))?;
        for (needed, name) in [
            (MechanismType::ECC_KEY_PAIR_GEN, "CKM_EC_KEY_PAIR_GEN"),
            (MechanismType::ECDH1_DERIVE, "CKM_ECDH1_DERIVE"),
        ] {
            if !mechanisms.contains(&needed) {
                return Err(TokenError::CannotDerive(format!("it lacks {name}")));
            }
        }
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
        match self.unless_lost(outcome)?.map_err(CallError::refusal) {
            Ok(_) => Ok(()),
            Err(TokenError::Refused { function, code }) => {
                Err(TokenError::CannotDerive(format!("{function} failed with {code}")))
            }
            Err(error) => Err(error),
        }
    }

    fn agree(&mut self, point: &Point) -> Result<Vec<Result<Value, TokenError>>, TokenError> {
        self.keys(ObjectClass::PRIVATE_KEY)?.into_iter().map(|key| self.shared_secret(key, point)).collect()
    }

    fn destroy_keys(&mut self) -> Result<(), TokenError> {
        // On some tokens the public half goes with the private one, so it is looked for afterwards.
        for class in [ObjectClass::PRIVATE_KEY, ObjectClass::PUBLIC_KEY] {
            for key in self.keys(class)? {
                self.destroy_object(key)?;
            }
        }
        Ok(())
    }
}

//! A logged-in token's objects, as the store sees them.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use cryptoki::{
    error::RvError,
    object::{Attribute, AttributeType, ObjectClass, ObjectHandle},
};
use hsm_proto::Value;

use super::{Profile, Token, library::CallError, opensc::Link, softhsm::Files};
use crate::{
    error::TokenError,
    format::{header::Point, label},
    store::{KeyHolder, Listing, Pages},
};

const APPLICATION: &[u8] = b"hsm-operator";
const HANDLES_A_CALL: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);
/// SoftHSM keeps about 800 bytes of each destroyed object until it is finalised, which we do after this many.
const DESTROYS_A_LIFE: usize = 16_384;
/// The other classes that take room. Mechanisms and profiles, which some modules list as objects, take none.
const STORED: [(ObjectClass, &str); 4] = [
    (ObjectClass::PRIVATE_KEY, "private key"),
    (ObjectClass::PUBLIC_KEY, "public key"),
    (ObjectClass::SECRET_KEY, "secret key"),
    (ObjectClass::CERTIFICATE, "certificate"),
];

#[derive(Default)]
pub(super) struct Objects {
    pub labelled: BTreeMap<String, Vec<ObjectHandle>>,
    /// Of every data object, labelled or not.
    handles: BTreeSet<u64>,
    /// All of the listing but its labels.
    pub rest: Listing,
    /// Since the module was initialised.
    destroyed: usize,
    /// The halves of a key pair that this life of the module has generated.
    pub new_key: Vec<ObjectHandle>,
    pub link: Option<Link>,
    /// OpenSC still lists something that the link has removed.
    pub is_stale: bool,
}

impl Token {
    /// The search is over when this returns: some tokens refuse a change during one.
    pub(super) fn search(&self, template: &[Attribute]) -> Result<Vec<ObjectHandle>, TokenError> {
        let found = self.connection()?.call("C_FindObjects", |session| {
            session.iter_objects_with_cache_size(template, HANDLES_A_CALL)?.collect()
        });
        found.map_err(|error| self.explain(error))
    }

    fn data_objects(&self) -> Result<Vec<ObjectHandle>, TokenError> {
        self.search(&[Attribute::Class(ObjectClass::DATA)])
    }

    /// A failure is the object's own only if the token still answers, and we have the right to the call.
    pub(super) fn unless_lost<T>(
        &mut self,
        outcome: Result<T, CallError>,
    ) -> Result<Result<T, CallError>, TokenError> {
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
            Err(error) if error.code() == Some(FunctionRejected) => Err(self.explain(error)),
            Err(error) => self.check_alive().map(|()| Err(error)),
            Ok(value) => Ok(Ok(value)),
        }
    }

    pub(super) fn attribute(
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

    fn label_of(&mut self, object: ObjectHandle) -> Result<Option<String>, TokenError> {
        Ok(self
            .attribute(object, AttributeType::Label)?
            .map(|label| String::from_utf8(label).unwrap_or_default()))
    }

    /// What to call an object that is no data object; `None` if it takes no room.
    fn kind_of(&mut self, object: ObjectHandle) -> Result<Option<&'static str>, TokenError> {
        let outcome = self
            .connection()?
            .call("C_GetAttributeValue", |session| session.get_attributes(object, &[AttributeType::Class]));
        Ok(match self.unless_lost(outcome)?.as_deref() {
            Ok([Attribute::Class(class)]) => {
                STORED.iter().find(|(own, _)| own == class).map(|(_, name)| *name)
            }
            _ => None,
        })
    }

    pub(super) fn list(&mut self) -> Result<(), TokenError> {
        let data = self.data_objects()?;
        let mut objects =
            Objects { handles: data.iter().map(ObjectHandle::handle).collect(), ..Objects::default() };
        for object in self.search(&[])? {
            if !objects.handles.contains(&object.handle())
                && let Some(kind) = self.kind_of(object)?
            {
                objects.rest.other_objects += 1;
                let label = self.label_of(object)?.filter(|label| label != label::KEY);
                objects.rest.strangers.extend(label.map(|label| format!("{kind} {label:?}")));
            }
        }
        // The Go operator could not write to a YubiHSM, so whatever else is there belongs to other applications.
        let has_old_layout = self.description.family != Profile::YubiHsm;
        for object in data {
            let label = self.label_of(object)?;
            objects.rest.unidentified += usize::from(label.is_none());
            match label
                .filter(|label| label.starts_with(label::PREFIX) || (has_old_layout && !label.is_empty()))
            {
                Some(label) => objects.labelled.entry(label).or_default().push(object),
                None => objects.rest.other_objects += 1,
            }
        }
        self.objects = objects;
        self.open_link()
    }

    fn labelled(&self, label: &str) -> Vec<ObjectHandle> {
        self.objects.labelled.get(label).cloned().unwrap_or_default()
    }

    pub(super) fn destroy_object(&mut self, object: ObjectHandle) -> Result<bool, TokenError> {
        let outcome = self.connection()?.call("C_DestroyObject", |session| session.destroy_object(object));
        self.objects.destroyed += 1;
        self.files.iter_mut().for_each(Files::note_own_change);
        Ok(self.unless_lost(outcome)?.is_ok())
    }
}

impl Pages for Token {
    fn listing(&self) -> Listing {
        Listing { labels: self.objects.labelled.keys().cloned().collect(), ..self.objects.rest.clone() }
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
        self.tidy_card()?;
        self.divert_stray_write()?;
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
            Err(error)
                if matches!(
                    error.code(),
                    Some(RvError::TemplateInconsistent | RvError::AttributeValueInvalid)
                ) =>
            {
                Err(TokenError::NoDataObjects(error.code_name()))
            }
            Err(error) => Err(error.refusal()),
        }
    }

    fn destroy(&mut self, label: &str) -> Result<bool, TokenError> {
        if let Some(link) = &mut self.objects.link {
            link.note_own_use();
            // OpenSC deletes by a file's number, whatever has been put there since it looked.
            if !link.is_in_place(label) {
                return self.check_alive().and(Err(TokenError::Changed));
            }
        }
        let mut remaining = Vec::new();
        for object in self.labelled(label) {
            match self.destroy_object(object)? {
                true => _ = self.objects.handles.remove(&object.handle()),
                false => remaining.push(object),
            }
        }
        if !remaining.is_empty() {
            self.objects.labelled.insert(label.into(), remaining);
            return self.clear_leftover(label);
        }
        self.objects.labelled.remove(label);
        self.objects.link.iter_mut().for_each(|link| link.note_destroyed(label));
        Ok(true)
    }

    fn clear_leftover(&mut self, label: &str) -> Result<bool, TokenError> {
        let Some(link) = &mut self.objects.link else { return Ok(false) };
        link.note_own_use();
        if link.clear_leftover(label).is_none() {
            return self.check_alive().map(|()| false);
        }
        self.objects.labelled.remove(label);
        self.objects.is_stale = true;
        Ok(true)
    }

    fn settle(&mut self, created: &[(String, Value)]) -> Result<Option<Listing>, TokenError> {
        self.flush()?;
        let is_verified = match &mut self.objects.link {
            Some(link) => link.has_gained(created) == Some(true),
            None => !self.description.profile.caches() && !self.description.family.is_opensc(),
        };
        if is_verified && self.objects.destroyed < DESTROYS_A_LIFE {
            return Ok(None);
        }
        self.log_in_again().map(|()| Some(self.listing()))
    }

    fn pause(&mut self) {
        self.objects.link.iter_mut().for_each(Link::place_bookmark);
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
        if self.files.as_mut().is_some_and(Files::are_as_known) {
            return self.check_alive().and_then(|()| self.check_same_files());
        }
        self.probe()?;
        if self.objects.link.as_ref().is_none_or(Link::is_undisturbed) { Ok(()) } else { self.refresh() }
    }
}

impl KeyHolder for Token {
    fn generate_key(&mut self) -> Result<(), TokenError> {
        self.generate_key_pair()
    }

    fn agree(&mut self, point: &Point) -> Result<Vec<Result<Value, TokenError>>, TokenError> {
        self.shared_secrets(point)
    }

    fn discard_key(&mut self) -> Result<(), TokenError> {
        self.discard_new_key()
    }
}

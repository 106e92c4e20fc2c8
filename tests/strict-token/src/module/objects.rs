//! Data objects: the module's memory of them, and the ways in which it parts from the card.

use cryptoki_sys::*;

use super::softhsm::{self, Template};
use super::{Module, Outcome};
use crate::card::{Card, Descriptor};
use crate::counts::WRITES;
use crate::{Effect, Profile};

/// Handles of card objects start here, above all of SoftHSM's.
pub const FIRST_HANDLE: CK_OBJECT_HANDLE = 1 << 30;

const DATA_CLASS: &[u8] = &CKO_DATA.to_ne_bytes();

/// A handle knows only a card file's number, so it can come to mean another object.
pub struct Cached {
    number: usize,
    descriptor: Descriptor,
    value: Option<Vec<u8>>,
}

impl Cached {
    /// Every attribute but the value.
    fn attribute(&self, kind: CK_ATTRIBUTE_TYPE) -> Option<&[u8]> {
        match kind {
            CKA_CLASS => Some(DATA_CLASS),
            CKA_TOKEN | CKA_MODIFIABLE => Some(&[CK_TRUE]),
            CKA_PRIVATE => Some(if self.descriptor.private { &[CK_TRUE] } else { &[CK_FALSE] }),
            CKA_LABEL => Some(&self.descriptor.label),
            CKA_APPLICATION => Some(&self.descriptor.application),
            _ => None,
        }
    }
}

fn field<'a>(template: &Template<'a>, kind: CK_ATTRIBUTE_TYPE) -> Option<&'a [u8]> {
    template.iter().find(|(found, _)| *found == kind).map(|(_, value)| *value)
}

fn is_set(template: &Template, kind: CK_ATTRIBUTE_TYPE) -> bool {
    field(template, kind).is_some_and(|value| value != [CK_FALSE])
}

impl Module {
    /// OpenSC does this once, when it detects the card.
    pub(super) fn load_objects(&mut self) -> Outcome {
        let listed = Card(&self.directory).list().into_iter();
        self.token()?.objects =
            listed.map(|(number, descriptor)| Some(Cached { number, descriptor, value: None })).collect();
        Ok(())
    }

    fn cached(&mut self, handle: CK_OBJECT_HANDLE) -> Outcome<&mut Cached> {
        let slot = self.token()?.objects.get_mut((handle - FIRST_HANDLE) as usize);
        slot.and_then(Option::as_mut).ok_or(CKR_OBJECT_HANDLE_INVALID)
    }

    fn keys(session: CK_SESSION_HANDLE) -> Outcome<usize> {
        Ok(softhsm::find(session, &[(CKA_TOKEN, &[CK_TRUE])])?.len())
    }

    pub(super) fn may_mutate(&mut self, session: CK_SESSION_HANDLE) -> Outcome {
        self.reach_card()?;
        if self.token()?.searches.contains_key(&session) { Err(CKR_OPERATION_ACTIVE) } else { Ok(()) }
    }

    fn may_write_card(&self, session: CK_SESSION_HANDLE) -> Outcome {
        match softhsm::session_info(session)?.state {
            CKS_RW_USER_FUNCTIONS => Ok(()),
            CKS_RO_USER_FUNCTIONS | CKS_RO_PUBLIC_SESSION => Err(CKR_SESSION_READ_ONLY),
            _ => Err(CKR_USER_NOT_LOGGED_IN),
        }
    }

    fn describe(template: &Template) -> Descriptor {
        let text = |kind| field(template, kind).unwrap_or_default();
        // OpenSC reads this one up to a NUL, and on through whatever follows a buffer that has none.
        let application = [text(CKA_APPLICATION), b"\x7f?"].concat();
        let application = application.split(|byte| *byte == 0).next().unwrap_or_default().into();
        Descriptor { label: text(CKA_LABEL).into(), application, private: is_set(template, CKA_PRIVATE) }
    }

    pub(super) fn create(
        &mut self,
        session: CK_SESSION_HANDLE,
        template: &Template,
    ) -> Outcome<CK_OBJECT_HANDLE> {
        self.may_mutate(session)?;
        let login_lost = self.login_lost(session)?;
        if !is_set(template, CKA_TOKEN) {
            return softhsm::create(session, template);
        }
        self.count(WRITES, 1);
        let dropped = self.faults.drop_writes || self.effect == Some(Effect::DropWrite);
        if self.profile == Profile::Plain || field(template, CKA_CLASS) != Some(DATA_CLASS) {
            return self.create_in_softhsm(session, template, dropped);
        }
        self.may_write_card(session)?;
        let descriptor = Self::describe(template);
        let value = field(template, CKA_VALUE).unwrap_or_default();

        let (limits, keys, directory) = (self.limits, Self::keys(session)?, self.directory.clone());
        let card = Card(&directory);
        let numbers = card.numbers();
        let number = Card::free_number(&numbers);
        let full = numbers.len() + keys >= limits.objects
            || card.bytes_used(&numbers) + value.len() + descriptor.label.len() > limits.total_bytes;
        if !(dropped || login_lost || full) {
            card.write_value(number, value).map_err(|_| CKR_DEVICE_ERROR)?;
            self.midway()?;
            card.write_descriptor(number, &descriptor).map_err(|_| CKR_DEVICE_ERROR)?;
        }
        let objects = &mut self.token()?.objects;
        objects.push(Some(Cached { number, descriptor, value: Some(value.to_vec()) }));
        Ok(FIRST_HANDLE + objects.len() as CK_OBJECT_HANDLE - 1)
    }

    fn create_in_softhsm(
        &mut self,
        session: CK_SESSION_HANDLE,
        template: &Template,
        dropped: bool,
    ) -> Outcome<CK_OBJECT_HANDLE> {
        if matches!(self.effect, Some(Effect::KillMidway | Effect::RemoveMidway)) {
            // SoftHSM writes attribute by attribute, so a kill can leave an object with no label and no value.
            softhsm::create(session, &[(CKA_CLASS, DATA_CLASS), (CKA_TOKEN, &[CK_TRUE])])?;
            self.midway()?;
        }
        let kept: Vec<_> =
            template.iter().copied().filter(|(kind, _)| !(dropped && *kind == CKA_TOKEN)).collect();
        softhsm::create(session, &kept)
    }

    pub(super) fn destroy(&mut self, session: CK_SESSION_HANDLE, handle: CK_OBJECT_HANDLE) -> Outcome {
        self.may_mutate(session)?;
        self.reach_card_as_user(session)?;
        if handle < FIRST_HANDLE {
            self.count(WRITES, softhsm::is_token_object(session, handle).into());
            return softhsm::destroy(session, handle);
        }
        self.may_write_card(session)?;
        self.count(WRITES, 1);
        let (number, directory) = (self.cached(handle)?.number, self.directory.clone());
        let card = Card(&directory);
        card.delete_value(number).map_err(|_| CKR_GENERAL_ERROR)?;
        self.midway()?;
        card.delete_descriptor(number).map_err(|_| CKR_OBJECT_HANDLE_INVALID)?;
        self.token()?.objects[(handle - FIRST_HANDLE) as usize] = None;
        Ok(())
    }

    /// `None` for an attribute that data objects do not have.
    pub(super) fn attribute(
        &mut self,
        session: CK_SESSION_HANDLE,
        handle: CK_OBJECT_HANDLE,
        kind: CK_ATTRIBUTE_TYPE,
    ) -> Outcome<Option<Vec<u8>>> {
        if kind != CKA_VALUE {
            return Ok(self.cached(handle)?.attribute(kind).map(<[u8]>::to_vec));
        }
        self.reach_card()?;
        let login_lost = self.login_lost(session)?;
        let protected = self.cached(handle)?.descriptor.private;
        if protected && !self.logged_in(session)? {
            return Err(CKR_USER_NOT_LOGGED_IN);
        }
        if let Some(value) = &self.cached(handle)?.value {
            return Ok(Some(value.clone()));
        }
        if login_lost && protected {
            return Err(CKR_USER_NOT_LOGGED_IN);
        }
        let number = self.cached(handle)?.number;
        let value = Card(&self.directory).value(number).ok().filter(|value| !value.is_empty());
        let value = value.ok_or(CKR_GENERAL_ERROR)?;
        self.cached(handle)?.value = Some(value.clone());
        Ok(Some(value))
    }

    pub(super) fn change(
        &mut self,
        session: CK_SESSION_HANDLE,
        handle: CK_OBJECT_HANDLE,
        changes: &Template,
    ) -> Outcome {
        self.may_mutate(session)?;
        self.reach_card_as_user(session)?;
        self.count(WRITES, 1);
        if handle < FIRST_HANDLE {
            softhsm::set_attributes(session, handle, changes)
        } else {
            Err(CKR_FUNCTION_NOT_SUPPORTED)
        }
    }

    pub(super) fn start_search(&mut self, session: CK_SESSION_HANDLE, template: &Template) -> Outcome {
        self.reach_memory()?;
        if self.token()?.searches.contains_key(&session) {
            return Err(CKR_OPERATION_ACTIVE);
        }
        self.login_lost(session)?;
        let mut found = softhsm::find(session, template)?;
        if self.profile != Profile::Plain {
            found.retain(|_| field(template, CKA_CLASS) != Some(DATA_CLASS));
            let logged_in = self.logged_in(session)?;
            let matches = |object: &Cached| {
                (logged_in || !object.descriptor.private)
                    && template.iter().all(|(kind, wanted)| object.attribute(*kind) == Some(wanted))
            };
            let objects = (FIRST_HANDLE..).zip(&self.token()?.objects);
            let visible = objects.filter_map(|(handle, slot)| Some((handle, slot.as_ref()?)));
            found.extend(visible.filter(|(_, object)| matches(object)).map(|(handle, _)| handle));
        }
        self.token()?.searches.insert(session, found);
        Ok(())
    }

    pub(super) fn continue_search(
        &mut self,
        session: CK_SESSION_HANDLE,
        most: usize,
    ) -> Outcome<Vec<CK_OBJECT_HANDLE>> {
        self.reach_memory()?;
        let left = self.token()?.searches.get_mut(&session).ok_or(CKR_OPERATION_NOT_INITIALIZED)?;
        Ok(left.drain(..most.min(left.len())).collect())
    }

    pub(super) fn end_search(&mut self, session: CK_SESSION_HANDLE) -> Outcome {
        self.token()?.searches.remove(&session).map(drop).ok_or(CKR_OPERATION_NOT_INITIALIZED)
    }
}

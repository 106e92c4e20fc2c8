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
            CKA_OBJECT_ID => Some(&self.descriptor.object_id),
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

fn cut(bytes: &[u8], limit: usize) -> Vec<u8> {
    bytes[..bytes.len().min(limit)].to_vec()
}

fn is_oid_body(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(|last| *last < 0x80) && bytes.iter().filter(|byte| **byte < 0x80).count() < 16
}

impl Module {
    /// Brings the list in memory up to date, keeping the handles of objects that are still there.
    pub(super) fn load_objects(&mut self) -> Outcome<usize> {
        let listed = Card(&self.directory).list();
        let objects = &mut self.token()?.objects;
        let same = |known: &Cached, (number, descriptor): &(usize, Descriptor)| {
            known.number == *number && known.descriptor.label == descriptor.label
        };
        for slot in objects.iter_mut() {
            slot.take_if(|known| !listed.iter().any(|stored| same(known, stored)));
        }
        let known = objects.len();
        for stored in listed {
            if !objects[..known].iter().flatten().any(|known| same(known, &stored)) {
                objects.push(Some(Cached { number: stored.0, descriptor: stored.1, value: None }));
            }
        }
        Ok(objects.len() - known)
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

    fn describe(&self, template: &Template) -> Outcome<Descriptor> {
        let label = cut(field(template, CKA_LABEL).unwrap_or_default(), self.limits.label_bytes);
        let private = is_set(template, CKA_PRIVATE);
        if self.profile == Profile::YubiHsm {
            let value = field(template, CKA_VALUE).unwrap_or_default();
            return match field(template, CKA_MODIFIABLE) {
                Some(_) => Err(CKR_ATTRIBUTE_TYPE_INVALID),
                None if private || value.is_empty() => Err(CKR_ATTRIBUTE_VALUE_INVALID),
                None => {
                    Ok(Descriptor { label, application: b"Opaque object".into(), ..Descriptor::default() })
                }
            };
        }
        let object_id = field(template, CKA_OBJECT_ID);
        if object_id.is_some_and(|id| !is_oid_body(id)) {
            return Err(CKR_ATTRIBUTE_VALUE_INVALID);
        }
        let application = match field(template, CKA_APPLICATION) {
            None => label.clone(),
            Some(text) => match text.iter().position(|byte| *byte == 0) {
                Some(end) => cut(text, end),
                // OpenSC reads on to the next NUL, through whatever follows the buffer.
                None => [text, b"\x7f?"].concat(),
            },
        };
        Ok(Descriptor { label, application, object_id: object_id.unwrap_or_default().into(), private })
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
        let descriptor = self.describe(template)?;
        let value = field(template, CKA_VALUE).unwrap_or_default();
        self.exchange(8 + if self.profile == Profile::Pico023 { value.len() / 1215 } else { 0 }, 1);

        let (limits, keys, directory) = (self.limits, Self::keys(session)?, self.directory.clone());
        let card = Card(&directory);
        let numbers = card.numbers();
        let number = Card::free_number(&numbers);
        let full = numbers.len() + keys >= limits.stored_objects
            || card.bytes_used(&numbers) + value.len() + descriptor.label.len() > limits.total_bytes;
        if !self.profile.hides_write_errors() {
            if login_lost {
                return Err(CKR_USER_NOT_LOGGED_IN);
            } else if full {
                return Err(CKR_DEVICE_MEMORY);
            } else if value.len() > limits.value_bytes {
                return Err(CKR_DATA_LEN_RANGE);
            }
        }
        if !(dropped || login_lost || full) {
            card.write_value(number, &cut(value, limits.value_bytes)).map_err(|_| CKR_DEVICE_ERROR)?;
            if self.profile.is_opensc() {
                self.midway()?;
            }
            card.write_descriptor(number, &descriptor).map_err(|_| CKR_DEVICE_ERROR)?;
        }
        let opensc = self.profile.is_opensc();
        let objects = &mut self.token()?.objects;
        if opensc && objects.iter().flatten().count() + keys + 1 >= limits.visible_objects {
            return Ok(CK_INVALID_HANDLE);
        }
        objects.push(Some(Cached { number, descriptor, value: opensc.then(|| value.to_vec()) }));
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
        self.exchange(3, 1);
        let (number, directory) = (self.cached(handle)?.number, self.directory.clone());
        let card = Card(&directory);
        if self.profile.is_opensc() {
            let empty = self.profile.is_pico() && card.value(number).is_ok_and(|value| value.is_empty());
            if empty && self.cached(handle)?.value.is_none() {
                return Err(CKR_GENERAL_ERROR);
            }
            card.delete_value(number).map_err(|_| CKR_GENERAL_ERROR)?;
            self.midway()?;
        }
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
        let protected = self.cached(handle)?.descriptor.private || self.profile == Profile::YubiHsm;
        if protected && !self.logged_in(session)? {
            return Err(CKR_USER_NOT_LOGGED_IN);
        }
        if let Some(value) = &self.cached(handle)?.value {
            return Ok(Some(value.clone()));
        }
        if login_lost && protected {
            return Err(if self.profile == Profile::Pico023 {
                CKR_GENERAL_ERROR
            } else {
                CKR_USER_NOT_LOGGED_IN
            });
        }
        self.exchange(2, 1);
        let number = self.cached(handle)?.number;
        let value = Card(&self.directory).value(number).ok().filter(|value| !value.is_empty());
        let value = value.ok_or(CKR_GENERAL_ERROR)?;
        if self.profile.is_opensc() {
            self.cached(handle)?.value = Some(value.clone());
        }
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
            return softhsm::set_attributes(session, handle, changes);
        }
        self.may_write_card(session)?;
        let (opensc, label_bytes, directory) =
            (self.profile.is_opensc(), self.limits.label_bytes, self.directory.clone());
        self.exchange(3, 2);
        let object = self.cached(handle)?;
        for (kind, value) in changes {
            match *kind {
                CKA_LABEL if !opensc && value.len() == object.descriptor.label.len() => {}
                CKA_LABEL => {
                    object.descriptor.label = cut(value, label_bytes);
                    let card = Card(&directory);
                    card.write_descriptor(object.number, &object.descriptor).map_err(|_| CKR_DEVICE_ERROR)?;
                }
                CKA_VALUE if opensc => {
                    object.value = Some(value.to_vec());
                    return Err(CKR_DATA_INVALID);
                }
                _ => return Err(CKR_FUNCTION_NOT_SUPPORTED),
            }
        }
        Ok(())
    }

    pub(super) fn start_search(&mut self, session: CK_SESSION_HANDLE, template: &Template) -> Outcome {
        self.reach_memory()?;
        if self.token()?.searches.contains_key(&session) {
            return Err(CKR_OPERATION_ACTIVE);
        }
        self.login_lost(session)?;
        let mut found = softhsm::find(session, template)?;
        if self.profile != Profile::Plain {
            let keys = Self::keys(session)?;
            found.retain(|_| field(template, CKA_CLASS) != Some(DATA_CLASS));
            let yubihsm = self.profile == Profile::YubiHsm;
            if yubihsm {
                let new = self.load_objects()?;
                self.exchange(0, 1 + new);
            }
            let logged_in = self.logged_in(session)?;
            let matches = |object: &Cached| {
                (logged_in || !(yubihsm || object.descriptor.private))
                    && template.iter().all(|(kind, wanted)| match *kind {
                        CKA_APPLICATION if yubihsm => true,
                        _ => object.attribute(*kind) == Some(wanted),
                    })
            };
            let room = self.limits.visible_objects.saturating_sub(keys);
            let objects = (FIRST_HANDLE..).zip(&self.token()?.objects);
            let visible = objects.filter_map(|(handle, slot)| Some((handle, slot.as_ref()?))).take(room);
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

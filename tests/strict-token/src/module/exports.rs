//! The C boundary. Every pointer is trusted to meet the PKCS#11 contract of the function that receives it.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use cryptoki_sys::*;

use super::objects::FIRST_HANDLE;
use super::softhsm::{self, forward};
use super::{Outcome, enter};
use crate::Call;
use crate::counts::WRITES;

pub fn die() -> ! {
    unsafe extern "C" {
        safe fn raise(signal: i32) -> i32;
    }
    const SIGKILL: i32 = 9;
    raise(SIGKILL);
    std::process::abort()
}

unsafe fn slice<'a, T>(start: *const T, length: CK_ULONG) -> &'a [T] {
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length as usize) } }
}

unsafe fn template<'a>(start: *const CK_ATTRIBUTE, count: CK_ULONG) -> Vec<(CK_ATTRIBUTE_TYPE, &'a [u8])> {
    unsafe {
        slice(start, count)
            .iter()
            .map(|raw| (raw.type_, slice(raw.pValue.cast::<u8>(), raw.ulValueLen)))
            .collect()
    }
}

unsafe fn put<T>(target: *mut T, value: T) -> Outcome {
    *unsafe { target.as_mut() }.ok_or(CKR_ARGUMENTS_BAD)? = value;
    Ok(())
}

/// The two-call convention: a null buffer asks for the length.
unsafe fn put_list<T: Copy>(buffer: *mut T, length: *mut CK_ULONG, items: &[T]) -> Outcome {
    let length = unsafe { length.as_mut() }.ok_or(CKR_ARGUMENTS_BAD)?;
    let room = std::mem::replace(length, items.len() as CK_ULONG) as usize;
    if !buffer.is_null() {
        if room < items.len() {
            return Err(CKR_BUFFER_TOO_SMALL);
        }
        unsafe { buffer.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
    }
    Ok(())
}

unsafe fn mechanism_of(mechanism: *const CK_MECHANISM) -> Outcome<CK_MECHANISM_TYPE> {
    unsafe { mechanism.as_ref() }.map(|mechanism| mechanism.mechanism).ok_or(CKR_ARGUMENTS_BAD)
}

/// Defines each function behind the gate, and `intercept`, which puts them into a function list.
macro_rules! intercepted {
    ($($name:ident as $call:ident($module:pat $(, $argument:ident: $type:ty)*) $body:block)*) => {
        fn intercept(list: &mut CK_FUNCTION_LIST) {$(
            #[allow(non_snake_case, unused_unsafe)]
            unsafe extern "C" fn $name($($argument: $type),*) -> CK_RV {
                enter(Call::$call, |$module| unsafe { $body })
            }
            list.$name = Some($name);
        )*}
    };
}

type Session = CK_SESSION_HANDLE;
type Object = CK_OBJECT_HANDLE;
type Attributes = *mut CK_ATTRIBUTE;

intercepted! {
    C_Initialize as Initialize(module, arguments: *mut std::ffi::c_void) {
        forward!(C_Initialize(arguments))?;
        module.detect()
    }
    C_Finalize as Finalize(_, reserved: *mut std::ffi::c_void) {
        forward!(C_Finalize(reserved))
    }
    C_GetInfo as GetInfo(module, info: *mut CK_INFO) {
        forward!(C_GetInfo(info)).map(|()| module.describe_library(&mut *info))
    }
    C_GetSlotList as GetSlotList(module, _with_token: CK_BBOOL, slots: *mut CK_SLOT_ID, count: *mut CK_ULONG) {
        put_list(slots, count, &module.slots()?)
    }
    C_GetSlotInfo as GetSlotInfo(module, slot: CK_SLOT_ID, info: *mut CK_SLOT_INFO) {
        put(info, module.slot_info(slot)?)
    }
    C_GetTokenInfo as GetTokenInfo(module, slot: CK_SLOT_ID, info: *mut CK_TOKEN_INFO) {
        put(info, module.token_info(slot)?)
    }
    C_GetMechanismList as GetMechanismList(module, slot: CK_SLOT_ID, list: *mut CK_ULONG, count: *mut CK_ULONG) {
        let mut mechanisms = softhsm::mechanisms(module.softhsm_slot(slot)?)?;
        mechanisms.retain(|mechanism| module.offers(*mechanism).is_ok());
        put_list(list, count, &mechanisms)
    }
    C_GetMechanismInfo as GetMechanismInfo(module, slot: CK_SLOT_ID, kind: CK_ULONG, info: *mut CK_MECHANISM_INFO) {
        module.offers(kind)?;
        forward!(C_GetMechanismInfo(module.softhsm_slot(slot)?, kind, info))
    }
    C_InitToken as InitToken(module, slot: CK_SLOT_ID, pin: *mut u8, length: CK_ULONG, label: *mut u8) {
        module.init_token(slot, slice(pin, length), label.cast::<[u8; 32]>().as_ref().ok_or(CKR_ARGUMENTS_BAD)?)
    }
    C_InitPIN as InitPin(module, session: Session, pin: *mut u8, length: CK_ULONG) {
        module.init_pin(session, slice(pin, length))
    }
    C_SetPIN as SetPin(module, session: Session, old: *mut u8, old_length: CK_ULONG, new: *mut u8, length: CK_ULONG) {
        module.set_pin(session, slice(old, old_length), slice(new, length))
    }
    C_OpenSession as OpenSession(
        module, slot: CK_SLOT_ID, flags: CK_FLAGS, _context: *mut std::ffi::c_void, _notify: CK_NOTIFY,
        session: *mut Session
    ) {
        put(session, module.open_session(slot, flags)?)
    }
    C_CloseSession as CloseSession(module, session: Session) {
        module.close_session(session)
    }
    C_CloseAllSessions as CloseAllSessions(module, slot: CK_SLOT_ID) {
        module.close_all_sessions(module.softhsm_slot(slot)?)
    }
    C_GetSessionInfo as GetSessionInfo(module, session: Session, info: *mut CK_SESSION_INFO) {
        put(info, module.session_info(session)?)
    }
    C_Login as Login(module, session: Session, user: CK_USER_TYPE, pin: *mut u8, length: CK_ULONG) {
        module.login(session, user, slice(pin, length))
    }
    C_Logout as Logout(module, session: Session) {
        module.logout(session)
    }
    C_CreateObject as CreateObject(module, session: Session, start: Attributes, count: CK_ULONG, made: *mut Object) {
        put(made, module.create(session, &template(start, count))?)
    }
    C_DestroyObject as DestroyObject(module, session: Session, object: Object) {
        module.destroy(session, object)
    }
    C_GetAttributeValue as GetAttributeValue(
        module, session: Session, object: Object, start: Attributes, count: CK_ULONG
    ) {
        module.reach_memory()?;
        module.login_lost(session)?;
        if object < FIRST_HANDLE {
            return forward!(C_GetAttributeValue(session, object, start, count));
        }
        softhsm::session_info(session)?;
        let mut outcome = Ok(());
        for index in 0..count as usize {
            let wanted = &mut *start.add(index);
            let value = module.attribute(session, object, wanted.type_)?.ok_or(CKR_ATTRIBUTE_TYPE_INVALID);
            let copied = value.and_then(|value| put_list(wanted.pValue.cast(), &mut wanted.ulValueLen, &value));
            if copied.is_err() {
                wanted.ulValueLen = CK_UNAVAILABLE_INFORMATION;
                outcome = copied;
            }
        }
        outcome
    }
    C_SetAttributeValue as SetAttributeValue(
        module, session: Session, object: Object, start: Attributes, count: CK_ULONG
    ) {
        module.change(session, object, &template(start, count))
    }
    C_FindObjectsInit as FindObjectsInit(module, session: Session, start: Attributes, count: CK_ULONG) {
        module.start_search(session, &template(start, count))
    }
    C_FindObjects as FindObjects(module, session: Session, found: *mut Object, most: CK_ULONG, count: *mut CK_ULONG) {
        put(count, most)?;
        put_list(found, count, &module.continue_search(session, most as usize)?)
    }
    C_FindObjectsFinal as FindObjectsFinal(module, session: Session) {
        module.end_search(session)
    }
    C_GenerateKey as GenerateKey(
        module, session: Session, mechanism: *mut CK_MECHANISM, start: Attributes, count: CK_ULONG, key: *mut Object
    ) {
        if module.profile.is_card() {
            return Err(CKR_FUNCTION_NOT_SUPPORTED);
        }
        module.may_mutate(session)?;
        module.count(WRITES, 1);
        forward!(C_GenerateKey(session, mechanism, start, count, key))
    }
    C_GenerateKeyPair as GenerateKeyPair(
        module, session: Session, mechanism: *mut CK_MECHANISM, public: Attributes, public_count: CK_ULONG,
        private: Attributes, private_count: CK_ULONG, public_key: *mut Object, private_key: *mut Object
    ) {
        module.may_mutate(session)?;
        module.reach_card_as_user(session)?;
        module.offers(mechanism_of(mechanism)?)?;
        module.count(WRITES, 1);
        forward!(C_GenerateKeyPair(
            session, mechanism, public, public_count, private, private_count, public_key, private_key
        ))
    }
    C_DeriveKey as DeriveKey(
        module, session: Session, mechanism: *mut CK_MECHANISM, base: Object, start: Attributes, count: CK_ULONG,
        key: *mut Object
    ) {
        module.reach_card_as_user(session)?;
        module.offers(mechanism_of(mechanism)?)?;
        forward!(C_DeriveKey(session, mechanism, base, start, count, key))
    }
    C_GenerateRandom as GenerateRandom(module, session: Session, buffer: *mut u8, length: CK_ULONG) {
        module.reach_card()?;
        forward!(C_GenerateRandom(session, buffer, length))
    }
}

/// # Safety
/// `target` must be null or point to writable memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn C_GetFunctionList(target: *mut *mut CK_FUNCTION_LIST) -> CK_RV {
    static LIST: OnceLock<CK_FUNCTION_LIST> = OnceLock::new();
    let outcome = softhsm::functions().and_then(|wrapped| {
        let list = LIST.get_or_init(|| {
            let mut list = CK_FUNCTION_LIST { C_GetFunctionList: Some(C_GetFunctionList), ..*wrapped };
            intercept(&mut list);
            list
        });
        unsafe { put(target, std::ptr::from_ref(list).cast_mut()) }
    });
    outcome.err().unwrap_or(CKR_OK)
}

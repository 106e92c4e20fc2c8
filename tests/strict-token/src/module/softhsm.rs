//! Safe calls into the wrapped SoftHSM.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::OnceLock;

use cryptoki_sys::*;

use super::Outcome;

const LOCATIONS: [&str; 3] = [
    "/usr/lib/softhsm/libsofthsm2.so",
    "/usr/lib64/pkcs11/libsofthsm2.so",
    "/usr/local/lib/softhsm/libsofthsm2.so",
];

pub fn functions() -> Outcome<&'static CK_FUNCTION_LIST> {
    static FUNCTIONS: OnceLock<Option<CK_FUNCTION_LIST>> = OnceLock::new();
    // SAFETY: SoftHSM exports C_GetFunctionList with this signature, and the library is never unloaded.
    let load = || unsafe {
        let library = LOCATIONS.iter().find_map(|path| libloading::Library::new(*path).ok())?;
        let mut list: *mut CK_FUNCTION_LIST = null_mut();
        library
            .get::<unsafe extern "C" fn(*mut *mut CK_FUNCTION_LIST) -> CK_RV>(b"C_GetFunctionList")
            .ok()?(&mut list);
        std::mem::forget(library);
        list.as_ref().copied()
    };
    FUNCTIONS.get_or_init(load).as_ref().ok_or(CKR_GENERAL_ERROR)
}

/// Calls SoftHSM's function of this name. The arguments must meet that function's contract.
macro_rules! forward {
    ($name:ident($($argument:expr),*)) => {
        $crate::module::softhsm::functions().and_then(|list| {
            let function = list.$name.ok_or(CKR_FUNCTION_NOT_SUPPORTED)?;
            match unsafe { function($($argument),*) } {
                CKR_OK => Ok(()),
                code => Err(code),
            }
        })
    };
}
pub(super) use forward;

/// Initialised tokens come first.
pub fn slots() -> Outcome<Vec<CK_SLOT_ID>> {
    let mut count = 0;
    forward!(C_GetSlotList(CK_TRUE, null_mut(), &mut count))?;
    let mut slots = vec![0; count as usize];
    forward!(C_GetSlotList(CK_TRUE, slots.as_mut_ptr(), &mut count))?;
    Ok(slots)
}

pub fn token_info(slot: CK_SLOT_ID) -> Outcome<CK_TOKEN_INFO> {
    let mut info = CK_TOKEN_INFO::default();
    forward!(C_GetTokenInfo(slot, &mut info)).map(|()| info)
}

pub fn slot_info(slot: CK_SLOT_ID) -> Outcome<CK_SLOT_INFO> {
    let mut info = CK_SLOT_INFO::default();
    forward!(C_GetSlotInfo(slot, &mut info)).map(|()| info)
}

pub fn session_info(session: CK_SESSION_HANDLE) -> Outcome<CK_SESSION_INFO> {
    let mut info = CK_SESSION_INFO::default();
    forward!(C_GetSessionInfo(session, &mut info)).map(|()| info)
}

pub fn mechanisms(slot: CK_SLOT_ID) -> Outcome<Vec<CK_MECHANISM_TYPE>> {
    let mut count = 0;
    forward!(C_GetMechanismList(slot, null_mut(), &mut count))?;
    let mut mechanisms = vec![0; count as usize];
    forward!(C_GetMechanismList(slot, mechanisms.as_mut_ptr(), &mut count)).map(|()| mechanisms)
}

pub fn open_session(slot: CK_SLOT_ID, flags: CK_FLAGS) -> Outcome<CK_SESSION_HANDLE> {
    let mut session = 0;
    forward!(C_OpenSession(slot, flags, null_mut(), None, &mut session)).map(|()| session)
}

pub fn close_session(session: CK_SESSION_HANDLE) -> Outcome {
    forward!(C_CloseSession(session))
}

pub fn close_all_sessions(slot: CK_SLOT_ID) -> Outcome {
    forward!(C_CloseAllSessions(slot))
}

pub fn login(session: CK_SESSION_HANDLE, user: CK_USER_TYPE, pin: &[u8]) -> Outcome {
    forward!(C_Login(session, user, pin.as_ptr().cast_mut(), pin.len() as CK_ULONG))
}

pub fn logout(session: CK_SESSION_HANDLE) -> Outcome {
    forward!(C_Logout(session))
}

pub fn init_token(slot: CK_SLOT_ID, so_pin: &[u8], label: &[u8; 32]) -> Outcome {
    forward!(C_InitToken(
        slot,
        so_pin.as_ptr().cast_mut(),
        so_pin.len() as CK_ULONG,
        label.as_ptr().cast_mut()
    ))
}

pub fn init_pin(session: CK_SESSION_HANDLE, pin: &[u8]) -> Outcome {
    forward!(C_InitPIN(session, pin.as_ptr().cast_mut(), pin.len() as CK_ULONG))
}

pub fn set_pin(session: CK_SESSION_HANDLE, old: &[u8], new: &[u8]) -> Outcome {
    let (old_length, new_length) = (old.len() as CK_ULONG, new.len() as CK_ULONG);
    forward!(C_SetPIN(session, old.as_ptr().cast_mut(), old_length, new.as_ptr().cast_mut(), new_length))
}

/// Attribute types with their values.
pub type Template<'a> = [(CK_ATTRIBUTE_TYPE, &'a [u8])];

fn raw(template: &Template) -> Vec<CK_ATTRIBUTE> {
    let attribute = |(type_, value): &(CK_ATTRIBUTE_TYPE, &[u8])| CK_ATTRIBUTE {
        type_: *type_,
        pValue: value.as_ptr().cast_mut().cast(),
        ulValueLen: value.len() as CK_ULONG,
    };
    template.iter().map(attribute).collect()
}

pub fn create(session: CK_SESSION_HANDLE, template: &Template) -> Outcome<CK_OBJECT_HANDLE> {
    let (mut raw, mut handle) = (raw(template), 0);
    forward!(C_CreateObject(session, raw.as_mut_ptr(), raw.len() as CK_ULONG, &mut handle)).map(|()| handle)
}

pub fn destroy(session: CK_SESSION_HANDLE, object: CK_OBJECT_HANDLE) -> Outcome {
    forward!(C_DestroyObject(session, object))
}

pub fn set_attributes(session: CK_SESSION_HANDLE, object: CK_OBJECT_HANDLE, template: &Template) -> Outcome {
    let mut raw = raw(template);
    forward!(C_SetAttributeValue(session, object, raw.as_mut_ptr(), raw.len() as CK_ULONG))
}

pub fn is_token_object(session: CK_SESSION_HANDLE, object: CK_OBJECT_HANDLE) -> bool {
    let mut stored = CK_FALSE;
    let mut attribute = CK_ATTRIBUTE { type_: CKA_TOKEN, pValue: (&raw mut stored).cast(), ulValueLen: 1 };
    forward!(C_GetAttributeValue(session, object, &mut attribute, 1)).is_ok() && stored == CK_TRUE
}

pub fn find(session: CK_SESSION_HANDLE, template: &Template) -> Outcome<Vec<CK_OBJECT_HANDLE>> {
    let mut raw = raw(template);
    forward!(C_FindObjectsInit(session, raw.as_mut_ptr(), raw.len() as CK_ULONG))?;
    let mut found = Vec::new();
    loop {
        let (mut page, mut count) = ([0; 256], 0);
        forward!(C_FindObjects(session, page.as_mut_ptr(), page.len() as CK_ULONG, &mut count))?;
        if count == 0 {
            return forward!(C_FindObjectsFinal(session)).map(|()| found);
        }
        found.extend(page.iter().take(count as usize));
    }
}

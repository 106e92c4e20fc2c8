//! The few calls of pcsc-lite that we make. It is loaded on demand, as OpenSC does: the `pcsc` crate links to it,
//! and the program must start on a machine that has no smart card software.

#![expect(unsafe_code, reason = "a C library that is loaded at run time")]

use std::{
    ffi::{CString, c_char, c_long, c_ulong, c_void},
    ptr::{null, null_mut},
    sync::LazyLock,
};

use libloading::Library;
use zeroize::Zeroizing;

const SCOPE_SYSTEM: c_ulong = 2;
const SHARE_SHARED: c_ulong = 2;
const ANY_PROTOCOL: c_ulong = 3;
/// Neither resets the card nor logs it out.
const LEAVE_CARD: c_ulong = 0;
const NO_CARD: [u32; 2] = [0x8010_000c, 0x8010_0069];
/// pcsc-lite has at most 16 readers, with names of 128 bytes.
const NAMES_BYTES: usize = 4096;
/// The longest extended reply, and its status.
const REPLY_BYTES: usize = 65_538;

type Handle = c_long;

/// The header of a request: the protocol, and this header's size.
#[repr(C)]
struct Protocol(c_ulong, c_ulong);

/// As in `winscard.h`, on Linux.
struct Functions {
    establish: unsafe extern "C" fn(c_ulong, *const c_void, *const c_void, *mut Handle) -> c_long,
    release: unsafe extern "C" fn(Handle) -> c_long,
    list: unsafe extern "C" fn(Handle, *const c_char, *mut u8, *mut c_ulong) -> c_long,
    connect:
        unsafe extern "C" fn(Handle, *const c_char, c_ulong, c_ulong, *mut Handle, *mut c_ulong) -> c_long,
    disconnect: unsafe extern "C" fn(Handle, c_ulong) -> c_long,
    transmit: unsafe extern "C" fn(
        Handle,
        *const Protocol,
        *const u8,
        c_ulong,
        *mut Protocol,
        *mut u8,
        *mut c_ulong,
    ) -> c_long,
}

static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| {
    // SAFETY: the types are the header's, and the library is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::new("libpcsclite.so.1").ok()?));
        Some(Functions {
            establish: *library.get(b"SCardEstablishContext").ok()?,
            release: *library.get(b"SCardReleaseContext").ok()?,
            list: *library.get(b"SCardListReaders").ok()?,
            connect: *library.get(b"SCardConnect").ok()?,
            disconnect: *library.get(b"SCardDisconnect").ok()?,
            transmit: *library.get(b"SCardTransmit").ok()?,
        })
    }
});

/// A connection to pcscd.
struct Context(&'static Functions, Handle);

impl Context {
    fn establish() -> Option<Self> {
        let (functions, mut handle) = (FUNCTIONS.as_ref()?, 0);
        // SAFETY: the two reserved pointers must be null.
        let code = unsafe { (functions.establish)(SCOPE_SYSTEM, null(), null(), &raw mut handle) };
        (code == 0).then(|| Self(functions, handle))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { (self.0.release)(self.1) };
    }
}

/// The readers' whole names, in the order in which OpenSC numbers them. None, if there is no pcscd.
pub fn readers() -> Vec<String> {
    let Some(context) = Context::establish() else { return Vec::new() };
    let (mut names, mut length) = (vec![0; NAMES_BYTES], NAMES_BYTES as c_ulong);
    // SAFETY: `length` is the buffer's.
    let code = unsafe { (context.0.list)(context.1, null(), names.as_mut_ptr(), &raw mut length) };
    names.truncate(if code == 0 { length as usize } else { 0 });
    let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| String::from_utf8_lossy(name).into()).collect()
}

/// It sends nothing to the card.
pub fn has_card(reader: &str) -> bool {
    !matches!(Card::try_connect(reader), Some(Err(code)) if NO_CARD.contains(&(code as u32)))
}

/// A connection that shares the card, and its login, with OpenSC.
pub struct Card {
    handle: Handle,
    protocol: c_ulong,
    context: Context,
}

impl Card {
    pub fn connect(reader: &str) -> Option<Self> {
        Self::try_connect(reader)?.ok()
    }

    fn try_connect(reader: &str) -> Option<Result<Self, c_long>> {
        let (context, name) = (Context::establish()?, CString::new(reader).ok()?);
        let (mut handle, mut protocol) = (0, 0);
        // SAFETY: the name ends in a NUL, and the other pointers are to live integers.
        let code = unsafe {
            (context.0.connect)(
                context.1,
                name.as_ptr(),
                SHARE_SHARED,
                ANY_PROTOCOL,
                &raw mut handle,
                &raw mut protocol,
            )
        };
        Some(if code == 0 { Ok(Self { handle, protocol, context }) } else { Err(code) })
    }

    /// The reply's data and its status; `None` if the exchange failed.
    pub fn transmit(&self, command: &[u8]) -> Option<(Zeroizing<Vec<u8>>, u16)> {
        let header = Protocol(self.protocol, size_of::<Protocol>() as c_ulong);
        let (mut reply, mut length) = (Zeroizing::new(vec![0; REPLY_BYTES]), REPLY_BYTES as c_ulong);
        // SAFETY: each length is its buffer's, and a reply's header is optional.
        let code = unsafe {
            let (bytes, count) = (command.as_ptr(), command.len() as c_ulong);
            (self.context.0.transmit)(
                self.handle,
                &raw const header,
                bytes,
                count,
                null_mut(),
                reply.as_mut_ptr(),
                &raw mut length,
            )
        };
        let (data, status) = reply.get(..length as usize).filter(|_| code == 0)?.split_last_chunk()?;
        Some((Zeroizing::new(data.into()), u16::from_be_bytes(*status)))
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its context is released only afterwards.
        unsafe { (self.context.0.disconnect)(self.handle, LEAVE_CARD) };
    }
}

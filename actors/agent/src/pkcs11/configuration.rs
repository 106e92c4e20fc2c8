//! A configuration file for a module that looks for one through an environment variable.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::IntoRawFd,
};

use rustix::fs::{MemfdFlags, memfd_create};

/// Call it before any thread is started.
pub(super) fn provide(variable: &str, text: &str) -> io::Result<()> {
    // In memory, so that it needs no writable directory and leaves nothing behind.
    let mut file = File::from(memfd_create(variable, MemfdFlags::empty())?);
    file.write_all(text.as_bytes())?;
    #[expect(unsafe_code, reason = "the environment is the only way to configure the C library")]
    // SAFETY: there is no other thread yet, so none reads the environment.
    unsafe {
        std::env::set_var(variable, format!("/proc/self/fd/{}", file.into_raw_fd()));
    }
    Ok(())
}

//! A configuration file for a module that looks for one through an environment variable.

use std::{fs::File, io, os::fd::AsRawFd, os::unix::fs::FileExt};

use rustix::fs::{MemfdFlags, memfd_create};

/// It stays open as long as the process runs.
pub(super) struct Configuration(&'static File);

impl Configuration {
    pub fn replace(&self, text: &[u8]) -> io::Result<()> {
        self.0.set_len(0).and_then(|()| self.0.write_all_at(text, 0))
    }
}

/// Call it before any thread is started.
pub(super) fn provide(variable: &str, text: impl AsRef<[u8]>) -> io::Result<Configuration> {
    // In memory, so that it needs no writable directory and leaves nothing behind.
    let file = Configuration(Box::leak(Box::new(memfd_create(variable, MemfdFlags::empty())?.into())));
    file.replace(text.as_ref())?;
    #[expect(unsafe_code, reason = "the environment is the only way to configure the C library")]
    // SAFETY: there is no other thread yet, so none reads the environment.
    unsafe {
        std::env::set_var(variable, format!("/proc/self/fd/{}", file.0.as_raw_fd()));
    }
    Ok(file)
}

//! Has the kernel name the files that change in a directory, which spares listing it.

use std::{
    ffi::{OsStr, OsString},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    io::Errno,
};

pub struct Watch(OwnedFd);

impl Watch {
    /// `None` if the system has none to give.
    pub fn start(directory: &Path) -> Option<Self> {
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let of_files = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::DELETE | WatchFlags::MOVE;
        inotify::add_watch(&watch, directory, of_files | WatchFlags::MOVE_SELF).ok()?;
        Some(Self(watch))
    }

    /// The names since the last call. `None` if some may be missing, from now on too.
    pub fn changes(&mut self) -> Option<Vec<OsString>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        let mut names = Vec::new();
        loop {
            match events.next() {
                // An event without a name is an overflow, or the end of the directory.
                Ok(event) => names.push(OsStr::from_bytes(event.file_name()?.to_bytes()).into()),
                Err(Errno::AGAIN) => return Some(names),
                Err(_) => return None,
            }
        }
    }
}

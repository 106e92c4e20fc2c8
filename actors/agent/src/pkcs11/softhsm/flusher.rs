//! SoftHSM never calls fsync, so after a power cut a destroy could stand and the create before it not.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::PathBuf,
};

pub(in crate::pkcs11) struct Flusher {
    directory: PathBuf,
    flushed: BTreeSet<PathBuf>,
}

impl Flusher {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, flushed: BTreeSet::new() }
    }

    /// Makes every object durable. None changes once it is whole, and the journal flushes the token's own file.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut present = BTreeSet::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if super::token_file::is_object(&path) {
                if !self.flushed.contains(&path) {
                    File::open(&path)?.sync_all()?;
                }
                present.insert(path);
            }
        }
        self.flushed = present;
        File::open(&self.directory)?.sync_all()
    }
}

//! The files of a token's objects: which need a flush, and whether someone else has touched any.
//!
//! SoftHSM never calls fsync, so after a power cut a destroy could stand and the create before it not.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io, mem,
    path::PathBuf,
};

use super::{token_file::is_object, watch::Watch};

/// Fewer objects are quickly listed, and a machine has few watches to give.
const WATCH_FROM: usize = 12;

pub(in crate::pkcs11) struct Files {
    directory: PathBuf,
    flushed: BTreeSet<PathBuf>,
    /// Without it, every write lists the directory.
    watch: Option<Watch>,
    /// What the watch has reported since the last flush.
    touched: BTreeSet<PathBuf>,
    /// The watch has reported only our own changes since the objects were last searched.
    as_known: bool,
}

impl Files {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, flushed: BTreeSet::new(), watch: None, touched: BTreeSet::new(), as_known: false }
    }

    /// Takes in what the watch has to report, and says whether that is nothing.
    fn is_quiet(&mut self) -> bool {
        let Some(names) = self.watch.as_mut().and_then(Watch::changes) else {
            (self.watch, self.as_known) = (None, false);
            return false;
        };
        self.touched
            .extend(names.iter().map(|name| self.directory.join(name)).filter(|path| is_object(path)));
        names.is_empty()
    }

    /// Call it after each create and destroy.
    pub fn note_own_change(&mut self) {
        self.is_quiet();
    }

    /// A search of all objects begins, and will show what has changed until now.
    pub fn note_search(&mut self) {
        self.is_quiet();
        self.as_known = false;
    }

    /// The search found the objects that we know of.
    pub fn note_as_known(&mut self) {
        self.as_known = self.watch.is_some();
    }

    pub fn are_as_known(&mut self) -> bool {
        self.as_known &= self.is_quiet();
        self.as_known
    }

    /// Makes every object durable. None changes once it is whole, and the journal flushes the token's own file.
    pub fn flush(&mut self) -> io::Result<()> {
        self.are_as_known();
        let touched = mem::take(&mut self.touched);
        // After a failure the watch is gone, so the next flush lists what this one left.
        self.watch = match self.watch.take() {
            Some(watch) => self.flush_these(touched).map(|()| Some(watch))?,
            None => self.flush_listed().map(|()| self.start_watch())?,
        };
        File::open(&self.directory)?.sync_all()
    }

    fn start_watch(&mut self) -> Option<Watch> {
        self.as_known = false;
        (self.flushed.len() >= WATCH_FROM).then(|| Watch::start(&self.directory)).flatten()
    }

    fn flush_these(&mut self, touched: BTreeSet<PathBuf>) -> io::Result<()> {
        for path in touched {
            match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.flushed.remove(&path),
                file => file?.sync_all().map(|()| self.flushed.insert(path))?,
            };
        }
        Ok(())
    }

    fn flush_listed(&mut self) -> io::Result<()> {
        let mut present = BTreeSet::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if is_object(&path) {
                if !self.flushed.contains(&path) {
                    File::open(&path)?.sync_all()?;
                }
                present.insert(path);
            }
        }
        self.flushed = present;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_directory_is_watched_and_every_object_still_flushed() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(format!("{name}.object"));
        (0..WATCH_FROM).for_each(|number| fs::write(path(&number.to_string()), "x").unwrap());
        let mut files = Files::new(directory.path().into());
        files.flush().unwrap();
        assert!(!files.are_as_known(), "nothing was searched yet");
        files.note_search();
        files.note_as_known();

        fs::write(path("own"), "x").and(fs::remove_file(path("0"))).unwrap();
        files.note_own_change();
        assert_eq!(files.touched, [path("0"), path("own")].into());
        files.flush().unwrap();
        assert!(
            files.are_as_known()
                && files.flushed.contains(&path("own"))
                && !files.flushed.contains(&path("0"))
        );

        fs::write(path("1"), "changed in place").unwrap();
        assert!(!files.are_as_known() && !files.are_as_known());
    }
}

//! Keeps each object as a file, which appears whole or not at all. Other files in the directory are left alone.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{SyncSender, sync_channel},
    },
    thread,
};

use hsm_proto::Value;

use super::Key;
use crate::{
    error::{Loss, TokenError},
    format::{digest, label},
    hardware::{Calls, Claim, CreationStamp},
};

/// Each file of ours starts with this. Its name is its label, with dots for colons, which scp and tar take amiss.
const PREFIX: &str = "hsmop.";
const KEY: &str = "hsmop.key";
const DRAFT: &str = "hsmop.draft";
const KEY_FORMAT: u32 = 1;
/// Above the largest page that can be configured.
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(serde::Serialize, serde::Deserialize)]
struct KeyFile {
    format: u32,
    key: serde_json::Value,
    checksum: String,
}

fn checksum(key: &Key) -> String {
    hex::encode(digest::<16>(&[serde_json::json!(key).to_string().as_bytes()]))
}

/// Tells whether any file has come or gone, but for a change within the same tick of the clock.
type Mark = (u64, i64, i64);

pub struct Directory {
    path: PathBuf,
    calls: Arc<Calls>,
    pub labels: BTreeSet<String>,
    pub stamp: CreationStamp,
    /// As of the last listing or change of ours.
    mark: Mark,
    closer: SyncSender<File>,
    _claim: Claim,
}

fn failure(path: &Path, error: io::Error) -> TokenError {
    let directory = path.display().to_string();
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => TokenError::DiskFull(directory),
        _ => TokenError::PagesDirectory { directory, cause: error.to_string() },
    }
}

fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// A disk frees a removed file's blocks when it is last closed, which takes as long as writing them. So a thread does
/// that. A file that it cannot take is closed by the sender.
fn start_closer() -> SyncSender<File> {
    let (closer, files) = sync_channel(16);
    let _ = thread::Builder::new().name("closer".into()).spawn(move || files.into_iter().for_each(drop));
    closer
}

impl Directory {
    /// `None` if there is none.
    pub fn claim(path: &Path, calls: &Arc<Calls>) -> Result<Option<Self>, TokenError> {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Ok(found) if found.nlink() == 0 => return Err(TokenError::DirectoryDeleted),
            found => _ = found.map_err(|error| failure(path, error))?,
        }
        let mut directory = Self {
            _claim: Claim::directory(path)?,
            path: path.into(),
            calls: calls.clone(),
            labels: BTreeSet::new(),
            stamp: CreationStamp::of(path, KEY),
            mark: Mark::default(),
            closer: start_closer(),
        };
        directory.list()?;
        Ok(Some(directory))
    }

    pub fn create(path: &Path, calls: &Arc<Calls>) -> Result<Self, TokenError> {
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // The new directories are durable only once their parents are. One that we cannot read is not new.
            std::path::absolute(path)?
                .ancestors()
                .skip(1)
                .filter_map(|parent| File::open(parent).ok())
                .for_each(|parent| _ = parent.sync_all());
            Ok(())
        };
        make().map_err(|error| failure(path, error))?;
        Self::claim(path, calls)?.ok_or(TokenError::Changed)
    }

    fn call<T>(&self, name: &'static str, call: impl FnOnce() -> io::Result<T>) -> Result<T, TokenError> {
        self.calls.time(name, call).map_err(|error| failure(&self.path, error))
    }

    fn file(&self, label: &str) -> PathBuf {
        self.path.join(label.replace(':', "."))
    }

    fn current_mark(&self) -> Result<Mark, TokenError> {
        self.call("stat", || fs::metadata(&self.path)).map(|now| (now.ino(), now.ctime(), now.ctime_nsec()))
    }

    fn names(&self) -> Result<Vec<String>, TokenError> {
        let names = self.call("readdir", || {
            fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        })?;
        Ok(names
            .into_iter()
            .filter_map(|name| name.into_string().ok())
            .filter(|name| name.starts_with(PREFIX))
            .collect())
    }

    fn current_labels(&self) -> Result<BTreeSet<String>, TokenError> {
        let is_object = |label: &String| {
            label::HEADERS.contains(&label.as_str())
                || label::page_number(label).or(label::bundle_number(label)).is_some()
        };
        Ok(self.names()?.into_iter().map(|name| name.replace('.', ":")).filter(is_object).collect())
    }

    pub fn list(&mut self) -> Result<(), TokenError> {
        (self.mark, self.labels) = (self.current_mark()?, self.current_labels()?);
        Ok(())
    }

    /// Fails unless it is the directory that we claimed, with the files that we know of.
    pub fn check(&mut self, thoroughly: bool) -> Result<(), TokenError> {
        let now = self.current_mark()?;
        if !thoroughly && now == self.mark {
            return Ok(());
        }
        if now.0 != self.mark.0
            || CreationStamp::of(&self.path, KEY) != self.stamp
            || self.current_labels()? != self.labels
        {
            return Err(TokenError::Changed);
        }
        self.mark = now;
        Ok(())
    }

    fn read_file(&self, file: &Path) -> io::Result<Vec<u8>> {
        self.calls.time("read", || {
            let file = File::open(file)?;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_FILE_BYTES) as usize);
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        })
    }

    /// `None` for a file that the disk cannot give back.
    pub fn read(&self, label: &str) -> Result<Option<Value>, TokenError> {
        match self.read_file(&self.file(label)) {
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => Ok(None),
            read => read.map(|bytes| Some(Value::new(bytes))).map_err(|error| failure(&self.path, error)),
        }
    }

    fn put(&mut self, file: &Path, bytes: &[u8]) -> Result<(), TokenError> {
        let draft = self.path.join(DRAFT);
        let outcome = self.call("write", || {
            let mut open =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            open.write_all(bytes)?;
            open.sync_data()?;
            fs::rename(&draft, file)
        });
        if outcome.is_err() {
            // One that stays is overwritten by the next write.
            let _ = fs::remove_file(&draft);
        }
        self.mark = self.current_mark()?;
        outcome
    }

    /// It is durable after `flush`.
    pub fn write(&mut self, label: &str, value: &Value) -> Result<(), TokenError> {
        self.put(&self.file(label), value.expose())?;
        self.labels.insert(label.into());
        Ok(())
    }

    pub fn flush(&self) -> Result<(), TokenError> {
        self.call("fsync", || sync(&self.path))
    }

    /// A power cut may bring it back, as a crash just before would have left it.
    pub fn remove(&mut self, label: &str) -> Result<(), TokenError> {
        if self.labels.remove(label) {
            let (path, closer) = (self.file(label), &self.closer);
            let open = File::open(&path);
            self.call("unlink", || fs::remove_file(&path))?;
            open.into_iter().for_each(|file| drop(closer.try_send(file)));
            self.mark = self.current_mark()?;
        }
        Ok(())
    }

    /// `None` where there is nothing of a store.
    pub fn key(&self) -> Result<Option<Result<Key, Loss>>, TokenError> {
        let bytes = match self.read_file(&self.path.join(KEY)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok((!self.labels.is_empty()).then_some(Err(Loss::KeyFileDamaged)));
            }
            read => read.map_err(|error| failure(&self.path, error))?,
        };
        let file = serde_json::from_slice::<KeyFile>(&bytes).ok();
        if let Some(newer) = file.as_ref().map(|file| file.format).filter(|format| *format > KEY_FORMAT) {
            return Err(TokenError::Unreadable(format!("{KEY} has format {newer}; upgrade hsm-operator")));
        }
        let key = file.and_then(|file| {
            serde_json::from_value(file.key).ok().filter(|key| checksum(key) == file.checksum)
        });
        Ok(Some(key.ok_or(Loss::KeyFileDamaged)))
    }

    pub fn save_key(&mut self, key: &Key) -> Result<(), TokenError> {
        let file = serde_json::json!(KeyFile {
            format: KEY_FORMAT,
            key: serde_json::json!(key),
            checksum: checksum(key)
        });
        self.put(&self.path.join(KEY), format!("{file:#}\n").as_bytes())?;
        self.stamp = CreationStamp::of(&self.path, KEY);
        self.flush()
    }

    /// The kubelet makes a directory that all may list. One that also holds other files is not ours to change.
    pub fn make_private(&self) {
        if fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none()) {
            let _ = fs::set_permissions(&self.path, Permissions::from_mode(0o700));
        }
    }

    /// Moves our files into a new subdirectory, if there are any: another TPM may yet read them.
    pub fn set_aside(&mut self) -> Result<Option<PathBuf>, TokenError> {
        let mut names = self.names()?;
        names.retain(|name| name != DRAFT);
        if names.is_empty() {
            return Ok(None);
        }
        // The key goes last, so that an interruption leaves the same diagnosis.
        names.sort_by_key(|name| name == KEY);
        let place = self.path.join(format!("set-aside-{}", jiff::Timestamp::now().as_millisecond()));
        self.call("rename", || {
            DirBuilder::new().mode(0o700).create(&place)?;
            names.iter().try_for_each(|name| fs::rename(self.path.join(name), place.join(name)))?;
            sync(&place).and_then(|()| sync(&self.path))
        })?;
        self.list().map(|()| Some(place))
    }
}

//! Backups, for `kubectl hsm` and `hsm-operator token`: one age file of JSON, as docs/backup.md describes.

mod envelope;
mod json;
mod restore;
mod writer;

use std::{collections::BTreeMap, path::PathBuf};

use hsm_proto::{HistoryEntry, Record, SecretPath, StoreId, Value, VersionVector};

pub use self::{
    envelope::{Identities, Recipients},
    restore::{Action, Destination, undecided},
    writer::Writer,
};
use crate::import::decode_text;

/// Enough of a file to tell a backup by.
const START_BYTES: usize = 512;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Backup {
    pub created_at: jiff::Timestamp,
    /// `None` if it was taken from a token that held only the old layout.
    pub store_id: Option<StoreId>,
    /// It holds every write that this covers, or a later one of the same path. Empty if parts of
    /// the store could not be read.
    pub seen: VersionVector,
    pub purge_horizon: VersionVector,
    /// Tombstones too, each path once.
    pub records: Vec<Record>,
    /// Of each path, newest first.
    pub history: BTreeMap<SecretPath, Vec<HistoryEntry>>,
}

/// None of these quotes the file or a key.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("give a public key to encrypt to with --recipient; `age-keygen -o key.txt` makes one")]
    NoRecipient,
    #[error("recipient number {0} is not an age public key (age1...); `age-keygen -y key.txt` prints yours")]
    Recipient(usize),
    #[error("the file is an encrypted backup; give its private key with --identity FILE")]
    NoIdentity,
    #[error("{} holds no age private key (AGE-SECRET-KEY-1...); for other kinds, pipe `age --decrypt` into this command", .0.display())]
    Identity(PathBuf),
    #[error(transparent)]
    File(#[from] crate::import::ImportError),
    #[error("cannot encrypt the backup: {0}")]
    Encrypt(String),
    #[error("the backup was not encrypted to this identity; give the private key of one of its recipients")]
    WrongIdentity,
    #[error("the backup is cut short or damaged, so nothing was restored; use another copy")]
    Damaged,
    #[error(
        "the backup is binary and was saved as text, as by `>` in PowerShell, which has destroyed it; use another copy, \
         and take backups with a file name or --armor"
    )]
    SavedAsText,
    #[error("the file is not a backup of hsm-secrets-operator")]
    NotABackup,
    #[error("the backup has format version {0}, and this release reads {current}; upgrade it", current = json::FORMAT_VERSION)]
    Newer(u64),
    #[error("the backup is not well-formed {0}, so nothing was restored")]
    Malformed(String),
    #[error(
        "the backup holds a write dated more than a year ahead of this machine's clock, and every later write would \
         be dated from it, so nothing was restored; set the clock, or if it is right, restore under new versions with \
         --force"
    )]
    ClockAhead,
    #[error("cannot write {}: {cause}", path.display())]
    Save { path: PathBuf, cause: std::io::Error },
}

impl Backup {
    /// Whether `file` is meant as a backup, encrypted or not, and so is no other kind of import.
    pub fn recognises(file: &[u8]) -> bool {
        let by_start = || {
            // The cut may fall within a character.
            let start = &file[..file.len().min(START_BYTES)];
            let whole = str::from_utf8(start).err().filter(|error| error.error_len().is_none());
            let text = decode_text(&start[..whole.map_or(start.len(), |error| error.valid_up_to())]);
            text.is_ok_and(|text| envelope::is_armored(&text) || json::names_the_format(text.as_bytes()))
        };
        envelope::is_binary(file) || by_start() || json::names_the_format(file)
    }

    pub fn seal(&self, recipients: &Recipients) -> Result<Vec<u8>, BackupError> {
        let mut writer = Writer::begin(self, recipients, Vec::new())?;
        writer.add_records(&self.records)?;
        self.history.values().try_for_each(|entries| writer.add_history(entries))?;
        writer.finish()
    }

    /// Files `entries` under their paths.
    pub fn with_history(mut self, entries: impl IntoIterator<Item = HistoryEntry>) -> Self {
        entries
            .into_iter()
            .for_each(|entry| self.history.entry(entry.path().clone()).or_default().push(entry));
        self
    }

    pub fn history_of(&self, path: &SecretPath) -> &[HistoryEntry] {
        self.history.get(path).map_or(&[], Vec::as_slice)
    }

    /// Reads and checks all of it before it gives any of it. It also takes the decrypted JSON.
    pub fn open(file: &[u8], identities: &Identities) -> Result<Self, BackupError> {
        if envelope::is_binary(file) {
            return json::decode(identities.decrypt(file)?.expose());
        }
        match decode_text(file)? {
            text if envelope::is_armored(&text) => {
                json::decode(identities.decrypt(envelope::tidy_armor(&text).as_bytes())?.expose())
            }
            text if text.starts_with("age-encryption.org/") => Err(BackupError::SavedAsText),
            text => json::decode(text.as_bytes()),
        }
    }

    pub fn secrets(&self) -> usize {
        self.records.iter().filter(|record| !record.is_tombstone()).count()
    }
}

/// Reads a file that may be a backup. One that is has no limit on its size, since taking it had none.
pub fn read_file(path: &std::path::Path) -> Result<Value, crate::import::ImportError> {
    crate::import::read_long_file(path, Backup::recognises)
}

/// Writes a new file, durably. It never replaces one: that may be the last good backup.
pub fn save(path: &std::path::Path, sealed: &[u8]) -> Result<(), BackupError> {
    use std::io::Write;
    let failed = |cause| BackupError::Save { path: path.into(), cause };
    let mut file = std::fs::File::create_new(path).map_err(failed)?;
    // Half a file would look like a backup until it is needed.
    file.write_all(sealed)
        .and_then(|()| file.sync_all())
        .inspect_err(|_| _ = std::fs::remove_file(path))
        .map_err(failed)?;
    // Not every system can open a directory.
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let _ = std::fs::File::open(directory.unwrap_or(".".as_ref())).and_then(|directory| directory.sync_all());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_backup_is_read_past_the_limit_on_files() {
        let (file, length) = (tempfile::NamedTempFile::new().unwrap(), 257 << 20);
        for (start, expected) in [("age-encryption.org/v1", Some(length)), ("PASSWORD=", None)] {
            std::fs::write(&file, start).and_then(|()| file.as_file().set_len(length as u64)).unwrap();
            // Zeroing so much takes a debug build many seconds.
            assert_eq!(
                read_file(file.path()).ok().map(|read| std::mem::ManuallyDrop::new(read).len()),
                expected
            );
        }
    }
}

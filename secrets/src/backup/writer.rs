//! Writes a backup piece by piece, so that its size takes no memory.

use std::io::Write;

use age::{armor::ArmoredWriter, stream::StreamWriter};
use hsm_proto::{HistoryEntry, Record};

use super::{Backup, BackupError, Recipients, json::Encoder};

/// Only ciphertext reaches `W`. All records must come before the history.
pub struct Writer<W: Write>(Encoder<StreamWriter<ArmoredWriter<W>>>);

fn failed(error: std::io::Error) -> BackupError {
    BackupError::Encrypt(error.to_string())
}

impl<W: Write> Writer<W> {
    /// Of `head` it takes all but the records and the history.
    pub fn begin(head: &Backup, recipients: &Recipients, out: W) -> Result<Self, BackupError> {
        Encoder::begin(head, recipients.wrap(out)?).map(Self).map_err(failed)
    }

    pub fn add_records(&mut self, records: &[Record]) -> Result<(), BackupError> {
        self.0.add_records(records).map_err(failed)
    }

    pub fn add_history(&mut self, entries: &[HistoryEntry]) -> Result<(), BackupError> {
        self.0.add_history(entries).map_err(failed)
    }

    pub fn finish(self) -> Result<W, BackupError> {
        self.0.finish().and_then(|stream| stream.finish()?.finish()).map_err(failed)
    }
}

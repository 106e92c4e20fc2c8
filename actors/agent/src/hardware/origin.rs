//! Names the line of writes that a token continues.
//!
//! A token that has a write of some origin counts as having all earlier ones of that origin. A copy of
//! a token has the same id and goes its own way, so the id alone must not make the origin.

use std::{fs, os::unix::fs::MetadataExt, path::Path, time::UNIX_EPOCH};

use hsm_proto::{Origin, TokenId};

use crate::format::digest;

/// The two never share an origin. So no offline write on a copy, however that was made, can pass for
/// one that a manager acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Agent,
    OfflineTool,
}

/// When a token's directory was made, and a file in it that lasts as long. Moving the directory
/// keeps that. Copying it does not, nor does putting a copy's files back.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CreationStamp(Vec<u8>);

impl CreationStamp {
    pub fn of(directory: &Path, file: &str) -> Self {
        let files = [directory.into(), directory.join(file)].map(fs::metadata);
        let numbers = files.into_iter().flatten().map(|file| {
            let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            // The inode is second best: some file systems number their files anew at each mount.
            born.filter(|born| !born.is_zero()).map_or(file.ino().into(), |born| born.as_nanos())
        });
        Self(numbers.flat_map(u128::to_be_bytes).collect())
    }

    /// A copy of a whole disk has the same stamp, so `place` tells of the member or the machine.
    pub fn origin(&self, token_id: TokenId, writer: Writer, serial: &str, place: Option<String>) -> Origin {
        let name = match writer {
            Writer::Agent => "agent",
            Writer::OfflineTool => "offline",
        };
        let text = [name, serial, &place.unwrap_or_default(), ""].join("\0");
        Origin(u32::from_be_bytes(digest(&[b"hsmop origin", &token_id.0, text.as_bytes(), &self.0])))
    }
}

pub fn machine_id() -> Option<String> {
    fs::read_to_string("/etc/machine-id").ok()
}

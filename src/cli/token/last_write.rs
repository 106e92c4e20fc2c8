//! Remembers between runs this tool's last write to a token, to notice one that has gone back in time.
//!
//! A snapshot that is rolled back leaves no trace on the token or its files. A write under the same
//! origin would then claim the writes that were undone, which a mirror may still hold.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use hsm_proto::{Origin, RandomError, TokenId, VersionVector, naming::short_hash, random_bytes};

pub struct LastWrite {
    usual: Origin,
    file: Option<PathBuf>,
}

impl LastWrite {
    /// `usual` is the origin that the token gives this tool.
    pub fn to(token_id: TokenId, usual: Origin) -> Self {
        let name = short_hash(&format!("{} {}", token_id.to_hex(), usual.0), 16);
        Self { usual, file: super::state_directory().map(|state| state.join("last-writes").join(name)) }
    }

    /// The origin for the next write to a token that has seen `held`.
    pub fn next_origin(&self, held: &VersionVector) -> Result<Origin, RandomError> {
        let text = self.file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        match serde_json::from_slice::<VersionVector>(&text) {
            Ok(last) if held.covers(&last) => Ok(last.iter().next().map_or(self.usual, |(origin, _)| origin)),
            Ok(_) => Ok(Origin(u32::from_be_bytes(random_bytes()?))),
            Err(_) => Ok(self.usual),
        }
    }

    /// The write is on the token by now, so failing to note it is no error: a container may have no home.
    pub fn note(&self, write: &VersionVector) {
        let (Some(file), Ok(text)) = (&self.file, serde_json::to_vec(write)) else { return };
        let draft = file.with_extension("new");
        let _ = (file.parent())
            .map_or(Ok(()), |directory| DirBuilder::new().recursive(true).mode(0o700).create(directory))
            .and_then(|()| fs::write(&draft, text))
            .and_then(|()| fs::rename(&draft, file));
    }
}

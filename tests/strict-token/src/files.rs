//! The `strict.*` files of a token directory. They are flat because SoftHSM takes every subdirectory for a token.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const SETUP: &str = "strict.setup";
pub const FAULTS: &str = "strict.faults";
pub const COUNTS: &str = "strict.counts";
/// Wrong PINs since the last right one.
pub const WRONG_PINS: &str = "strict.wrong-pins";

#[derive(Clone, Debug, Default)]
pub struct Directory(pub PathBuf);

impl Directory {
    /// The directory that SoftHSM will use.
    pub fn from_environment() -> Option<Self> {
        let configuration = fs::read_to_string(std::env::var_os("SOFTHSM2_CONF")?).ok()?;
        configuration.lines().find_map(|line| {
            let (name, value) = line.split_once('=')?;
            (name.trim() == "directories.tokendir").then(|| Self(value.trim().into()))
        })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(name)).ok()?).ok()
    }

    /// Replaces a file in one step, since another process may be reading it.
    pub fn store(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let draft = self.path(format!("strict.draft-{}", std::process::id()));
        fs::write(&draft, serde_json::to_vec(value)?)?;
        fs::rename(draft, self.path(name))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}

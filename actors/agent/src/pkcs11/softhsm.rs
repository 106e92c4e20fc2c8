//! SoftHSM keeps its tokens in a directory, which we can choose, lock and flush.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

const CONFIGURATION: &str = "SOFTHSM2_CONF";

/// Makes this process's SoftHSM use `directory` as its `directories.tokendir`. Call it before any
/// thread is started.
pub fn use_token_directory(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    // SoftHSM's parser has no quoting, and would take the text before one of these for the path.
    let Some(directory) = directory.to_str().filter(|text| !text.contains(['\n', '\r', '#', '='])) else {
        return Err(io::Error::other(
            "SoftHSM cannot use a directory whose path holds '#', '=' or a line break",
        ));
    };
    let text = format!("directories.tokendir = {directory}\nobjectstore.backend = file\nlog.level = ERROR\n");
    super::configuration::provide(CONFIGURATION, &text)
}

/// `directories.tokendir`, if the module in use is SoftHSM or wraps it.
fn token_store() -> Option<PathBuf> {
    if !fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("libsofthsm")) {
        return None;
    }
    let personal = env::home_dir().map(|home| home.join(".config/softhsm2/softhsm2.conf"));
    let usual = ["/etc/softhsm/softhsm2.conf", "/etc/softhsm2.conf"].map(PathBuf::from);
    let mut files = env::var_os(CONFIGURATION).map(PathBuf::from).into_iter().chain(personal).chain(usual);
    let text = files.find_map(|file| fs::read_to_string(file).ok())?;
    let mut settings = text.lines().filter_map(|line| line.split('#').next()?.split_once('='));
    settings.rfind(|(name, _)| name.trim() == "directories.tokendir").map(|(_, value)| value.trim().into())
}

/// The directory of the token with this serial, which is the end of its UUID; else the one of all.
pub(super) fn directory_of(serial: &str) -> Option<PathBuf> {
    let store = token_store()?;
    let is_own = |entry: &fs::DirEntry| {
        !serial.is_empty() && entry.file_name().to_string_lossy().replace('-', "").ends_with(serial)
    };
    let own = fs::read_dir(&store).ok()?.flatten().find(is_own);
    Some(own.map_or(store, |entry| entry.path()))
}

/// SoftHSM never calls fsync, so after a power cut a destroy could stand and the create before it not.
pub(super) struct Flusher {
    directory: PathBuf,
    flushed: BTreeSet<PathBuf>,
}

impl Flusher {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, flushed: BTreeSet::new() }
    }

    /// Makes every object durable. Only the token's own file, which holds the PINs, ever changes.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut present = BTreeSet::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "object") {
                if !self.flushed.contains(&path) || path.ends_with("token.object") {
                    File::open(&path)?.sync_all()?;
                }
                present.insert(path);
            }
        }
        self.flushed = present;
        File::open(&self.directory)?.sync_all()
    }
}

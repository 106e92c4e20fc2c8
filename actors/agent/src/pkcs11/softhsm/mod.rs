//! SoftHSM keeps its tokens in a directory, which we can choose, lock, flush and guard against a crash.

mod files;
pub(super) mod journal;
mod token_file;
mod watch;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use rustix::fs::Access;

pub(super) use self::files::Files;
use self::token_file::TokenFile;

const CONFIGURATION: &str = "SOFTHSM2_CONF";
/// A counter that SoftHSM makes in every subdirectory that it looks into, and then changes in place.
pub(super) const GENERATION: &str = "generation";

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
    super::configuration::provide(CONFIGURATION, text).map(drop)
}

/// Whether the module in use is SoftHSM or wraps it, so that it dies with this process.
pub(super) fn is_loaded() -> bool {
    fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("libsofthsm"))
}

/// `directories.tokendir`, which has a subdirectory for each token.
pub(super) fn token_store() -> Option<PathBuf> {
    is_loaded().then(configured_store).flatten()
}

/// The same, whoever has loaded SoftHSM: behind `p11-kit server`, another process has.
pub(super) fn configured_store() -> Option<PathBuf> {
    let personal = env::home_dir().map(|home| home.join(".config/softhsm2/softhsm2.conf"));
    let usual = ["/etc/softhsm/softhsm2.conf", "/etc/softhsm2.conf"].map(PathBuf::from);
    let mut files = env::var_os(CONFIGURATION).map(PathBuf::from).into_iter().chain(personal).chain(usual);
    let text = files.find_map(|file| fs::read_to_string(file).ok())?;
    let mut settings = text.lines().filter_map(|line| line.split('#').next()?.split_once('='));
    settings.rfind(|(name, _)| name.trim() == "directories.tokendir").map(|(_, value)| value.trim().into())
}

/// A server may run as another user.
pub(super) fn may_guard(directory: &Path) -> bool {
    rustix::fs::access(directory, Access::READ_OK | Access::WRITE_OK).is_ok()
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

/// SoftHSM names a token's directory by a UUID that ends in its serial, and does not mind a renaming.
fn has_serial(directory: &Path, serial: &str) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy().replace('-', "");
    let by_content = || TokenFile::read(directory).is_ok_and(|file| file.serial() == Some(serial.as_bytes()));
    !serial.is_empty() && (name.ends_with(serial) || by_content())
}

/// The directory of the token with this serial.
pub(super) fn directory_of(store: &Path, serial: &str) -> Option<PathBuf> {
    entries(store).ok()?.into_iter().find(|entry| !entry.is_symlink() && has_serial(entry, serial))
}

/// A place in `store` that may be a token, though SoftHSM shows none of these `serials` for it. SoftHSM
/// silently passes over what it cannot read, and offers its spare slot as if nothing were there.
pub(super) fn unaccounted(store: &Path, serials: &[&str]) -> io::Result<Option<PathBuf>> {
    let is_empty = |directory: &Path| {
        entries(directory).is_ok_and(|files| files.iter().all(|file| file.ends_with(GENERATION)))
    };
    let is_suspect = |entry: &PathBuf| match entry.is_dir() || entry.is_symlink() {
        true => {
            !entry.ends_with("lost+found")
                && !is_empty(entry)
                && !serials.iter().any(|serial| has_serial(entry, serial))
        }
        // A token's own directory was given in place of the one above it.
        false => token_file::is_object(entry),
    };
    Ok(entries(store)?.into_iter().find(is_suspect))
}

//! The keyring's file, and the copy that the plugin keeps of what it last served.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use crate::{Keyring, KmsError, keyring::FORMAT};

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// It outlasts a keyring that is deleted, or overwritten with an older one.
pub fn served_copy(path: &Path) -> PathBuf {
    beside(path, ".served")
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn read(path: &Path) -> Result<Keyring, KmsError> {
    #[derive(serde::Deserialize)]
    struct Head {
        format: u32,
    }
    let text = hsm_secrets::import::read_text(path)?;
    let malformed = |error: serde_json::Error| KmsError::Malformed(path.into(), error.line());
    match serde_json::from_str::<Head>(&text).map_err(malformed)?.format {
        FORMAT => serde_json::from_str(&text).map_err(malformed),
        other => Err(KmsError::Newer(other)),
    }
}

/// Refuses one that would take back what the plugin has served here.
pub fn read_latest(path: &Path) -> Result<Keyring, KmsError> {
    let (keyring, copy) = (read(path)?, served_copy(path));
    if read(&copy).is_ok_and(|served| !keyring.follows(&served)) {
        Err(KmsError::Outdated(copy))
    } else {
        Ok(keyring)
    }
}

pub fn check_absent(path: &Path) -> Result<(), KmsError> {
    let present = [path.into(), served_copy(path)].into_iter().find(|path| path.symlink_metadata().is_ok());
    present.map_or(Ok(()), |path| Err(KmsError::Exists(path)))
}

/// Held while a command changes the keyring. It makes the directory if there is none.
pub fn lock(path: &Path) -> Result<File, KmsError> {
    use std::os::unix::fs::DirBuilderExt;
    let lock = beside(path, ".lock");
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(directory_of(path));
    made.and_then(|()| File::create(&lock))
        .and_then(|file| file.lock().map(|()| file))
        .map_err(KmsError::at(&lock))
}

/// Whole and durable, or not at all.
pub fn write(path: &Path, keyring: &Keyring) -> Result<(), KmsError> {
    let place = path.canonicalize().unwrap_or(path.into());
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(directory_of(&place))?;
        // The plugin may run as another user than the command.
        if let Ok(old) = fs::metadata(&place) {
            use std::os::unix::fs::{MetadataExt, fchown};
            draft.as_file().set_permissions(old.permissions())?;
            let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        }
        draft.write_all((serde_json::to_string_pretty(keyring)? + "\n").as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&place)?;
        File::open(directory_of(&place))?.sync_all()
    };
    write().map_err(KmsError::at(path))
}

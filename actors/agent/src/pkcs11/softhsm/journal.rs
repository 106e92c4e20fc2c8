//! Undoes a call of SoftHSM's that a crash cut short.
//!
//! SoftHSM empties `token.object` and writes it again at every login and PIN change, and that file has
//! the only copy of the key to all objects. So a second copy lies beside it while such a call runs. It
//! goes afterwards, since it would let a retired PIN unwrap the key.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use super::{
    entries,
    token_file::{self, TokenFile},
};
use crate::{error::TokenError, hardware::Claim};

/// In a token's directory. SoftHSM passes over a file whose name does not end in `.object`.
const SAVED: &str = "token.object.saved";
/// In the directory of all tokens, while one is being made: the names that were there before.
const BEFORE_INIT: &str = "hsm-operator.before-init";

fn failure(directory: &Path) -> impl Fn(io::Error) -> TokenError {
    move |error| TokenError::Files(format!("{}: {error}", directory.display()))
}

/// Runs a call that rewrites the token's own file. The caller holds the claim on `directory`.
pub fn guard<T>(directory: &Path, call: impl FnOnce() -> T) -> Result<T, TokenError> {
    save(directory).map_err(failure(directory))?;
    let outcome = call();
    // SoftHSM does not notice a write that failed, as on a full disk.
    match restore(directory).map_err(failure(directory))? {
        true => Err(failure(directory)(io::Error::other("SoftHSM could not write its token.object"))),
        false => Ok(outcome),
    }
}

/// Runs the calls that make a new token in `store`, so that a crash leaves a token with its PINs or none.
pub fn guard_creation<T>(store: &Path, calls: impl FnOnce() -> T) -> Result<T, TokenError> {
    let _claim = Claim::directory(store)?;
    let begin = || {
        undo_creation(store)?;
        let names: Vec<_> = entries(store)?.iter().map(|entry| name_of(entry)).collect();
        create(store, BEFORE_INIT, &serde_json::to_vec(&names)?, store)
    };
    begin().map_err(failure(store))?;
    let outcome = calls();
    undo_creation(store).map_err(failure(store))?;
    Ok(outcome)
}

/// Undoes what dead processes left in `store`, and says whether there was anything. The claim of a
/// process that is still in its call keeps us out.
pub fn recover(store: &Path) -> bool {
    let tokens = entries(store).unwrap_or_default();
    let creation = (store, BEFORE_INIT, undo_creation as fn(&Path) -> io::Result<bool>);
    let rewrites = tokens.iter().map(|directory| (directory.as_path(), SAVED, restore as _));
    let mut has_changed = false;
    for (directory, journal, undo) in rewrites.chain([creation]) {
        if directory.join(journal).exists()
            && let Ok(_claim) = Claim::directory(directory)
        {
            match undo(directory) {
                Ok(changed) => has_changed |= changed,
                Err(error) => {
                    tracing::warn!("cannot undo an interrupted call in {}: {error}", directory.display())
                }
            }
        }
    }
    has_changed
}

/// Returns once the file is on disk. It belongs to the owner of `like`, who may be the next to need it.
fn create(directory: &Path, name: &str, content: &[u8], like: &Path) -> io::Result<()> {
    let like = fs::metadata(like)?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(like.mode() & 0o660)
        .open(directory.join(name))?;
    // Only root can give a file away.
    let _ = fchown(&file, Some(like.uid()), Some(like.gid()));
    file.write_all(content)?;
    file.sync_all()?;
    File::open(directory)?.sync_all()
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn save(directory: &Path) -> io::Result<()> {
    restore(directory)?;
    // SoftHSM's database backend has no such file, and has a journal of its own.
    let Some(file) = if_present(TokenFile::read(directory))? else { return Ok(()) };
    create(directory, SAVED, file.bytes(), &directory.join(token_file::NAME))
}

/// Drops the copy once the token's own file is whole and on disk. Says whether it had to be put back.
fn restore(directory: &Path) -> io::Result<bool> {
    let Some(saved) = if_present(TokenFile::read_from(&directory.join(SAVED)))? else { return Ok(false) };
    // A complete file is kept: the call ended, or another program has changed a PIN since.
    let is_torn = !TokenFile::read(directory)?.is_whole() && saved.is_whole();
    let mut file = OpenOptions::new().write(true).truncate(is_torn).open(directory.join(token_file::NAME))?;
    if is_torn {
        file.write_all(saved.bytes())?;
        tracing::warn!(
            "put back the token.object that an interrupted call left torn in {}",
            directory.display()
        );
    }
    file.sync_all()?;
    fs::remove_file(directory.join(SAVED))?;
    Ok(is_torn)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Removes the new token if it got no user PIN, and else flushes it. Says whether it removed one.
fn undo_creation(store: &Path) -> io::Result<bool> {
    let Some(list) = if_present(fs::read(store.join(BEFORE_INIT)))? else { return Ok(false) };
    // A list that is cut short was being written, so no token had been begun.
    let before: Option<Vec<String>> = serde_json::from_slice(&list).ok();
    let is_new = |entry: &Path| before.as_ref().is_some_and(|before| !before.contains(&name_of(entry)));
    let mut has_removed = false;
    for directory in entries(store)?.into_iter().filter(|entry| is_new(entry) && entry.is_dir()) {
        let files = entries(&directory)?;
        let own = if_present(TokenFile::read(&directory))?;
        let is_bare = |file: &Path| {
            [token_file::NAME, "token.lock", super::GENERATION].iter().any(|name| file.ends_with(name))
        };
        if files.iter().all(|file| is_bare(file)) && !own.is_some_and(|own| own.has_user_pin()) {
            fs::remove_dir_all(&directory)?;
            has_removed = true;
        } else {
            files.iter().chain([&directory]).try_for_each(|path| File::open(path)?.sync_all())?;
        }
    }
    File::open(store)?.sync_all()?;
    fs::remove_file(store.join(BEFORE_INIT))?;
    Ok(has_removed)
}

//! Reads the files that users name.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use hsm_proto::Value;
use zeroize::Zeroizing;

use super::{ImportError, Problem, text};

pub(super) const STDIN: &str = "-";
/// Far above any input but a backup, and a stop for a device that never ends.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub(super) fn display_name(file: &Path) -> String {
    if file == Path::new(STDIN) { "standard input".to_owned() } else { file.display().to_string() }
}

/// The exact bytes of a file, or of standard input for `-`.
pub fn read_file(file: &Path) -> Result<Value, ImportError> {
    read_long_file(file, |_| false)
}

/// Reads on past the limit if `may_be_long` says so of the file's start.
pub fn read_long_file(file: &Path, may_be_long: impl Fn(&[u8]) -> bool) -> Result<Value, ImportError> {
    let read = || {
        let mut source: Box<dyn Read> =
            if file == Path::new(STDIN) { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
        let mut bytes = Vec::new();
        source.by_ref().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        let is_long = bytes.len() as u64 > MAX_FILE_BYTES;
        let is_refused = is_long && !may_be_long(&bytes);
        if is_long && !is_refused {
            source.read_to_end(&mut bytes)?;
        }
        let value = Value::new(bytes);
        if is_refused { Err(io::Error::other("it is over 256 MiB")) } else { Ok(value) }
    };
    read().map_err(|error| Problem::new(format!("cannot be read: {error}")).of(display_name(file)))
}

/// A text file, however it was saved.
pub fn read_text(file: &Path) -> Result<Zeroizing<String>, ImportError> {
    text::decode(read_file(file)?.expose()).map_err(|problem| problem.of(display_name(file)))
}

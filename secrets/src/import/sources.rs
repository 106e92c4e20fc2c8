//! The keys and values of one secret, as a command line gives them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use hsm_proto::{KeyName, Value};

use super::{Format, ImportError, Problem, document::Pairs, text};

const STDIN: &str = "-";
/// Far above any input but a backup, and a stop for a device that never ends.
const MAX_FILE_BYTES: u64 = 256 << 20;

// No Debug: the literals are values.
#[derive(Clone, Default, clap::Args)]
#[group(id = "value-sources")]
pub struct ValueSources {
    /// A key and its value; repeatable
    #[arg(long, value_name = "KEY=VALUE", allow_hyphen_values = true)]
    pub from_literal: Vec<OsString>,
    /// A key and the file whose exact bytes are its value, - for standard input; repeatable. Without KEY=, a file
    /// of KEY=VALUE lines or a JSON object gives its keys, and any other file is one value under its name
    #[arg(long, value_name = "[KEY=]FILE")]
    pub from_file: Vec<String>,
    /// A file of KEY=VALUE lines, - for standard input; repeatable
    #[arg(long, value_name = "FILE")]
    pub from_env_file: Vec<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Values {
    pub data: BTreeMap<KeyName, Value>,
    /// The keys that a file gives as null. They are empty in `data`, and do not replace a stored value.
    pub nulls: BTreeSet<KeyName>,
    /// Guesses and clashes, for the user to read.
    pub notes: Vec<String>,
}

impl ValueSources {
    pub fn is_empty(&self) -> bool {
        self.from_literal.is_empty() && self.from_file.is_empty() && self.from_env_file.is_empty()
    }

    /// On a clash the later wins: env files, then files, then literals.
    pub fn read(&self) -> Result<Values, ImportError> {
        let files: Vec<_> = self.from_file.iter().map(|argument| split_key(argument)).collect();
        let paths =
            self.from_env_file.iter().map(PathBuf::as_path).chain(files.iter().map(|(_, file)| *file));
        if paths.filter(|file| *file == Path::new(STDIN)).count() > 1 {
            return Err(Problem::new("it can give only one of the inputs").of("standard input"));
        }
        let mut values = Values::default();
        for file in &self.from_env_file {
            let pairs = key_values(Format::Env, &read_file(file)?);
            values.add(pairs.map_err(|problem| problem.of(display_name(file)))?);
        }
        for (key, file) in files {
            let pairs = values.interpret(key, file, read_file(file)?);
            values.add(pairs.map_err(|problem| problem.of(display_name(file)))?);
        }
        for (number, literal) in (1..).zip(&self.from_literal) {
            let pair = split_literal(literal.as_encoded_bytes());
            values
                .add([pair.map_err(|problem| problem.of(format!("--from-literal number {number}")))?].into());
        }
        Ok(values)
    }
}

impl Values {
    pub(super) fn add(&mut self, pairs: Pairs) {
        for (key, value) in pairs {
            self.nulls.remove(&key);
            if value.is_none() {
                self.notes
                    .push(format!("the key {key} is null, so a stored value stays; give \"\" to empty it"));
                self.nulls.insert(key.clone());
            }
            if self.data.insert(key.clone(), value.unwrap_or_default()).is_some() {
                self.notes.push(format!("the key {key} is given twice; the later value is used"));
            }
        }
    }

    fn interpret(&mut self, key: Option<&str>, file: &Path, bytes: Value) -> Result<Pairs, Problem> {
        if let Some(key) = key {
            return Ok([(key.parse().map_err(Problem::new)?, Some(bytes))].into());
        }
        if let Some(format @ (Format::Env | Format::Json)) = Format::of_name(file) {
            return key_values(format, &bytes);
        }
        // Base64 with its padding also reads as KEY=VALUE.
        let is_padding = |value: &Value| value.expose().iter().all(|byte| *byte == b'=');
        let as_env =
            || key_values(Format::Env, &bytes).ok().filter(|pairs| !pairs.values().flatten().all(is_padding));
        if let Some(pairs) = key_values(Format::Json, &bytes).ok().or_else(as_env) {
            let file = display_name(file);
            self.notes.push(format!("{file} was read as keys and values; to store it whole, give KEY=FILE"));
            return Ok(pairs);
        }
        let name = file.file_stem().and_then(|stem| stem.to_str()).filter(|stem| *stem != STDIN);
        let key = name.and_then(|name| name.parse().ok());
        Ok([(key.ok_or_else(|| Problem::new("its name makes no key; give KEY=FILE"))?, Some(bytes))].into())
    }
}

fn split_key(argument: &str) -> (Option<&str>, &Path) {
    match argument.split_once('=') {
        Some((key, file)) if !key.contains(['/', '\\']) => (Some(key), Path::new(file)),
        _ => (None, Path::new(argument)),
    }
}

fn split_literal(literal: &[u8]) -> Result<(KeyName, Option<Value>), Problem> {
    let at =
        literal.iter().position(|byte| *byte == b'=').ok_or_else(|| Problem::new("expected KEY=VALUE"))?;
    Ok((
        String::from_utf8_lossy(&literal[..at]).parse().map_err(Problem::new)?,
        Some(Value::new(&literal[at + 1..])),
    ))
}

fn key_values(format: Format, bytes: &Value) -> Result<Pairs, Problem> {
    match format.parse(&text::decode(bytes.expose())?)?.as_slice() {
        [document] if !document.entries().is_empty() => document.key_values(),
        _ => Err(Problem::new("expected one set of keys and values; to store the file whole, give KEY=FILE")),
    }
}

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

//! The keys and values of one secret, as a command line gives them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use hsm_proto::{KeyName, Value};

use super::{
    Format, ImportError, Problem,
    document::{Node, Pairs},
    exports,
    file::{STDIN, display_name, read_file},
    refuse_ciphertext, shapes, text,
};

const MOST_KEYS_NAMED: usize = 20;

// No Debug: the literals are values.
#[derive(Clone, Default, clap::Args)]
#[group(id = "value-sources")]
pub struct ValueSources {
    /// A key and its value; repeatable
    #[arg(long, value_name = "KEY=VALUE", allow_hyphen_values = true)]
    pub from_literal: Vec<OsString>,
    /// A key and the file whose exact bytes are its value, - for standard input; repeatable. Without KEY=, a file
    /// of KEY=VALUE lines or a JSON object gives its keys, a directory a key for each file, and any other file is
    /// one value under its name
    #[arg(long, value_name = "[KEY=]FILE")]
    pub from_file: Vec<String>,
    /// A file of KEY=VALUE lines, - for standard input; repeatable
    #[arg(long, value_name = "FILE")]
    pub from_env_file: Vec<PathBuf>,
    /// Store values that SOPS, age, PGP or Vault has encrypted as they are
    #[arg(long)]
    pub allow_ciphertext: bool,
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
        let (mut values, mut whole_files) = (Values::default(), WholeFiles::new());
        for file in &self.from_env_file {
            let pairs = values.keys_in(Format::Env, file, &read_file(file)?);
            self.take(&mut values, pairs, display_name(file))?;
        }
        for (key, file) in files {
            let given = match key {
                None if file.is_dir() => in_directory(file)?,
                _ => vec![(key.map(str::to_owned), file.to_owned())],
            };
            for (key, file) in given {
                let pairs = values.interpret(key.as_deref(), &file, read_file(&file)?, &mut whole_files);
                self.take(&mut values, pairs, display_name(&file))?;
            }
        }
        for (number, literal) in (1..).zip(&self.from_literal) {
            let pairs = split_literal(literal.as_encoded_bytes()).map(|pair| [pair].into());
            self.take(&mut values, pairs, format!("--from-literal number {number}"))?;
        }
        Ok(values)
    }

    fn take(
        &self,
        values: &mut Values,
        pairs: Result<Pairs, Problem>,
        origin: String,
    ) -> Result<(), ImportError> {
        let checked =
            pairs.and_then(|pairs| refuse_ciphertext(&pairs, self.allow_ciphertext).map(|()| pairs));
        values.add(checked.map_err(|problem| problem.of(origin))?);
        Ok(())
    }
}

/// The file that each key holds whole, and whether the key was made of its name.
type WholeFiles = BTreeMap<KeyName, (String, bool)>;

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

    fn interpret(
        &mut self,
        key: Option<&str>,
        file: &Path,
        bytes: Value,
        whole_files: &mut WholeFiles,
    ) -> Result<Pairs, Problem> {
        let name = display_name(file);
        if key.is_none()
            && let Some(format) = format_of_keys(file, &bytes)?
        {
            let pairs = self.keys_in(format, file, &bytes)?;
            let keys = Vec::from_iter(pairs.keys().take(MOST_KEYS_NAMED).map(KeyName::as_str)).join(", ");
            let more = if pairs.len() > MOST_KEYS_NAMED { " and more" } else { "" };
            self.notes
                .push(format!("{name} was read as the keys {keys}{more}; to store it whole, give KEY=FILE"));
            return Ok(pairs);
        }
        let stem = file.file_stem().and_then(|stem| stem.to_str()).filter(|stem| *stem != STDIN);
        let (key, is_derived): (KeyName, _) = match key {
            Some(key) => (key.parse().map_err(Problem::new)?, false),
            None => {
                let key = stem.and_then(|stem| stem.parse().ok());
                (key.ok_or_else(|| Problem::new("its name makes no key; give KEY=FILE"))?, true)
            }
        };
        if let Some((other, was_derived)) = whole_files.insert(key.clone(), (name.clone(), is_derived))
            && (is_derived || was_derived)
        {
            let [first, second] = [&other, &name].map(|file| {
                format!("--from-file {}={file}", Path::new(file).file_name().unwrap_or_default().display())
            });
            return Err(Problem::new(format!(
                "{other} has the key {key} too; name the keys: {first} {second}"
            )));
        }
        if str::from_utf8(bytes.expose()).is_ok_and(|text| text.ends_with('\n') && text.lines().count() == 1)
        {
            self.notes.push(format!("{name} ends with a newline, which is now part of the value of {key}"));
        }
        Ok([(key, Some(bytes))].into())
    }

    fn keys_in(&mut self, format: Format, file: &Path, bytes: &Value) -> Result<Pairs, Problem> {
        let mut notes = Vec::new();
        let documents = format.parse(&text::decode(bytes.expose())?, &mut notes)?;
        let pairs = shapes::one_secret(&documents, &mut notes)?;
        self.notes.extend(notes.iter().map(|note| format!("{}: {note}", display_name(file))));
        Ok(pairs)
    }
}

/// The format in which a file without `KEY=` gives keys. `None` if it is one value.
fn format_of_keys(file: &Path, bytes: &Value) -> Result<Option<Format>, Problem> {
    if let Some(format @ (Format::Env | Format::Json)) = Format::of_name(file) {
        return Ok(Some(format));
    }
    let Ok(text) = text::decode(bytes.expose()) else { return Ok(None) };
    exports::refuse_table(&text)?;
    let is_one = |format: Format, is_it: &dyn Fn(&Node) -> bool| {
        let documents = format.parse(&text, &mut Vec::new()).ok()?;
        matches!(&*documents, [only] if is_it(only)).then_some(format)
    };
    let has_keys = |map: &Node| !map.entries().is_empty() && map.key_values().is_ok();
    // One line may be a password with `=` in it, and base64 with its padding also reads as KEY=VALUE.
    let is_padding = |node: &Node| node.as_text().is_some_and(|text| text.chars().all(|c| c == '='));
    let is_env = |map: &Node| {
        text.trim().contains('\n')
            && has_keys(map)
            && !map.entries().iter().all(|entry| is_padding(&entry.node))
    };
    let is_wrapped = |map: &Node| exports::read(map).is_some() || shapes::is_secret_manifest(map);
    let found = is_one(Format::Json, &has_keys).or_else(|| is_one(Format::Env, &is_env));
    Ok(found.or_else(|| is_one(Format::Yaml, &is_wrapped)))
}

/// Each file under its whole name, as kubectl takes a directory.
fn in_directory(directory: &Path) -> Result<Vec<(Option<String>, PathBuf)>, ImportError> {
    let list =
        || directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<BTreeSet<_>>>();
    let failed = |cause: String| Problem::new(cause).of(directory.display());
    let files = list().map_err(|error| failed(format!("cannot be read: {error}")))?;
    let named = |file: PathBuf| (file.file_name().map(|name| name.to_string_lossy().into_owned()), file);
    let files = Vec::from_iter(files.into_iter().filter(|file| file.is_file()).map(named));
    if files.is_empty() { Err(failed("there is no file in this directory".into())) } else { Ok(files) }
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

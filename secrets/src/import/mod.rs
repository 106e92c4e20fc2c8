//! Reads secrets from the files that people have, for `kubectl hsm` and `hsm-operator token`.
//!
//! Bytes are decoded to `text`, parsed into a `document` (by `dotenv`, `json` or `yaml`), and recognised by their
//! `shape`: plain keys, `nested` ones, a Secret's `manifest` or one of the `exports` of other stores. No error quotes the input: a mistake can put a value where a key was meant.

mod document;
mod dotenv;
mod exports;
mod file;
mod json;
mod manifest;
mod nested;
mod shapes;
mod sources;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use hsm_proto::{Content, KeyName, SecretPath};

use self::document::{Node, Pairs};
pub use self::{
    document::from_base64,
    dotenv::print as print_env,
    file::{read_file, read_long_file, read_text},
    manifest::Manifest,
    sources::{ValueSources, Values},
};
use crate::{ciphertext, edit::KeyEdit};

/// What is wrong with an input, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ImportError {
    origin: String,
    problem: Problem,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Problem {
    line: Option<usize>,
    cause: String,
}

impl Problem {
    fn new(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    fn at(line: usize, cause: impl ToString) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }

    fn of(self, origin: impl fmt::Display) -> ImportError {
        ImportError { origin: origin.to_string(), problem: self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// KEY=VALUE lines
    Env,
    /// Also the exports of Vault, Bitwarden and other stores
    Json,
    /// Also Kubernetes Secret manifests
    Yaml,
}

impl Format {
    fn of_name(file: &Path) -> Option<Self> {
        let name = file.file_name()?.to_string_lossy().to_ascii_lowercase();
        match name.rsplit_once('.')?.1 {
            "env" => Some(Self::Env),
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => name.starts_with(".env.").then_some(Self::Env),
        }
    }

    fn of_text(text: &str) -> Self {
        let mut lines = text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
        match first.chars().find(|c| "=:{[".contains(*c)) {
            _ if first.starts_with(['{', '[']) => Self::Json,
            Some('=') => Self::Env,
            _ => Self::Yaml,
        }
    }

    fn parse(self, text: &str, notes: &mut Vec<String>) -> Result<Vec<Node>, Problem> {
        exports::refuse_table(text)?;
        match self {
            Self::Env => Ok(vec![dotenv::parse(text, notes)?]),
            Self::Json => json::parse(text).map_err(|problem| text::explain(problem, text)),
            Self::Yaml => yaml::parse(text).map_err(|problem| text::explain(problem, text)),
        }
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "import-options")]
pub struct Options {
    /// The file's syntax [default: by its name, else by its content]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// Store the file as one secret at this path [default for a file of keys and values: its name]
    #[arg(long)]
    pub path: Option<SecretPath>,
    /// Store every secret under this path, such as ns/prod
    #[arg(long)]
    pub prefix: Option<String>,
    /// Store values that SOPS, age, PGP or Vault has encrypted as they are
    #[arg(long)]
    pub allow_ciphertext: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Import {
    /// In the order of the file, each path once, each within the limits of a write.
    pub secrets: Vec<(SecretPath, Content)>,
    /// For each path, as [`Values::nulls`].
    pub nulls: BTreeMap<SecretPath, BTreeSet<KeyName>>,
    /// For each path that came from a Kubernetes Secret.
    pub manifests: BTreeMap<SecretPath, Manifest>,
    /// What was skipped or renamed, for the user to read.
    pub notes: Vec<String>,
}

impl Import {
    /// An edit for each secret. With `replace`, it also removes the stored keys that the file lacks.
    pub fn into_edits(mut self, replace: bool) -> Vec<(SecretPath, KeyEdit)> {
        let mut edits = Vec::new();
        for (path, content) in self.secrets {
            let nulls = self.nulls.remove(&path).unwrap_or_default();
            edits.push((path, KeyEdit::given(content, nulls, replace)));
        }
        edits
    }
}

/// Reads a whole file, or refuses it whole. `file` names it in errors, and hints at its format and path.
pub fn parse(file: &Path, bytes: &[u8], options: &Options) -> Result<Import, ImportError> {
    let read = || {
        // Whole files that age or PGP has encrypted. SOPS leaves the syntax, and is refused by its values.
        if let Some((tool, command)) = ciphertext::recognise(bytes).filter(|(tool, _)| *tool != "SOPS") {
            return Err(Problem::new(format!(
                "the file is encrypted with {tool}; pipe it through `{command}`"
            )));
        }
        let (text, mut notes) = (text::decode(bytes)?, Vec::new());
        let format = options.format.or(Format::of_name(file)).unwrap_or_else(|| Format::of_text(&text));
        let documents = format.parse(&text, &mut notes)?;
        shapes::recognise(&documents, file, options, notes)
    };
    read().map_err(|problem| problem.of(file::display_name(file)))
}

/// The keys and values of an env file, which may have none, and remarks on how it was read.
pub fn parse_env(file: &Path, bytes: &[u8]) -> Result<Values, ImportError> {
    let mut values = Values::default();
    let pairs = text::decode(bytes).and_then(|text| dotenv::parse(&text, &mut values.notes)?.key_values());
    values.add(pairs.map_err(|problem| problem.of(file::display_name(file)))?);
    Ok(values)
}

/// Text, however it was saved. Every text file that a user brings goes through this.
pub fn decode_text(bytes: &[u8]) -> Result<zeroize::Zeroizing<String>, ImportError> {
    text::decode(bytes).map_err(|problem| problem.of("the file"))
}

fn refuse_ciphertext(pairs: &Pairs, is_allowed: bool) -> Result<(), Problem> {
    let values = pairs.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    ciphertext::check(values.filter(|_| !is_allowed))
        .map_err(|found| Problem::new(format!("{found}, or store it as it is with --allow-ciphertext")))
}

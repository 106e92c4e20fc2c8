//! Reads secrets from the files that people have, for `kubectl hsm` and `hsm-operator token`.
//!
//! Bytes are decoded to `text`, parsed into a `document` (by `dotenv`, `json` or `yaml`), and recognised by their
//! `shape`. No error quotes the input: a mistake can put a value where a key was meant.

mod document;
mod dotenv;
mod json;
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

use self::document::Node;
pub use self::sources::{ValueSources, Values, read_file, read_long_file};
use crate::edit::KeyEdit;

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
    /// Also Bitwarden Secrets Manager exports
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

    fn parse(self, text: &str) -> Result<Vec<Node>, Problem> {
        match self {
            Self::Env => Ok(vec![dotenv::parse(text)?]),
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
}

#[derive(Debug, Default, PartialEq)]
pub struct Import {
    /// In the order of the file, each path once, each within the limits of a write.
    pub secrets: Vec<(SecretPath, Content)>,
    /// For each path, as [`Values::nulls`].
    pub nulls: BTreeMap<SecretPath, BTreeSet<KeyName>>,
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
        let text = text::decode(bytes)?;
        let format = options.format.or(Format::of_name(file)).unwrap_or_else(|| Format::of_text(&text));
        shapes::recognise(&format.parse(&text)?, file, options)
    };
    read().map_err(|problem| problem.of(sources::display_name(file)))
}

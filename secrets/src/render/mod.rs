//! Templates for a Secret's values, labels and annotations.
//!
//! They come from tenants, so they do no I/O, run on a budget, and fail with words that hold no value. The engine's
//! budget does not bound nested lists, so all but `plain` templates of small values run in a `sandbox`.

mod bytes;
mod engine;
mod helpers;
mod hints;
mod nesting;
mod plain;
mod sandbox;
mod yaml;

use std::collections::BTreeMap;

use hsm_proto::MAX_SECRET_BYTES;
use serde::{Deserialize, Serialize};

pub use self::sandbox::{SANDBOX_COMMAND, serve_sandbox};

/// The engine's text can be four times the bytes that it stands for, and it keeps several copies.
const MAX_IN_PROCESS_BYTES: usize = 256 << 10;

/// A Secret's keys and values.
pub type Data = BTreeMap<String, hsm_proto::Value>;
pub type Strings = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum TemplateError {
    #[error("the template for {key}{}: {problem}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Faulty { key: String, line: Option<usize>, problem: String },
    #[error("a template takes too many steps or too much memory, or the engine fails on it; simplify it")]
    Runaway,
    /// No fault of the template, so it is tried again.
    #[error("cannot run the process that renders templates: {0}")]
    NoSandbox(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Purpose {
    Values,
    /// Labels or annotations.
    Metadata,
}

/// The values that `templates` make of `data`, beside those of `data` if `include_all` or there are none.
pub async fn render_data(templates: &Strings, include_all: bool, data: Data) -> Result<Data, TemplateError> {
    if templates.is_empty() {
        return Ok(data);
    }
    let rendered = render(templates, &data, Purpose::Values).await?;
    Ok(data.into_iter().filter(|_| include_all).chain(rendered).collect())
}

/// Labels or annotations. They are public, so their templates are given no value at all.
pub async fn render_metadata(
    templates: &Strings,
    variables: &[(&str, &str)],
) -> Result<Strings, TemplateError> {
    let variables = variables.iter().map(|(name, text)| ((*name).to_owned(), hsm_proto::Value::new(*text)));
    let rendered = render(templates, &variables.collect(), Purpose::Metadata).await?;
    let as_text = |value: hsm_proto::Value| String::from_utf8_lossy(value.expose()).into_owned();
    Ok(rendered.into_iter().map(|(key, value)| (key, as_text(value))).collect())
}

/// Whether these queue for the sandbox, and may keep it for a second.
pub fn needs_sandbox(templates: &Strings) -> bool {
    !templates.values().all(|source| plain::is_plain(source))
}

/// The most that rendering these can take in this process, beyond `data` itself.
pub fn most_bytes(templates: &Strings, data: &Data) -> usize {
    if needs_sandbox(templates) {
        return MAX_SECRET_BYTES;
    }
    let largest = data.values().map(hsm_proto::Value::len).max().unwrap_or(0);
    templates.values().map(|source| plain::most_output(source, largest)).fold(0, usize::saturating_add)
}

async fn render(templates: &Strings, variables: &Data, purpose: Purpose) -> Result<Data, TemplateError> {
    if most_bytes(templates, variables) > MAX_IN_PROCESS_BYTES {
        Box::pin(sandbox::render(templates, variables, purpose)).await
    } else {
        engine::render(templates, variables, purpose)
    }
}

#[cfg(test)]
mod tests;

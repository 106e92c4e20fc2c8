//! A parsed file. Scalars stay as they were typed, so `007` and `1.10` are not numbers.

use std::collections::{BTreeMap, HashMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_proto::{KeyName, Value};
use zeroize::Zeroizing;

use super::Problem;

/// Deeper than any secret's file, and shallow enough for the stack.
pub const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub kind: Kind,
    /// What it is as a secret's value, or why it is none.
    pub value: Result<Value, &'static str>,
}

#[derive(Clone)]
pub enum Kind {
    Scalar,
    /// JSON's `null`, or a YAML key with nothing after it. As text it is empty.
    Null,
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub line: usize,
    pub name: String,
    pub node: Node,
}

/// Keys and their values; `None` for a null.
pub type Pairs = BTreeMap<KeyName, Option<Value>>;

pub const NESTED: &str = "a value is a list or a mapping; quote it to store it as text";
pub const NULL_WORD: &str =
    "YAML reads no value here; quote it if it is null or ~, and write \"\" for an empty one";

impl Node {
    pub fn scalar(line: usize, value: impl Into<Vec<u8>>) -> Self {
        Self { line, kind: Kind::Scalar, value: Ok(Value::new(value)) }
    }

    pub fn null(line: usize) -> Self {
        Self { kind: Kind::Null, ..Self::scalar(line, "") }
    }

    pub fn map(line: usize, entries: Vec<Entry>) -> Result<Self, Problem> {
        let mut first_lines = HashMap::new();
        for entry in &entries {
            if let Some(first) = first_lines.insert(&entry.name, entry.line) {
                return Err(Problem::at(entry.line, format!("this key is on line {first} too; keep one")));
            }
        }
        Ok(Self { line, kind: Kind::Map(entries), value: Err(NESTED) })
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(_))
    }

    pub fn entries(&self) -> &[Entry] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub fn items(&self) -> Option<&[Node]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.name == name).map(|entry| &entry.node)
    }

    pub fn as_text(&self) -> Option<&str> {
        let value = self.value.as_ref().ok().filter(|_| matches!(self.kind, Kind::Scalar | Kind::Null))?;
        str::from_utf8(value.expose()).ok()
    }

    /// The field `name`, if it is text and not empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_text().filter(|text| !text.is_empty())
    }

    /// The fields of a mapping that are text.
    pub fn texts(&self) -> BTreeMap<String, String> {
        let text = |entry: &Entry| Some((entry.name.clone(), entry.node.as_text()?.to_owned()));
        self.entries().iter().filter_map(text).collect()
    }

    pub fn to_value(&self) -> Result<Option<Value>, Problem> {
        let value = self.value.clone().map_err(|cause| Problem::at(self.line, cause))?;
        Ok((!matches!(self.kind, Kind::Null)).then_some(value))
    }

    pub fn key_values(&self) -> Result<Pairs, Problem> {
        self.key_values_by(Self::to_value)
    }

    pub fn key_values_by(
        &self,
        read: impl Fn(&Self) -> Result<Option<Value>, Problem>,
    ) -> Result<Pairs, Problem> {
        let blank =
            matches!(self.kind, Kind::Scalar | Kind::Null) && self.as_text().is_none_or(str::is_empty);
        if !self.is_map() && !blank {
            return Err(Problem::at(self.line, "expected a mapping of keys to values"));
        }
        let pair = |entry: &Entry| {
            Ok((entry.name.parse().map_err(|error| Problem::at(entry.line, error))?, read(&entry.node)?))
        };
        self.entries().iter().map(pair).collect()
    }
}

/// Base64 as `base64` prints it, wrapped or not.
pub fn from_base64(text: &[u8]) -> Option<Value> {
    let digits =
        Zeroizing::new(text.iter().copied().filter(|c| !c.is_ascii_whitespace()).collect::<Vec<_>>());
    STANDARD.decode(&*digits).ok().map(Value::new)
}

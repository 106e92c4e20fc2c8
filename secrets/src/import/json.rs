//! JSON, read through raw values so that numbers keep their spelling and nodes know their line.

use std::fmt;

use hsm_proto::Value;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    Problem,
    document::{Entry, Kind, MAX_DEPTH, Node},
};

/// One document or several in a row, as `jq` prints them.
pub fn parse(text: &str) -> Result<Vec<Node>, Problem> {
    let reader = Reader { text, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    documents.map(|raw| reader.node(raw.map_err(|error| syntax(1, &error))?, 0)).collect()
}

/// serde_json quotes input only when it has the wrong type, and no type is asked for here that it lacks.
fn syntax(first_line: usize, error: &serde_json::Error) -> Problem {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let hint = if cause == "invalid number" { "; put it in quotes" } else { "" };
    Problem::at(first_line + error.line().saturating_sub(1), format!("not valid JSON: {cause}{hint}"))
}

struct Reader<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Reader<'_> {
    fn node(&self, raw: &RawValue, depth: usize) -> Result<Node, Problem> {
        let source = raw.get();
        let offset = source.as_ptr().addr() - self.text.as_ptr().addr();
        let line = 1 + self.line_ends.partition_point(|end| *end < offset);
        if depth > MAX_DEPTH {
            return Err(Problem::at(line, "the nesting is too deep"));
        }
        let failed = |error| syntax(line, &error);
        let kind = match source.as_bytes().first() {
            Some(b'"') => {
                return Ok(Node::scalar(line, serde_json::from_str::<String>(source).map_err(failed)?));
            }
            Some(b'n') => return Ok(Node::null(line)),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(source).map_err(failed)?;
                Kind::List(
                    items.into_iter().map(|item| self.node(item, depth + 1)).collect::<Result<_, _>>()?,
                )
            }
            Some(b'{') => {
                let Members(members) = serde_json::from_str(source).map_err(failed)?;
                let entry =
                    |(name, raw)| self.node(raw, depth + 1).map(|node| Entry { line: node.line, name, node });
                Node::map(line, members.into_iter().map(entry).collect::<Result<_, _>>()?)?.kind
            }
            _ => return Ok(Node::scalar(line, source)),
        };
        Ok(Node { line, kind, value: Ok(compact(source)) })
    }
}

/// A nested object or list is stored as its text, whatever its indentation was.
fn compact(source: &str) -> Value {
    let mut quoted = false;
    let mut escaped = false;
    let mut bytes = Vec::with_capacity(source.len());
    for byte in source.bytes() {
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        if quoted || !byte.is_ascii_whitespace() {
            bytes.push(byte);
        }
    }
    Value::new(bytes)
}

/// An object's members in order, repeated names included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

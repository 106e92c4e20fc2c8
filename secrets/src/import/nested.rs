//! Nested YAML, as in a Helm values file. Each value gets the dotted path to it as its key.

use hsm_proto::Value;

use super::{
    Problem,
    document::{Kind, NULL_WORD, Node, Pairs, from_base64},
};

/// A key is a path through every level, so a small file could otherwise make long ones without end.
const MAX_PATH_BYTES: usize = 253;

/// Whether a mapping has a YAML mapping in it. Lists alone do not count: `[a]` may be a password without its quotes.
pub fn is_nested(map: &Node) -> bool {
    map.entries().iter().any(|entry| entry.node.value.is_err() && !entry.node.entries().is_empty())
}

/// The keys and values of a mapping, flattened if it is nested.
pub fn pairs(map: &Node) -> Result<Pairs, Problem> {
    if is_nested(map) {
        flattened(map)
    } else {
        map.key_values_by(|node| binary(node).map_or_else(|| node.to_value(), |it| Ok(Some(it))))
    }
}

/// `{"base64": ...}`, as `hsm-operator token get` prints a value that is not text.
pub fn binary(node: &Node) -> Option<Value> {
    let bytes = from_base64(node.text("base64").filter(|_| node.entries().len() == 1)?.as_bytes())?;
    str::from_utf8(bytes.expose()).is_err().then_some(bytes)
}

pub fn flattened(map: &Node) -> Result<Pairs, Problem> {
    let mut pairs = Pairs::new();
    map.entries().iter().try_for_each(|entry| walk(&entry.node, &entry.name, &mut pairs))?;
    Ok(pairs)
}

fn walk(node: &Node, path: &str, pairs: &mut Pairs) -> Result<(), Problem> {
    if path.len() > MAX_PATH_BYTES {
        return Err(Problem::at(
            node.line,
            format!("the path to this value is over {MAX_PATH_BYTES} characters"),
        ));
    }
    match (&node.kind, &node.value) {
        (Kind::Map(entries), Err(_)) => {
            entries.iter().try_for_each(|entry| walk(&entry.node, &format!("{path}.{}", entry.name), pairs))
        }
        (Kind::List(items), Err(_)) => (0..)
            .zip(items)
            .try_for_each(|(index, item): (usize, _)| walk(item, &format!("{path}.{index}"), pairs)),
        (_, Err(NULL_WORD)) => insert(pairs, path, None, node.line),
        _ => insert(pairs, path, binary(node).map_or_else(|| node.to_value(), |it| Ok(Some(it)))?, node.line),
    }
}

/// Adds a value under a name that is free text. What a key cannot hold becomes `-`.
pub fn insert(pairs: &mut Pairs, name: &str, value: Option<Value>, line: usize) -> Result<(), Problem> {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    match pairs.insert(name.parse().map_err(|error| Problem::at(line, error))?, value) {
        Some(_) => Err(Problem::at(line, "this value gets the same key as an earlier one; rename one")),
        None => Ok(()),
    }
}

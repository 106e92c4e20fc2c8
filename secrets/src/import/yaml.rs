//! YAML, read as events so that scalars keep their spelling. Where YAML would drop part of what was
//! typed (a password that starts with `#`, `&` or `!`), the value is refused.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use super::{
    Problem,
    document::{Entry, Kind, MAX_DEPTH, NESTED, NULL_WORD, Node, from_base64},
};

/// Anchors and aliases copy their node, so a small file could otherwise fill the memory.
const MAX_ALIASED_BYTES: usize = 64 << 20;
const NO_VALUE: &str =
    "YAML reads no value here; quote it if it starts with # or &, and write \"\" for an empty one";
const TAGGED: &str = "the value starts with a tag; quote it if the ! belongs to it";

pub fn parse(text: &str) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder { lines: text.lines().collect(), ..Builder::default() };
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| syntax(&error))?;
        builder.take(event, span.start.line())?;
    }
    Ok(builder.documents)
}

fn syntax(error: &ScanError) -> Problem {
    let cause = match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => {
            "a character that cannot start a value; quote the value".to_owned()
        }
        other => other.to_string(),
    };
    Problem::at(error.marker().line(), format!("not valid YAML: {cause}"))
}

/// A list or mapping that has not ended yet.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Builder<'a> {
    lines: Vec<&'a str>,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    aliased_bytes: usize,
    documents: Vec<Node>,
}

impl Builder<'_> {
    fn take(&mut self, event: Event, line: usize) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.add(self.scalar(&text, style, tag.as_deref(), line), anchor)?;
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if self.open.len() == MAX_DEPTH {
                    return Err(Problem::at(line, "the nesting is too deep"));
                }
                let is_map = matches!(event, Event::MappingStart(..));
                self.open.push(Open { line, anchor, is_map, nodes: Vec::new() });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { line, anchor, is_map, nodes }) = self.open.pop() else { return Ok(()) };
                let list = |nodes| Node { line, kind: Kind::List(nodes), value: Err(NESTED) };
                self.add(if is_map { mapping(line, nodes)? } else { list(nodes) }, anchor)?;
            }
            Event::Alias(anchor) => {
                let unknown =
                    || Problem::at(line, "the alias has no anchor; quote a value that starts with *");
                let node = self.anchors.get(&anchor).ok_or_else(unknown)?;
                count_copy(&mut self.aliased_bytes, node, self.open.len(), line)?;
                self.add(Node { line, ..node.clone() }, 0)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>, line: usize) -> Node {
        let key = self.open.last().filter(|open| open.is_map && open.nodes.len() % 2 == 1);
        let key_line = key.and_then(|open| open.nodes.last()).map(|key| key.line);
        let refused = |line, cause| Node { line, kind: Kind::Scalar, value: Err(cause) };
        match tag.map(|tag| (tag.handle(), tag.suffix())) {
            Some(("tag:yaml.org,2002:", "binary")) => {
                let value = from_base64(text.as_bytes()).ok_or("the !!binary value is not base64");
                Node { line, kind: Kind::Scalar, value }
            }
            Some(("tag:yaml.org,2002:", "str" | "int" | "float" | "bool" | "timestamp")) => {
                Node::scalar(line, text)
            }
            Some(_) => refused(key_line.unwrap_or(line), TAGGED),
            None if style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") => {
                let Some(line) = key_line else {
                    return Node::scalar(line, if self.open.is_empty() { "" } else { text });
                };
                let source = self.lines.get(line.saturating_sub(1));
                let bare = source.is_some_and(|source| source.trim_end().ends_with(':'));
                let is_spelled = source.is_some_and(|source| !text.is_empty() && source.contains(text));
                if bare {
                    Node::null(line)
                } else {
                    refused(line, if is_spelled { NULL_WORD } else { NO_VALUE })
                }
            }
            None => Node::scalar(line, text),
        }
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Problem> {
        if anchor != 0 {
            count_copy(&mut self.aliased_bytes, &node, 0, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(open) => open.nodes.push(node),
            None if node.as_text() == Some("") => {}
            None => self.documents.push(node),
        }
        Ok(())
    }
}

fn count_copy(total: &mut usize, node: &Node, depth: usize, line: usize) -> Result<(), Problem> {
    *total += weight(node, depth);
    if *total > MAX_ALIASED_BYTES { Err(Problem::at(line, "the aliases expand too far")) } else { Ok(()) }
}

fn weight(node: &Node, depth: usize) -> usize {
    let below: usize = match &node.kind {
        _ if depth > MAX_DEPTH => MAX_ALIASED_BYTES,
        Kind::Scalar | Kind::Null => node.value.as_ref().map_or(0, |value| value.len()),
        Kind::List(items) => items.iter().map(|item| weight(item, depth + 1)).sum(),
        Kind::Map(entries) => {
            entries.iter().map(|entry| entry.name.len() + weight(&entry.node, depth + 1)).sum()
        }
    };
    size_of::<Entry>() + below
}

/// Pairs keys with values, and applies `<<` merges.
fn mapping(line: usize, nodes: Vec<Node>) -> Result<Node, Problem> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    let mut nodes = nodes.into_iter();
    while let (Some(key), Some(node)) = (nodes.next(), nodes.next()) {
        match key
            .as_text()
            .ok_or_else(|| Problem::at(key.line, "a key is not text; quote a value that starts with {"))?
        {
            "<<" if node.is_map() => merged.push(node),
            "<<" if node.items().is_some_and(|items| items.iter().all(Node::is_map)) => {
                merged.extend_from_slice(node.items().unwrap_or_default());
            }
            name => entries.push(Entry { line: key.line, name: name.to_owned(), node }),
        }
    }
    let mut names: HashSet<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    for inherited in merged.iter().flat_map(Node::entries) {
        if names.insert(inherited.name.clone()) {
            entries.push(inherited.clone());
        }
    }
    Node::map(line, entries)
}

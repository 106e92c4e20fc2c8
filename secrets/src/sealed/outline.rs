//! Where the mappings and scalars of a YAML or JSON file stand, so that one can be changed and nothing else.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

/// Deeper than any manifest, and shallow enough for the stack.
const MAX_DEPTH: usize = 64;

pub struct Node {
    bytes: Range<usize>,
    column: usize,
    kind: Kind,
}

enum Kind {
    Scalar(String, ScalarStyle),
    /// Keys and values take turns.
    Map(Vec<Node>, StructureStyle),
    Other,
}

/// A run of the text, and what takes its place.
pub type Splice = (Range<usize>, String);

/// The documents, or the line at which they are no YAML.
pub fn parse(text: &str) -> Result<Vec<Node>, usize> {
    let (mut documents, mut open) = (Vec::new(), Vec::<Node>::new());
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| error.marker().line())?;
        let node =
            |kind| Node { bytes: span.byte_range().unwrap_or_default(), column: span.start.col(), kind };
        let ended = match event {
            Event::MappingStart(..) | Event::SequenceStart(..) if open.len() == MAX_DEPTH => {
                return Err(span.start.line());
            }
            Event::MappingStart(style, ..) => {
                open.push(node(Kind::Map(Vec::new(), style)));
                None
            }
            Event::SequenceStart(..) => {
                open.push(node(Kind::Other));
                None
            }
            Event::MappingEnd | Event::SequenceEnd => open.pop(),
            Event::Scalar(text, style, ..) => Some(node(Kind::Scalar(text.into(), style))),
            Event::Alias(_) => Some(node(Kind::Other)),
            _ => None,
        };
        match open.last_mut() {
            Some(Node { kind: Kind::Map(nodes, _), .. }) => nodes.extend(ended),
            Some(_) => {}
            None => documents.extend(ended),
        }
    }
    Ok(documents)
}

impl Node {
    fn entry(&self, name: &str) -> Option<(&Self, &Self)> {
        let Kind::Map(nodes, _) = &self.kind else { return None };
        let is_it = |key: &Self| matches!(&key.kind, Kind::Scalar(text, _) if text == name);
        nodes.as_chunks().0.iter().find(|[key, _]| is_it(key)).map(|[key, value]| (key, value))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(..))
    }

    fn is_flow(&self) -> bool {
        matches!(self.kind, Kind::Map(_, StructureStyle::Flow))
    }

    /// Sets `values` in the mapping at `path` below this one, of which the last step may be missing. The values must
    /// need no quotes.
    pub fn set(&self, text: &str, path: &[&str], values: &[(&str, &str)]) -> Option<Vec<Splice>> {
        let (last, first) = path.split_last()?;
        let (parent_key, parent) = first.iter().try_fold((self, self), |(_, map), step| map.entry(step))?;
        let Some((key, map)) = parent.entry(last) else {
            let inner = entries(values, parent.is_flow());
            let lines = match parent.is_flow() {
                true => vec![format!("\"{last}\": {{{}}}", inner.join(", "))],
                false => [format!("{last}:")]
                    .into_iter()
                    .chain(inner.iter().map(|line| format!("  {line}")))
                    .collect(),
            };
            return Some(vec![parent.insert(text, parent_key, &lines)]);
        };
        let (mut splices, mut new) = (Vec::new(), Vec::new());
        for (name, value) in values {
            match map.entry(name) {
                Some((key, old)) => splices.push(old.replace(text, key, value)?),
                None => new.push((*name, *value)),
            }
        }
        splices.extend((!new.is_empty()).then(|| map.insert(text, key, &entries(&new, map.is_flow()))));
        Some(splices)
    }

    /// At the start of this mapping, which is the value of `key`. So each comment stays with its entry.
    fn insert(&self, text: &str, key: &Self, lines: &[String]) -> Splice {
        let first = if let Kind::Map(nodes, _) = &self.kind { nodes.first() } else { None };
        if self.is_flow() {
            let at = self.bytes.start + 1;
            return (at..at, lines.join(", ") + if first.is_some() { ", " } else { "" });
        }
        let at = text
            .get(key.bytes.end..)
            .and_then(|rest| rest.find('\n'))
            .map_or(text.len(), |at| key.bytes.end + at);
        let indent = " ".repeat(first.map_or(key.column + 2, |first| first.column));
        (at..at, lines.iter().flat_map(|line| ["\n", &indent, line]).collect())
    }

    fn replace(&self, text: &str, key: &Self, value: &str) -> Option<Splice> {
        Some(match &self.kind {
            Kind::Scalar(_, ScalarStyle::DoubleQuoted) => (self.bytes.clone(), format!("\"{value}\"")),
            Kind::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded) => {
                (key.bytes.end..text.get(..self.bytes.end)?.trim_end().len(), format!(": {value}"))
            }
            _ if self.bytes.is_empty() => {
                let at = key.bytes.end + text.get(key.bytes.end..)?.find(':')? + 1;
                (at..at, format!(" {value}"))
            }
            _ => (self.bytes.clone(), value.into()),
        })
    }
}

/// In a flow mapping they are also JSON.
fn entries(values: &[(&str, &str)], is_flow: bool) -> Vec<String> {
    const NOT_TEXT: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let entry = |(name, value): &(&str, &str)| {
        let is_text =
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && !NOT_TEXT.contains(&&*name.to_lowercase());
        match (is_flow, is_text) {
            (true, _) => format!("\"{name}\": \"{value}\""),
            (false, true) => format!("{name}: {value}"),
            (false, false) => format!("\"{name}\": {value}"),
        }
    };
    values.iter().map(entry).collect()
}

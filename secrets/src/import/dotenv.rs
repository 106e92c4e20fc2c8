//! `.env` files. Variables are never expanded: `$` is common in passwords.

use hsm_proto::{KeyName, Value};
use zeroize::Zeroizing;

use super::{
    Problem,
    document::{Entry, Node},
};

/// A file may have a doubtful line for each of its keys.
const MOST_REMARKS: usize = 20;

/// Where other programs would read a line differently, `notes` gets a remark.
pub fn parse(text: &str, notes: &mut Vec<String>) -> Result<Node, Problem> {
    let mut entries = Vec::new();
    let mut lines = (1..).zip(text.split('\n'));
    while let Some((number, line)) = lines.next() {
        // Concatenated files leave byte order marks at the start of lines.
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((name, rest)) = line.split_once('=') else {
            return Err(Problem::at(number, "expected KEY=VALUE; put a value of several lines in quotes"));
        };
        let name = name.trim_end();
        let exported = name.strip_prefix("export").filter(|name| name.starts_with(char::is_whitespace));
        let value = match rest.trim_start().chars().next() {
            Some(quote @ ('"' | '\'' | '`')) => quoted(quote, number, &rest.trim_start()[1..], &mut lines)?,
            _ => {
                let value = unquoted(number, rest)?;
                let follows = entries.last().is_some_and(|last: &Entry| last.line + 1 == number);
                let remarks =
                    doubts(name, rest, &value, follows).take(MOST_REMARKS.saturating_sub(notes.len()));
                notes.extend(remarks.map(|remark| format!("line {number}: {remark}")));
                value
            }
        };
        let name = exported.map_or(name, str::trim_start).to_owned();
        entries.push(Entry { line: number, name, node: Node::scalar(number, value.as_str()) });
    }
    Node::map(1, entries)
}

fn unquoted(number: usize, rest: &str) -> Result<Zeroizing<String>, Problem> {
    let comment = rest.match_indices('#').find(|(at, _)| rest[..*at].ends_with(char::is_whitespace));
    let value = rest[..comment.map_or(rest.len(), |(at, _)| at)].trim();
    if value.starts_with(['“', '‘', '„']) && value.ends_with(['”', '’', '“']) {
        let cause = "the value is in typographic quotes; use straight ones, around them if they belong to it";
        return Err(Problem::at(number, cause));
    }
    Ok(Zeroizing::new(value.to_owned()))
}

/// How an unquoted value was taken, where dialects differ. `follows` another key's line.
fn doubts(name: &str, rest: &str, value: &str, follows: bool) -> impl Iterator<Item = &'static str> {
    // Base64 has both cases and no `_`, which tells it from the usual name of an empty variable.
    let may_be_base64 = name.contains(char::is_lowercase) && !name.contains(['_', '.', ' ']);
    let is_padding = value.chars().all(|c| c == '=') && (may_be_base64 || !value.is_empty());
    [
        (
            value.contains("\\n"),
            "\\n is kept as two characters; for a line break, put the value in double quotes",
        ),
        (
            value.contains("${") || value.starts_with('$'),
            "the variable is not expanded; to keep it without this remark, quote the value",
        ),
        (
            value != rest.trim(),
            "the text from # on is taken as a comment; if it belongs to the value, quote the value",
        ),
        (
            follows && is_padding,
            "this is taken as a key; if it ends the value above, put all of that value in quotes",
        ),
    ]
    .into_iter()
    .filter_map(|(applies, remark)| applies.then_some(remark))
}

/// Reads up to the closing quote, which may be lines away. Double quotes know escapes, and single ones `\'`.
fn quoted<'a>(
    quote: char,
    opened: usize,
    rest: &'a str,
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Result<Zeroizing<String>, Problem> {
    let mut value = Zeroizing::new(String::with_capacity(rest.len()));
    for (number, line) in std::iter::once((opened, rest)).chain(lines) {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            if character == quote {
                if is_blank(characters.as_str()) {
                    return Ok(value);
                }
                let cause = match number == opened {
                    true => {
                        "text follows the closing quote; use the other kind of quote around the value".into()
                    }
                    false => format!("the quote that opens here closes in the middle of line {number}"),
                };
                return Err(Problem::at(opened, cause));
            }
            let mut ahead = characters.clone();
            let escaped = match (character, quote, ahead.next()) {
                ('\\', '"', Some(next)) => unescape(next),
                // At the end of the line it closes a value such as 'C:\dir\'.
                ('\\', '\'', Some('\'')) if !is_blank(ahead.as_str()) => Some('\''),
                _ => None,
            };
            if escaped.is_some() {
                characters.next();
            }
            value.push(escaped.unwrap_or(character));
        }
        value.push('\n');
    }
    Err(Problem::at(opened, "the quote that opens here is never closed"))
}

fn unescape(character: char) -> Option<char> {
    match character {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '"' | '\\' | '$' | '`' => Some(character),
        _ => None,
    }
}

fn is_blank(rest: &str) -> bool {
    rest.trim_start().is_empty() || rest.trim_start().starts_with('#')
}

/// The line for a key, which [`parse`] reads back and a shell does not expand. `None` if the value is not text.
pub fn print(key: &KeyName, value: &Value) -> Option<Zeroizing<String>> {
    let text = str::from_utf8(value.expose()).ok().filter(|text| !text.contains('\0'))?;
    // Sized so that it never moves and leaves a copy behind.
    let mut line = Zeroizing::new(String::with_capacity(key.as_str().len() + 2 * text.len() + 4));
    if !text.contains(['\'', '\\', '\r']) {
        line.extend([key.as_str(), "='", text, "'\n"]);
        return Some(line);
    }
    line.extend([key.as_str(), "=\""]);
    for character in text.chars() {
        match character {
            '\r' => line.push_str("\\r"),
            '"' | '\\' | '$' | '`' => line.extend(['\\', character]),
            _ => line.push(character),
        }
    }
    line.push_str("\"\n");
    Some(line)
}

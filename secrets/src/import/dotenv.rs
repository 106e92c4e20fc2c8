//! `.env` files. Variables are never expanded: `$` is common in passwords.

use zeroize::Zeroizing;

use super::{
    Problem,
    document::{Entry, Node},
};

pub fn parse(text: &str) -> Result<Node, Problem> {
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
            Some(quote @ ('"' | '\'')) => quoted(quote, number, &rest.trim_start()[1..], &mut lines)?,
            _ => unquoted(number, rest)?,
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

/// Reads up to the closing quote, which may be lines away. Only double quotes know escapes.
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
                let after = characters.as_str().trim_start();
                if after.is_empty() || after.starts_with('#') {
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
            let escaped =
                characters.clone().next().filter(|_| quote == '"' && character == '\\').and_then(unescape);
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
        '"' | '\\' | '$' => Some(character),
        _ => None,
    }
}

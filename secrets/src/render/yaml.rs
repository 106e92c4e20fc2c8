//! YAML for templates. Every string is in double quotes on one line, so the result can be indented, and readers of
//! YAML 1.1 and 1.2 agree on it. An emitter's block scalars and plain `no` would allow neither.

use serde_json::Value as Json;

/// In double quotes, with escapes that JSON and YAML both read.
pub fn quoted(text: &str) -> String {
    // JSON leaves these as they are, and YAML refuses them or takes them for line breaks.
    let is_unprintable =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut quoted = String::with_capacity(text.len() + 2);
    for character in Json::from(text).to_string().chars() {
        match is_unprintable(character) {
            true => quoted += &format!("\\u{:04x}", u32::from(character)),
            false => quoted.push(character),
        }
    }
    quoted
}

/// In block style, without a final newline. The first line's indentation is the caller's.
pub fn write(value: &Json, indent: usize, out: &mut String) {
    let break_line = |out: &mut String, indent| *out += &format!("\n{:indent$}", "");
    match value {
        Json::String(text) => *out += &quoted(text),
        Json::Array(items) if is_block(value) => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    break_line(out, indent);
                }
                *out += "- ";
                write(item, indent + 2, out);
            }
        }
        Json::Object(fields) if is_block(value) => {
            for (index, (name, item)) in fields.iter().enumerate() {
                if index > 0 {
                    break_line(out, indent);
                }
                *out += &if is_plain(name) { format!("{name}:") } else { quoted(name) + ":" };
                if is_block(item) {
                    break_line(out, indent + 2)
                } else {
                    out.push(' ')
                }
                write(item, indent + 2, out);
            }
        }
        other => *out += &other.to_string(),
    }
}

fn is_block(value: &Json) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|all| !all.is_empty())
}

fn is_plain(name: &str) -> bool {
    let words = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && !words.contains(&&*name.to_ascii_lowercase())
}

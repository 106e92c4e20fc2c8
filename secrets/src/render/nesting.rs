//! Bounds how deeply a template nests.
//!
//! The engine limits brackets and blocks, but not chains such as `a ~ b ~ c` or `elif`. It recurses through those,
//! and a stack overflow would leave no word of the cause.

pub const MAX_TAG_BYTES: usize = 512;
pub const MAX_BRANCHES: usize = 50;

pub fn check(source: &str) -> Result<(), String> {
    if source.matches("elif").count() > MAX_BRANCHES {
        return Err(format!("it has more than {MAX_BRANCHES} elif branches; look the value up in a map"));
    }
    // Every opening counts, also one inside a comment or a string, so that none can hide a real one.
    let mut tags = source.match_indices('{').filter_map(|(at, _)| source[at + 1..].strip_prefix(['{', '%']));
    if tags.any(is_too_long) {
        return Err(format!("a tag is longer than {MAX_TAG_BYTES} bytes; split it with set"));
    }
    Ok(())
}

fn is_too_long(tag: &str) -> bool {
    let mut depth = 0usize;
    let mut quote = None;
    let mut escaped = false;
    for pair in tag.as_bytes().windows(2).take(MAX_TAG_BYTES + 1) {
        match (quote, pair) {
            _ if escaped => escaped = false,
            (Some(_), [b'\\', _]) => escaped = true,
            (Some(open), [byte, _]) if open == *byte => quote = None,
            (Some(_), _) => {}
            (None, [b'}' | b'%', b'}']) if depth == 0 => return false,
            (None, [open @ (b'"' | b'\''), _]) => quote = Some(*open),
            (None, [b'{', _]) => depth += 1,
            (None, [b'}', _]) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    tag.len() > MAX_TAG_BYTES
}

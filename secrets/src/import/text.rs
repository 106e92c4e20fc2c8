//! Text, however an editor or a shell saved it.

use zeroize::Zeroizing;

use super::Problem;

/// Decodes UTF-8, or UTF-16 with a byte order mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, Problem> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = Zeroizing::new(text.into_owned());
    // Unmarked UTF-16 and UTF-32 decode without an error, but full of NULs.
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        // Text in another encoding has NULs at most, and no other control character.
        let is_binary = text.chars().any(|c| matches!(c, '\u{1}'..='\u{8}' | '\u{e}'..='\u{19}'));
        let cause = match is_binary {
            true => {
                "the file is binary; to store it as one value, give --from-file KEY=FILE to `create` or `put`"
            }
            false => "the file is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8",
        };
        return Err(Problem::at(line_at(text.as_bytes(), at), cause));
    }
    // DOS tools end a file with Ctrl-Z.
    let body = text.trim_end_matches('\u{1a}');
    let mut lines = Zeroizing::new(String::with_capacity(body.len()));
    if body.contains('\n') {
        for line in body.split_inclusive('\n') {
            match line.strip_suffix('\n') {
                Some(line) => lines.extend([line.trim_end_matches('\r'), "\n"]),
                None => lines.push_str(line),
            }
        }
    } else {
        lines.extend(body.chars().map(|c| if c == '\r' { '\n' } else { c }));
    }
    Ok(lines)
}

pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// Adds the likely cause where a parser's own words would hide it: what pasting leaves, and what JSON lacks.
pub fn explain(mut problem: Problem, text: &str) -> Problem {
    let lines: Vec<_> = text.lines().take(problem.line.unwrap_or(0)).map(str::trim_ascii).collect();
    let mut recent = lines.iter().rev().filter(|line| !line.is_empty());
    let line = recent.next().unwrap_or(&"");
    let previous = recent.next().unwrap_or(&"");
    let json = problem.cause.starts_with("not valid JSON");
    if line.starts_with("```") {
        problem.cause = "this is a Markdown fence; remove it".into();
    } else if line.contains('\u{a0}') || previous.contains('\u{a0}') {
        problem.cause += "; there is a no-break space here or on the line before";
    } else if json && line.starts_with(['#', '/']) {
        problem.cause += "; JSON has no comments";
    } else if json && line.starts_with(['}', ']']) && previous.ends_with(',') {
        problem.cause += "; remove the comma before this line";
    }
    problem
}

//! Text, however an editor or a shell saved it.

use zeroize::Zeroizing;

use super::Problem;

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, Problem> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => {
            return Err(Problem::new("the file is in UTF-32; save it as UTF-8"));
        }
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => Zeroizing::new(utf8(bytes)?.to_owned()),
    };
    // DOS tools end a file with Ctrl-Z.
    let body = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    if let Some(at) = body.find('\0') {
        let cause = "the file has a NUL byte, so it is binary or mixes encodings; save it as UTF-8";
        return Err(Problem::at(line_at(body.as_bytes(), at), cause));
    }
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
    let (line, previous) = (recent.next().unwrap_or(&""), recent.next().unwrap_or(&""));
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

fn utf8(bytes: &[u8]) -> Result<&str, Problem> {
    // Guessing a code page would store other bytes than the ones that the password was made of.
    str::from_utf8(bytes).map_err(|error| {
        Problem::at(line_at(bytes, error.valid_up_to()), "the text is not UTF-8 or UTF-16; save it as UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Zeroizing<String>, Problem> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = Zeroizing::new(String::with_capacity(bytes.len() * 2));
    let broken = |text: &str| {
        Problem::at(line_at(text.as_bytes(), text.len()), "the UTF-16 is broken; save it as UTF-8")
    };
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let character = character.map_err(|_| broken(&text))?;
        text.push(character);
    }
    if odd.is_empty() { Ok(text) } else { Err(broken(&text)) }
}

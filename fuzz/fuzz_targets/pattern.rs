//! A pattern and a path, on two lines. The matcher agrees with the definition, written out slowly.

#![no_main]

use hsm_fuzz::pattern::matches;

fn segment_matches(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => (0..=text.len()).any(|taken| segment_matches(rest, &text[taken..])),
        Some((byte, rest)) => text.first() == Some(byte) && segment_matches(rest, &text[1..]),
    }
}

fn path_matches(pattern: &[&str], path: &[&str]) -> bool {
    match pattern.split_first() {
        None => path.is_empty(),
        Some((&"**", rest)) => (1..=path.len()).any(|taken| path_matches(rest, &path[taken..])),
        Some((wanted, rest)) => {
            path.first().is_some_and(|segment| segment_matches(wanted.as_bytes(), segment.as_bytes()))
                && path_matches(rest, &path[1..])
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((pattern, path)) = text.split_once('\n') else { return };
    let found = matches(pattern, path);
    // The definition takes exponential time.
    if pattern.matches('*').count() <= 6 && path.len() <= 24 {
        let [pattern, path] = [pattern, path].map(|text| text.split('/').collect::<Vec<_>>());
        assert_eq!(found, path_matches(&pattern, &path));
    }
});

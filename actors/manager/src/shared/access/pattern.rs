//! Path patterns: `*` matches within a segment, and `**` one or more whole segments.

pub fn matches(pattern: &str, path: &str) -> bool {
    // `**` is one segment of any kind and then a run of them, which is `None` here.
    let pattern: Vec<Option<&str>> = (pattern.split('/'))
        .flat_map(|segment| if segment == "**" { vec![Some("*"), None] } else { vec![Some(segment)] })
        .collect();
    let path: Vec<&str> = path.split('/').collect();
    wildcard(&pattern, &path, Option::is_none, |wanted, segment| {
        wanted.is_some_and(|wanted| wildcard(wanted.as_bytes(), segment.as_bytes(), |c| *c == b'*', u8::eq))
    })
}

/// Only the last run is ever retried, so no pattern takes exponential time.
fn wildcard<P, T>(
    pattern: &[P],
    text: &[T],
    is_run: impl Fn(&P) -> bool,
    accepts: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut p, mut t, mut last_run) = (0, 0, None);
    while let Some(item) = text.get(t) {
        match (pattern.get(p), last_run) {
            (Some(wanted), _) if is_run(wanted) => (p, last_run) = (p + 1, Some((p + 1, t))),
            (Some(wanted), _) if accepts(wanted, item) => (p, t) = (p + 1, t + 1),
            (_, Some((after, from))) => (p, t, last_run) = (after, from + 1, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern.iter().skip(p).all(is_run)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn patterns_match_whole_segments() {
        for (pattern, path, expected) in [
            ("db", "db", true),
            ("db", "db-prod", false),
            ("db", "db/x", false),
            ("db*", "db", true),
            ("db*", "db-prod", true),
            ("db*", "db/x", false),
            ("*", "a/b", false),
            ("*-tls", "a-tls-tls", true),
            ("shared/**", "shared", false),
            ("shared/**", "shared/a/b", true),
            ("shared/**", "shared-x/a", false),
            ("**/tls", "tls", false),
            ("**/tls", "a/tls/tls", true),
            ("a/**/z", "a/z", false),
            ("a/**/z", "a/b/c/z", true),
            ("a**", "a/b", false),
        ] {
            assert_eq!(matches(pattern, path), expected, "{pattern} on {path}");
        }
    }

    fn by_definition(pattern: &[&str], path: &[&str]) -> bool {
        match pattern.split_first() {
            None => path.is_empty(),
            Some((&"**", rest)) => (1..=path.len()).any(|taken| by_definition(rest, &path[taken..])),
            Some((wanted, rest)) => {
                path.first().is_some_and(|segment| [*segment, "*"].contains(wanted))
                    && by_definition(rest, &path[1..])
            }
        }
    }

    proptest! {
        #[test]
        fn agrees_with_the_definition(
            pattern in prop::collection::vec(prop::sample::select(vec!["a", "b", "*", "**"]), 1..5),
            path in prop::collection::vec(prop::sample::select(vec!["a", "b"]), 1..7),
        ) {
            prop_assert_eq!(matches(&pattern.join("/"), &path.join("/")), by_definition(&pattern, &path));
        }
    }
}

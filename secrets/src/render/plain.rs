//! Tells the templates that can only insert values, and so need no process of their own.

/// Each takes text and gives text of about its size.
const FILTERS: [&str; 8] =
    ["b64dec", "b64decode", "b64enc", "b64encode", "lower", "trim", "upper", "urlencode"];

/// Text, and tags such as `{{ name }}` or `{{ keys['tls.crt'] | b64encode }}`. In doubt, false.
pub fn is_plain(source: &str) -> bool {
    let is_plain_tag = |rest: &str| rest.split_once("}}").is_some_and(|(tag, _)| is_insertion(tag));
    // Every opening counts, so that nothing depends on where the engine thinks that a tag begins.
    source.match_indices('{').all(|(at, _)| match source[at + 1..].split_at_checked(1) {
        Some(("{", rest)) => is_plain_tag(rest),
        Some(("%" | "#", _)) => false,
        _ => true,
    })
}

/// The most bytes that a plain template gives, if no value is longer than `largest`.
pub fn most_output(source: &str, largest: usize) -> usize {
    let insertion = |rest: &str| {
        let filters = rest.split_once("}}").map_or(rest, |(tag, _)| tag).matches('|').count();
        // urlencode can make three bytes of one, and no filter makes more.
        largest.saturating_mul(3usize.saturating_pow(filters.try_into().unwrap_or(u32::MAX)))
    };
    source.split("{{").skip(1).map(insertion).fold(source.len(), usize::saturating_add)
}

fn is_insertion(tag: &str) -> bool {
    let is_name =
        |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    let mut parts = tag.split('|').map(str::trim_ascii);
    let subject = parts.next().unwrap_or_default();
    let key = ['\'', '"'].into_iter().find_map(|quote| {
        subject.strip_prefix("keys[")?.strip_prefix(quote)?.strip_suffix(']')?.strip_suffix(quote)
    });
    // The map of all keys would be printed into a filter.
    key.map_or(is_name(subject, "_") && subject != "keys", |key| is_name(key, "._-"))
        && parts.all(|filter| FILTERS.contains(&filter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_insertion_and_each_filter_counts() {
        let chain = format!("{{{{a{}}}}}", "|b64encode".repeat(99));
        assert_eq!(
            ["text", "{{a}}{{b|trim}}", &chain].map(|source| most_output(source, 100)),
            [4, 415, usize::MAX]
        );
    }

    #[test]
    fn only_insertions_are_plain() {
        for source in
            ["", "{é}", r#"{"a": {"b": 1}}"#, "{{a}}{{ b_2 | trim|urlencode }}\n", "{{ keys['a.b'] }}"]
        {
            assert!(is_plain(source), "{source}");
        }
        for source in [
            "{% set a = 1 %}",
            "{# {{ a }} #}",
            "{{{ a }}}",
            "{{ a",
            "{{ a ~ a }}",
            "{{ [a] }}",
            "{{ a.b }}",
            "{{ a | list }}",
            "{{ a | trim('x') }}",
            "{{ keys | upper }}",
            "{{ keys['a'] * 9 ~ keys['b'] }}",
            "{{ keys['}}'] * 9 }}",
        ] {
            assert!(!is_plain(source), "{source}");
        }
    }
}

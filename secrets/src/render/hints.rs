//! What to add to an error for someone who is used to Go's templates. It draws on the template's text alone.

/// Bounds the work for a template of nothing but tags or filters.
const MOST_LOOKED_AT: usize = 100;
/// Go's names that differ from ours by more than their case.
const OTHER_NAMES: [(&str, &str); 4] =
    [("sha256sum", "sha256"), ("urlquery", "urlencode"), ("tostring", "string"), ("nindent", "indent")];

fn leading<'a>(text: &'a str, marks: &str) -> &'a str {
    let text = text.trim_start();
    text.split(|c: char| !c.is_ascii_alphanumeric() && !marks.contains(c)).next().unwrap_or_default()
}

fn tags(source: &str) -> impl Iterator<Item = &str> {
    source.split("{{").skip(1).take(MOST_LOOKED_AT).map(|tag| tag.trim_start_matches('-').trim_start())
}

fn spelling(key: &str) -> String {
    if key.contains(['.', '-']) {
        format!("; write {{{{ keys['{key}'] }}}}")
    } else {
        format!("; write {{{{ {key} }}}}")
    }
}

/// For `{{ .password }}` and `{{ index . "tls.crt" }}`.
pub fn for_syntax(source: &str) -> String {
    let keys = tags(source).filter_map(|tag| tag.strip_prefix('.').or(tag.strip_prefix("index . \"")));
    keys.map(|rest| leading(rest, "_")).find(|key| !key.is_empty()).map_or_else(String::new, |word| {
        let whole = source.split_once("index . \"").map(|(_, rest)| leading(rest, "._-"));
        spelling(whole.filter(|whole| whole.starts_with(word)).unwrap_or(word))
    })
}

/// For `{{ db-pass }}` and `{{ tls.crt }}`, which the engine takes for a subtraction and an attribute.
pub fn for_key(source: &str, keys: &[String]) -> String {
    let mut words = tags(source).map(|tag| leading(tag, "._-")).filter(|word| word.contains(['.', '-']));
    words.find(|word| keys.iter().any(|key| key == word)).map(spelling).unwrap_or_default()
}

/// The names that follow a `|`, from that line on.
pub fn filters(source: &str, line: Option<usize>) -> impl Iterator<Item = &str> {
    let lines = source.lines().skip(line.unwrap_or(1).saturating_sub(1));
    lines.flat_map(|line| line.split('|').skip(1)).map(|rest| leading(rest, "_")).take(MOST_LOOKED_AT)
}

pub fn for_filter(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    let ours = OTHER_NAMES.iter().find(|(theirs, _)| *theirs == lower).map(|(_, ours)| *ours);
    let ours = ours.or(["tojson", "fromjson", "toyaml"].into_iter().find(|ours| *ours == lower));
    ours.map(|ours| format!("; use {ours}")).unwrap_or_default()
}

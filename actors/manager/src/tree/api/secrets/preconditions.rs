//! ETags, and the headers that make a request depend on one.

use axum::http::{HeaderMap, HeaderName, header};
use hsm_proto::Version;

pub fn etag(version: Version) -> String {
    format!("\"{version}\"")
}

/// Whether a header names the current version, or `None` without that header. Quotes are optional.
pub fn header_matches(headers: &HeaderMap, name: HeaderName, current: Option<Version>) -> Option<bool> {
    let values = headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or_default());
    let mut tags = values.flat_map(|value| value.split(',')).map(str::trim).peekable();
    tags.peek()?;
    let names = |tag: &str, current| {
        tag == "*" || tag.trim_start_matches("W/").trim_matches('"').parse() == Ok(current)
    };
    Some(current.is_some_and(|current| tags.any(|tag| names(tag, current))))
}

const EXISTS: &str = "the secret exists already";

/// What a write depends on.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Absent,
    Headers(&'a HeaderMap),
}

impl<'a> Condition<'a> {
    pub fn of(headers: &'a HeaderMap) -> Option<Self> {
        let is_given = headers.contains_key(header::IF_MATCH) || headers.contains_key(header::IF_NONE_MATCH);
        is_given.then_some(Self::Headers(headers))
    }

    pub fn check(self, current: Option<Version>) -> Result<(), &'static str> {
        match self {
            Self::Absent => current.map_or(Ok(()), |_| Err(EXISTS)),
            Self::Headers(headers) => check_preconditions(headers, current),
        }
    }
}

/// `current` is `None` for a secret that is absent or deleted.
pub fn check_preconditions(headers: &HeaderMap, current: Option<Version>) -> Result<(), &'static str> {
    if header_matches(headers, header::IF_NONE_MATCH, current) == Some(true) {
        Err(EXISTS)
    } else if header_matches(headers, header::IF_MATCH, current) != Some(false) {
        Ok(())
    } else if current.is_some() {
        Err("the secret has changed since it was read; read it again")
    } else {
        Err("the secret does not exist")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preconditions_follow_http() {
        let current = Version { clock: 1, write_id: 2 };
        let (if_match, if_none_match) = (header::IF_MATCH, header::IF_NONE_MATCH);
        for (name, value, when_present, when_absent) in [
            (&if_match, "*".to_owned(), true, false),
            (&if_match, format!("\"0-0\", {}", etag(current)), true, false),
            (&if_match, current.to_string(), true, false),
            (&if_match, "\"1-3\"".to_owned(), false, false),
            (&if_match, String::new(), false, false),
            (&if_none_match, "*".to_owned(), false, true),
        ] {
            let headers = HeaderMap::from_iter([(name.clone(), value.parse().unwrap())]);
            let passes = [Some(current), None].map(|current| check_preconditions(&headers, current).is_ok());
            assert_eq!(passes, [when_present, when_absent], "{name}: {value}");
        }
    }
}

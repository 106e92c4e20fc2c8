//! What a write makes of a secret. Pure: the caller reads, calls this, and writes if nothing changed meanwhile.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use hsm_proto::{Content, KeyName, Value, Version};

use crate::tree::api::error::{ApiError, Result};
use hsm_rest::{Metadata, SecretWrite};

pub enum Edit {
    Write(Keys),
    DeleteKey(KeyName),
    Delete,
}

pub struct Keys {
    merge: bool,
    /// `None` removes the key.
    data: BTreeMap<KeyName, Option<Value>>,
    rename: Vec<(KeyName, KeyName)>,
    metadata: Option<Metadata>,
}

impl Edit {
    pub fn write(body: SecretWrite, merge: bool) -> Result<Self> {
        let malformed = |message| Err(ApiError::bad_request("parse_error", message));
        let SecretWrite { data: text, data_base64: binary, metadata, rename } = body;
        if text.is_none() && binary.is_none() && !(merge && (metadata.is_some() || rename.is_some())) {
            return malformed("the body has neither data nor dataBase64");
        }
        let text = text.into_iter().flatten().map(|(key, value)| (key, value.map(|value| value.0)));
        let mut data = BTreeMap::new();
        for (key, value) in text.chain(binary.into_iter().flatten().map(|(key, value)| (key, Some(value.0))))
        {
            if data.insert(key.parse()?, value).is_some() {
                return malformed("a key is in both data and dataBase64");
            }
        }
        if !merge && (rename.is_some() || data.values().any(Option::is_none)) {
            return malformed("null values and rename are for PATCH; POST and PUT take strings");
        }
        let rename = rename.into_iter().flatten().map(|(old, new)| Ok((old.parse()?, new.parse()?)));
        Ok(Self::Write(Keys { merge, data, rename: rename.collect::<Result<_>>()?, metadata }))
    }

    pub fn ignores_what_is_stored(&self) -> bool {
        matches!(self, Self::Delete | Self::Write(Keys { merge: false, .. }))
    }

    /// The keys that it gives a value, also by renaming.
    pub fn keys_set(&self) -> impl Iterator<Item = &KeyName> {
        let keys = if let Self::Write(keys) = self { Some(keys) } else { None };
        keys.into_iter().flat_map(|keys| {
            let given = keys.data.iter().filter(|(_, value)| value.is_some()).map(|(key, _)| key);
            given.chain(keys.rename.iter().map(|(_, new)| new))
        })
    }

    /// The new content; `None` deletes.
    pub fn apply(&self, stored: Option<&Content>) -> Result<Option<Content>> {
        let mut content = stored.cloned().unwrap_or_default();
        match self {
            Self::Delete => Ok(None),
            Self::DeleteKey(key) => match content.data.remove(key) {
                None => Err(ApiError::not_found("delete_key_failed", format!("the secret has no key {key}"))),
                Some(_) => Ok(Some(content).filter(|content| !content.data.is_empty())),
            },
            Self::Write(keys) => keys.apply(content).map(Some),
        }
    }
}

impl Keys {
    /// Owners are kept, so that a push still repairs the keys that it maintains.
    fn apply(&self, mut content: Content) -> Result<Content> {
        if !self.merge {
            content.data.clear();
        }
        let take = |(old, new): &(KeyName, KeyName)| match content.data.remove(old) {
            Some(value) => Ok((new.clone(), value)),
            None => Err(ApiError::not_found("key_not_found", format!("the secret has no key {old}"))),
        };
        for (new, value) in self.rename.iter().map(take).collect::<Result<Vec<_>>>()? {
            if content.data.insert(new.clone(), value).is_some() {
                let message = format!("the secret has a key {new} already");
                return Err(ApiError::new(StatusCode::CONFLICT, "key_exists", message));
            }
        }
        for (key, value) in &self.data {
            match value {
                Some(value) => content.data.insert(key.clone(), value.clone()),
                None => content.data.remove(key),
            };
        }
        if let Some(metadata) = self.metadata.clone() {
            content.metadata = metadata.over(if self.merge { content.metadata } else { Default::default() });
        }
        content.check()?;
        Ok(content)
    }
}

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

/// `current` is `None` for a secret that is absent or deleted.
pub fn check_preconditions(headers: &HeaderMap, current: Option<Version>) -> Result<()> {
    let message = if header_matches(headers, header::IF_NONE_MATCH, current) == Some(true) {
        "the secret exists already"
    } else if header_matches(headers, header::IF_MATCH, current) != Some(false) {
        return Ok(());
    } else if current.is_some() {
        "the secret has changed since it was read; read it again"
    } else {
        "the secret does not exist"
    };
    Err(ApiError::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_write_has_its_result() {
        let mut stored = Content::new(
            [("a", "1"), ("b", "2")].map(|(key, value)| (key.parse().unwrap(), Value::new(value))),
        );
        (stored.metadata.description, stored.metadata.source) = ("d".into(), "s".into());
        for (merge, body, expected) in [
            (false, json!({"data": {"c": "3"}}), Ok("c=3 d/s")),
            (false, json!({"dataBase64": {"c": "Mw=="}, "metadata": {"source": "t"}}), Ok("c=3 /t")),
            (
                true,
                json!({"data": {"a": null, "c": "dGVzdA=="}, "metadata": {"source": "t"}}),
                Ok("b=2 c=dGVzdA== d/t"),
            ),
            (true, json!({"rename": {"a": "b", "b": "a"}}), Ok("a=2 b=1 d/s")),
            (true, json!({"rename": {"a": "b"}}), Err("key_exists")),
            (true, json!({"rename": {"x": "y"}}), Err("key_not_found")),
            (true, json!({"data": {"a": null, "b": null}}), Err("invalid_secret")),
            (false, json!({"data": {}}), Err("invalid_secret")),
            (false, json!({"data": {"_metadata": "x"}}), Err("invalid_secret")),
            (false, json!({"data": {"a/b": "x"}}), Err("invalid_secret")),
            (false, json!({"data": {"a": null}}), Err("parse_error")),
            (false, json!({"metadata": {}}), Err("parse_error")),
            (true, json!({"data": {"a": "1"}, "dataBase64": {"a": ""}}), Err("parse_error")),
        ] {
            let edit = Edit::write(serde_json::from_value(body.clone()).unwrap(), merge);
            let shown = edit.and_then(|edit| edit.apply(Some(&stored))).map(Option::unwrap).map(|content| {
                let pairs = content
                    .data
                    .iter()
                    .map(|(key, value)| format!("{key}={} ", value.expose().escape_ascii()));
                format!(
                    "{}{}/{}",
                    pairs.collect::<String>(),
                    content.metadata.description,
                    content.metadata.source
                )
            });
            assert_eq!(shown.as_deref().map_err(|error| error.code), expected, "{body}");
        }
    }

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

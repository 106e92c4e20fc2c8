//! How a cache holds an object. Parsed, a short one takes four times the memory of its JSON.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};

/// A longer one would be slow to parse at every look.
const MOST_BYTES: usize = 2 << 10;

pub enum Held<V> {
    Parsed(Arc<V>),
    Json(Arc<str>, fn(&str) -> Option<V>),
}

impl<V> Clone for Held<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Parsed(object) => Self::Parsed(object.clone()),
            Self::Json(json, parse) => Self::Json(json.clone(), *parse),
        }
    }
}

impl<V> Held<V> {
    pub fn parsed(object: V) -> Self {
        Self::Parsed(Arc::new(object))
    }

    /// As JSON, if that is short.
    pub fn packed(object: V) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        match serde_json::to_string(&object) {
            Ok(json) if json.len() <= MOST_BYTES => {
                Self::Json(json.into(), |json| serde_json::from_str(json).ok())
            }
            _ => Self::parsed(object),
        }
    }

    /// `None` only for a type that cannot read what it writes.
    pub fn object(self) -> Option<Arc<V>> {
        match self {
            Self::Parsed(object) => Some(object),
            Self::Json(json, parse) => parse(&json).map(Arc::new),
        }
    }

    /// Rules most objects out without parsing them. `text` must need no escape in JSON.
    pub fn may_mention(&self, text: &str) -> bool {
        match self {
            Self::Parsed(_) => true,
            Self::Json(json, _) => json.contains(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use kube::core::PartialObjectMeta;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_comes_back_as_it_was_whatever_its_length() {
        for (length, is_json) in [(1, true), (MOST_BYTES, false)] {
            let owner = json!({"apiVersion": "v1", "kind": "K", "name": "o", "uid": "u", "controller": true});
            let metadata = json!({
                "name": "x", "deletionTimestamp": "2026-01-02T03:04:05Z", "ownerReferences": [owner], "labels": {},
                "annotations": {"path": "ns/a/db", "note": "\"é\n\u{0}".repeat(length)},
            });
            let object: PartialObjectMeta<Secret> =
                serde_json::from_value(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
                    .unwrap();
            let held = Held::packed(object.clone());
            assert_eq!((held.may_mention("ns/a/db"), held.may_mention("ns/b")), (true, !is_json));
            assert_eq!(held.object().unwrap().metadata, object.metadata);
        }
    }
}

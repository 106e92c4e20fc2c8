//! How two states of a secret differ, by key.

use std::collections::BTreeMap;

use hsm_proto::{Content, KeyName, Value};
use hsm_rest::Secret;
use serde::Serialize;

use crate::plugin::error::Result;

pub fn content_of(secret: Secret) -> Result<Content> {
    let mut content = Content { metadata: secret.metadata.over(Default::default()), ..Content::default() };
    for (key, value) in secret.data {
        content.data.insert(key.parse()?, value.0);
    }
    Ok(content)
}

#[derive(Default, Serialize)]
pub struct KeyChanges {
    added: Vec<KeyName>,
    changed: Vec<KeyName>,
    removed: Vec<KeyName>,
}

impl KeyChanges {
    pub fn between(old: &Content, new: &Content) -> Self {
        let only_in = |one: &Content, other: &Content| {
            one.data.keys().filter(|key| !other.data.contains_key(*key)).cloned().collect()
        };
        let differs =
            |key: &&KeyName| new.data.get(*key).is_some_and(|value| old.data.get(*key) != Some(value));
        Self {
            added: only_in(new, old),
            changed: old.data.keys().filter(differs).cloned().collect(),
            removed: only_in(old, new),
        }
    }

    /// A line for each key; with `values`, those before and after too.
    pub fn describe(&self, values: Option<(&Content, &BTreeMap<KeyName, Value>)>) -> String {
        let mut text = String::new();
        for (sign, keys) in [('+', &self.added), ('~', &self.changed), ('-', &self.removed)] {
            for key in keys {
                let shown = values.map(|(old, new)| {
                    let sides = old.data.get(key).into_iter().chain(new.get(key));
                    let sides: Vec<_> =
                        sides.map(|value| format!("\"{}\"", value.expose().escape_ascii())).collect();
                    format!(": {}", sides.join(" -> "))
                });
                text += &format!("  {sign} {key}{}\n", shown.unwrap_or_default());
            }
        }
        text
    }
}

//! Going back to what an earlier version held.

use hsm_proto::{Content, KeyName, Owner, changed_keys};

use super::{Body, EditError};

#[derive(Debug, Clone)]
pub struct Rollback {
    pub earlier: Content,
    /// Only this key, which is removed if the earlier version lacks it.
    pub key: Option<KeyName>,
}

impl Rollback {
    /// Whether it would change a value or the metadata. `None` is a deleted secret.
    pub fn changes(&self, current: Option<&Content>) -> bool {
        let Self { earlier, key } = self;
        match key {
            Some(key) => earlier.data.get(key) != current.and_then(|current| current.data.get(key)),
            None => {
                current.is_none_or(|now| (&now.data, &now.metadata) != (&earlier.data, &earlier.metadata))
            }
        }
    }

    /// Owners stay the current ones, so that a generator does not find its last rotation undone.
    pub(super) fn apply(&self, current: Option<&Content>) -> Result<Body, EditError> {
        let Self { earlier, key } = self;
        let mut content = current.cloned().unwrap_or_default();
        match key.as_ref().map(|key| (key, earlier.data.get(key))) {
            None => (content.data, content.metadata) = (earlier.data.clone(), earlier.metadata.clone()),
            Some((key, Some(value))) => _ = content.data.insert(key.clone(), value.clone()),
            Some((key, None)) => _ = content.data.remove(key).ok_or_else(|| EditError::NoKey(key.clone()))?,
        }
        for key in changed_keys(current, Some(&content)) {
            let before =
                earlier.owners.get(&key).filter(|_| current.is_none_or(|now| !now.data.contains_key(&key)));
            if let Some(owner) = content.owners.get(&key).or(before).cloned() {
                content.owners.insert(key, Owner { rolled_back: owner.generated_at == 0, ..owner });
            }
        }
        Ok(Body::remainder(content))
    }
}

/// For whoever rolled back: the keys of `content` that their pushes now leave alone.
pub fn held_pushes(content: &Content) -> Vec<String> {
    let held = content.owners.iter().filter(|(_, owner)| owner.rolled_back);
    let warning = |(key, Owner { name, .. }): (&KeyName, &Owner)| {
        format!(
            "HSMPushSecret {name} maintains {key}, and holds while its source differs; its status says how to go on"
        )
    };
    held.map(warning).collect()
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    /// `a=1` has no owner, `a=1p` is pushed, `a=1g` generated and `a=1!` pushed and rolled back. `a=!` has no value.
    fn content(text: &str) -> Content {
        let mut content = Content::default();
        for (key, rest) in text.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            let (key, value): (KeyName, _) = (key.parse().unwrap(), rest.trim_end_matches(['p', 'g', '!']));
            content.data.extend((!value.is_empty()).then(|| (key.clone(), Value::new(value))));
            let owner = Owner {
                generated_at: rest.ends_with('g').into(),
                rolled_back: rest.ends_with('!'),
                ..Owner::default()
            };
            content.owners.extend((value != rest).then_some((key, owner)));
        }
        content
    }

    #[test]
    fn it_takes_the_earlier_values_and_marks_what_a_push_would_undo() {
        for (current, earlier, key, expected) in [
            ("a=2 b=2", "a=1 c=1", None, "a=1 c=1"),
            ("a=2 b=2", "a=1 b=1", Some("a"), "a=1 b=2"),
            ("a=2 b=2", "a=1", Some("b"), "a=2"),
            ("a=2", "b=1", Some("a"), ""),
            ("", "a=1 b=1", Some("a"), "a=1"),
            ("a=2p b=1p c=2p", "a=1p b=1p", None, "a=1! b=1p c=!"),
            ("a=2g", "a=1p", None, "a=1g"),
            ("a=2", "a=1p", None, "a=1"),
            ("", "a=1p b=1g", None, "a=1! b=1g"),
        ] {
            let rollback = Rollback { earlier: content(earlier), key: key.map(|key| key.parse().unwrap()) };
            let now = Some(content(current)).filter(|_| !current.is_empty());
            assert!(rollback.changes(now.as_ref()));
            let body = rollback.apply(now.as_ref()).unwrap();
            assert_eq!(
                body.content().cloned().unwrap_or_default(),
                content(expected),
                "{current} to {earlier}"
            );
            assert!(!rollback.changes(body.content()));
        }
    }
}

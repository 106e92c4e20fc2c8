//! Copying the source's keys, where the source is known to be newer than what the token holds.

use hsm_crds::UpdatePolicy;
use hsm_proto::{Content, KeyName, Owner, SourceVersion, Value};

use super::{Draft, Hold, SourceHistory, keys_of};

impl Draft<'_> {
    pub(super) fn follow_source(&mut self) {
        let wanted = self.wanted;
        let Some(source) = &wanted.source else { return };
        let copied = keys_of(&self.outcome.content, &wanted.owner)
            .filter(|(key, owner)| owner.generated_at == 0 && !self.is_generated(key));
        let differs = |key: &KeyName| wanted.blind || self.outcome.content.data.get(key) != source.get(key);
        let replaced: Vec<_> =
            copied.filter(|(key, _)| differs(key)).map(|(key, owner)| (key.clone(), owner.source)).collect();
        if wanted.policy != UpdatePolicy::IfNotExists {
            let owners = &self.outcome.content.owners;
            let undone = replaced
                .iter()
                .map(|(key, _)| key)
                .filter(|key| owners.get(*key).is_some_and(|it| it.rolled_back));
            let undone = Vec::from_iter(undone.cloned());
            if !undone.is_empty() && !wanted.forced {
                self.outcome.hold = Some((Hold::RolledBack, undone));
                return;
            }
            // All or none, as a certificate is of no use beside another's key.
            if !replaced.iter().all(|(_, pushed)| self.may_replace(*pushed)) {
                let keys = replaced.into_iter().map(|(key, _)| key).collect();
                self.outcome.hold = Some((Hold::SourceNotNewer, keys));
                return;
            }
            let source_secret = wanted.source_version.map(|source| source.secret);
            let is_other = |pushed: &SourceVersion| Some(pushed.secret) != source_secret;
            let from_others = replaced.iter().filter(|(_, pushed)| pushed.as_ref().is_some_and(is_other));
            self.outcome.from_other_source = from_others.map(|(key, _)| key.clone()).collect();
            replaced
                .iter()
                .filter(|(key, _)| !source.contains_key(key))
                .for_each(|(key, _)| self.remove(key));
            self.end_rollback();
        }
        for (key, value) in source {
            if !self.is_generated(key) {
                self.copy(key, value);
            }
        }
    }

    /// The source agrees with the token, or is about to be pushed over it.
    fn end_rollback(&mut self) {
        let Content { data, owners, .. } = &mut self.outcome.content;
        owners.retain(|key, owner| {
            let was_rolled_back = owner.name == self.wanted.owner && std::mem::take(&mut owner.rolled_back);
            !was_rolled_back || data.contains_key(key)
        });
    }

    /// Whether the source may replace a value that this push copied from `pushed`.
    fn may_replace(&self, pushed: Option<SourceVersion>) -> bool {
        let is_later = |(now, then): (SourceVersion, SourceVersion)| {
            now.secret == then.secret && now.resource_version >= then.resource_version
        };
        let is_newer = match self.evidence.source {
            SourceHistory::Matched => true,
            SourceHistory::Unknown => self.wanted.source_version.zip(pushed).is_some_and(is_later),
            SourceHistory::Held => false,
        };
        is_newer || self.wanted.forced || self.wanted.policy == UpdatePolicy::Replace
    }

    fn copy(&mut self, key: &KeyName, value: &Value) {
        let (wanted, held) = (self.wanted, self.outcome.content.data.get(key));
        let is_same = held == Some(value) && (self.owns(key) || !wanted.blind);
        if held.is_some() && wanted.policy == UpdatePolicy::IfNotExists {
            self.outcome.kept.extend((wanted.blind || !is_same).then(|| key.clone()));
        } else if is_same && !self.is_written_back(key) {
            self.outcome.coinciding.extend((!self.owns(key)).then(|| key.clone()));
        } else if is_same || self.may_write(key) {
            self.put(key, value.clone(), Owner { source: wanted.source_version, ..Owner::default() });
        } else {
            self.outcome.blocked.push(key.clone());
        }
    }
}

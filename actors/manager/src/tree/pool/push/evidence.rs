//! What a push's status and the cluster's Secrets say of its path's past, and what status remembers. Pure.

use hsm_crds::{GeneratedKeyStatus, HSMPushSecret, HSMPushSecretStatus, SourceMatch, time};
use hsm_proto::{Content, KeyName, Record, SecretPath, StoreId, Version, naming::short_hash};
use jiff::Timestamp;
use kube::ResourceExt;

use super::owner_name;
use super::plan::{self, Answered, Doubt, Evidence, Generated, LostKeys, Outcome, SourceHistory, Wanted};
use crate::shared::driver::force_sync;
use crate::shared::secret_store::Consumer;

/// A push, and its path as the store has it.
pub struct Observed<'a> {
    pub resource: &'a HSMPushSecret,
    pub device: &'a str,
    pub store: StoreId,
    pub path: &'a SecretPath,
    pub record: Option<&'a Record>,
    pub consumers: &'a [Consumer],
}

/// Whether a person has changed the force-sync annotation. Its first value may be as old as the resource.
pub fn is_forced(resource: &HSMPushSecret, status: &HSMPushSecretStatus) -> bool {
    (status.path.is_some() || !status.held_keys.is_empty())
        && force_sync::is_new(resource, &status.seen_force_syncs)
}

fn parse_keys(keys: &[String]) -> impl Iterator<Item = KeyName> {
    keys.iter().filter_map(|key| key.parse().ok())
}

fn to_api_time(millis: u64) -> Option<time::Time> {
    Timestamp::from_millisecond(millis.try_into().ok()?).ok().map(time::to_api)
}

fn to_millis(at: &time::Time) -> u64 {
    time::from_api(at).as_millisecond().try_into().unwrap_or(0)
}

impl Observed<'_> {
    pub fn evidence(&self, status: &HSMPushSecretStatus, wanted: &Wanted) -> Evidence {
        let generated = status.generated_keys.iter().filter_map(|entry| {
            let (at, answered) = (entry.generated_at.as_ref(), Answered::parse(&entry.answered_rotations));
            Some((entry.key.parse().ok()?, Generated { at: at.map(to_millis), answered }))
        });
        Evidence {
            generated: generated.collect(),
            owned: parse_keys(&status.owned_keys).collect(),
            held: parse_keys(&status.held_keys).collect(),
            lost_keys: self.lost_keys(status),
            doubt: self.doubt(status),
            source: self.source_history(status, wanted),
        }
    }

    fn version(&self) -> Option<Version> {
        self.record.map(Record::version)
    }

    fn was_pushed_here(&self, status: &HSMPushSecretStatus) -> bool {
        status.path.as_deref() == Some(self.path.as_str())
    }

    /// The Secrets that hold another version than the store.
    pub fn differing_consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.consumers.iter().filter(|consumer| Some(consumer.version) != self.version())
    }

    fn lost_keys(&self, status: &HSMPushSecretStatus) -> LostKeys {
        let is_deleted = self.record.is_some_and(Record::is_tombstone);
        if is_deleted || self.consumers.iter().any(|consumer| consumer.is_ahead_of(self.version())) {
            LostKeys::Probably
        } else if !self.was_pushed_here(status) && self.differing_consumers().next().is_some() {
            LostKeys::Possibly
        } else {
            LostKeys::NoSign
        }
    }

    fn doubt(&self, status: &HSMPushSecretStatus) -> Option<Doubt> {
        let chose_device =
            self.resource.spec.device().is_some() && status.device.as_deref() != Some(self.device);
        if status.store_id.as_ref().is_some_and(|id| *id != self.store.to_string()) && !chose_device {
            return Some(Doubt::OtherStore);
        }
        // Half a secret would stand in the way of its backup.
        let is_lost = self.record.is_none() && self.last_version(status).is_some() && !status.source_only;
        let would_lose = self.ahead(status).any(|consumer| !self.source_has_all_of(consumer, status));
        (is_lost || would_lose).then_some(Doubt::Outdated)
    }

    fn last_version(&self, status: &HSMPushSecretStatus) -> Option<Version> {
        status.version.as_ref().filter(|_| self.was_pushed_here(status))?.parse().ok()
    }

    /// The Secrets that hold a later version than the store.
    fn ahead(&self, status: &HSMPushSecretStatus) -> impl Iterator<Item = &Consumer> {
        // Another namespace's word alone must not stop this one's pushes.
        let status_agrees = self.last_version(status) > self.version();
        self.consumers.iter().filter(move |consumer| {
            let is_own = self.resource.metadata.namespace.as_deref() == Some(&consumer.secret.namespace);
            consumer.same_store && consumer.is_ahead_of(self.version()) && (is_own || status_agrees)
        })
    }

    fn source_has_all_of(&self, consumer: &Consumer, status: &HSMPushSecretStatus) -> bool {
        status.source_only && self.last_version(status) >= Some(consumer.version)
    }

    /// Whether a Secret waits for a version that the source can bring back, even if the bytes are those stored.
    pub fn needs_new_version(&self, status: &HSMPushSecretStatus) -> bool {
        self.ahead(status).any(|consumer| self.source_has_all_of(consumer, status))
    }

    fn source_history(&self, status: &HSMPushSecretStatus, wanted: &Wanted) -> SourceHistory {
        let Some(record) = self.record else { return SourceHistory::Unknown };
        let (nothing, owner) = (Content::default(), owner_name(self.resource));
        let content = record.content().unwrap_or(&nothing);
        let now = self.source_match(content, wanted);
        let position = |at: &SourceMatch| (at.generation, at.resource_version.parse::<u64>().ok());
        let mut pushed = plan::keys_of(content, &owner).filter_map(|(_, owner)| owner.source);
        let Some(then) = &status.source_matched else {
            if !status.held_keys.is_empty() {
                return SourceHistory::Held;
            }
            // Release 1.0.0 recorded no source. Its time of the last push shows whether status knows this version,
            // and a push that may not compare bytes has only its word.
            let is_known = |at: &time::Time| wanted.blind || record.version().clock < to_millis(at) + 1000;
            let is_from_release_1 =
                status.store_id.is_none() && self.was_pushed_here(status) && pushed.next().is_none();
            let matched = is_from_release_1 && status.last_push_time.as_ref().is_some_and(is_known);
            return if matched { SourceHistory::Matched } else { SourceHistory::Unknown };
        };
        if then.pushes == now.pushes && position(then) <= position(&now) {
            SourceHistory::Matched
        } else if pushed.any(|source| Some(source.resource_version) > position(then).1) {
            // Status announces each push, so it has gone back, and the source with it.
            SourceHistory::Held
        } else {
            SourceHistory::Unknown
        }
    }

    fn source_match(&self, content: &Content, wanted: &Wanted) -> SourceMatch {
        let owner = owner_name(self.resource);
        let pushed = plan::keys_of(content, &owner).filter_map(|(key, owner)| {
            owner.source.map(|source| format!("{key}@{}:{} ", source.secret, source.resource_version))
        });
        SourceMatch {
            generation: self.resource.metadata.generation.unwrap_or_default(),
            resource_version: wanted.source_version.map_or(0, |source| source.resource_version).to_string(),
            pushes: short_hash(&pushed.chain(self.resource.uid()).collect::<String>(), 16),
        }
    }

    /// Records a pass that left `version` on the token. `has_source` is false if the source could not be read.
    pub fn remember(
        &self,
        status: &mut HSMPushSecretStatus,
        wanted: &Wanted,
        outcome: &Outcome,
        version: Option<Version>,
        has_source: bool,
    ) {
        let names = |keys: &mut dyn Iterator<Item = &KeyName>| keys.map(ToString::to_string).collect();
        force_sync::note(self.resource, &mut status.seen_force_syncs);
        // Until something is written over it, what was restored is still not the latest.
        let stays_outdated = version == self.version() && self.doubt(status) == Some(Doubt::Outdated);
        // A source that is away for a while is no newer for it.
        if has_source || outcome.hold.is_some() || status.source_matched.is_some() {
            status.held_keys = names(&mut outcome.hold.iter().flat_map(|(_, keys)| keys));
        }
        status.next_rotation_time = outcome.next_rotation.and_then(to_api_time);
        let entry = |(key, known): (&KeyName, &Generated)| GeneratedKeyStatus {
            key: key.to_string(),
            generated_at: known.at.and_then(to_api_time),
            answered_rotations: known.answered.to_strings(),
        };
        status.generated_keys = outcome.generated.iter().map(entry).collect();
        // The rest stays as it was, since it is the evidence for the hold.
        if outcome.holds_everything() {
            return;
        }
        let (owner, content) = (owner_name(self.resource), &outcome.content);
        (status.device, status.path) = (Some(self.device.to_owned()), Some(self.path.to_string()));
        status.store_id = version.filter(|version| !version.is_legacy()).map(|_| self.store.to_string());
        status.owned_keys = names(
            &mut plan::keys_of(content, &owner)
                .map(|(key, _)| key)
                .filter(|key| content.data.contains_key(*key)),
        );
        status.foreign_keys = names(&mut outcome.blocked.iter().chain(&outcome.coinciding));
        let copied = plan::keys_of(content, &owner).filter(|(_, owner)| owner.generated_at == 0).count();
        let matches = outcome.matches_source();
        if !stays_outdated {
            status.version = version.map(String::from);
            status.source_only = matches && copied > 0 && copied == content.data.len();
        }
        let now = self.source_match(content, wanted);
        let still_holds = |then: &SourceMatch| {
            (then.generation, &then.pushes) == (now.generation, &now.pushes)
                && then.resource_version.parse::<u64>().ok() <= now.resource_version.parse().ok()
        };
        if !matches || self.resource.spec.push.secret.is_none() {
            status.source_matched = None;
        } else if has_source && !status.source_matched.as_ref().is_some_and(still_holds) {
            status.source_matched = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Owner, SourceVersion, Value, VersionVector};
    use serde_json::json;

    use super::*;
    use crate::kube::Key;

    const STORE: StoreId = StoreId([1; 16]);

    fn version(clock: u64) -> Version {
        Version { clock, write_id: 0 }
    }

    fn consumer(namespace: &str, clock: u64, same_store: bool) -> Consumer {
        let secret = Key::new(namespace, "db");
        Consumer { writer: secret.clone(), secret, version: version(clock), same_store }
    }

    fn source_at(resource_version: u64) -> Wanted {
        Wanted { source_version: Some(SourceVersion { secret: 1, resource_version }), ..Wanted::default() }
    }

    /// Looks at `prod/db`, whose path holds one key of its own at the clock `held`, pushed at `pushed`.
    fn look<T>(
        held: Option<u64>,
        pushed: Option<u64>,
        consumers: &[Consumer],
        see: impl FnOnce(&Observed) -> T,
    ) -> T {
        let metadata = json!({"name": "db", "namespace": "prod", "generation": 1});
        let resource = json!({"metadata": metadata, "spec": {"push": {"secret": {"secretName": "db"}}}});
        let (resource, path) =
            (serde_json::from_value(resource).unwrap(), "db".parse::<SecretPath>().unwrap());
        let mut content = Content::new([("k".parse().unwrap(), Value::new("v"))]);
        let source = pushed.and_then(|at| source_at(at).source_version);
        content
            .owners
            .insert("k".parse().unwrap(), Owner { name: "prod/db".into(), source, ..Owner::default() });
        let record = held
            .map(|clock| Record::new(path.clone(), version(clock), VersionVector::default(), Some(content)));
        see(&Observed {
            resource: &resource,
            device: "lab",
            store: STORE,
            path: &path,
            record: record.as_ref(),
            consumers,
        })
    }

    fn status(fields: serde_json::Value) -> HSMPushSecretStatus {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_secret_that_is_ahead_holds_the_push_unless_the_source_has_it_all() {
        let seen = |clock, source_only| {
            status(
                json!({"path": "db", "storeId": STORE, "version": version(clock), "sourceOnly": source_only}),
            )
        };
        let (outdated, none) = (Some(Doubt::Outdated), status(json!({})));
        for (case, held, consumer, status, expected) in [
            ("in step", Some(5), Some(consumer("prod", 5, true)), seen(5, false), None),
            ("ahead", Some(5), Some(consumer("prod", 6, true)), none.clone(), outdated),
            ("ahead, by this source alone", Some(5), Some(consumer("prod", 6, true)), seen(6, true), None),
            ("ahead of the push too", Some(5), Some(consumer("prod", 7, true)), seen(6, true), outdated),
            ("another namespace's word", Some(5), Some(consumer("other", 9, true)), seen(5, false), None),
            ("which status bears out", Some(5), Some(consumer("other", 9, true)), seen(9, false), outdated),
            ("of another store", Some(5), Some(consumer("prod", 9, false)), none, None),
            ("lost with others' keys", None, None, seen(5, false), outdated),
            ("lost, and all in the source", None, None, seen(5, true), None),
            (
                "a new store",
                None,
                None,
                status(json!({"storeId": StoreId([2; 16])})),
                Some(Doubt::OtherStore),
            ),
        ] {
            assert_eq!(look(held, None, consumer.as_slice(), |it| it.doubt(&status)), expected, "{case}");
        }
    }

    #[test]
    fn a_pass_that_writes_nothing_does_not_forget_the_later_version() {
        let mut status = status(json!({"path": "db", "storeId": STORE, "version": version(9)}));
        let doubt = look(Some(5), None, &[consumer("other", 9, true)], |observed| {
            observed.remember(&mut status, &source_at(1), &Outcome::default(), Some(version(5)), true);
            observed.doubt(&status)
        });
        assert_eq!(doubt, Some(Doubt::Outdated));
    }

    #[test]
    fn a_match_counts_while_the_token_has_the_same_pushes_and_the_source_has_not_gone_back() {
        use SourceHistory::*;
        let matched = look(Some(5), Some(10), &[], |observed| {
            let (mut status, content) =
                (Default::default(), observed.record.unwrap().content().unwrap().clone());
            let outcome = Outcome { content, ..Outcome::default() };
            observed.remember(&mut status, &source_at(12), &outcome, Some(version(5)), true);
            status
        });
        let by_release_1 = status(json!({"path": "db", "lastPushTime": "1970-01-01T00:00:05Z"}));
        for (case, status, clock, pushed, source, expected) in [
            ("a later source", &matched, 6, Some(10), 13, Matched),
            ("the source went back", &matched, 5, Some(10), 11, Unknown),
            ("status went back", &matched, 6, Some(20), 99, Held),
            ("a crash after a push that it had announced", &matched, 6, Some(12), 13, Unknown),
            ("its own last push", &by_release_1, 5900, None, 13, Matched),
            ("a push that it does not know", &by_release_1, 9000, None, 13, Unknown),
        ] {
            let history = look(Some(clock), pushed, &[], |it| it.source_history(status, &source_at(source)));
            assert_eq!(history, expected, "{case}");
        }
    }
}

//! Whether a workload's pods are behind its Secrets. Pure.
//!
//! An [`Entry`] remembers a keyed digest of what the pods were last started with. The stamp is only ever written,
//! never taken as evidence, so removing it restarts nothing.

use std::collections::{BTreeMap, BTreeSet};

use ring::{digest, hmac};
use serde::{Deserialize, Serialize};

use super::progress::Rollout;
use super::workload::Workload;
use crate::shared::pod_uses::{Kind, Use};
use crate::shared::secret_writer::Data;

/// Stands for an optional Secret that the pods started without.
const ABSENT: &str = "absent";

/// A digest of each value. It stays in memory: only keyed digests of these are stored.
#[derive(Clone, PartialEq, Eq)]
pub struct Digests(BTreeMap<String, Vec<u8>>);

impl Digests {
    pub fn of(data: &Data) -> Self {
        let digest_of = |bytes| digest::digest(&digest::SHA256, bytes).as_ref().to_vec();
        Self(data.iter().map(|(key, value)| (key.clone(), digest_of(value.expose()))).collect())
    }
}

pub enum Source<'a> {
    Followed(&'a Digests),
    Missing,
    /// Not followed, or unreadable for now.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// By `<secret>` or `<secret>/<key>`. A ConfigMap's name has `ConfigMap:` before it.
    digests: BTreeMap<String, String>,
    /// Makes the stamp new when a value returns to an earlier one.
    restarts: u64,
    /// Until this Unix second, its rollout counts against the limit.
    pub counts_until: i64,
    /// The last restart, until its pods are seen to be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

impl Entry {
    /// What the pods were started with is no longer known, so they are due a restart.
    pub fn forget_values(&mut self) {
        self.digests.values_mut().filter(|digest| *digest != ABSENT).for_each(String::clear);
        self.rollout = None;
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Assessment {
    /// The entry to keep for now: uses that are new start from what they hold.
    pub entry: Entry,
    pub restart: Option<Restart>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restart {
    /// What has changed, such as `Secret a, b and ConfigMap c`.
    pub causes: String,
    /// The same for the same change, so a restart that is repeated after a crash changes nothing.
    pub stamp: String,
    /// The entry to keep once the workload is stamped.
    pub entry: Entry,
}

pub fn assess<'a>(
    key: &hmac::Key,
    workload: &Workload,
    earlier: &Entry,
    source: impl Fn(&Use) -> Source<'a>,
) -> Assessment {
    let mut entry = Entry { digests: BTreeMap::new(), ..earlier.clone() };
    let (mut changed, mut causes) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (used, optional) in &workload.uses {
        let kind = if used.kind == Kind::Secret { "" } else { "ConfigMap:" };
        let name = format!(
            "{kind}{}{}",
            used.name,
            used.key.as_ref().map(|key| format!("/{key}")).unwrap_or_default()
        );
        let existing = earlier.digests.get(&name).cloned();
        let current = match source(used) {
            Source::Followed(digests) => Some(digest_of_use(key, used, digests)),
            Source::Missing if *optional && existing.is_none() => Some(ABSENT.to_owned()),
            Source::Missing | Source::Other => None,
        };
        if let Some(current) =
            current.as_ref().filter(|current| existing.as_ref().is_some_and(|old| old != *current))
        {
            changed.insert(name.clone(), current.clone());
            causes.entry(used.kind).or_default().insert(&*used.name);
        }
        entry.digests.extend(existing.or(current).map(|digest| (name, digest)));
    }
    let restart = (!changed.is_empty()).then(|| {
        let stamp = sign(key, &(workload.uid(), entry.restarts, &changed));
        let mut entry = Entry { restarts: entry.restarts + 1, ..entry.clone() };
        entry.digests.extend(changed);
        let causes =
            causes.into_iter().map(|(kind, names)| format!("{kind:?} {}", Vec::from_iter(names).join(", ")));
        Restart { causes: Vec::from_iter(causes).join(" and "), stamp, entry }
    });
    Assessment { entry, restart }
}

fn digest_of_use(key: &hmac::Key, used: &Use, digests: &Digests) -> String {
    let values: Vec<_> =
        digests.0.iter().filter(|(name, _)| used.key.as_ref().is_none_or(|key| key == *name)).collect();
    sign(key, &(&used.name, values))
}

fn sign(key: &hmac::Key, facts: &impl Serialize) -> String {
    let tag = hmac::sign(key, serde_json::json!(facts).to_string().as_bytes());
    hex::encode(tag.as_ref().iter().take(12).copied().collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    /// A Secret with the keys `a` and `b`, or none.
    type State<'a> = Option<(&'a str, &'a str)>;

    /// The stamps that a workload gets as the Secret goes through `states`.
    fn stamps(key: Option<&str>, optional: bool, states: &[State]) -> Vec<String> {
        let used = Use { kind: Kind::Secret, name: "s".into(), key: key.map(str::to_owned) };
        let workload = Workload { uses: [(used, optional)].into(), ..Workload::default() };
        let (key, mut entry, mut stamps) =
            (hmac::Key::new(hmac::HMAC_SHA256, b"key"), Entry::default(), Vec::new());
        for state in states {
            let digests = state.map(|(a, b)| {
                Digests::of(&[("a".into(), Value::new(a)), ("b".into(), Value::new(b))].into())
            });
            let look = |entry: &Entry| {
                assess(&key, &workload, entry, |_| digests.as_ref().map_or(Source::Missing, Source::Followed))
            };
            let assessment = look(&entry);
            assert_eq!(
                look(&assessment.entry),
                assessment,
                "a crash before the restart is recorded changes nothing"
            );
            entry = assessment.restart.clone().map_or(assessment.entry, |restart| restart.entry);
            stamps.extend(assessment.restart.map(|restart| restart.stamp));
        }
        stamps
    }

    #[test]
    fn there_is_one_restart_for_each_change_that_the_pods_would_see() {
        let (one, other_a, other_b) = (Some(("1", "1")), Some(("2", "1")), Some(("1", "2")));
        for (case, key, optional, states, restarts) in [
            ("opt-in and idling", None, false, vec![one, one], 0),
            ("a change", None, false, vec![one, other_b, other_b], 1),
            ("a change to the used key", Some("a"), false, vec![one, other_a], 1),
            ("a change to another key", Some("a"), false, vec![one, other_b], 0),
            ("deleted and repaired", None, true, vec![one, None, one], 0),
            ("changed while missing", None, false, vec![one, None, other_a], 1),
            ("a required Secret appears", None, false, vec![None, one], 0),
            ("an optional Secret appears", None, true, vec![None, one], 1),
            ("there and back, twice", None, false, vec![one, other_a, one, other_a], 3),
        ] {
            let stamps = stamps(key, optional, &states);
            assert_eq!(
                (stamps.len(), stamps.iter().collect::<BTreeSet<_>>().len()),
                (restarts, restarts),
                "{case}"
            );
        }
    }
}

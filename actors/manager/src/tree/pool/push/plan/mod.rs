//! What a push makes of the secret on the token. Pure: the time and randomness come in as arguments.
//!
//! The token records who owns each key, and when it was generated or from what it was copied. The cluster adds
//! [`Evidence`] of what the token may have lost, and then the push holds instead of writing.

mod generate;
mod requests;
mod source;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hsm_crds::UpdatePolicy;
use hsm_proto::{Content, KeyName, Owner, SourceVersion, Value};

pub use self::requests::Answered;
use crate::shared::generator::{Random, Recipe};

/// What one HSMPushSecret asks for.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// `<namespace>/<name>`, which outlives the resource and the cluster.
    pub owner: String,
    /// `None` while the source cannot be read, which changes none of its keys.
    pub source: Option<BTreeMap<KeyName, Value>>,
    pub source_version: Option<SourceVersion>,
    pub generated: BTreeMap<KeyName, Generation>,
    pub policy: UpdatePolicy,
    /// A person has asked for the source to be pushed, whatever speaks against it.
    pub forced: bool,
    /// The namespace may not read the path, so it must not learn whether a key holds what it guessed.
    pub blind: bool,
    /// The token has the only copy of a generated key, so it goes with its generator only if this is set.
    pub drops_generated: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// `None` while the generator cannot be used, which leaves its key as it is.
    pub recipe: Option<Recipe>,
    pub rotate_every: Option<Duration>,
    pub requests: requests::Requests,
}

/// What the cluster knows of the path's past.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// These three are from the push's status.
    pub generated: BTreeMap<KeyName, Generated>,
    pub owned: BTreeSet<KeyName>,
    pub held: BTreeSet<KeyName>,
    pub lost_keys: LostKeys,
    pub doubt: Option<Doubt>,
    pub source: SourceHistory,
}

/// What status remembers of a generated key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Generated {
    /// In Unix milliseconds. `None` if it may never have been generated.
    pub at: Option<u64>,
    pub answered: Answered,
}

/// Whether the path once had keys that it lacks now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LostKeys {
    #[default]
    NoSign,
    /// A Secret holds an earlier version, and may be about to follow.
    Possibly,
    /// There is a tombstone, or a Secret with a version that the tokens lack.
    Probably,
}

/// Why what the tokens hold may not be the live secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The push wrote to another store before.
    OtherStore,
    /// There was a later version. A write would pass the older values off as new.
    Outdated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SourceHistory {
    #[default]
    Unknown,
    /// An earlier state of the source was what the token holds.
    Matched,
    /// It was found not to be newer, or the cluster has gone back, which an edit since does not change.
    Held,
}

/// Why keys wait for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    GeneratedKeyMissing,
    Doubt(Doubt),
    SourceNotNewer,
    RolledBack,
}

/// Why a value was generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    First,
    Request,
    Schedule,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// What the path should hold. With no key left, it should be deleted.
    pub content: Content,
    /// Keys of others that stand in the way.
    pub blocked: Vec<KeyName>,
    /// Keys of others that hold the wanted bytes anyway.
    pub coinciding: Vec<KeyName>,
    /// Keys that differ from the source, and that `IfNotExists` leaves as they are.
    pub kept: Vec<KeyName>,
    /// Keys that are replaced or dropped, and had come from another Secret than the source now is.
    pub from_other_source: Vec<KeyName>,
    pub hold: Option<(Hold, Vec<KeyName>)>,
    pub new_values: Vec<(KeyName, Cause)>,
    /// For status to remember.
    pub generated: BTreeMap<KeyName, Generated>,
    /// In Unix milliseconds.
    pub next_rotation: Option<u64>,
}

impl Outcome {
    /// Whether none of the push's own keys is left differing from the source.
    pub fn matches_source(&self) -> bool {
        self.hold.is_none() && self.kept.is_empty()
    }

    /// Whether the whole path waits, and not only the source's keys.
    pub fn holds_everything(&self) -> bool {
        self.hold.as_ref().is_some_and(|(hold, _)| !matches!(hold, Hold::SourceNotNewer | Hold::RolledBack))
    }
}

/// A value must be generated: plan again with a [`Random`].
#[derive(Debug, PartialEq, Eq)]
pub struct NeedsRandom;

/// Says whether the push of that name would take its key back. Replacing it would then never end.
pub type Insists<'a> = &'a (dyn Fn(&str) -> bool + Sync);

pub fn push(
    current: &Content,
    wanted: &Wanted,
    evidence: &Evidence,
    insists: Insists,
    now: u64,
    mut random: Option<&mut Random>,
) -> Result<Outcome, NeedsRandom> {
    let outcome = Outcome { content: current.clone(), ..Outcome::default() };
    let mut draft = Draft { wanted, evidence, insists, now, outcome };
    // Other keys wait too: a new version without the missing key would take it out of its Secrets.
    let missing: Vec<_> = wanted.generated.keys().filter(|key| draft.is_missing(key)).cloned().collect();
    if !missing.is_empty() {
        return Ok(draft.hold(current, Hold::GeneratedKeyMissing, missing));
    }
    draft.drop_generated();
    draft.follow_source();
    for (key, generation) in &wanted.generated {
        draft.generate(key, generation, random.as_deref_mut())?;
    }
    Ok(match evidence.doubt.map(|doubt| (doubt, draft.keys_in_doubt(current, doubt))) {
        Some((doubt, keys)) if !keys.is_empty() => draft.hold(current, Hold::Doubt(doubt), keys),
        _ => draft.outcome,
    })
}

/// `current` without the keys of `owner`.
pub fn withdraw(current: &Content, owner: &str) -> Content {
    let mut content = current.clone();
    content.data.retain(|key, _| current.owners.get(key).is_none_or(|held| held.name != owner));
    content.owners.retain(|_, held| held.name != owner);
    content
}

pub fn keys_of<'a>(content: &'a Content, owner: &'a str) -> impl Iterator<Item = (&'a KeyName, &'a Owner)> {
    content.owners.iter().filter(move |(_, held)| held.name == owner)
}

struct Draft<'a> {
    wanted: &'a Wanted,
    evidence: &'a Evidence,
    insists: Insists<'a>,
    now: u64,
    outcome: Outcome,
}

impl Draft<'_> {
    fn owns(&self, key: &KeyName) -> bool {
        self.outcome.content.owners.get(key).is_some_and(|owner| owner.name == self.wanted.owner)
    }

    fn may_write(&self, key: &KeyName) -> bool {
        let Content { data, owners, .. } = &self.outcome.content;
        let yields = || owners.get(key).is_none_or(|owner| !(self.insists)(&owner.name));
        !data.contains_key(key) || self.owns(key) || (self.wanted.policy == UpdatePolicy::Replace && yields())
    }

    /// Whether a person has put back, without an owner, a key that this push had or was waiting for.
    fn is_written_back(&self, key: &KeyName) -> bool {
        let (Content { data, owners, .. }, Evidence { owned, held, .. }) =
            (&self.outcome.content, self.evidence);
        data.contains_key(key) && !owners.contains_key(key) && (owned.contains(key) || held.contains(key))
    }

    fn put(&mut self, key: &KeyName, value: Value, owner: Owner) {
        self.outcome.content.data.insert(key.clone(), value);
        self.outcome.content.owners.insert(key.clone(), Owner { name: self.wanted.owner.clone(), ..owner });
    }

    fn remove(&mut self, key: &KeyName) {
        self.outcome.content.data.remove(key);
        self.outcome.content.owners.remove(key);
    }

    /// The keys that the doubt holds up; none if a person has asked for this write.
    fn keys_in_doubt(&self, current: &Content, doubt: Doubt) -> Vec<KeyName> {
        let (Wanted { forced, policy, generated, .. }, next) = (self.wanted, &self.outcome.content);
        let is_asked_for = *forced
            || self.outcome.new_values.iter().any(|(_, cause)| *cause == Cause::Request)
            || (doubt == Doubt::OtherStore && *policy == UpdatePolicy::Replace && generated.is_empty());
        let changes = |key: &&KeyName| {
            (current.data.get(*key), current.owners.get(*key)) != (next.data.get(*key), next.owners.get(*key))
                || (doubt == Doubt::Outdated && generated.contains_key(*key))
        };
        let keys: BTreeSet<_> = current.data.keys().chain(next.data.keys()).filter(changes).collect();
        keys.into_iter().filter(|_| !is_asked_for).cloned().collect()
    }

    /// Leaves the path as it is.
    fn hold(&self, current: &Content, hold: Hold, keys: Vec<KeyName>) -> Outcome {
        let generated = self.wanted.generated.iter().filter_map(|(key, generation)| {
            Some((key.clone(), self.remembered_while_held(current, key, generation)?))
        });
        Outcome {
            content: current.clone(),
            hold: Some((hold, keys)),
            generated: generated.collect(),
            ..Outcome::default()
        }
    }
}

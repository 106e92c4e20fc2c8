//! What a push makes of the secret on the token. Pure: the time and randomness come in as arguments.
//!
//! The token records who owns each key and when it was generated, so no decision rests on status.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use hsm_proto::{Content, KeyName, Owner, Value};

use crate::generator::{Random, Recipe};

/// What one HSMPushSecret asks for.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// `<namespace>/<name>`, which outlives the resource and the cluster.
    pub owner: String,
    /// `None` while the source cannot be read, which changes none of its keys.
    pub source: Option<BTreeMap<KeyName, Value>>,
    pub generated: BTreeMap<KeyName, Generation>,
    pub replaces: bool,
    /// The namespace may not read the path, so it must not learn whether a foreign key holds what it guessed.
    pub blind: bool,
    /// The token has the only copy of a generated key, so it goes with its generator only if this is set.
    pub drops_generated: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// `None` while the generator cannot be used, which leaves its key as it is.
    pub recipe: Option<Recipe>,
    pub rotate_every: Option<Duration>,
    /// The rotate annotations of the push and of the generator; empty where there is none.
    pub requests: [String; 2],
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// What the path should hold. With no key left, it should be deleted.
    pub content: Content,
    /// Keys of others that stand in the way.
    pub blocked: Vec<KeyName>,
    /// Keys of others that hold the wanted bytes anyway.
    pub coinciding: Vec<KeyName>,
    /// In Unix milliseconds.
    pub next_rotation: Option<u64>,
}

/// A value must be generated: plan again with a [`Random`].
#[derive(Debug, PartialEq, Eq)]
pub struct NeedsRandom;

/// Says whether the push of that name would take its key back. Replacing it would then never end.
pub type Insists<'a> = &'a (dyn Fn(&str) -> bool + Sync);

pub fn push(
    current: &Content,
    wanted: &Wanted,
    insists: Insists,
    now: u64,
    mut random: Option<&mut Random>,
) -> Result<Outcome, NeedsRandom> {
    let mut draft =
        Draft { wanted, insists, outcome: Outcome { content: current.clone(), ..Outcome::default() } };
    let is_generated = |key: &KeyName| {
        wanted.generated.contains_key(key)
            || key.as_str().strip_suffix(PREVIOUS).is_some_and(|base| wanted.generated.contains_key(base))
    };
    for (key, owner) in
        current.owners.iter().filter(|(key, owner)| owner.name == wanted.owner && !is_generated(key))
    {
        let unwanted = match &wanted.source {
            Some(source) => !source.contains_key(key) && (owner.generated_at == 0 || wanted.drops_generated),
            None => false,
        };
        if unwanted {
            draft.outcome.content.data.remove(key);
            draft.outcome.content.owners.remove(key);
        }
    }
    for (key, value) in wanted.source.iter().flatten().filter(|(key, _)| !is_generated(key)) {
        draft.copy(key, value);
    }
    for (key, generation) in &wanted.generated {
        draft.generate(key, generation, now, random.as_deref_mut())?;
    }
    Ok(draft.outcome)
}

/// `current` without the keys of `owner`.
pub fn withdraw(current: &Content, owner: &str) -> Content {
    let mut content = current.clone();
    content.data.retain(|key, _| current.owners.get(key).is_none_or(|held| held.name != owner));
    content.owners.retain(|_, held| held.name != owner);
    content
}

pub fn keys_of<'a>(content: &'a Content, owner: &'a str) -> impl Iterator<Item = &'a KeyName> {
    content.owners.iter().filter(move |(_, held)| held.name == owner).map(|(key, _)| key)
}

const PREVIOUS: &str = ".previous";

struct Draft<'a> {
    wanted: &'a Wanted,
    insists: Insists<'a>,
    outcome: Outcome,
}

impl Draft<'_> {
    fn owns(&self, key: &KeyName) -> bool {
        self.outcome.content.owners.get(key).is_some_and(|owner| owner.name == self.wanted.owner)
    }

    fn may_write(&self, key: &KeyName) -> bool {
        let Content { data, owners, .. } = &self.outcome.content;
        let yields = || owners.get(key).is_none_or(|owner| !(self.insists)(&owner.name));
        !data.contains_key(key) || self.owns(key) || (self.wanted.replaces && yields())
    }

    fn put(&mut self, key: &KeyName, value: Value, generated_at: u64, rotation: String) {
        self.outcome.content.data.insert(key.clone(), value);
        self.outcome
            .content
            .owners
            .insert(key.clone(), Owner { name: self.wanted.owner.clone(), generated_at, rotation });
    }

    fn copy(&mut self, key: &KeyName, value: &Value) {
        if self.outcome.content.data.get(key) == Some(value) && (self.owns(key) || !self.wanted.blind) {
            if !self.owns(key) {
                self.outcome.coinciding.push(key.clone());
            }
        } else if self.may_write(key) {
            self.put(key, value.clone(), 0, String::new());
        } else {
            self.outcome.blocked.push(key.clone());
        }
    }

    fn generate(
        &mut self,
        key: &KeyName,
        generation: &Generation,
        now: u64,
        random: Option<&mut Random>,
    ) -> Result<(), NeedsRandom> {
        let Some(recipe) = &generation.recipe else { return Ok(()) };
        if !self.may_write(key) {
            self.outcome.blocked.push(key.clone());
            return Ok(());
        }
        let standing = self.outcome.content.data.get(key).cloned();
        let record = self.outcome.content.owners.get(key).filter(|owner| owner.generated_at > 0).cloned();
        let answered = answer(record.as_ref().map_or("", |record| &record.rotation), &generation.requests);
        let period =
            generation.rotate_every.map(|period| u64::try_from(period.as_millis()).unwrap_or(u64::MAX));
        let due = |generated_at: u64| period.map(|period| generated_at.saturating_add(period));
        let kept = record.filter(|record| {
            record.rotation == answered && due(record.generated_at).is_none_or(|due| now < due)
        });
        let (value, generated_at) = match (standing, kept) {
            (Some(value), Some(record)) => (value, record.generated_at),
            (standing, _) => {
                let value = recipe.generate(random.ok_or(NeedsRandom)?);
                if let Some(standing) = standing {
                    let previous = format!("{key}{PREVIOUS}").parse::<KeyName>().ok();
                    let Some(previous) = previous.as_ref().filter(|previous| self.may_write(previous)) else {
                        self.outcome.blocked.push(previous.unwrap_or_else(|| key.clone()));
                        return Ok(());
                    };
                    self.put(previous, standing, now, String::new());
                }
                (value, now)
            }
        };
        self.put(key, value, generated_at, answered);
        self.outcome.next_rotation = self.outcome.next_rotation.into_iter().chain(due(generated_at)).min();
        Ok(())
    }
}

/// The record of the requests that a value answers. Removing an annotation is no request, so its part stays.
fn answer(earlier: &str, requests: &[String; 2]) -> String {
    let (first, second) = earlier.split_once(',').unwrap_or((earlier, ""));
    let parts = [(first, &requests[0]), (second, &requests[1])].map(|(earlier, request)| {
        if request.is_empty() {
            return earlier.to_owned();
        }
        // Room on a token is scarce.
        hsm_proto::naming::short_hash(request, 12)
    });
    parts.join(",").trim_end_matches(',').to_owned()
}

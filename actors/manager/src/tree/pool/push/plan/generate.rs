//! Generating a key: once, and again only on a new request or when its rotation is due.

use hsm_proto::{Content, KeyName, Owner};

use super::{Answered, Cause, Draft, Generated, Generation, LostKeys, NeedsRandom, keys_of};
use crate::shared::generator::{Random, Recipe, public_key};

const PREVIOUS: &str = ".previous";
const PUBLIC: &str = ".pub";

/// The generated key that this one would be the previous value or the public key of.
fn base_name(key: &KeyName) -> &str {
    [PREVIOUS, PUBLIC].iter().find_map(|suffix| key.as_str().strip_suffix(suffix)).unwrap_or(key.as_str())
}

/// The token's record of the key's generation.
fn record<'a>(content: &'a Content, key: &KeyName) -> Option<&'a Owner> {
    content.owners.get(key).filter(|owner| owner.generated_at > 0)
}

impl Draft<'_> {
    /// Whether the spec has a generator for this key, or for the key that it is the previous value or public key of.
    pub(super) fn is_generated(&self, key: &KeyName) -> bool {
        let makes_it = |base: &Generation| {
            !key.as_str().ends_with(PUBLIC) || base.recipe.as_ref().is_none_or(Recipe::makes_key_pair)
        };
        self.wanted.generated.contains_key(key)
            || self.wanted.generated.get(base_name(key)).is_some_and(makes_it)
    }

    /// Whether the token lacks a key that may have been generated before, and nobody has asked for another value.
    pub(super) fn is_missing(&self, key: &KeyName) -> bool {
        let known = self.evidence.generated.get(key);
        let record = record(&self.outcome.content, key);
        let was_generated = record.is_some()
            || known.is_some_and(|known| known.at.is_some())
            || self.evidence.owned.contains(key)
            || self.evidence.lost_keys != LostKeys::NoSign;
        // Without a record of what was answered, an annotation may be as old as the value.
        let is_asked_for = known.zip(self.wanted.generated.get(key)).is_some_and(|(known, generation)| {
            let on_token = record.map(Answered::recorded_in).unwrap_or_default();
            !known.answered.clone().and(&on_token).covers(&Answered::of(&generation.requests))
        });
        !self.outcome.content.data.contains_key(key) && was_generated && !is_asked_for
    }

    /// The requests that stand when a hold begins count as answered, so that only a later one ends it.
    pub(super) fn remembered_while_held(
        &self,
        current: &Content,
        key: &KeyName,
        generation: &Generation,
    ) -> Option<Generated> {
        let mut known = self.evidence.generated.get(key).cloned().or_else(|| {
            // The requests of a generator that cannot be read are not known.
            generation
                .recipe
                .as_ref()
                .map(|_| Generated { at: None, answered: Answered::of(&generation.requests) })
        })?;
        // A later write of the path would remove that sign.
        let found_missing = (self.evidence.lost_keys == LostKeys::Probably).then_some(self.now);
        known.at = known.at.or(record(current, key).map(|record| record.generated_at)).or(found_missing);
        Some(known)
    }

    /// Removes the keys whose generator has left the spec. One that status does not know is from a later spec, which
    /// an etcd restore has undone.
    pub(super) fn drop_generated(&mut self) {
        let was_in_spec = |key: &KeyName| {
            self.evidence.generated.contains_key(key) || self.evidence.generated.contains_key(base_name(key))
        };
        let dropped: Vec<_> = keys_of(&self.outcome.content, &self.wanted.owner)
            .filter(|(key, owner)| owner.generated_at > 0 && !self.is_generated(key) && was_in_spec(key))
            .filter(|(key, _)| self.wanted.source.as_ref().is_none_or(|source| !source.contains_key(*key)))
            .map(|(key, _)| key.clone())
            .collect();
        dropped.iter().filter(|_| self.wanted.drops_generated).for_each(|key| self.remove(key));
    }

    pub(super) fn generate(
        &mut self,
        key: &KeyName,
        generation: &Generation,
        random: Option<&mut Random>,
    ) -> Result<(), NeedsRandom> {
        let (now, known) = (self.now, self.evidence.generated.get(key));
        self.outcome.generated.extend(known.map(|known| (key.clone(), known.clone())));
        let Some(recipe) = &generation.recipe else { return Ok(()) };
        let requests = Answered::of(&generation.requests);
        let mut owner = record(&self.outcome.content, key).cloned().unwrap_or_default();
        let on_token = Answered::recorded_in(&owner);
        let mut answered = known.map(|known| known.answered.clone()).unwrap_or_default().and(&on_token);
        let is_written_back = self.is_written_back(key);
        if is_written_back {
            owner.generated_at = now;
        } else if !self.may_write(key) {
            self.outcome.blocked.push(key.clone());
            return Ok(());
        }
        [PREVIOUS, PUBLIC].iter().for_each(|suffix| self.take_back(key, suffix));
        let public = format!("{key}{PUBLIC}").parse::<KeyName>().ok().filter(|_| recipe.makes_key_pair());
        // A private key must never stand beside another's public key.
        if let Some(public) = public.as_ref().filter(|public| !self.may_write(public)) {
            self.outcome.blocked.push(public.clone());
            return Ok(());
        }
        if known.is_none() && (is_written_back || self.evidence.doubt.is_some()) {
            answered = answered.and(&requests);
        }
        // A restored record can be older than a value that was written back over it.
        let mut generated_at = owner.generated_at.max(known.and_then(|known| known.at).unwrap_or(0));
        let period =
            generation.rotate_every.map(|period| u64::try_from(period.as_millis()).unwrap_or(u64::MAX));
        let due = |generated_at: u64| period.map(|period| generated_at.saturating_add(period));
        let cause = if !answered.covers(&requests) && (known.is_some() || owner.generated_at > 0) {
            Some(Cause::Request)
        } else if owner.generated_at == 0 {
            Some(Cause::First)
        } else {
            due(generated_at).filter(|due| now >= *due).map(|_| Cause::Schedule)
        };
        let mut value = self.outcome.content.data.get(key).cloned();
        if let Some(cause) = cause {
            let Some(made) = recipe.generate(random.ok_or(NeedsRandom)?) else {
                self.outcome.blocked.push(key.clone());
                return Ok(());
            };
            if let Some(existing) = value.replace(made) {
                let previous = format!("{key}{PREVIOUS}").parse::<KeyName>().ok();
                let Some(previous) = previous.as_ref().filter(|previous| self.may_write(previous)) else {
                    self.outcome.blocked.push(previous.unwrap_or_else(|| key.clone()));
                    return Ok(());
                };
                self.put(previous, existing, Owner { generated_at: now, ..Owner::default() });
            }
            (owner.generated_at, generated_at, answered) = (now, now, answered.and(&requests));
            self.outcome.new_values.push((key.clone(), cause));
        }
        if !on_token.covers(&answered) {
            answered.record_in(&mut owner, &generation.requests);
        }
        // It is derived in every pass, so it follows a private key that was written back or rolled back.
        match public.zip(value.as_ref().and_then(public_key)) {
            Some((name, public)) => {
                self.put(&name, public, Owner { generated_at: owner.generated_at, ..Owner::default() })
            }
            None => self.drop_public_key(key),
        }
        value.into_iter().for_each(|value| self.put(key, value, owner.clone()));
        self.outcome.generated.insert(key.clone(), Generated { at: Some(generated_at), answered });
        self.outcome.next_rotation = self.outcome.next_rotation.into_iter().chain(due(generated_at)).min();
        Ok(())
    }

    /// For a key that is no private key any more.
    fn drop_public_key(&mut self, key: &KeyName) {
        let is_derived = |public: &KeyName| {
            self.owns(public)
                && record(&self.outcome.content, public).is_some()
                && !self.wanted.generated.contains_key(public)
        };
        if let Some(public) = format!("{key}{PUBLIC}").parse().ok().filter(is_derived) {
            self.remove(&public);
        }
    }

    /// A `<key>.previous` or `<key>.pub` that was written back has no owner, and would stand in the way of a rotation.
    fn take_back(&mut self, key: &KeyName, suffix: &str) {
        let companion = format!("{key}{suffix}").parse::<KeyName>().ok().filter(|it| self.is_generated(it));
        let was_restored = self.evidence.held.contains(key);
        let Content { data, owners, .. } = &mut self.outcome.content;
        let is_unowned = |it: &KeyName| data.contains_key(it) && !owners.contains_key(it);
        let was_ours = |it: &KeyName| was_restored || self.evidence.owned.contains(it);
        if let Some(companion) = companion.filter(is_unowned).filter(was_ours) {
            let name = self.wanted.owner.clone();
            owners.insert(companion, Owner { name, generated_at: self.now, ..Owner::default() });
        }
    }
}

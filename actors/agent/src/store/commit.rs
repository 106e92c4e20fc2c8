//! Carries out planned commits: create, verify, and only then destroy.

use std::collections::BTreeSet;

use hsm_proto::Value;

use super::{
    Entry, Medium, Space, Store,
    history::Keeping,
    plan::{Ending, Plan, Step},
};
use crate::{
    config::Encryption,
    error::{StoreError, TokenError},
    format::{
        label,
        page::{Body, Held, assemble},
    },
};

impl Store {
    /// Finishes what a crash interrupted, and mends the header's second copy. On a sound token it
    /// makes no call.
    pub fn recover(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        self.guarded(medium, Self::tidy)?;
        if !self.has_condemned_history() || !self.is_set_up() {
            return Ok(());
        }
        self.apply(
            medium,
            &[],
            Ending { lineage: self.layout.lineage.clone(), accept_loss: false, retention: None },
        )
    }

    /// Runs `change`. If it fails part way and the token still answers, reads what is really there.
    pub(super) fn guarded<T>(
        &mut self,
        medium: &mut dyn Medium,
        change: impl FnOnce(&mut Self, &mut dyn Medium) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let outcome = change(self, medium);
        if let Err(error @ (StoreError::NotKept | StoreError::Token(_) | StoreError::Random(_))) = &outcome
            && !error.needs_reset()
        {
            self.reload(medium)?;
            self.collect_garbage(medium)?;
        }
        medium.pause();
        outcome
    }

    /// What comes before any write.
    pub(super) fn prepare(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        self.check_encryption()?;
        medium.probe_for_write()?;
        self.drop_empty_bundles(medium)?;
        self.tidy(medium)
    }

    pub(super) fn check_encryption(&self) -> Result<(), StoreError> {
        let is_plain = self.is_set_up() && !self.is_encrypted();
        if is_plain && self.settings.encryption == Encryption::Required {
            Err(StoreError::Unencrypted)
        } else {
            Ok(())
        }
    }

    pub(super) fn tidy(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        self.collect_garbage(medium)?;
        let Some(keys) = self.keys.as_ref().filter(|_| self.is_set_up()) else { return Ok(()) };
        let header = Value::new(keys.header.encode());
        for label in keys.unsound_copies.clone() {
            self.remove(medium, label)?;
            self.drop_ballast(medium, Some(Space::of_object(header.len())))?;
            if (self.layout.used() + Space::of_object(header.len())).fits(self.layout.budget.ceiling()) {
                self.store_others(medium, &[(label.into(), header.clone())])?;
                self.keys.iter_mut().for_each(|keys| keys.unsound_copies.retain(|unsound| *unsound != label));
            }
        }
        Ok(())
    }

    /// Pages that no commit lists. While there is damage, one might be all that is left of a secret.
    pub(super) fn garbage(&self) -> impl Iterator<Item = &String> {
        self.others.keys().filter(|label| !self.is_damaged() && label::page_number(label).is_some())
    }

    pub(super) fn collect_garbage(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        // Newest first, so that an unfinished commit loses its mark before its other pages.
        let mut garbage: Vec<_> = self.garbage().cloned().collect();
        while let Some(label) = garbage.pop() {
            self.remove(medium, &label)?;
        }
        self.clear_old_leftovers(medium)
    }

    /// Destroys what has this label in `others`, and says whether it is gone.
    pub(super) fn remove(&mut self, medium: &mut dyn Medium, label: &str) -> Result<bool, StoreError> {
        if self.stuck.contains(label) {
            return Ok(false);
        }
        if self.others.contains_key(label) && !medium.destroy(label)? {
            tracing::warn!(label, "the token would not destroy an object");
            self.stuck.insert(label.into());
            self.recount();
            return Ok(false);
        }
        self.forget(label);
        Ok(true)
    }

    pub(super) fn forget(&mut self, label: &str) {
        self.others.remove(label);
        self.unreadable.remove(label);
        self.recount();
    }

    /// For objects that are no pages.
    pub(super) fn store_others(
        &mut self,
        medium: &mut dyn Medium,
        objects: &[(String, Value)],
    ) -> Result<(), StoreError> {
        self.store_objects(medium, objects)?;
        for (label, value) in objects {
            let held = self.others.entry(label.clone()).or_default();
            *held = *held + Space::of_object(value.len());
        }
        self.recount();
        Ok(())
    }

    /// Creates the objects in order, and returns once the token is seen to keep them all.
    fn store_objects(&self, medium: &mut dyn Medium, objects: &[(String, Value)]) -> Result<(), StoreError> {
        for (label, value) in objects {
            medium.create(label, value)?;
        }
        let relisted = medium.settle(objects)?;
        for (label, value) in objects {
            // Nobody guesses here, and a comparison in constant time would take as long as the write.
            if !medium.read(label)?.iter().flatten().any(|kept| kept.expose() == value.expose()) {
                return Err(StoreError::NotKept);
            }
        }
        // Whatever else a fresh listing shows to have changed, our plan did not know of it.
        let Some(listing) = relisted else { return Ok(()) };
        let pages = self.layout.pages.keys().map(|number| label::of_page(*number));
        let expected: BTreeSet<_> =
            pages.chain(self.others.keys().chain(objects.iter().map(|(label, _)| label)).cloned()).collect();
        if !expected.iter().eq(&listing.labels) {
            return Err(TokenError::Changed.into());
        }
        Ok(())
    }

    pub(super) fn carry_out(
        &mut self,
        medium: &mut dyn Medium,
        plan: Plan,
        mut history: Keeping,
    ) -> Result<(), StoreError> {
        let mut commit = |step| self.commit(medium, &step, std::mem::take(&mut history));
        plan.steps.into_iter().try_for_each(&mut commit).map_err(StoreError::in_write)
    }

    fn commit(
        &mut self,
        medium: &mut dyn Medium,
        Step { commit, edits }: &Step,
        history: Keeping,
    ) -> Result<(), StoreError> {
        let bundled = Vec::from_iter(
            history.objects.iter().map(|(label, value)| (label.clone(), Space::of_object(value.len()))),
        );
        self.drop_ballast(medium, Some(commit.space() + bundled.iter().map(|(_, space)| *space).sum()))?;
        let cipher = &self.keys.as_ref().ok_or(StoreError::NotSetUp)?.cipher;
        let mark = self.layout.mark(commit, commit.pages.len());
        // The history comes first, so that it is there whenever the mark is.
        let mut sealed = history.objects;
        for (number, page) in commit.numbered() {
            let is_last = number + 1 == commit.first + commit.pages.len() as u64;
            let label = label::of_page(number);
            let value = cipher.seal(&label, &Body::encode(&page.items, is_last.then_some(&mark)))?;
            sealed.push((label, value));
        }
        self.store_objects(medium, &sealed)?;

        let retired: Vec<_> = commit.retired.iter().map(|number| label::of_page(*number)).collect();
        let spaces = commit.retired.iter().map(|number| self.layout.pages.get(number).map(|page| page.space));
        self.others.extend(retired.iter().cloned().zip(spaces.map(Option::unwrap_or_default)));
        self.others.extend(bundled);
        self.layout.apply(commit);
        // The catalog takes the pages' own items. They hold all of each edit, and nothing older of its path.
        let edited: BTreeSet<_> = edits.iter().map(|edit| &edit.path).collect();
        let items = commit.pages.iter().flat_map(|page| &page.items);
        let mut stored = assemble(items.filter(|item| edited.contains(item.path())));
        for edit in edits {
            self.broken.remove(&edit.path);
            let shared = stored.remove(&edit.path).flatten();
            let held = edit.record.clone().map(|record| shared.unwrap_or(Held::Record(record)));
            self.catalog.set(&edit.path, held.map(|held| Entry { held, old_layout: false }));
        }
        self.recount();

        for label in retired.iter().chain(&history.retired) {
            self.remove(medium, label)?;
        }
        if !self.is_damaged() {
            medium.note_commit(self.layout.next);
        }
        edits.iter().try_for_each(|edit| self.remove_old(medium, &edit.path, &edit.old_labels))
    }
}

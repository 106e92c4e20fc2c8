//! Checks writes against what the token holds, and commits those that may go together as one batch.

use std::{cell::Cell, collections::BTreeSet};

use hsm_proto::{HistoryEntry, Record, Retention, SecretPath, StoreId, TokenId, Version, VersionVector};

use super::{
    Catalog, Medium, Shortage, Store, Versions,
    history::Surrendered,
    plan::{Edit, Ending, Plan},
};
use crate::error::{StoreError, TokenError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precondition {
    None,
    Absent,
    Holds(Version),
}

#[derive(Debug, Clone)]
pub struct Change {
    pub record: Record,
    pub precondition: Precondition,
    /// The record's note, and earlier versions that this token may have missed.
    pub history: Vec<HistoryEntry>,
}

#[derive(Debug, Clone)]
pub struct Write {
    pub token_id: TokenId,
    pub store_id: StoreId,
    pub changes: Vec<Change>,
    /// Joined into the token's own, with the last of the changes.
    pub seen: VersionVector,
    /// Also remove these paths' old-layout objects that the Go operator did not write.
    pub adopt: bool,
    /// Without it, the token's own stays.
    pub retention: Option<Retention>,
}

/// What makes way, in this order, on a token that runs out of room before its budget does.
#[derive(Clone, Copy)]
enum Remedy {
    /// One write may be lost for other reasons, and that must not cost the history.
    Again,
    SomeHistory,
    AllHistory,
    Ballast,
}

impl Write {
    fn paths(&self) -> impl Iterator<Item = &SecretPath> {
        self.changes.iter().map(|change| change.record.path())
    }
}

/// The secrets that a write replaces, and that the history should have afterwards.
pub struct Replaced(Vec<(SecretPath, Version)>);

impl Replaced {
    /// `catalog` is from before the write.
    pub fn by(write: &Write, catalog: &Catalog) -> Self {
        let replaced = |Change { record, .. }: &Change| {
            let held = catalog.get(record.path().as_str())?.summary();
            let is_wanted =
                !held.deleted && held.version < record.version() && !record.destroyed().covers(held.version);
            is_wanted.then(|| (record.path().clone(), held.version))
        };
        Self(write.changes.iter().filter_map(replaced).collect())
    }

    /// Those that found no room.
    pub fn unkept(self, history: &Versions) -> impl Iterator<Item = SecretPath> {
        self.0
            .into_iter()
            .filter(|(path, version)| !history.has_content(path.as_str(), *version))
            .map(|(path, _)| path)
    }
}

impl Store {
    /// All of the changes are accepted, or none. On success they are verified on the token.
    pub fn write(&mut self, medium: &mut dyn Medium, write: &Write) -> Result<(), StoreError> {
        self.write_together(medium, &[write])
    }

    /// Answers as if each write ran alone, in order, with as few commits as it can. An error that
    /// needs a reset ends the work, and is the answer to all that remain.
    pub fn write_each(&mut self, medium: &mut dyn Medium, writes: &[Write]) -> Vec<Result<(), StoreError>> {
        let mut outcomes: Vec<Result<(), StoreError>> = Vec::with_capacity(writes.len());
        let mut singly_until = 0;
        while let Some(rest) = writes.get(outcomes.len()..).filter(|rest| !rest.is_empty()) {
            if let Some(Err(error)) =
                outcomes.last().filter(|last| last.as_ref().is_err_and(StoreError::needs_reset))
            {
                outcomes.resize(writes.len(), Err(error.clone()));
                break;
            }
            let limit = if outcomes.len() < singly_until { 1 } else { rest.len() };
            let (batch, refusals) = self.next_batch(&rest[..limit]);
            match if batch.is_empty() { Ok(()) } else { self.write_together(medium, &batch) } {
                // One write that does not fit must not fail its neighbours.
                Err(StoreError::Full(_)) if batch.len() > 1 => singly_until = outcomes.len() + refusals.len(),
                outcome => {
                    outcomes.extend(refusals.into_iter().map(|refusal| refusal.map_or(outcome.clone(), Err)))
                }
            }
        }
        outcomes
    }

    /// The leading writes that do not depend on each other: those that pass their checks, and for
    /// each of them all, its refusal if it has one.
    fn next_batch<'a>(&self, writes: &'a [Write]) -> (Vec<&'a Write>, Vec<Option<StoreError>>) {
        let mut batch = Vec::<&Write>::new();
        let mut refusals = Vec::new();
        let mut paths = BTreeSet::new();
        for write in writes {
            let other_store = batch.first().is_some_and(|first| first.store_id != write.store_id);
            if other_store || write.paths().any(|path| paths.contains(path)) {
                break;
            }
            let refusal =
                self.check_token(write.token_id).and_then(|()| self.edits(&write.changes, write.adopt)).err();
            if refusal.is_none() {
                paths.extend(write.paths());
                batch.push(write);
            }
            refusals.push(refusal);
        }
        (batch, refusals)
    }

    fn write_together(&mut self, medium: &mut dyn Medium, writes: &[&Write]) -> Result<(), StoreError> {
        let mut edits = Vec::new();
        let mut lineage = self.layout.lineage.clone();
        for write in writes {
            self.check_token(write.token_id)?;
            edits.extend(self.edits(&write.changes, write.adopt)?);
            lineage.store_id = write.store_id;
            lineage.seen.join(&write.seen);
        }
        let retention = writes.iter().rev().find_map(|write| write.retention);
        self.apply(medium, &edits, Ending { lineage, accept_loss: false, retention })
    }

    pub(super) fn apply(
        &mut self,
        medium: &mut dyn Medium,
        edits: &[Edit],
        ending: Ending,
    ) -> Result<(), StoreError> {
        let is_modest = edits.iter().all(Edit::is_modest);
        let needed = Cell::new(self.layout.budget.full_page());
        let attempt = |store: &mut Self, medium: &mut dyn Medium| {
            // Even if the token has this write already: it is durable only once the pages it replaced are destroyed.
            store.prepare(medium)?;
            let is_done = ending.lineage == store.layout.lineage
                && !ending.accept_loss
                && !store.has_condemned_history();
            if edits.is_empty() && is_done {
                return Ok(false);
            }
            let mut plan = Plan::new(&store.layout);
            plan.add(edits, Some(&ending))
                .map_err(|shortage| store.crowding(medium).map_or(shortage, Shortage::Crowded))?;
            needed.set(plan.peak.less(store.layout.used()) + store.layout.budget.full_page().times(2));
            let history = store.keep_history(medium, &mut plan, edits, Some(&ending))?;
            if !is_modest {
                store.take_ballast(medium, plan.layout.used())?;
            }
            store.carry_out(medium, plan, history).map(|()| true)
        };
        let lost = self.layout.lost.clone();
        let mut outcome = self.guarded(medium, attempt);
        let (mut has_changed, mut surrendered) = (outcome == Ok(true), None::<Surrendered>);
        for remedy in [Remedy::Again, Remedy::SomeHistory, Remedy::AllHistory, Remedy::Ballast] {
            let lacks_room = matches!(
                outcome,
                Err(StoreError::NotKept | StoreError::Token(TokenError::OutOfMemory | TokenError::NotReady))
            );
            // The failure has had the token read again, and the edits know nothing of damage that it found.
            if !lacks_room || self.layout.lost != lost {
                break;
            }
            let can_help = match remedy {
                Remedy::Again => self.retention().versions > 0,
                Remedy::SomeHistory => self.cap_history(medium, Some(needed.get()), &mut surrendered)?,
                Remedy::AllHistory => is_modest && self.cap_history(medium, None, &mut surrendered)?,
                Remedy::Ballast if is_modest && self.ballast_space().objects > 0 => {
                    self.guarded(medium, |store, medium| store.drop_ballast(medium, None)).map(|()| true)?
                }
                Remedy::Ballast => false,
            };
            if can_help {
                outcome = self.guarded(medium, attempt);
                has_changed |= outcome.is_ok() || matches!(remedy, Remedy::Ballast);
            }
        }
        if let Some(surrendered) =
            surrendered.filter(|_| outcome.as_ref().is_err_and(|error| !error.needs_reset()))
        {
            self.take_history_back(medium, surrendered)?;
        }
        if !has_changed || outcome.as_ref().is_err_and(StoreError::needs_reset) {
            return outcome.map(drop);
        }
        self.retake_ballast(medium).and(outcome.map(drop))
    }

    pub(super) fn check_token(&self, named: TokenId) -> Result<(), StoreError> {
        match self.token_id() {
            Some(own) if own == named => Ok(()),
            Some(_) => Err(StoreError::OtherToken),
            None => Err(StoreError::NotSetUp),
        }
    }

    pub(super) fn edits(&self, changes: &[Change], adopt: bool) -> Result<Vec<Edit>, StoreError> {
        let mut edits = Vec::new();
        let mut paths = BTreeSet::new();
        for Change { record, precondition, history } in changes {
            let path = record.path();
            if !paths.insert(path) {
                return Err(StoreError::Repeated(path.clone()));
            }
            let held = match self.entry(path) {
                Err(_) if *precondition == Precondition::None => None,
                known => known?.map(|entry| entry.held.version()),
            };
            match (held, *precondition) {
                (Some(held), _) if held == record.version() => continue,
                (Some(_), Precondition::Absent) => return Err(StoreError::Conflict(path.clone())),
                (_, Precondition::Holds(wanted)) if held != Some(wanted) => {
                    return Err(StoreError::Conflict(path.clone()));
                }
                (Some(held), _) if held > record.version() => {
                    return Err(StoreError::Stale { path: path.clone(), held });
                }
                _ => {
                    let history = history.iter().cloned().chain(self.predecessor(path)).collect();
                    edits.push(Edit { history, ..self.edit(record, adopt) });
                }
            }
        }
        Ok(edits)
    }

    /// Stores `record`, and then removes what the old layout has for its path.
    pub(super) fn edit(&self, record: &Record, adopt: bool) -> Edit {
        let path = record.path();
        let old = self.old.entries.get(path).filter(|_| adopt || !self.old_entry_is_later(path));
        let old_labels: Vec<_> =
            old.iter().flat_map(|entry| entry.removable(path, adopt)).map(String::from).collect();
        let freed = old_labels
            .iter()
            .filter(|label| !self.unreadable.contains(*label) && !self.stuck.contains(*label));
        Edit {
            path: path.clone(),
            record: Some(record.clone()),
            // As its writer sees it, without the clocks, which may lengthen by themselves.
            grows: self
                .in_pages(path)
                .is_none_or(|entry| record.content_bytes() > entry.held.content_bytes()),
            frees: freed.filter_map(|label| self.others.get(label)).copied().sum(),
            old_labels,
            history: Vec::new(),
        }
    }
}

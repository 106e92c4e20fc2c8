//! Says how full a token is and what is wrong with it, from what was loaded.

use std::collections::BTreeSet;

use hsm_proto::{
    Summary,
    wire::agent_v1::{CheckReport, Usage},
};

use super::{Crowded, Medium, Store};
use crate::{error::StoreError, format::label};

fn count(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Store {
    /// Objects that we are done with and that the token will not give up.
    fn undeletable(&self) -> BTreeSet<&String> {
        let replaced = self.old.entries.iter().filter(|(path, _)| self.in_pages(path).is_some());
        let unwanted =
            replaced.flat_map(|(_, entry)| entry.labels.iter().map(|(label, _)| label)).chain(self.garbage());
        unwanted.filter(|label| self.unreadable.contains(*label)).chain(&self.stuck).collect()
    }

    pub fn usage(&self) -> Usage {
        let room = self.layout_once_set_up().unwrap_or_else(|_| self.layout.clone()).room();
        // Without the history, which makes way.
        let used = self.layout.used();
        let doubtful: BTreeSet<_> = self.doubts().map(|(path, _)| path).chain(&self.broken).collect();
        Usage {
            used_bytes: used.bytes,
            free_bytes: Some(room.free_bytes),
            used_objects: count(used.objects),
            free_objects: Some(count(room.free_objects)),
            damaged_pages: count(self.layout.lost.len()),
            undeletable_objects: count(self.undeletable().len()),
            last_page: self
                .layout
                .pages
                .keys()
                .next_back()
                .max(self.layout.lost.last())
                .copied()
                .unwrap_or(0),
            last_lost_page: self.layout.lost.last().copied(),
            rolled_back: self.is_rolled_back(),
            doubtful_paths: doubtful.into_iter().map(ToString::to_string).collect(),
        }
    }

    pub(super) fn crowding(&self, medium: &dyn Medium) -> Option<Crowded> {
        Crowded::of(&self.layout.budget, self.layout.used().objects, &medium.listing())
    }

    /// The report, once what an interrupted write left is removed. Only trying shows whether it can be.
    pub fn check(&mut self, medium: &mut dyn Medium) -> Result<CheckReport, StoreError> {
        let refusal = match self.guarded(medium, Self::collect_garbage) {
            Err(error) if error.needs_reset() => return Err(error),
            outcome => outcome.err().map(|error| format!("replaced pages are still on the token: {error}")),
        };
        let mut report = self.report();
        report
            .problems
            .extend(refusal.into_iter().chain(self.crowding(medium).map(|crowded| crowded.to_string())));
        Ok(report)
    }

    pub(super) fn report(&self) -> CheckReport {
        let entries = |wanted: fn(&Summary) -> bool| {
            count(self.catalog.iter().filter(|(_, entry)| wanted(&entry.summary())).count())
        };
        CheckReport {
            secrets: entries(|entry| !entry.deleted),
            tombstones: entries(|entry| entry.deleted),
            old_layout: entries(|entry| entry.old_layout && !entry.deleted),
            pages: count(self.layout.pages.len()),
            usage: Some(self.usage()),
            problems: self.problems(),
        }
    }

    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if self.is_rolled_back() {
            problems.push(StoreError::RolledBack.to_string());
        } else if self.is_damaged() {
            let lost: Vec<_> = self.layout.lost.iter().map(|number| label::of_page(*number)).collect();
            problems.push(format!(
                "damaged or missing pages: {}. The secrets on them are unknown, not deleted. A mirror heals them; else \
                 import a backup, then run `hsm-operator token check --accept-loss`",
                lost.join(", ")
            ));
        }
        problems.extend(
            self.broken
                .iter()
                .map(|path| format!("{path}: only part of it is left; write it again, or restore it")),
        );
        problems.extend(self.doubts().map(|(path, doubt)| format!("{path}: {doubt}")));
        let later = self.old.entries.keys().filter(|path| self.old_entry_is_later(path));
        problems.extend(later.map(|path| format!("{path}: the Go operator wrote other values after the record that is served; see `token migrate`")));
        problems.extend(
            self.old.strays.iter().map(|label| {
                format!("the object {label:?} spells no valid path; relabel it with pkcs11-tool")
            }),
        );
        // Until there is a record, a missing second copy is a set-up that the next write finishes.
        let has_records = self.layout.pages.values().any(|page| !page.items.is_empty());
        let unsound = self.keys.iter().filter(|_| has_records).flat_map(|keys| &keys.unsound_copies);
        problems.extend(unsound.map(|label| {
            format!("{label} is missing or damaged; the next write mends it from the other copy")
        }));
        if self.unidentified > 0 {
            problems.push(format!(
                "the labels of {} objects cannot be read; inspect them with pkcs11-tool",
                self.unidentified
            ));
        }
        problems
    }
}

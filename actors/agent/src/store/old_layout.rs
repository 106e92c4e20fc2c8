//! What the store does with objects in the Go operator's layout: reading, removing and migrating them.
//! `format::old_layout` parses them.

use std::collections::BTreeMap;

use hsm_proto::{Record, SecretPath, StoreId};

use super::{
    Medium, Store,
    layout::Layout,
    load::Objects,
    plan::{Edit, Plan},
};
use crate::{
    error::StoreError,
    format::{
        label,
        old_layout::{self, Doubt, GO_APPLICATION, OldEntry, OldLayout, OldObjects, is_metadata},
    },
};

/// A commit is in memory several times over while it is made.
const RUN_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Copy)]
pub struct MigrationRequest {
    pub dry_run: bool,
    /// Also convert, and remove, objects that the Go operator did not write.
    pub adopt: bool,
    /// For a token that is not set up yet.
    pub store_id: StoreId,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Migration {
    pub migrated: Vec<SecretPath>,
    /// Why, by path.
    pub skipped: BTreeMap<SecretPath, String>,
    /// How many of those were skipped for want of room.
    pub without_room: usize,
}

/// What migrating would do to each old entry.
#[derive(Default)]
struct Conversions {
    edits: Vec<Edit>,
    /// Objects that hold no secret, or that a record has replaced.
    leftovers: Vec<(SecretPath, Vec<String>)>,
    skipped: BTreeMap<SecretPath, String>,
}

pub(super) fn read_old_layout(medium: &mut dyn Medium, objects: Objects) -> Result<OldLayout, StoreError> {
    let mut old = Vec::new();
    for (label, values) in objects.into_iter().filter(|(label, _)| !label.starts_with(label::PREFIX)) {
        let by_go_operator = medium.has_application(&label, GO_APPLICATION)?;
        old.push(OldObjects { label, values, by_go_operator });
    }
    Ok(old_layout::read(&old))
}

impl Store {
    /// Whether any object of the old layout belongs to this path.
    pub fn has_old_objects(&self, path: &SecretPath) -> bool {
        self.old.entries.contains_key(path)
    }

    /// The old entries that are not served, and that no record replaces.
    pub(super) fn doubts(&self) -> impl Iterator<Item = (&SecretPath, &Doubt)> {
        let unserved = self.old.entries.iter().filter(|(path, _)| self.catalog.get(path.as_str()).is_none());
        unserved.filter_map(|(path, entry)| Some((path, entry.reading.as_ref().err()?)))
    }

    /// Whether the Go operator wrote this path after we did, as it may have during a roll-back. The
    /// record still ranks higher, but the old objects may be the only copy of something.
    pub(super) fn old_entry_is_later(&self, path: &SecretPath) -> bool {
        let (Some(entry), Some(old)) = (self.in_pages(path), self.old.entries.get(path)) else {
            return false;
        };
        if old.written_at <= entry.held.version().clock {
            return false;
        }
        let held = entry.held.record().ok();
        let held = held.as_ref().and_then(Record::content);
        let mut values = old.record().and_then(Record::content).into_iter().flat_map(|content| &content.data);
        values.any(|(key, value)| held.and_then(|content| content.data.get(key)) != Some(value))
    }

    pub(super) fn remove_old(
        &mut self,
        medium: &mut dyn Medium,
        path: &SecretPath,
        labels: &[String],
    ) -> Result<(), StoreError> {
        for label in labels {
            // A bare label that stays needs its metadata, or it would read as a key of its parent.
            if is_metadata(label) && self.stuck.contains(path.as_str()) {
                continue;
            }
            if self.remove(medium, label)?
                && let Some(OldEntry { labels, .. }) = self.old.entries.get_mut(path)
            {
                labels.retain(|(own, _)| own != label);
                if labels.is_empty() {
                    self.old.entries.remove(path);
                }
            }
        }
        Ok(())
    }

    /// Of entries that a record has replaced, removes the objects whose destroy was interrupted.
    pub(super) fn clear_old_leftovers(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        if self.unreadable.is_empty() {
            return Ok(());
        }
        let replaced = self.old.entries.iter().filter(|(path, _)| self.in_pages(path).is_some());
        let labels = replaced.flat_map(|(path, entry)| {
            entry.removable(path, false).into_iter().map(move |label| (path, label))
        });
        let unreadable = labels.filter(|(_, label)| self.unreadable.contains(*label));
        for (path, label) in Vec::from_iter(unreadable.map(|(path, label)| (path.clone(), label.to_owned())))
        {
            if medium.clear_leftover(&label)? {
                self.forget(&label);
                self.remove_old(medium, &path, &[label])?;
            }
        }
        Ok(())
    }

    /// Moves old-layout entries into pages, as far as there is room. Their versions stay as they are.
    pub fn migrate(
        &mut self,
        medium: &mut dyn Medium,
        request: MigrationRequest,
    ) -> Result<Migration, StoreError> {
        // A lost page may hold the record that replaced an old entry.
        if self.is_damaged() {
            return Err(StoreError::Damaged);
        }
        self.check_encryption()?;
        let Conversions { mut edits, leftovers, mut skipped } = self.conversions(request.adopt);
        let mut migrated: Vec<_> = leftovers.iter().map(|(path, _)| path.clone()).collect();
        if !request.dry_run {
            self.guarded(medium, |store, medium| {
                store.prepare(medium)?;
                leftovers.iter().try_for_each(|(path, labels)| store.remove_old(medium, path, labels))
            })?;
        }
        let mut without_room = 0;
        if !edits.is_empty() {
            // Those that free the most go first, to make room for the others.
            edits.sort_by_key(|edit| {
                (
                    edit.record.as_ref().map(|record| record.encoded().len() / 512),
                    u64::MAX - edit.frees.objects,
                )
            });
            let mut layout = self.layout_once_set_up()?;
            if request.dry_run {
                let labels = leftovers.iter().flat_map(|(_, labels)| labels);
                layout.other =
                    layout.other.less(labels.filter_map(|label| self.others.get(label)).copied().sum());
            }
            let mut refused = plan_what_fits(&layout, &edits).1;
            let paths: Vec<_> = edits.iter().map(|edit| edit.path.clone()).collect();
            if !request.dry_run && refused.len() < edits.len() {
                self.set_up(medium, request.store_id)?;
                refused.clear();
                // Run by run, so that the pages of a large store are not all planned at once.
                while !edits.is_empty() {
                    let run: Vec<_> = edits.drain(..run_length(&edits)).collect();
                    let (mut plan, mut left) = plan_what_fits(&self.layout, &run);
                    self.guarded(medium, |store, medium| {
                        let history = store.keep_history(medium, &mut plan, &[], None)?;
                        store.carry_out(medium, plan, history)
                    })?;
                    refused.append(&mut left);
                }
                self.retake_ballast(medium)?;
            }
            migrated.extend(paths.into_iter().filter(|path| !refused.contains_key(path)));
            without_room = refused.len();
            skipped.extend(refused);
        }
        migrated.sort();
        Ok(Migration { migrated, skipped, without_room })
    }

    fn conversions(&self, adopt: bool) -> Conversions {
        let mut conversions = Conversions::default();
        for (path, entry) in &self.old.entries {
            let is_replaced = self.in_pages(path).is_some();
            if let Some(obstacle) = self.obstacle(path, entry, is_replaced, adopt) {
                conversions.skipped.insert(path.clone(), obstacle);
            } else if let Some(record) = entry.record().filter(|_| !is_replaced) {
                conversions.edits.push(self.edit(record, adopt));
            } else {
                let labels: Vec<_> = entry.removable(path, adopt).into_iter().map(String::from).collect();
                // An undeletable object is reported by `check`, and is no work for each later migration.
                let is_beyond_us =
                    labels.iter().all(|label| self.unreadable.contains(label) || self.stuck.contains(label));
                conversions.leftovers.extend((!is_beyond_us).then(|| (path.clone(), labels)));
            }
        }
        conversions
    }

    fn obstacle(
        &self,
        path: &SecretPath,
        entry: &OldEntry,
        is_replaced: bool,
        adopt: bool,
    ) -> Option<String> {
        match &entry.reading {
            Err(doubt) if !is_replaced || entry.is_untouchable() => Some(doubt.to_string()),
            _ if adopt => None,
            _ if !entry.is_all_by_go_operator() => {
                Some("the Go operator did not write all of its objects; pass --adopt to convert and remove them".into())
            }
            _ if self.old_entry_is_later(path) => Some(
                "the Go operator wrote other values after the record that is served; read them with pkcs11-tool, \
                 and pass --adopt to remove them"
                    .into(),
            ),
            _ => None,
        }
    }
}

/// How many of the first edits are converted together.
fn run_length(edits: &[Edit]) -> usize {
    let mut bytes = 0;
    let has_room = |edit: &&Edit| {
        let before = bytes;
        bytes += edit.record.as_ref().map_or(0, |record| record.encoded().len());
        before < RUN_BYTES
    };
    edits.iter().take_while(has_room).count()
}

/// Also says, of each edit that does not fit, what to free.
fn plan_what_fits(layout: &Layout, edits: &[Edit]) -> (Plan, BTreeMap<SecretPath, String>) {
    let mut plan = Plan::new(layout);
    let mut refused = BTreeMap::new();
    let (mut runs, mut rest) = (Vec::new(), edits);
    while let Some(run) = rest.split_off(..run_length(rest)).filter(|run| !run.is_empty()) {
        runs.insert(0, run);
    }
    while let Some(run) = runs.pop() {
        match (plan.add(run, None), run) {
            (Ok(()), _) => {}
            (Err(_), [edit]) => {
                let length = edit.record.as_ref().map_or(0, |record| record.encoded().len());
                let pages = length.div_ceil(layout.budget.page_room()) + 1;
                let advice = format!(
                    "there is no room to convert it; free {pages} objects and {} bytes (delete and purge a secret, or save \
                     one with `token get` and delete its objects with pkcs11-tool), and migrate again",
                    pages * layout.budget.page_size
                );
                refused.insert(edit.path.clone(), advice);
            }
            (Err(_), _) => runs.extend([&run[run.len() / 2..], &run[..run.len() / 2]]),
        }
    }
    (plan, refused)
}

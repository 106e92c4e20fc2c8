//! Reads bundles from the token, and changes them with a write.

use std::collections::{BTreeMap, BTreeSet};

use hsm_proto::{HistoryEntry, Note, Record, Retention, SecretPath, Value, now_millis};

use super::{
    Bundle, BundleNumber, Exit, History, Versions,
    arrange::{Occasion, space_for, stored_size},
    current_in,
};
use crate::{
    error::StoreError,
    format::{bundle, cipher::Cipher, label},
    store::{
        Medium, Space, Store,
        plan::{Edit, Ending, Plan},
    },
};

/// On a token of any size. In the agent's memory, short entries take five times their bytes.
const MOST: Space = Space { objects: u64::MAX, bytes: 16 << 20 };

/// What a write does to the bundles.
#[derive(Default)]
pub struct Keeping {
    /// To create before its first page.
    pub objects: Vec<(String, Value)>,
    /// To destroy once those are verified.
    pub retired: Vec<String>,
}

/// By label, of each object that has it.
type Sizes = Vec<(String, Vec<Option<usize>>)>;

impl History {
    /// Also gives the size of each object. A bundle that does not open has no entries, and goes with the next write.
    pub(in crate::store) fn load(
        medium: &mut dyn Medium,
        cipher: &Cipher,
        labels: &[String],
    ) -> Result<(Self, Sizes), StoreError> {
        let mut numbered = BTreeMap::<BundleNumber, Vec<&String>>::new();
        for (label, number) in labels.iter().filter_map(|label| Some((label, label::bundle_number(label)?))) {
            numbered.entry(number).or_default().push(label);
        }
        let next = numbered.keys().next_back().map_or(0, |last| last + 1);
        let (mut history, mut sizes, mut retention) = (Self { next, ..Self::default() }, Vec::new(), None);
        // Newest first: after a crash, it is the copy that is meant to stay.
        for (number, labels) in numbered.into_iter().rev() {
            let (mut parts, mut opened) = (Vec::new(), Vec::new());
            for label in labels {
                let values = medium.read(label)?;
                let lengths = Vec::from_iter(values.iter().map(|value| value.as_ref().map(Value::len)));
                parts.push((
                    label.clone(),
                    lengths.iter().map(|length| Space::of_object(length.unwrap_or(0))).sum(),
                ));
                opened.push(
                    values.iter().flatten().find_map(|sealed| cipher.open(label, sealed.expose()).ok()),
                );
                sizes.push((label.clone(), lengths));
            }
            history.bundles.insert(number, Bundle { parts, ..Bundle::default() });
            if let Some((entries, stored)) =
                opened.into_iter().collect::<Option<Vec<_>>>().and_then(|parts| bundle::decode(&parts))
            {
                retention = retention.or(Some(stored));
                entries.into_iter().for_each(|entry| history.file(entry, Some(number)));
            }
        }
        history.retention = retention.unwrap_or_default();
        Ok((history, sizes))
    }
}

impl Store {
    pub fn versions(&self) -> &Versions {
        &self.history.versions
    }

    pub fn retention(&self) -> Retention {
        self.history.retention
    }

    /// Drops from a history that was just read what the records say is no part of it.
    pub(in crate::store) fn review_history(&mut self) {
        for path in Vec::from_iter(self.history.versions.paths().cloned()) {
            let record = self.catalog.get(path.as_str()).and_then(|entry| entry.held.record().ok());
            let (current, destroyed) =
                (record.as_ref().map(Record::version), record.as_ref().map(Record::destroyed));
            // Without a record, it is of a purge or a first write that was cut off, or all that damage has left.
            let entries = || self.history.versions.of(path.as_str());
            let is_purged = entries().next().is_some_and(|newest| newest.note().deletes);
            let is_orphaned = record.is_none()
                && !self.is_damaged()
                && (is_purged || !entries().any(HistoryEntry::has_content));
            // A later one is of a write that was never committed.
            let is_void = |version| {
                is_orphaned
                    || current.is_some_and(|current| version > current)
                    || destroyed.as_ref().is_some_and(|destroyed| destroyed.covers(version))
            };
            self.history.remove(&path, Exit::Condemned, is_void);
            self.history.thin(&path, current, 0);
        }
    }

    /// Whether a bundle holds what must not stay, as after a crash in a destroy.
    pub(in crate::store) fn has_condemned_history(&self) -> bool {
        self.history.bundles.values().any(|bundle| bundle.is_condemned)
    }

    /// Before a plan is made, since what an interrupted destroy has left may never make way.
    pub(in crate::store) fn drop_empty_bundles(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        let empty = self.history.bundles.extract_if(.., |_, bundle| bundle.entries.is_empty());
        let labels = Vec::from_iter(empty.flat_map(|(_, bundle)| bundle.parts));
        labels.iter().try_for_each(|(label, _)| self.remove(medium, label).map(drop))
    }

    /// The entry for what a write to the path would replace. It is taken before the first try, which may land
    /// without its bundle.
    pub(in crate::store) fn predecessor(&self, path: &SecretPath) -> Option<HistoryEntry> {
        let old = self.catalog.get(path.as_str())?.held.record().ok()?;
        let note = self.history.entry(&(path.clone(), old.version())).map(HistoryEntry::note);
        let note = note.unwrap_or(Note { deletes: old.is_tombstone(), ..Note::default() });
        Some(HistoryEntry::new(path.clone(), old.version(), old.decode_content(), note))
    }

    /// Files what `edits` bring, and gives the entries that have no bundle.
    fn file_history(&mut self, edits: &[Edit], retention: Option<Retention>) -> Vec<HistoryEntry> {
        let (history, catalog) = (&mut self.history, &self.catalog);
        let is_changed =
            retention.is_some_and(|wanted| std::mem::replace(&mut history.retention, wanted) != wanted);
        let expiry =
            now_millis().saturating_sub(history.retention.max_age.as_millis().try_into().unwrap_or(u64::MAX));
        let written: BTreeMap<_, _> =
            edits.iter().map(|edit| (&edit.path, edit.record.as_ref().map(Record::version))).collect();
        let current = |path: &_| written.get(path).copied().unwrap_or_else(|| current_in(catalog, path));
        for Edit { path, record, history: brought, .. } in edits {
            let Some(record) = record else {
                // A purge takes a deleted secret's history with it. What is left of a damaged one keeps it.
                if catalog.get(path.as_str()).is_some() {
                    history.remove(path, Exit::Condemned, |_| true);
                }
                continue;
            };
            let destroyed = record.destroyed();
            let brought =
                brought.iter().filter(|entry| entry.path() == path && entry.version() <= record.version());
            brought.for_each(|entry| history.file(entry.clone(), None));
            history.remove(path, Exit::Condemned, |version| destroyed.covers(version));
            history.thin(path, Some(record.version()), expiry);
        }
        for path in Vec::from_iter(history.versions.paths().take_while(|_| is_changed).cloned()) {
            history.thin(&path, current(&path), expiry);
        }
        history.expire(expiry, current);
        let filed = written.keys().flat_map(|path| history.versions.filed(path.as_str()));
        filed.filter(|filed| filed.bundle.is_none()).map(|filed| filed.entry.clone()).collect()
    }

    /// What live secrets leave once `plan` is done, and while it runs.
    fn history_room(&self, plan: &Plan) -> Space {
        let budget = self.layout.budget;
        let ballast: Space = budget.ballast_sizes().map(Space::of_object).sum();
        // History fills whatever it is given, and other programs may share the token.
        let half = Space { objects: budget.limit.objects / 2, bytes: budget.limit.bytes / 2 };
        let live = (plan.layout.used() + plan.layout.reserve()).max(plan.peak);
        budget
            .limit
            .less(live)
            .min(budget.ceiling().less(live + ballast))
            .min(self.history.cap.unwrap_or(MOST))
            .min(half)
    }

    /// Takes the history's part in a write: it destroys the bundles that are in the way, and says what is left to do.
    /// After an error, only a reload makes the store right again.
    pub(in crate::store) fn keep_history(
        &mut self,
        medium: &mut dyn Medium,
        plan: &mut Plan,
        edits: &[Edit],
        ending: Option<&Ending>,
    ) -> Result<Keeping, StoreError> {
        if plan.steps.is_empty() {
            return Ok(Keeping::default());
        }
        let budget = self.layout.budget;
        let new = self.file_history(edits, ending.and_then(|ending| ending.retention));
        let wanted =
            self.history.space() + space_for(new.iter().map(stored_size).sum(), &budget) + budget.full_page();
        if !wanted.fits(self.history_room(plan))
            && !plan.peak.fits(plan.layout.used() + plan.layout.reserve())
        {
            // A large batch in several commits leaves the history the room that it would take in one.
            let aside = wanted.min(budget.limit.less(plan.layout.used() + plan.layout.reserve()));
            if let Some(narrower) = ending.and_then(|ending| Plan::beside(&self.layout, aside, edits, ending))
            {
                *plan = narrower;
            }
        }
        let written = BTreeSet::from_iter(edits.iter().map(|edit| &edit.path));
        let arrangement =
            self.history.arrange(new, &Occasion { budget, written: &written, room: self.history_room(plan) });

        let is_tight = !(self.history.space() + arrangement.space + plan.peak).fits(budget.limit)
            || self.history.cap.is_some();
        let history = &mut self.history;
        for entry in &arrangement.evicted {
            history.remove(entry.path(), Exit::Lapsed, |version| version == entry.version());
        }
        let (mut keeping, mut early) = (Keeping::default(), Vec::new());
        for bundle in arrangement.retired.iter().filter_map(|number| history.bundles.remove(number)) {
            let labels = if is_tight { &mut early } else { &mut keeping.retired };
            labels.extend(bundle.parts.into_iter().map(|(label, _)| label));
        }
        let cipher = &self.keys.as_ref().ok_or(StoreError::NotSetUp)?.cipher;
        for entries in arrangement.bundles {
            let (number, mut parts) = (history.next, Vec::new());
            history.next += 1;
            for (index, part) in bundle::encode(&entries, history.retention)
                .expose()
                .chunks(budget.page_capacity())
                .enumerate()
            {
                let label = label::of_bundle(number, index);
                let sealed = cipher.seal(&label, &Value::new(part))?;
                parts.push((label.clone(), Space::of_object(sealed.len())));
                keeping.objects.push((label, sealed));
            }
            history.bundles.insert(number, Bundle { parts, ..Bundle::default() });
            for entry in entries {
                history.remove(entry.path(), Exit::Lapsed, |version| version == entry.version());
                history.file(entry, Some(number));
            }
        }
        early.iter().try_for_each(|label| self.remove(medium, label).map(drop))?;
        Ok(keeping)
    }
}

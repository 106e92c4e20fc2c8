//! What a write tells the history.

use hsm_proto::{Destroyed, HistoryEntry, Note, Record, changed_keys};

use super::{Body, Stored};

#[derive(Debug, Clone, Default)]
pub struct Provenance {
    pub note: Note,
    /// What the replaced record had destroyed, and what this write does.
    pub destroyed: Destroyed,
    /// The history of a restored record, its own note included.
    pub restored: Vec<HistoryEntry>,
}

impl Provenance {
    pub fn new(author: &str, replaced: Stored, body: &Body) -> Self {
        let note = Note::new(author, &changed_keys(replaced.content(), body.content()));
        Self {
            note: Note { replaces: replaced.record().map(|record| record.version().into()), ..note },
            destroyed: replaced.record().map(Record::destroyed).unwrap_or_default(),
            restored: Vec::new(),
        }
    }

    /// Completes the record that was made of `body`, and gives the entries that go with it.
    pub fn attach(&self, body: &Body, record: Record) -> (Record, Vec<HistoryEntry>) {
        if matches!(body, Body::Restored(_)) {
            let wanted = self.restored.iter().filter(|entry| !self.destroyed.covers(entry.version()));
            return (record, wanted.cloned().collect());
        }
        let entry = HistoryEntry::noting(&record, self.note.clone());
        (record.destroying(&self.destroyed), vec![entry])
    }

    /// Beside the record's own.
    pub fn bytes(&self) -> usize {
        self.restored.iter().map(|entry| entry.encoded().len()).sum()
    }
}

//! Every record of the store, a batch at a time, for a backup.

use hsm_proto::{HistoryEntry, Record, SecretPath, Summary};

use super::{
    PathState, Store, StoreError, Unknown, history::Wanted, in_flight::next_batch, resolve::Resolver,
};

pub struct Export {
    store: Store,
    wanted: Vec<(SecretPath, Summary)>,
    done: usize,
    history_done: usize,
    /// The paths that it leaves out.
    pub unreadable: Vec<(SecretPath, Unknown)>,
}

impl Store {
    /// Of the paths that the store has now, tombstones too. A record that changes meanwhile comes in its later version.
    pub async fn export(&self) -> Result<Export, StoreError> {
        let mut export = Export {
            store: self.clone(),
            wanted: Vec::new(),
            done: 0,
            history_done: 0,
            unreadable: Vec::new(),
        };
        for listed in self.list().await? {
            let state = match listed.state {
                PathState::Unknown(Unknown::Starting) => self.lookup_when_started(&listed.path).await,
                state => state,
            };
            match state {
                PathState::Present(_) | PathState::Deleted(_) => {
                    let best = Resolver::new(&self.0.state.read().view).best(&listed.path).cloned();
                    export.wanted.push((listed.path, best.ok_or(StoreError::Interrupted)?));
                }
                PathState::Absent => {}
                PathState::Unknown(why) => export.unreadable.push((listed.path, why)),
            }
        }
        Ok(export)
    }
}

impl Export {
    /// What it will give, at the least.
    pub fn contents(&self) -> &[(SecretPath, Summary)] {
        &self.wanted
    }

    /// Call it before the first records are taken. Says whether there were any such paths.
    pub fn leave_out(&mut self, is_unwanted: impl Fn(&SecretPath) -> bool) -> bool {
        self.wanted.extract_if(.., |(path, _)| is_unwanted(path)).count() > 0
    }

    /// Empty at the end. It fails rather than leave a record out.
    pub async fn next_records(&mut self) -> Result<Vec<Record>, StoreError> {
        let batch = next_batch(&mut &self.wanted[self.done..], |(_, held)| held.size as usize);
        let batch: Vec<_> = batch.iter().map(|(path, held)| (path.clone(), held.version)).collect();
        let records = self.store.fetch(&batch).await?;
        self.done += batch.len();
        Ok(records)
    }

    /// The history of the same paths. Empty at the end.
    pub async fn next_history(&mut self) -> Result<Vec<HistoryEntry>, StoreError> {
        let mut found = Vec::new();
        while found.is_empty() && self.history_done < self.wanted.len() {
            let batch = next_batch(&mut &self.wanted[self.history_done..], |_| 0);
            let wanted = Vec::from_iter(batch.iter().map(|(path, held)| Wanted::all(path, held.version)));
            let entries = self.store.entries(&wanted, true).await?;
            self.history_done += entries.len();
            found = entries.concat();
        }
        Ok(found)
    }
}

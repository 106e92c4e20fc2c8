//! Every record of the store, a batch at a time, for a backup.

use hsm_proto::{Record, SecretPath, Version};

use super::{PathState, Store, StoreError, Unknown, in_flight::next_batch};

pub struct Export {
    store: Store,
    /// With the size of each.
    wanted: Vec<(SecretPath, Version, u32)>,
    done: usize,
    /// The paths that it leaves out.
    pub unreadable: Vec<(SecretPath, Unknown)>,
}

impl Store {
    /// Of the paths that the store has now, tombstones too. A record that changes meanwhile comes in its later version.
    pub async fn export(&self) -> Result<Export, StoreError> {
        let mut export = Export { store: self.clone(), wanted: Vec::new(), done: 0, unreadable: Vec::new() };
        for listed in self.list().await? {
            let state = match listed.state {
                PathState::Unknown(Unknown::Starting) => self.lookup_when_started(&listed.path).await,
                state => state,
            };
            match state {
                PathState::Present(version) | PathState::Deleted(version) => {
                    export.wanted.push((listed.path, version, listed.size))
                }
                PathState::Absent => {}
                PathState::Unknown(why) => export.unreadable.push((listed.path, why)),
            }
        }
        Ok(export)
    }
}

impl Export {
    /// Empty at the end. It fails rather than leave a record out.
    pub async fn next_records(&mut self) -> Result<Vec<Record>, StoreError> {
        let batch = next_batch(&mut &self.wanted[self.done..], |(_, _, size)| *size as usize);
        let batch: Vec<_> = batch.iter().map(|(path, version, _)| (path.clone(), *version)).collect();
        let records = self.store.fetch(&batch).await?;
        self.done += batch.len();
        Ok(records)
    }
}

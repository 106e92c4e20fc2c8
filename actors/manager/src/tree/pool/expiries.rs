//! When the certificates in a pool's store expire. Each version of a secret is read once, when somebody asks.

use std::collections::BTreeMap;

use hsm_proto::{SecretPath, Version};
use hsm_secrets::certificate::{self, Validity};
use hsm_store::{Listed, PathState, Store, StoreError};
use tokio::sync::Mutex;

/// Of the secrets that are long enough to hold a certificate.
#[derive(Default)]
pub struct Expiries(Mutex<BTreeMap<SecretPath, (Version, Vec<Validity>)>>);

impl Expiries {
    /// What a call that is cut off has read still counts for the next.
    pub async fn of(&self, store: &Store) -> Result<Vec<Validity>, StoreError> {
        let (mut known, mut listed) = (self.0.lock().await, store.list().await?);
        listed.retain(|listed| listed.size >= certificate::SHORTEST_BYTES && !listed.path.is_conflict());
        let is_listed = |path: &SecretPath, version: Version| {
            let at = listed.binary_search_by(|listed: &Listed| listed.path.cmp(path));
            at.is_ok_and(|at| listed[at].state == PathState::Present(version))
        };
        known.retain(|path, (version, _)| is_listed(path, *version));
        listed.retain(|listed| !known.contains_key(&listed.path));
        let scan = store.scan(&listed, |record| {
            let found =
                record.content().into_iter().flat_map(certificate::in_secret).map(|(_, validity)| validity);
            known.insert(record.path().clone(), (record.version(), found.collect()));
        });
        scan.await?;
        Ok(known.values().flat_map(|(_, found)| found).copied().collect())
    }
}

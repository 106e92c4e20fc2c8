//! Puts the records of a backup back. The plugin does the decrypting, so no backup's private key reaches the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, Uri},
};
use futures::future::join_all;
use hsm_proto::{HistoryEntry, Record, SecretPath, now_millis};
use hsm_rest::{RestoreRequest, Restored, RestoredPath, Success};
use hsm_secrets::{
    backup::{Action, Backup, Destination},
    edit::Stored,
    sealed::SealingKey,
};
use hsm_store::{Expected, PathState, Store, StoreError, Unknown, Write};
use tokio::sync::Semaphore;

use super::{
    Api, DeviceQuery,
    auth::Caller,
    backup::turn,
    error::{ApiError, Result, ok},
    request::Shape,
    secrets::guesses,
};
use crate::{
    shared::secret_store::{Author, PREDECESSOR_NOT_KEPT, WriteError},
    tree::pool::sealing,
};

/// It holds a body, its records, and what the store has at their paths.
static RESTORES: Semaphore = Semaphore::const_new(1);
/// The largest record and the history that travels with it, in base64.
const MAX_RESTORE_BYTES: usize = 5 << 20;
/// How much of what the store holds a restore compares at a time. Short records may replace long ones.
const COMPARED_BYTES: u64 = 2 << 20;
/// And how many records it writes at a time.
const RUN_RECORDS: usize = 250;

/// Put records of a backup back; without `force`, never over a newer version
#[utoipa::path(post, path = "/api/v1/hsm/restore", params(DeviceQuery), request_body = RestoreRequest,
    responses((status = 200, body = Success<Restored>)))]
pub async fn restore(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let shape =
        Shape { limit: MAX_RESTORE_BYTES, ..Shape::small(r#"{"storeId": "...", "records": ["base64"]}"#) };
    let _turn = turn(&RESTORES, "restore").await?;
    let RestoreRequest { store_id, records, history, force, dry_run } = shape.read(body).await?;
    let records = records
        .into_iter()
        .map(|record| Record::decode(record.0.expose()))
        .collect::<std::result::Result<Vec<_>, _>>();
    let records = records.map_err(|error| ApiError::bad_request(shape.code, error))?;
    let history: std::result::Result<Vec<_>, _> =
        history.into_iter().map(|entry| HistoryEntry::decode(entry.0.expose())).collect();
    let history = history.map_err(|error| ApiError::bad_request(shape.code, error))?;
    let backup = Backup { store_id, records, ..Backup::default() }.with_history(history);
    let now = now_millis();
    backup.check_clocks(now, force).map_err(|error| ApiError::bad_request(shape.code, error))?;
    let (pool, device) = api.pool(&uri).await?;
    let store = &pool.store;
    let failed = |error| ApiError::of_store(error, "restore_failed");
    store.wait_until_started().await;
    if let Some(outage) = store.outage().filter(|outage| *outage != Unknown::Stale) {
        return Err(failed(outage.into()));
    }
    // Asked before anything is written, and below of any secret that has appeared since.
    let is_live = |record: &&Record| matches!(store.lookup(record.path()), PathState::Present(_));
    let live: Vec<_> = backup.records.iter().filter(is_live).collect();
    guesses::check_restore(&api, &caller, &live).await?;
    let cleared: BTreeSet<_> = live.into_iter().map(Record::path).collect();

    let lineage = store.lineage();
    let joined = store_id.filter(|_| lineage.is_blank && !backup.is_far_ahead(now));
    if let Some(id) = joined.filter(|_| !dry_run) {
        store.join(id);
    }
    let store_id = joined.filter(|_| dry_run).unwrap_or(store.id());
    let in_use = pool.secrets.versions_in_use(store_id);
    let destination =
        Destination { store_id: Some(store_id), purge_horizon: lineage.purge_horizon, force, now, in_use };
    let author = Author { name: caller.author_name(&headers), namespace: api.namespace(), device: &device };
    let carry_out = async |record: &Record, action: Action, stored: Stored<'_>| {
        let path = record.path();
        let mut outcome = RestoredPath {
            path: path.to_string(),
            written: action.writes(),
            summary: action.describe(record, stored, dry_run),
            error: None,
            undecided: action.needs_decision(record),
            outdated: matches!(action, Action::Copy | Action::Unchanged)
                && !record.is_tombstone()
                && destination
                    .is_outdated(stored.record().filter(|_| action == Action::Unchanged).unwrap_or(record)),
        };
        let mut is_overtaken = false;
        let Some(body) = action.body(record) else { return Outcome { reply: outcome, is_overtaken } };
        let error = if dry_run {
            body.check().err().map(|error| error.to_string())
        } else {
            // No compare-and-set: a stale pool cannot tell the current version, and a restore is what repairs it.
            let provenance = backup.provenance(&author.name, path, stored, &body);
            let write = Write { path: path.clone(), expected: Expected::Anything, body, provenance };
            let written = pool.secrets.restore(&author, write).await;
            if written.as_ref().is_ok_and(|written| written.lost_predecessor) {
                outcome
                    .summary
                    .iter_mut()
                    .for_each(|summary| *summary += &format!("; {PREDECESSOR_NOT_KEPT}"));
            }
            is_overtaken = matches!(written, Err(WriteError::Store(StoreError::Changed)));
            written.err().map(|error| error.to_string())
        };
        if error.is_some() {
            outcome = RestoredPath { written: false, summary: None, error, ..outcome };
        }
        Outcome { reply: outcome, is_overtaken }
    };
    let awaited_tokens =
        store.absent_members().iter().filter(|_| lineage.is_stale).map(ToString::to_string).collect();
    let restore_first = async |records: &[Record]| -> Result<Vec<Outcome>> {
        let holdings = Holdings::read_first(store, records).await.map_err(failed)?;
        let run = &records[..holdings.count];
        let held = holdings.held.values().flatten();
        let compared: Vec<_> =
            held.filter(|held| !held.is_tombstone() && !cleared.contains(held.path())).collect();
        guesses::check_restore(&api, &caller, &compared).await?;
        let run = Backup { store_id: backup.store_id, records: run.to_vec(), ..Backup::default() };
        let mut outcomes = Vec::new();
        for (record, action) in run.plan(&destination, |path| holdings.at(path)) {
            outcomes.push(carry_out(record, action, holdings.at(record.path())));
        }
        Ok(join_all(outcomes).await)
    };
    let mut paths = Vec::new();
    while paths.len() < backup.records.len() {
        let rest = &backup.records[paths.len()..];
        for (record, outcome) in rest.iter().zip(restore_first(rest).await?) {
            let again = match outcome.is_overtaken {
                true => restore_first(std::slice::from_ref(record)).await?.pop(),
                false => None,
            };
            paths.push(again.unwrap_or(outcome).reply);
        }
    }
    let keys = backup.records.iter().filter(|record| record.path().is_sealing_key() && !dry_run);
    for key in keys.filter_map(SealingKey::from_record).filter(|key| !key.is_published) {
        // The backup is its second copy. If this fails it still opens values, and the pool's status says that it waits.
        let _ = sealing::publish(store, &author.name, &key.recipient).await;
    }
    ok("Restore handled", Restored { paths, awaited_tokens })
}

struct Outcome {
    reply: RestoredPath,
    /// A write landed after the record was planned, so it is planned again. A push that waited for the backup's
    /// store writes as soon as a blank one has joined it.
    is_overtaken: bool,
}

/// What the store has at the paths of the first `count` records.
struct Holdings {
    count: usize,
    /// `None` where that cannot be read.
    held: BTreeMap<SecretPath, Option<Record>>,
}

impl Holdings {
    async fn read_first(store: &Store, records: &[Record]) -> std::result::Result<Self, StoreError> {
        let (mut holdings, mut count, mut bytes) = (BTreeMap::new(), 0, 0);
        for path in records.iter().take(RUN_RECORDS).map(Record::path) {
            if bytes >= COMPARED_BYTES {
                break;
            }
            (count, bytes) = (count + 1, bytes + store.bytes_at(path));
            match store.read_even_if_stale(path).await {
                Ok(Some(record)) => _ = holdings.insert(path.clone(), Some(record)),
                Ok(None) | Err(StoreError::Unknown(Unknown::Damaged)) => {}
                Err(StoreError::Unknown(Unknown::Doubtful | Unknown::Disputed | Unknown::Purged)) => {
                    holdings.insert(path.clone(), None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self { count, held: holdings })
    }

    fn at(&self, path: &SecretPath) -> Stored<'_> {
        self.held
            .get(path)
            .map_or(Stored::Nothing, |stored| stored.as_ref().map_or(Stored::Unreadable, Stored::Record))
    }
}

//! A store's records, out and in. The plugin does the encrypting, so no backup key reaches the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use axum::{
    Extension,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::IntoResponse,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use hsm_proto::{HistoryEntry, Record, SecretPath, VersionVector, now_millis};
use hsm_store::{Expected, PathState, Store, StoreError, Unknown, Write};
use tokio::sync::{Semaphore, SemaphorePermit};
use zeroize::Zeroizing;

use super::{
    Api, DeviceQuery,
    auth::Caller,
    error::{ApiError, Result, ok},
    request::{self, Shape},
    secrets::guesses,
};
use crate::shared::secret_store::{Author, PREDECESSOR_NOT_KEPT};
use hsm_rest::{Dump, DumpQuery, RestoreRequest, Restored, RestoredPath, Success};
use hsm_secrets::{
    backup::{Action, Backup, Destination},
    edit::Stored,
};

/// Each holds a listing of the store and a batch of records.
static BACKUPS: Semaphore = Semaphore::const_new(2);
/// It holds a body, its records, and what the store has at their paths.
static RESTORES: Semaphore = Semaphore::const_new(1);
/// The largest record and the history that travels with it, in base64.
const MAX_RESTORE_BYTES: usize = 5 << 20;
const WAIT_FOR_TURN: Duration = Duration::from_secs(5);
/// How much of what the store holds a restore compares at a time. Short records may replace long ones.
const COMPARED_BYTES: u64 = 2 << 20;
/// And how many records it writes at a time.
const RUN_RECORDS: usize = 250;

async fn turn(turns: &'static Semaphore, what: &str) -> Result<SemaphorePermit<'static>> {
    let turn = tokio::time::timeout(WAIT_FOR_TURN, turns.acquire()).await.ok().and_then(|turn| turn.ok());
    turn.ok_or_else(|| {
        ApiError::rate_limited(format!("another {what} is under way; try again"), WAIT_FOR_TURN)
    })
}

/// Every record, unencrypted, for `kubectl hsm backup`
#[utoipa::path(get, path = "/api/v1/hsm/backup", params(DumpQuery, DeviceQuery), responses((status = 200, body = Success<Dump>)))]
pub async fn dump(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    let failed = |error| ApiError::of_store(error, "backup_failed");
    let allow_incomplete = request::query::<DumpQuery>(&uri)?.allow_incomplete == Some(true);
    let store = api.pool(&uri).await?.0.store.clone();
    let turn = turn(&BACKUPS, "backup").await?;
    store.wait_until_started().await;
    // Taken before the paths, so that it claims no write that they lack.
    let lineage = store.lineage();
    let mut export = store.export().await.map_err(failed)?;
    let mut warnings = Vec::from_iter(
        (!lineage.is_whole)
            .then(|| "a token is damaged or away, and what only it held is missing".to_owned()),
    );
    warnings.extend(export.unreadable.iter().map(|(path, why)| format!("{path} cannot be read: {why}")));
    if let Some(first) = warnings.first().filter(|_| !allow_incomplete) {
        return Err(failed(StoreError::Refused(format!("{first}; --allow-incomplete saves the rest"))));
    }
    let [head, middle, tail] = around_arrays(Dump {
        store_id: store.id(),
        seen: if warnings.is_empty() { lineage.seen } else { VersionVector::default() },
        purge_horizon: lineage.purge_horizon,
        records: Vec::new(),
        history: Vec::new(),
        warnings,
    })?;
    // Until here a failure has a status. Later it breaks the connection, so that no part passes for a backup.
    let first = in_json(export.next_records().await.map_err(failed)?.iter().map(bytes_of), "");
    let rest = stream::try_unfold((export, Some(middle), turn), |(mut export, middle, turn)| async move {
        let records = export.next_records().await?;
        if !records.is_empty() {
            return Ok::<_, StoreError>(Some((
                vec![in_json(records.iter().map(bytes_of), ",")],
                (export, middle, turn),
            )));
        }
        let entries = export.next_history().await?;
        let text =
            in_json(entries.iter().map(HistoryEntry::encoded), if middle.is_some() { "" } else { "," });
        let has_more = middle.is_some() || !entries.is_empty();
        Ok(has_more.then(|| (middle.into_iter().chain([text]).collect(), (export, None, turn))))
    });
    let rest = rest.map_ok(|parts: Vec<Bytes>| stream::iter(parts).map(Ok)).try_flatten();
    let rest = rest.inspect_err(|error: &StoreError| tracing::warn!("a backup was broken off: {error}"));
    let body = stream::iter([Ok(head), Ok(first)]).chain(rest).chain(stream::iter([Ok(tail)]));
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
}

/// The reply's text before its records, between them and its history, and after that.
fn around_arrays(data: Dump) -> Result<[Bytes; 3]> {
    const OPENING: &str = r#""records":["#;
    const MIDDLE: &str = r#"],"history":["#;
    let reply = serde_json::to_string(&Success { success: true, message: "Records read".into(), data });
    let parts = reply.as_ref().ok().and_then(|reply| reply.split_once(&format!("{OPENING}{MIDDLE}")));
    let parts =
        parts.map(|(head, tail)| [format!("{head}{OPENING}"), MIDDLE.into(), tail.into()].map(Bytes::from));
    parts.ok_or_else(|| {
        ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "backup_failed", "cannot make the reply")
    })
}

fn bytes_of(record: &Record) -> &[u8] {
    record.encoded().expose()
}

/// Elements of a JSON array, the first of them after `lead`.
fn in_json<'a>(elements: impl Iterator<Item = &'a [u8]> + Clone, lead: &str) -> Bytes {
    // Sized so that it never moves and leaves a copy behind.
    let length = elements.clone().map(|bytes| bytes.len().div_ceil(3) * 4 + 3).sum();
    let mut text = Zeroizing::new(String::with_capacity(length));
    for (index, bytes) in elements.enumerate() {
        text.extend([if index == 0 { lead } else { "," }, "\""]);
        BASE64_STANDARD.encode_string(bytes, &mut text);
        text.push('"');
    }
    Bytes::from_owner(text)
}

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
        let Some(body) = action.body(record) else { return outcome };
        let error = if dry_run {
            body.check().err().map(|error| error.to_string())
        } else {
            // No compare-and-set: a stale pool cannot tell the current version, and a restore is what repairs it.
            let provenance = backup.provenance(&author.name, path, stored, &body);
            let write = Write { path: path.clone(), expected: Expected::Anything, body, provenance };
            let written = pool.secrets.write(&author, write).await;
            if written.as_ref().is_ok_and(|written| written.lost_predecessor) {
                outcome
                    .summary
                    .iter_mut()
                    .for_each(|summary| *summary += &format!("; {PREDECESSOR_NOT_KEPT}"));
            }
            written.err().map(|error| error.to_string())
        };
        if error.is_some() {
            outcome = RestoredPath { written: false, summary: None, error, ..outcome };
        }
        outcome
    };
    let awaited_tokens =
        store.absent_members().iter().filter(|_| lineage.is_stale).map(ToString::to_string).collect();
    let (mut paths, mut rest) = (Vec::new(), &backup.records[..]);
    while !rest.is_empty() {
        let holdings = Holdings::read_first(store, rest).await.map_err(failed)?;
        let (run, later) = rest.split_at(holdings.count);
        let held = holdings.held.values().flatten();
        let compared: Vec<_> =
            held.filter(|held| !held.is_tombstone() && !cleared.contains(held.path())).collect();
        guesses::check_restore(&api, &caller, &compared).await?;
        let run = Backup { store_id: backup.store_id, records: run.to_vec(), ..Backup::default() };
        let mut outcomes = Vec::new();
        for (record, action) in run.plan(&destination, |path| holdings.at(path)) {
            outcomes.push(carry_out(record, action, holdings.at(record.path())));
        }
        paths.extend(join_all(outcomes).await);
        rest = later;
    }
    ok("Restore handled", Restored { paths, awaited_tokens })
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

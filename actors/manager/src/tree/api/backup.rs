//! A store's records, on their way into a backup. Sealing keys leave only encrypted.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Extension,
    body::{Body, Bytes},
    extract::State,
    http::{StatusCode, Uri, header},
    response::IntoResponse,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hsm_proto::{HistoryEntry, Record, SecretPath, VersionVector};
use hsm_rest::{BackupRequest, Dump, DumpQuery, EncryptedBackup, Success};
use hsm_secrets::backup::{Backup, BackupError, Recipients, Writer};
use hsm_store::{Export, Store, StoreError};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use zeroize::Zeroizing;

use super::{
    Api, DeviceQuery,
    auth::{Caller, Right},
    error::{ApiError, Result},
    request::{self, Shape},
};
use crate::tree::pool::{check_recipients, sealing};

/// Each holds a listing of the store and a batch of records.
static BACKUPS: Semaphore = Semaphore::const_new(2);
const WAIT_FOR_TURN: Duration = Duration::from_secs(5);

pub(super) async fn turn(turns: &'static Semaphore, what: &str) -> Result<SemaphorePermit<'static>> {
    let turn = tokio::time::timeout(WAIT_FOR_TURN, turns.acquire()).await.ok().and_then(|turn| turn.ok());
    turn.ok_or_else(|| {
        ApiError::rate_limited(format!("another {what} is under way; try again"), WAIT_FOR_TURN)
    })
}

fn failed(error: StoreError) -> ApiError {
    ApiError::of_store(error, "backup_failed")
}

fn unencrypted(error: BackupError) -> StoreError {
    StoreError::Refused(error.to_string())
}

/// What is about to be sent.
struct Begun {
    /// Without its records.
    head: Backup,
    export: Export,
    warnings: Vec<String>,
    turn: SemaphorePermit<'static>,
}

async fn begin(store: &Store, allow_incomplete: bool) -> Result<Begun> {
    let turn = turn(&BACKUPS, "backup").await?;
    store.wait_until_started().await;
    // Taken before the paths, so that it claims no write that they lack.
    let lineage = store.lineage();
    let export = store.export().await.map_err(failed)?;
    let mut warnings = Vec::from_iter(
        (!lineage.is_whole)
            .then(|| "a token is damaged or away, and what only it held is missing".to_owned()),
    );
    warnings.extend(export.unreadable.iter().map(|(path, why)| format!("{path} cannot be read: {why}")));
    if let Some(first) = warnings.first().filter(|_| !allow_incomplete) {
        return Err(failed(StoreError::Refused(format!("{first}; --allow-incomplete saves the rest"))));
    }
    let head = Backup {
        created_at: jiff::Timestamp::now(),
        store_id: Some(store.id()),
        seen: if warnings.is_empty() { lineage.seen } else { VersionVector::default() },
        purge_horizon: lineage.purge_horizon,
        ..Backup::default()
    };
    Ok(Begun { head, export, warnings, turn })
}

/// Every secret's record, unencrypted. It leaves out the sealing keys
#[utoipa::path(get, path = "/api/v1/hsm/backup", params(DumpQuery, DeviceQuery), responses((status = 200, body = Success<Dump>)))]
pub async fn dump(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    let allow_incomplete = request::query::<DumpQuery>(&uri)?.allow_incomplete == Some(true);
    let store = api.pool(&uri).await?.0.store.clone();
    let Begun { head: Backup { mut seen, purge_horizon, .. }, mut export, mut warnings, turn } =
        begin(&store, allow_incomplete).await?;
    if export.leave_out(SecretPath::is_sealing_key) {
        seen = VersionVector::default();
        warnings.push("the sealing keys are left out; they are only in the encrypted backup that a POST to this route makes".into());
    }
    let empty = Dump {
        store_id: store.id(),
        seen,
        purge_horizon,
        records: Vec::new(),
        history: Vec::new(),
        warnings,
    };
    let middle = r#"],"history":["#;
    let ([head, tail], middle) = (around(empty, r#""records":["#, middle)?, Bytes::from(middle));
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
    streamed([head, first], rest, tail)
}

/// A whole backup, encrypted to the given age recipients. It takes the right to `get` a backup
#[utoipa::path(post, path = "/api/v1/hsm/backup", params(DeviceQuery), request_body = BackupRequest,
    responses((status = 200, body = Success<EncryptedBackup>)))]
pub async fn encrypted(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    uri: Uri,
    body: Body,
) -> Result {
    api.guard.reviewer.require(&caller, Right::admin("get", api.namespace(), "backup")).await?;
    let shape = Shape::small(r#"{"recipients": ["age1..."]}"#);
    let BackupRequest { recipients, armor, allow_incomplete } = shape.read(body).await?;
    let recipients = Recipients { recipient: recipients, armor, ..Recipients::default() };
    let store = api.pool(&uri).await?.0.store.clone();
    let Begun { head, export, warnings, turn } = begin(&store, allow_incomplete).await?;
    check_recipients(&store, &recipients).map_err(|why| ApiError::bad_request(shape.code, why))?;
    let live = || export.contents().iter().filter(|(_, held)| !held.deleted).map(|(path, _)| path);
    let ring = sealing::read(&store).await.map_err(failed)?;
    let pending = ring.keys().iter().filter(|key| !key.is_published).map(|key| key.recipient.clone());
    let pending_keys = pending
        .filter(|key| live().any(|path| path.is_sealing_key() && path.as_str().ends_with(key)))
        .collect();
    let spool = Spool::default();
    let writer = Writer::begin(&head, &recipients, spool.clone())
        .map_err(|error| ApiError::bad_request(shape.code, error))?;
    let empty = EncryptedBackup { parts: Vec::new(), secrets: live().count(), pending_keys, warnings };
    let ([head, tail], first) = (around(empty, r#""parts":["#, "")?, spool.take(""));
    let rest = stream::try_unfold(Some((export, writer, spool, turn)), |state| async move {
        let Some((mut export, mut writer, spool, turn)) = state else { return Ok(None) };
        let records = export.next_records().await?;
        if records.is_empty() {
            let entries = export.next_history().await?;
            if entries.is_empty() {
                return Ok(Some((writer.finish().map_err(unencrypted)?.take(","), None)));
            }
            writer.add_history(&entries).map_err(unencrypted)?;
        } else {
            writer.add_records(&records).map_err(unencrypted)?;
        }
        Ok(Some((spool.take(","), Some((export, writer, spool, turn)))))
    });
    streamed([head, first], rest, tail)
}

/// The ciphertext that has not been sent yet.
#[derive(Clone, Default)]
struct Spool(Arc<Mutex<Vec<u8>>>);

impl Spool {
    fn take(&self, lead: &str) -> Bytes {
        in_json([&std::mem::take(&mut *self.0.lock())[..]].into_iter(), lead)
    }
}

impl io::Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn streamed(
    start: [Bytes; 2],
    rest: impl Stream<Item = std::result::Result<Bytes, StoreError>> + Send + 'static,
    tail: Bytes,
) -> Result {
    let rest = rest.inspect_err(|error| tracing::warn!("a backup was broken off: {error}"));
    let body = stream::iter(start.map(Ok)).chain(rest).chain(stream::iter([Ok(tail)]));
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
}

/// The text of a reply with empty arrays: up to the end of `opening`, and after the `middle` that follows it.
fn around(data: impl Serialize, opening: &str, middle: &str) -> Result<[Bytes; 2]> {
    let reply = serde_json::to_string(&Success { success: true, message: "Records read".into(), data });
    let parts = reply.as_ref().ok().and_then(|reply| reply.split_once(&format!("{opening}{middle}")));
    let parts = parts.map(|(head, tail)| [format!("{head}{opening}"), tail.into()].map(Bytes::from));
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

//! A store's records, out and in. The plugin does the encrypting, so no backup key reaches the cluster.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Extension, body::Body, extract::State, http::Uri};
use futures::future::join_all;
use hsm_proto::{Record, SecretPath, VersionVector, now_millis};
use hsm_store::{Expected, Store, StoreError, Unknown, Write};

use super::{
    Api, DeviceQuery,
    auth::Caller,
    error::{ApiError, Result, ok},
    request::{self, MAX_BODY_BYTES, Shape},
    secrets::{author, guesses},
};
use hsm_rest::{Base64, Dump, DumpQuery, RestoreRequest, Restored, RestoredPath, Success};
use hsm_secrets::{
    backup::{Action, Backup, Destination},
    edit::Stored,
};

/// Every record, unencrypted, for `kubectl hsm backup`
#[utoipa::path(get, path = "/api/v1/hsm/backup", params(DumpQuery, DeviceQuery), responses((status = 200, body = Success<Dump>)))]
pub async fn dump(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    let failed = |error| ApiError::of_store(error, "backup_failed");
    let allow_incomplete = request::query::<DumpQuery>(&uri)?.allow_incomplete == Some(true);
    let store = api.pool(&uri).await?.0.store.clone();
    let listed = store.list().await.map_err(failed)?;
    // Taken before the records, so that it claims no write that they lack.
    let lineage = store.lineage();
    let mut warnings = Vec::from_iter(
        (!lineage.is_whole)
            .then(|| "a token is damaged or away, and what only it held is missing".to_owned()),
    );
    let records = match store.read_all().await {
        Err(StoreError::Refused(_)) => {
            let mut readable = Vec::new();
            for entry in listed {
                match store.read(&entry.path).await {
                    Ok(record) => readable.extend(record),
                    Err(error) => warnings.push(format!("{} cannot be read: {error}", entry.path)),
                }
            }
            readable
        }
        other => other.map_err(failed)?,
    };
    if let Some(first) = warnings.first().filter(|_| !allow_incomplete) {
        return Err(failed(StoreError::Refused(format!("{first}; --allow-incomplete saves the rest"))));
    }
    let dump = Dump {
        store_id: store.id(),
        seen: if warnings.is_empty() { lineage.seen } else { VersionVector::default() },
        purge_horizon: lineage.purge_horizon,
        records: records.iter().map(|record| Base64(record.encoded().clone())).collect(),
        warnings,
    };
    ok("Records read", dump)
}

/// Put records of a backup back; without `force`, never over a newer version
#[utoipa::path(post, path = "/api/v1/hsm/restore", params(DeviceQuery), request_body = RestoreRequest,
    responses((status = 200, body = Success<Restored>)))]
pub async fn restore(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    uri: Uri,
    body: Body,
) -> Result {
    let shape =
        Shape { limit: MAX_BODY_BYTES, ..Shape::small(r#"{"storeId": "...", "records": ["base64"]}"#) };
    let RestoreRequest { store_id, records, force, dry_run } = shape.read(body).await?;
    let records = records
        .iter()
        .map(|record| Record::decode(record.0.expose()))
        .collect::<std::result::Result<Vec<_>, _>>();
    let records = records.map_err(|error| ApiError::bad_request(shape.code, error))?;
    let backup = Backup { store_id, records, ..Backup::default() };
    let now = now_millis();
    backup.check_clocks(now, force).map_err(|error| ApiError::bad_request(shape.code, error))?;
    let (pool, device) = api.pool(&uri).await?;
    let store = &pool.store;
    let holdings = Holdings::read(store, &backup.records)
        .await
        .map_err(|error| ApiError::of_store(error, "restore_failed"))?;
    let compared: Vec<_> = holdings.0.values().flatten().filter(|stored| !stored.is_tombstone()).collect();
    guesses::check_restore(&api, &caller, &compared).await?;

    let lineage = store.lineage();
    let joined = store_id.filter(|_| lineage.is_blank && !backup.is_far_ahead(now));
    if let Some(id) = joined.filter(|_| !dry_run) {
        store.join(id);
    }
    let store_id = joined.filter(|_| dry_run).unwrap_or(store.id());
    let in_use = pool.secrets.versions_in_use(store_id);
    let destination =
        Destination { store_id: Some(store_id), purge_horizon: lineage.purge_horizon, force, now, in_use };
    let author = author(&caller, api.namespace(), &device);
    let carry_out = async |record: &Record, action: Action| {
        let path = record.path();
        let stored = holdings.at(path);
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
            let write = Write { path: path.clone(), expected: Expected::Anything, body };
            pool.secrets.write(&author, write).await.err().map(|error| error.to_string())
        };
        if error.is_some() {
            outcome = RestoredPath { written: false, summary: None, error, ..outcome };
        }
        outcome
    };
    let awaited_tokens =
        store.absent_members().iter().filter(|_| lineage.is_stale).map(ToString::to_string).collect();
    let mut outcomes = Vec::new();
    for (record, action) in backup.plan(&destination, |path| holdings.at(path)) {
        outcomes.push(carry_out(record, action));
    }
    ok("Restore handled", Restored { paths: join_all(outcomes).await, awaited_tokens })
}

/// What the store has at the backup's paths; `None` where that cannot be read.
struct Holdings(BTreeMap<SecretPath, Option<Record>>);

impl Holdings {
    async fn read(store: &Store, records: &[Record]) -> std::result::Result<Self, StoreError> {
        let mut holdings = BTreeMap::new();
        for path in records.iter().map(Record::path) {
            match store.read_even_if_stale(path).await {
                Ok(Some(record)) => _ = holdings.insert(path.clone(), Some(record)),
                Ok(None) | Err(StoreError::Unknown(Unknown::Damaged)) => {}
                Err(StoreError::Unknown(Unknown::Doubtful | Unknown::Disputed | Unknown::Purged)) => {
                    holdings.insert(path.clone(), None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self(holdings))
    }

    fn at(&self, path: &SecretPath) -> Stored<'_> {
        self.0
            .get(path)
            .map_or(Stored::Nothing, |stored| stored.as_ref().map_or(Stored::Unreadable, Stored::Record))
    }
}

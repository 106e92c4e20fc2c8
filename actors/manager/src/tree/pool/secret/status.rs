//! An HSMSecret's status.

use hsm_crds::{DeviceSyncStatus, HSMDevice, HSMSecret, HSMSecretStatus, SyncStatus, reasons, time};
use hsm_proto::{SecretPath, Version};
use jiff::Timestamp;
use kube::ResourceExt;

use super::plan;
use crate::shared::secret_writer::{Origin, WrittenSecret};
use crate::shared::{driver::Status, secret_writer::last_origin};
use crate::shared::{
    driver::force_sync,
    problem::{Problem, Verdict},
};
use hsm_store::{MemberVersion, PathState, Store, Unknown};

/// How the Secret stands against the token.
#[derive(Clone)]
pub enum SyncState {
    /// As status already records.
    Unchanged,
    Synced(Box<Synced>),
    /// Removed, following this tombstone.
    Withdrawn(Box<Origin>),
    /// Behind, because `autoSync` is off.
    Behind,
    Failed(Problem),
}

#[derive(Clone)]
pub struct Synced {
    /// `None` if it has only sealed values.
    pub origin: Option<Origin>,
    pub written: WrittenSecret,
    pub sealing_keys: Vec<String>,
}

impl SyncState {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Unchanged | Self::Synced(..) => Verdict::ready(reasons::IN_SYNC, ""),
            Self::Behind => Verdict::ready(
                reasons::AUTO_SYNC_OFF,
                "the token has changed and autoSync is off; to sync once, change the hsm.j5t.io/force-sync annotation",
            ),
            Self::Withdrawn(tombstone) => plan::deleted(&tombstone.path, true).into(),
            Self::Failed(problem) => problem.clone().into(),
        }
    }
}

/// Notes in status how the Secret stands, and gives the verdict on that.
pub fn record(
    status: &mut HSMSecretStatus,
    resource: &HSMSecret,
    device: &HSMDevice,
    path: Option<&SecretPath>,
    state: &SyncState,
) -> Verdict {
    let verdict = state.verdict();
    let (device, path) = (
        Some(device.name_any()),
        path.map(ToString::to_string)
            .or_else(|| status.path.clone().filter(|_| resource.spec.has_main_path())),
    );
    if (&status.device, &status.path) != (&device, &path) && verdict.reason != reasons::OTHER_STORE {
        // The versions are those of another place.
        *status = HSMSecretStatus { device, path, store_id: None, version: None, ..std::mem::take(status) };
        status.source_versions.clear();
    }
    match state {
        SyncState::Synced(synced) => {
            let Synced { origin, written, sealing_keys } = &**synced;
            let is_known = plan::has_answered(resource, status) && last_origin(status) == *origin;
            if !is_known || (written.changed && status.secret_ref.as_ref() != Some(&written.reference)) {
                status.last_sync_time = Some(time::to_api(Timestamp::now()));
            }
            record_origin(status, resource, origin.as_ref());
            status.sealing_keys.clone_from(sealing_keys);
            status.secret_ref = Some(written.reference.clone());
            status.secret_checksum = status.version.clone();
        }
        SyncState::Withdrawn(tombstone) => {
            record_origin(status, resource, Some(tombstone));
            status.sealing_keys.clear();
            status.secret_ref = None;
            status.secret_checksum = None;
        }
        SyncState::Unchanged | SyncState::Behind | SyncState::Failed(_) => {}
    }
    verdict
}

fn record_origin(status: &mut HSMSecretStatus, resource: &HSMSecret, origin: Option<&Origin>) {
    status.store_id = origin.and_then(|origin| origin.store).map(|id| id.to_string());
    status.version = origin.map(|origin| origin.version.to_string());
    let sources = origin.iter().flat_map(|origin| &origin.sources);
    status.source_versions = sources.map(|(path, version)| (path.to_string(), version.to_string())).collect();
    status.synced_generation = resource.metadata.generation;
    if let Some(request) = plan::force_request(resource) {
        status.force_sync = Some(request.clone());
    }
}

/// Fills in the fields that follow from the Ready condition.
pub fn summarize(status: &mut HSMSecretStatus, resource: &HSMSecret) {
    use reasons::*;
    let Some(ready) = status.ready().cloned() else { return };
    status.sync_status = Some(match &*ready.reason {
        IN_SYNC => SyncStatus::InSync,
        // These pass when a token or a secret turns up; the others need the resource or its Secret put right.
        AUTO_SYNC_OFF | TOKEN_UNAVAILABLE | STALE_TOKEN | OTHER_STORE | PATH_NOT_FOUND | PATH_DELETED
        | DEVICE_NOT_FOUND | SEALING_KEY_UNKNOWN => {
            status.secret_ref.as_ref().map_or(SyncStatus::Pending, |_| SyncStatus::OutOfSync)
        }
        _ => SyncStatus::Error,
    });
    status.sync_conflict = (ready.reason == TOKENS_DISAGREE).then_some(true);
    status.last_error = (ready.status != "True").then_some(ready.message);
    force_sync::note(resource, &mut status.seen_force_syncs);
}

pub fn describe_tokens(status: &mut HSMSecretStatus, store: &Store, path: Option<&SecretPath>) {
    let newest = match path.map(|path| store.lookup(path)) {
        Some(PathState::Present(version) | PathState::Deleted(version)) => Some(version),
        // The store has begun to close since the plan was made, and that is no news about the tokens.
        Some(PathState::Unknown(Unknown::Starting)) => return,
        _ => None,
    };
    let holders = path.map(|path| store.member_versions(path)).unwrap_or_default();
    let before = std::mem::take(&mut status.device_sync_status);
    status.device_sync_status =
        holders.into_iter().map(|holder| describe_token(holder, newest, &before)).collect();
    let current = status.device_sync_status.iter().find(|token| token.status == Some(SyncStatus::InSync));
    status.primary_device = current.map(|token| token.device_name.clone());
    status.hsm_checksum = newest.map(|version| version.to_string());
}

fn describe_token(
    holder: MemberVersion,
    newest: Option<Version>,
    before: &[DeviceSyncStatus],
) -> DeviceSyncStatus {
    let before = before.iter().find(|token| token.device_name == *holder.serial).cloned().unwrap_or_default();
    // An absent token still holds what it held.
    let (checksum, version) = match holder.version {
        _ if !holder.online => (before.checksum.clone(), before.version),
        held => {
            (held.map(|version| version.to_string()), held.and_then(|version| version.clock.try_into().ok()))
        }
    };
    let current = holder.version.is_some() && holder.version == newest;
    DeviceSyncStatus {
        device_name: holder.serial.to_string(),
        last_sync_time: if checksum == before.checksum {
            before.last_sync_time
        } else {
            Some(time::to_api(Timestamp::now()))
        },
        checksum,
        status: Some(if current { SyncStatus::InSync } else { SyncStatus::OutOfSync }),
        last_error: holder.error.filter(|_| !current),
        online: holder.online,
        version,
    }
}

/// Whether a token is still copying what was just synced.
pub fn awaits_mirrors(status: &HSMSecretStatus) -> bool {
    let is_copying = |token: &DeviceSyncStatus| {
        token.online && token.last_error.is_none() && token.status != Some(SyncStatus::InSync)
    };
    status.sync_status == Some(SyncStatus::InSync) && status.device_sync_status.iter().any(is_copying)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use hsm_store::HighWaterMarks;

    #[test]
    fn a_store_that_is_closing_changes_nothing_that_status_says_of_the_tokens() {
        let store = Store::new(HighWaterMarks::new(hsm_proto::StoreId::random().unwrap()));
        store.finish_start();
        store.close();
        let before = json!({"hsmChecksum": "1-1", "primaryDevice": "a", "deviceSyncStatus": [{"deviceName": "a", "online": true}]});
        let before: HSMSecretStatus = serde_json::from_value(before).unwrap();
        let mut status = before.clone();
        describe_tokens(&mut status, &store, Some(&"db".parse().unwrap()));
        assert_eq!(status, before);
    }
}

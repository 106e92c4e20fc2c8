//! What the HSMPool's and the HSMDevice's statuses should say. Pure.
//!
//! A time is carried over from the old status unless the fact beside it has changed, so that the
//! same facts give the same status, after a restart too.

use std::collections::BTreeMap;

use hsm_crds::{
    DiscoveredDevice, HSMDevice, HSMDeviceStatus, HSMPool, HSMPoolStatus, MirroringStatus, PodReport,
    PoolPhase, TokenStatus, conditions, reasons, time::to_api,
};
use hsm_proto::{StoreId, naming};
use jiff::Timestamp;

use super::{backup, sealing};
use crate::shared::{keyring::KeyringState, problem::Reason};
use crate::tree::pool::{
    backup::BackupReport,
    device::{TokenReport, TokenState},
    discovery::Survey,
};
use hsm_store::{Serial, StoreSummary, TokenSummary, Unknown};

/// Of a list that could be as long as the store.
const MOST_LISTED: usize = 20;

pub struct Observed<'a> {
    pub device: &'a HSMDevice,
    pub pool: &'a HSMPool,
    pub survey: &'a Survey,
    pub tokens: &'a BTreeMap<Serial, TokenReport>,
    pub store: &'a StoreSummary,
    pub store_id: StoreId,
    pub backup: &'a BackupReport,
    pub keyring: &'a KeyringState,
    /// The user's PIN Secret holds a PIN that a rotation has retired.
    pub pin_secret_outdated: bool,
}

fn count<N: TryFrom<usize> + Default>(number: usize) -> N {
    number.try_into().unwrap_or_default()
}

pub fn pool_status(observed: &Observed, now: Timestamp) -> HSMPoolStatus {
    let Observed { device, pool, survey, tokens, store, .. } = observed;
    let old = pool.status.clone().unwrap_or_default();
    let reporting_pods = reporting_pods(survey, &old, now);
    let aggregated_devices = aggregated_devices(observed, &old, now);
    let places = |devices: &[DiscoveredDevice]| -> Vec<_> {
        devices
            .iter()
            .map(|device| (device.serial_number.clone(), device.node_name.clone(), device.available))
            .collect()
    };
    let unchanged = reporting_pods == old.reporting_pods
        && places(&aggregated_devices) == places(&old.aggregated_devices);
    let serving = store.outage.is_none();
    let mut notes = device.spec.notes();
    notes.extend(
        pool.spec.grace().err().map(|error| format!("spec.gracePeriod is ignored, and 5m used: {error}")),
    );
    notes.extend(backup::note(observed.backup));
    notes.extend(sealing::note(observed.keyring));
    let mut status = HSMPoolStatus {
        sealing_recipient: sealing::recipient(observed.keyring, &old),
        backup: device.spec.backup.as_ref().and_then(|_| backup::last(observed.backup, &old)),
        observed_generation: pool.metadata.generation,
        phase: Some(phase(survey)),
        total_devices: count(aggregated_devices.len()),
        available_devices: count(aggregated_devices.iter().filter(|device| device.available).count()),
        expected_pods: count(survey.expected),
        last_aggregation_time: old.last_aggregation_time.clone().filter(|_| unchanged).or(Some(to_api(now))),
        mirroring: Some(mirroring(observed, &old, &aggregated_devices)),
        aggregated_devices,
        reporting_pods,
        store_id: Some(observed.store_id.to_string()),
        secrets: serving.then(|| count(store.secrets)),
        single_copy_secrets: serving.then(|| count(store.single_copy)),
        conflicts: store.conflicts.iter().take(MOST_LISTED).map(ToString::to_string).collect(),
        notes,
        tokens: tokens
            .iter()
            .map(|(serial, token)| token_status(serial, token, store.tokens.get(serial)))
            .collect(),
        conditions: old.conditions,
    };
    set_conditions(observed, &mut status, now);
    status
}

pub fn device_status(device: &HSMDevice, pool: &HSMPoolStatus) -> HSMDeviceStatus {
    let pending = pool.tokens.iter().filter(|token| token.state == TokenState::PendingApproval.as_str());
    let mut status = HSMDeviceStatus {
        observed_generation: device.metadata.generation,
        conditions: pool.conditions.clone(),
        pending_serials: pending.map(|token| token.serial.clone()).collect(),
        backup: pool.backup.clone(),
        sealing_recipient: pool.sealing_recipient.clone(),
    };
    conditions::remove(&mut status.conditions, conditions::DEVICE_AGGREGATION);
    if let Some(ready) = conditions::readiness(&pool.conditions) {
        conditions::set_readiness(&mut status.conditions, ready.clone(), &device.metadata);
    }
    status
        .conditions
        .iter_mut()
        .for_each(|condition| condition.observed_generation = device.metadata.generation);
    status
}

fn phase(survey: &Survey) -> PoolPhase {
    match survey.problem {
        Some(_) => PoolPhase::Error,
        None if survey.nodes.is_empty() => PoolPhase::Pending,
        None if survey.reporting() >= survey.expected => PoolPhase::Ready,
        None if survey.complete => PoolPhase::Partial,
        None => PoolPhase::Aggregating,
    }
}

fn reporting_pods(survey: &Survey, old: &HSMPoolStatus, now: Timestamp) -> Vec<PodReport> {
    let reports = survey.nodes.iter().map(|node| {
        let problems =
            node.report.as_ref().map(|report| report.problems.join("; ")).filter(|text| !text.is_empty());
        let before = old.reporting_pods.iter().find(|report| report.pod_name == node.pod);
        let mut report = PodReport {
            pod_name: node.pod.clone(),
            node_name: node.node.clone(),
            devices_found: count(node.report.as_ref().map_or(0, |report| report.tokens.len())),
            last_report_time: before.and_then(|before| before.last_report_time.clone()),
            discovery_status: match (&node.report, &node.error) {
                (Some(_), _) => "completed",
                (None, Some(_)) => "failed",
                (None, None) => "pending",
            }
            .into(),
            fresh: node.report.is_some(),
            error: node.error.clone().or(problems),
        };
        if before != Some(&report) {
            report.last_report_time = Some(to_api(now));
        }
        report
    });
    reports.collect()
}

fn aggregated_devices(observed: &Observed, old: &HSMPoolStatus, now: Timestamp) -> Vec<DiscoveredDevice> {
    let metadata = &observed.device.metadata;
    let (namespace, name) =
        (metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default());
    let listed = observed
        .tokens
        .iter()
        .filter(|(_, token)| token.state != TokenState::Removed && token.node.is_some());
    let devices = listed.map(|(serial, token)| {
        let before =
            old.aggregated_devices.iter().find(|device| device.serial_number.as_deref() == Some(serial));
        let summary = observed.store.tokens.get(serial);
        let mut device = DiscoveredDevice {
            node_name: token.node.clone().unwrap_or_default(),
            available: token.found.is_some(),
            serial_number: Some(serial.to_string()),
            resource_name: Some(naming::resource_name(namespace, name, serial)),
            role: Some(if summary.is_some() { "Primary" } else { "Standby" }.into()),
            health: Some(token.state.as_str().into()),
            ..before.cloned().unwrap_or_default()
        };
        if let Some(found) = &token.found {
            device.device_path = found.attachment.path().into();
            device.device_info = found.info.clone();
        }
        let same_place =
            before.is_some_and(|before| before.available && before.node_name == device.node_name);
        device.last_seen =
            token.lost_since.map(to_api).or(device.last_seen.filter(|_| same_place)).or(Some(to_api(now)));
        if let Some((source, at)) = summary.and_then(|summary| summary.last_copy.as_ref()) {
            device.mirrored_from = Some(source.to_string());
            device.last_sync_time = Some(to_api(*at));
        }
        device
    });
    devices.collect()
}

fn mirroring(observed: &Observed, old: &HSMPoolStatus, devices: &[DiscoveredDevice]) -> MirroringStatus {
    let serving = &observed.store.tokens;
    let node = |serial| observed.tokens.get(serial).and_then(|token: &TokenReport| token.node.clone());
    let read_first = old.aggregated_devices.iter().find(|device| device.role.as_deref() == Some("Primary"));
    let failed_over = read_first
        .and_then(|device| device.serial_number.as_deref())
        .is_some_and(|serial| !serving.is_empty() && !serving.contains_key(serial));
    let mut mirrored_nodes: Vec<_> = serving
        .iter()
        .filter(|(_, summary)| summary.in_sync)
        .filter_map(|(serial, _)| node(serial))
        .collect();
    mirrored_nodes.sort();
    mirrored_nodes.dedup();
    MirroringStatus {
        enabled: observed.device.spec.mirrors(),
        failover_count: old
            .mirroring
            .as_ref()
            .map_or(0, |old| old.failover_count)
            .saturating_add(failed_over.into()),
        primary_node: serving.keys().next().and_then(node),
        mirrored_nodes,
        last_sync_time: devices.iter().filter_map(|device| device.last_sync_time.clone()).max(),
        sync_errors: serving
            .iter()
            .filter_map(|(serial, summary)| Some(format!("{serial}: {}", mirror_trouble(summary)?)))
            .collect(),
    }
}

fn mirror_trouble(summary: &TokenSummary) -> Option<String> {
    let paths: Vec<_> = summary.unsettled.iter().take(MOST_LISTED).map(ToString::to_string).collect();
    let unsettled = format!(
        "it differs from the other tokens on {} ({} in all); settle what the Go operator wrote with `kubectl hsm devices \
         migrate SERIAL`, and delete or write again what missed a purge",
        paths.join(", "),
        summary.unsettled.len(),
    );
    let gone_back = "it lacks writes that it once held, so it was rolled back or replaced; a mirror that has them heals it";
    (summary.mirror_error.clone())
        .or(summary.has_gone_back.then(|| gone_back.into()))
        .or((!paths.is_empty()).then_some(unsettled))
}

fn token_status(serial: &str, token: &TokenReport, summary: Option<&TokenSummary>) -> TokenStatus {
    let usage = token.usage.as_ref();
    TokenStatus {
        serial: serial.into(),
        node_name: token.node.clone(),
        state: token.state.as_str().into(),
        message: token.message.clone().or_else(|| mirror_trouble(summary?)),
        lost_since: token.lost_since.map(to_api),
        grace_deadline: token.grace_deadline.map(to_api),
        used_bytes: usage.and_then(|usage| usage.used_bytes.try_into().ok()),
        free_bytes: usage.and_then(|usage| usage.free_bytes?.try_into().ok()),
        used_objects: usage.map(|usage| usage.used_objects.into()),
        free_objects: usage.and_then(|usage| usage.free_objects).map(i64::from),
        secrets: summary.map(|summary| count(summary.secrets)),
        old_layout_secrets: summary.map(|summary| count(summary.old_layout)),
        damaged_pages: usage.map(|usage| usage.damaged_pages.into()),
        in_sync: summary.map(|summary| summary.in_sync),
    }
}

/// The reason and the message for the tokens that are in trouble, attached ones first.
fn token_trouble(status: &HSMPoolStatus) -> Option<(String, String)> {
    let mut troubled: Vec<_> = status
        .tokens
        .iter()
        .filter(|token| token.state != TokenState::Ready.as_str() || token.message.is_some())
        .collect();
    troubled
        .sort_by_key(|token| (token.lost_since.is_some(), token.state == TokenState::WaitingForPin.as_str()));
    let reason = match troubled.first()? {
        first if first.lost_since.is_some() => reasons::TOKEN_LOST,
        first if first.state == TokenState::Ready.as_str() => reasons::TOKENS_DISAGREE,
        first => &first.state,
    };
    let describe = |token: &&TokenStatus| {
        format!("token {}: {}", token.serial, token.message.as_deref().unwrap_or("it is being opened"))
    };
    Some((reason.into(), troubled.iter().map(describe).collect::<Vec<_>>().join("\n")))
}

fn set_conditions(observed: &Observed, status: &mut HSMPoolStatus, now: Timestamp) {
    let (survey, trouble) = (observed.survey, token_trouble(status));
    let none_found = || {
        let hint = "discovery has found no token; attach one, or check spec.discovery and spec.nodeSelector";
        let problems =
            survey.problem.iter().chain(status.reporting_pods.iter().filter_map(|pod| pod.error.as_ref()));
        (
            reasons::NO_TOKEN.into(),
            problems.fold(hint.to_owned(), |message, problem| format!("{message}\n{problem}")),
        )
    };
    let not_ready = match observed.store.outage {
        None => None,
        Some(Unknown::Starting) => {
            Some((TokenState::Starting.as_str().into(), Unknown::Starting.to_string()))
        }
        Some(Unknown::NoToken) => Some(trouble.clone().unwrap_or_else(none_found)),
        Some(why) => Some((
            why.reason().into(),
            trouble.iter().fold(why.to_string(), |why, (_, more)| format!("{why}\n{more}")),
        )),
    };
    let conflicts = observed.store.conflicts.len();
    let conflict = (conflicts > 0).then(|| {
        let fix = "look at each with `kubectl hsm get PATH`, then delete it";
        (
            reasons::CONFLICTING_WRITES.into(),
            format!(
                "status.conflicts has the values that lost to a concurrent write ({conflicts} in all); {fix}"
            ),
        )
    });
    let outdated = observed.pin_secret_outdated.then(|| {
        (
            reasons::PIN_ROTATED.into(),
            "the PIN has been rotated; put the new one into the Secret that spec.pkcs11.pinSecret names"
                .into(),
        )
    });

    let spec = &observed.device.spec;
    let backup_failing =
        spec.backup.as_ref().and_then(|_| backup::failing(observed.backup, &status.conditions));
    let unprotected = backup::unprotected(observed.store, spec.mirrors(), status);

    // A TPM cannot be carried off, and dies with its board.
    let is_tpm = |token: &TokenReport| token.found.as_ref().is_some_and(|found| found.attachment.is_tpm());
    let degraded = trouble.or_else(|| unprotected.clone().filter(|_| observed.tokens.values().any(is_tpm)));

    let generation = observed.pool.metadata.generation;
    let condition = |kind, holds, (reason, message): (String, String)| {
        conditions::new(kind, holds, &reason, message, generation, now)
    };
    let is_ready = not_ready.is_none();
    let readiness = not_ready.unwrap_or((reasons::READY.into(), "a token serves the store".into()));
    conditions::set(&mut status.conditions, condition(conditions::READY, is_ready, readiness));
    let phase = phase(survey);
    let progress = (format!("{phase:?}"), survey.problem.clone().unwrap_or_default());
    let aggregation = condition(conditions::DEVICE_AGGREGATION, phase != PoolPhase::Error, progress);
    conditions::set(&mut status.conditions, aggregation);
    for (kind, finding) in [
        (conditions::DEGRADED, degraded),
        (conditions::CONFLICTS, conflict),
        (conditions::PIN_SECRET_OUTDATED, outdated),
        (conditions::BACKUP_FAILING, backup_failing),
        (conditions::UNPROTECTED, unprotected),
    ] {
        match finding {
            Some(finding) => conditions::set(&mut status.conditions, condition(kind, true, finding)),
            None => conditions::remove(&mut status.conditions, kind),
        }
    }
}

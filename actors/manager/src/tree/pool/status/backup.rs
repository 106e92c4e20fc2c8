//! What the statuses say of backups. Pure.

use hsm_crds::{BackupStatus, HSMPoolStatus, conditions, reasons, time::to_api};
use hsm_store::StoreSummary;

use crate::tree::pool::backup::BackupReport;

/// A condition's reason and message.
pub type Finding = Option<(String, String)>;

/// Until the actor has looked, as after a restart, what was said before stands.
pub fn last(report: &BackupReport, old: &HSMPoolStatus) -> Option<BackupStatus> {
    if !report.has_looked {
        let unsure = |old: BackupStatus| BackupStatus {
            up_to_date: old.up_to_date && report.problem.is_none(),
            ..old
        };
        return old.backup.clone().map(unsure);
    }
    report.last.as_ref().map(|name| BackupStatus {
        time: to_api(name.time),
        name: name.to_string(),
        secrets: name.secrets.try_into().unwrap_or(i64::MAX),
        up_to_date: report.is_up_to_date,
    })
}

pub fn failing(report: &BackupReport, old: &[conditions::Condition]) -> Finding {
    let before = conditions::find(old, conditions::BACKUP_FAILING).filter(|_| !report.has_looked);
    let now = report.problem.as_ref().map(|problem| (problem.reason.into(), problem.message.clone()));
    now.or(before.map(|before| (before.reason.clone(), before.message.clone())))
}

pub fn note(report: &BackupReport) -> Option<String> {
    let (newest, count) = (report.ahead.last()?, report.ahead.len());
    Some(format!(
        "the backup {newest} has writes that the store lacks ({count} in all do), so it is never deleted; restore it, or \
         delete it yourself"
    ))
}

pub fn unprotected(store: &StoreSummary, mirrors: bool, status: &HSMPoolStatus) -> Finding {
    let has_one_copy = store.outage.is_none() && store.secrets > 0 && (store.tokens.len() < 2 || !mirrors);
    let message =
        "this store has one copy and no automatic backup; attach a second token, or set spec.backup";
    (has_one_copy && status.backup.is_none()).then(|| (reasons::ONE_COPY_NO_BACKUP.into(), message.into()))
}

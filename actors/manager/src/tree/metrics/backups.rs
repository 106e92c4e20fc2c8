//! Backups, as the pools' statuses have them: those outlast a restart.

use hsm_crds::{HSMPoolStatus, conditions};

use super::{Scrape, labels};
use crate::tree::Manager;

type OfStatus = fn(&HSMPoolStatus) -> Option<i64>;

fn has(status: &HSMPoolStatus, condition: &str) -> Option<i64> {
    Some(conditions::find(&status.conditions, condition).is_some().into())
}

const GAUGES: [(&str, &str, OfStatus); 5] = [
    ("backup_timestamp_seconds", "When the last backup was taken", |status| {
        Some(status.backup.as_ref()?.time.0.as_second())
    }),
    ("backup_secrets", "Secrets in the last backup", |status| Some(status.backup.as_ref()?.secrets)),
    ("backup_up_to_date", "Whether the last backup holds every write", |status| {
        Some(status.backup.as_ref()?.up_to_date.into())
    }),
    ("backup_failing", "Whether a backup that is due cannot be made", |status| {
        has(status, conditions::BACKUP_FAILING)
    }),
    ("store_unprotected", "Whether the store has one copy and no backup", |status| {
        has(status, conditions::UNPROTECTED)
    }),
];

pub(super) fn collect(scrape: &mut Scrape, manager: &Manager) {
    let pools = Vec::from_iter(
        manager.pools.get().into_iter().filter_map(|(device, pool)| Some((device, pool.resource()?))),
    );
    for (name, help, read) in GAUGES {
        let samples = pools.iter().filter_map(|(device, pool)| {
            Some((labels(&[("device", device)]), read(pool.status.as_ref()?)? as f64))
        });
        scrape.gauge(name, help, samples);
    }
}

//! When the certificates in the stores end.

use futures::future::join_all;
use hsm_secrets::certificate::Validity;
use jiff::Timestamp;

use super::{Labels, Scrape, labels, tokens::DEADLINE};
use crate::tree::Manager;

/// A store that cannot answer in time is left out, not reported as having none.
pub(super) async fn read(manager: &Manager) -> Vec<(Labels, Vec<Validity>)> {
    let reads = manager.pools.get().into_iter().map(|(device, pool)| async move {
        let found = tokio::time::timeout(DEADLINE, pool.expiries.of(&pool.store)).await.ok()?.ok()?;
        Some((labels(&[("device", &device)]), found))
    });
    join_all(Vec::from_iter(reads)).await.into_iter().flatten().collect()
}

pub(super) fn collect(scrape: &mut Scrape, stores: &[(Labels, Vec<Validity>)]) {
    let now = Timestamp::now();
    let first = stores.iter().filter_map(|(labels, found)| {
        Some((labels.clone(), found.iter().map(|it| it.until).min()?.as_second() as f64))
    });
    scrape.gauge(
        "store_certificate_expiry_timestamp_seconds",
        "When the first stored certificate expires",
        first,
    );
    let ending = stores
        .iter()
        .map(|(labels, found)| (labels.clone(), found.iter().filter(|it| it.is_ending(now)).count() as f64));
    scrape.gauge("store_expiring_certificates", "Stored certificates that have expired or soon will", ending);
}

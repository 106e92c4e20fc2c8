//! What the supervision tree says, by kind of actor: the first segment of its name.

use std::collections::BTreeMap;

use hsm_supervisor::Snapshot;
use jiff::Timestamp;

use super::{Labels, Scrape, labels};
use crate::tree::Manager;

fn kind(actor: &Snapshot) -> &str {
    actor.name.split('/').next().unwrap_or_default()
}

fn combined(
    samples: impl Iterator<Item = (Labels, f64)>,
    combine: fn(f64, f64) -> f64,
) -> BTreeMap<Labels, f64> {
    let mut totals = BTreeMap::new();
    for (labels, value) in samples {
        totals.entry(labels).and_modify(|total| *total = combine(*total, value)).or_insert(value);
    }
    totals
}

pub(super) fn collect(scrape: &mut Scrape, manager: &Manager, tree: Option<&Snapshot>) {
    let now = Timestamp::now();
    let age = |since| now.duration_since(since).as_secs_f64().max(0.0);
    let actors = || tree.into_iter().flat_map(Snapshot::iter);
    let of_kind = |actor| labels(&[("kind", kind(actor))]);

    let each = actors()
        .map(|actor| (labels(&[("kind", kind(actor)), ("healthy", &actor.healthy.to_string())]), 1.0));
    scrape.gauge(
        "actors",
        "Actors, those of agents and discovery included",
        combined(each, |sum, one| sum + one),
    );
    let depths = actors().map(|actor| (of_kind(actor), actor.mailbox_depth as f64));
    scrape.gauge("actor_mailbox_depth", "The deepest mailbox", combined(depths, f64::max));
    let busy = actors().map(|actor| (of_kind(actor), actor.busy_since.map_or(0.0, age)));
    scrape.gauge(
        "actor_busy_seconds",
        "The age of the oldest step that is running",
        combined(busy, f64::max),
    );

    let restarts = manager
        .inspector
        .restarts_by_kind()
        .into_iter()
        .map(|(kind, count)| (labels(&[("kind", &kind)]), count));
    scrape.counter("actor_restarts", "Restarts of the manager's own actors", restarts);
    let resets = actors().filter_map(|actor| {
        let (device, serial) =
            actor.path.strip_prefix("pool/")?.strip_suffix("/agent/token")?.split_once("-pool/device/")?;
        Some((labels(&[("device", device), ("serial", serial)]), actor.restarts.into()))
    });
    scrape.counter("token_resets", "Times that an agent has had to open its token anew", resets);

    let watches = actors().filter_map(|actor| {
        let stale = if actor.healthy { 0.0 } else { age(actor.since) };
        Some((labels(&[("kind", actor.name.strip_prefix("watch/")?)]), stale))
    });
    scrape.gauge("watch_stale_seconds", "How long a watch has been failing", combined(watches, f64::max));
}

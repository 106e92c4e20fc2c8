//! Stores and their tokens.

use std::time::Duration;

use futures::future::join_all;

use super::{Labels, Scrape, labels};
use crate::tree::{Manager, pool::device::TokenReport};
use hsm_store::{StoreSummary, TokenSummary};

/// Well within a scrape's timeout.
pub(super) const DEADLINE: Duration = Duration::from_secs(3);

type OfStore = fn(&StoreSummary) -> Option<usize>;
type OfToken = fn(&TokenReport, Option<&TokenSummary>) -> Option<u64>;

/// A count that cannot be known is left out, not reported as zero.
const STORE: [(&str, &str, OfStore); 5] = [
    ("store_ready", "Whether a token serves the store", |store| Some(store.outage.is_none().into())),
    ("store_secrets", "Secrets in the store", |store| store.outage.is_none().then_some(store.secrets)),
    ("store_tombstones", "Deletions that a purge would free", |store| {
        store.outage.is_none().then_some(store.tombstones)
    }),
    ("store_single_copy_secrets", "Secrets on one reachable token only", |store| {
        store.outage.is_none().then_some(store.single_copy)
    }),
    ("store_conflicts", "Kept losers of concurrent writes", |store| {
        store.outage.is_none().then_some(store.conflicts.len())
    }),
];

const TOKEN: [(&str, &str, OfToken); 8] = [
    ("token_used_bytes", "Bytes in use", |token, _| Some(token.usage.as_ref()?.used_bytes)),
    ("token_free_bytes", "Bytes left for new secrets", |token, _| token.usage.as_ref()?.free_bytes),
    ("token_used_objects", "Objects in use", |token, _| Some(token.usage.as_ref()?.used_objects.into())),
    ("token_free_objects", "Objects left for new secrets", |token, _| {
        token.usage.as_ref()?.free_objects.map(u64::from)
    }),
    ("token_damaged_pages", "Pages that are missing or unreadable", |token, _| {
        Some(token.usage.as_ref()?.damaged_pages.into())
    }),
    ("token_undeletable_objects", "Leftovers of interrupted deletes", |token, _| {
        Some(token.usage.as_ref()?.undeletable_objects.into())
    }),
    ("token_old_layout_secrets", "Secrets still in the Go operator's layout", |_, summary| {
        Some(summary?.old_layout as u64)
    }),
    ("token_in_sync", "Whether it holds the newest version of every secret", |_, summary| {
        Some(summary?.in_sync.into())
    }),
];

pub(super) async fn calls(manager: &Manager) -> Vec<(Labels, u64)> {
    let pools = manager.pools.get();
    let tokens =
        pools.values().flat_map(|pool| pool.tokens.get().into_keys().map(move |serial| (pool, serial)));
    let asked = tokens.map(|(pool, serial)| async move {
        let info = tokio::time::timeout(DEADLINE, pool.info(&serial)).await.ok().and_then(Result::ok);
        let sample = |(function, count): (String, u64)| {
            (labels(&[("device", &pool.name), ("serial", &serial), ("function", &function)]), count)
        };
        info.into_iter().flat_map(|info| info.calls).map(sample).collect::<Vec<_>>()
    });
    join_all(asked.collect::<Vec<_>>()).await.concat()
}

pub(super) fn collect(scrape: &mut Scrape, manager: &Manager, calls: Vec<(Labels, u64)>) {
    let pools = manager.pools.get().into_iter();
    let pools: Vec<_> =
        pools.map(|(device, pool)| (device, pool.store.summary(), pool.tokens.get())).collect();
    for (name, help, read) in STORE {
        let samples = pools
            .iter()
            .filter_map(|(device, store, _)| Some((labels(&[("device", device)]), read(store)? as f64)));
        scrape.gauge(name, help, samples);
    }
    let tokens = || {
        pools.iter().flat_map(|(device, store, tokens)| {
            tokens.iter().map(move |(serial, token)| {
                (labels(&[("device", device), ("serial", serial)]), token, store.tokens.get(serial))
            })
        })
    };
    let states = tokens()
        .map(|(identity, token, _)| ([identity, labels(&[("state", token.state.as_str())])].concat(), 1.0));
    scrape.gauge("token_state", "1 for the state that a token is in", states);
    for (name, help, read) in TOKEN {
        scrape.gauge(
            name,
            help,
            tokens().filter_map(|(identity, token, summary)| Some((identity, read(token, summary)? as f64))),
        );
    }
    scrape.counter("token_calls", "PKCS#11 calls since the agent started", calls);
}

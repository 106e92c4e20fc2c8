//! The store in figures, for statuses, quotas and metrics.

use std::collections::BTreeMap;

use hsm_proto::{SecretPath, Version};
use jiff::Timestamp;

use super::{Serial, Store, Unknown, mirror_plan, resolve::Resolver};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemberVersion {
    pub serial: Serial,
    pub online: bool,
    /// What it holds at the path, if it is online.
    pub version: Option<Version>,
    /// Why its mirror is failing.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TokenSummary {
    pub secrets: usize,
    pub old_layout: usize,
    pub in_sync: bool,
    /// It lacks writes that it was seen to hold, and no reachable token has them.
    pub has_gone_back: bool,
    /// Paths on which it differs until a person decides.
    pub unsettled: Vec<SecretPath>,
    pub mirror_error: Option<String>,
    /// Where from, and when, since it was opened.
    pub last_copy: Option<(Serial, Timestamp)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoreSummary {
    /// Why nothing can be served.
    pub outage: Option<Unknown>,
    pub secrets: usize,
    pub tombstones: usize,
    /// Secrets whose newest version is on one reachable token only.
    pub single_copy: usize,
    /// Where the losers of concurrent writes are kept.
    pub conflicts: Vec<SecretPath>,
    pub tokens: BTreeMap<Serial, TokenSummary>,
}

impl Store {
    /// What each member holds at the path, by serial.
    pub fn member_versions(&self, path: &SecretPath) -> Vec<MemberVersion> {
        let state = self.0.state.read();
        let serials: std::collections::BTreeSet<_> =
            state.view.marks.members.keys().chain(state.connections.keys()).collect();
        let member = |serial: &Serial| MemberVersion {
            serial: serial.clone(),
            online: state.connections.contains_key(serial),
            version: state.view.entry(serial, path).map(|held| held.version),
            error: state.mirror_error(serial),
        };
        serials.into_iter().map(member).collect()
    }

    /// The encoded size of the path's newest record, a tombstone's too.
    pub fn bytes_at(&self, path: &SecretPath) -> u64 {
        Resolver::new(&self.0.state.read().view).best(path).map_or(0, |best| best.size.into())
    }

    /// The same, summed over the paths below `ns/<namespace>`.
    pub fn bytes_of_namespace(&self, namespace: &str) -> u64 {
        self.0.state.read().view.index.namespace(namespace).bytes as u64
    }

    /// The paths of the fullest token, tombstones too. It costs no walk.
    pub fn most_paths(&self) -> usize {
        self.0.state.read().view.catalogs.values().map(|catalog| catalog.entries.len()).max().unwrap_or(0)
    }

    /// The bytes that the smallest reachable token can hold, if any has a limit.
    pub fn capacity(&self) -> Option<u64> {
        self.0.state.read().connections.values().filter_map(|connection| connection.capacity).min()
    }

    /// Walks only the paths on which tokens differ.
    pub fn summary(&self) -> StoreSummary {
        let state = self.0.state.read();
        let resolver = Resolver::new(&state.view);
        let index = &state.view.index;
        let mut summary = StoreSummary {
            outage: resolver.outage(),
            secrets: index.secrets,
            tombstones: index.tombstones,
            single_copy: index.single_copy,
            conflicts: index.conflicts.iter().cloned().collect(),
            tokens: BTreeMap::new(),
        };
        for (serial, catalog) in &state.view.catalogs {
            let (plan, connection) = (mirror_plan::plan(&state.view, serial), state.connections.get(serial));
            let token = TokenSummary {
                secrets: index.token(serial).secrets,
                old_layout: index.token(serial).old_layout_secrets,
                in_sync: plan.is_in_sync()
                    && summary.outage.is_none()
                    && !catalog.damaged
                    && catalog.seen.covers(&resolver.sound),
                has_gone_back: summary.outage == Some(Unknown::Stale)
                    && !catalog.seen.is_empty()
                    && state
                        .view
                        .marks
                        .members
                        .get(serial)
                        .is_some_and(|mark| !catalog.seen.covers(&mark.seen)),
                unsettled: plan.unsettled,
                mirror_error: state.mirror_error(serial),
                last_copy: connection.and_then(|connection| connection.last_copy.clone()),
            };
            summary.tokens.insert(serial.clone(), token);
        }
        summary
    }
}

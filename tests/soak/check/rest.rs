//! What must hold once the faults and the writers have stopped.

use std::collections::BTreeMap;

use super::{Finding, Kind};
use crate::{
    history::{Held, Rest, SecretState},
    layout::{Data, Item},
};

/// What has not caught up yet. `first` is the rest before any fault.
pub fn unsettled(first: &Rest, rest: &Rest) -> Vec<String> {
    fn data(secrets: &BTreeMap<Item, SecretState>, item: Item) -> Option<&Data> {
        secrets.get(&item).map(|secret| &secret.data)
    }
    let mut behind = rest.troubles.clone();
    for item in Item::all() {
        let (stored, synced) = (rest.stored.get(&item).map(|held| &held.data), data(&rest.synced, item));
        let mut compare = |what: &str, has: Option<&Data>, wanted: Option<&Data>| {
            let id = |data: Option<&Data>| data.and_then(|data| data.get("id").cloned());
            if has != wanted {
                behind.push(format!("{what} {item} holds {:?}, not {:?}", id(has), id(wanted)));
            }
        };
        // A purge leaves no proof of the deletion, so a Secret that has outlasted it stays.
        if stored.is_some() || (item.follows_deletion() && rest.tombstones.contains(&item)) {
            compare("Secret", synced, stored);
        }
        if item.is_replicated() {
            compare("the replica of", data(&rest.replicas, item), synced);
        }
        if item.is_pushed() {
            compare("the pushed path", stored, rest.sources.get(&item));
        }
        // Secrets and Deployments take their revisions from one counter.
        if let (Some(workload), Some(secret)) = (rest.workloads.get(&item), rest.synced.get(&item))
            && synced != data(&first.synced, item)
            && !(workload.restarted && workload.revision > secret.revision)
        {
            behind.push(format!("Deployment {item} was not restarted after its Secret's last change"));
        }
    }
    behind
}

pub fn needless_restarts(rest: &Rest) -> impl Iterator<Item = Finding> {
    let restarted = rest.workloads.iter().filter(|(item, workload)| item.is_quiet() && workload.restarted);
    restarted
        .map(|(item, _)| (Kind::NeedlessChange, format!("Deployment {item} was restarted for no change")))
}

/// Each token by itself must be a whole copy of what the API last served.
pub fn differences(rest: &Rest, serial: &str, secrets: &BTreeMap<Item, Held>) -> Vec<Finding> {
    let version = |held: Option<&Held>| held.map(|held| held.version.to_string());
    let differing = Item::all().map(|item| (item, secrets.get(&item), rest.stored.get(&item)));
    differing
        .filter(|(_, held, served)| held != served)
        .map(|(item, held, served)| {
            (
                Kind::NotConverged,
                format!("{serial} holds {item} at {:?}, not {:?}", version(held), version(served)),
            )
        })
        .collect()
}

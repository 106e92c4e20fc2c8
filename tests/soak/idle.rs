//! At rest: makes one actor panic, and looks for a few seconds in which nothing at all is written.

use std::{collections::BTreeMap, time::Duration};

use hsm_harness::eventually;
use hsm_rest::{ActorPath, ActorTree};
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::{history::Event, layout::Item, world::World};

const WINDOW: Duration = Duration::from_secs(3);
/// A status or a backup may still be due.
const WINDOWS: usize = 15;

/// How often each has restarted, from the root down to the actor of a quiet item.
async fn restarts(world: &World) -> BTreeMap<String, u32> {
    let route = format!("debug/actors?search={}", Item(0).name());
    let (mut actor, mut counts) =
        (Some(world.insist::<ActorTree>(Method::GET, &route, json!(null)).await.root), BTreeMap::new());
    while let Some(mut own) = actor {
        actor = own.children.pop();
        counts.insert(own.own.path, own.own.restarts);
    }
    counts
}

pub async fn observe(world: &World) {
    let is_whole = |line: &BTreeMap<String, u32>| line.keys().any(|path| path.ends_with(&Item(0).name()));
    let mut before =
        eventually("the item has its actor", async || Some(restarts(world).await).filter(is_whole)).await;
    let (victim, _) = before.pop_last().unwrap();
    world.insist::<ActorPath>(Method::POST, "debug/actors/restart", json!({"path": victim})).await;

    let mut writes = Vec::new();
    for _ in 0..WINDOWS {
        writes = writes_in_a_window(world).await;
        if writes.is_empty() {
            break;
        }
    }
    let after = restarts(world).await;
    let restarted = before.into_iter().filter(|(path, count)| after.get(path) > Some(count));
    world.history.record(Event::Idle { writes, restarted: restarted.map(|(path, _)| path).collect() });
}

async fn writes_in_a_window(world: &World) -> Vec<String> {
    let to_tokens =
        || world.tokens.members.iter().map(|token| token.strict().counts().unwrap().writes()).sum::<u64>();
    let audits =
        world.managers.both.each_ref().map(|manager| manager.account.audit().without_leases().from_now());
    let before = to_tokens();
    sleep(WINDOW).await;
    let requests =
        audits.iter().flat_map(|audit| audit.writes()).filter(|write| !write.resource.ends_with("reviews"));
    let requests = requests.map(|write| format!("{} {}", write.verb, write.uri));
    requests.chain((to_tokens() > before).then(|| "to a token".to_owned())).collect()
}

//! The load: callers of the API, and someone who edits the Secrets that are pushed.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use futures::{StreamExt, future::join_all, stream};
use hsm_harness::{eventually, route_of};
use hsm_rest::{Deleted, Written};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::{ObjectMeta, Patch, PatchParams};
use reqwest::Method;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    api::Failure,
    history::{Entrusted, Event, Outcome, Write},
    layout::{APPS, Item},
    world::World,
};

const API_WRITERS: usize = 4;
/// The mean pause between one writer's requests, in milliseconds.
const PAUSE: u64 = 1000;

/// Gives every item its first value.
pub async fn fill(world: &World) {
    let first = async |item: Item| {
        eventually(&format!("{item} is written"), async || match write(world, item, false).await {
            Outcome::Acknowledged(_) => Ok(()),
            other => Err(other),
        })
        .await;
    };
    // A write in doubt could land twice, and quiet items are to be written once.
    eventually("a manager serves", async || world.api.read(world.managers.leader(), &Item(0).path()).await)
        .await;
    stream::iter(Item::all()).for_each_concurrent(50, first).await;
}

/// Writes until `faults` ends, and then until each request in hand has its answer.
pub async fn during(world: &World, mut rng: Rng, faults: impl Future<Output = ()>) {
    let over = Cell::new(false);
    let writer = async |pushes: bool, mut rng: Rng| {
        while !over.get() {
            if pushes {
                write(world, pick(&mut rng, Item::is_pushed), false).await;
            } else if rng.u8(..8) == 0 {
                merge(world).await;
            } else {
                request(world, &mut rng).await;
            }
            sleep(Duration::from_millis(rng.u64(..PAUSE * if pushes { 4 } else { 2 }))).await;
        }
    };
    let writers = join_all((0..=API_WRITERS).map(|number| writer(number == 0, rng.fork())));
    tokio::join!(writers, async {
        faults.await;
        over.set(true);
    });
}

fn pick(rng: &mut Rng, suits: impl Fn(Item) -> bool) -> Item {
    rng.choice(Item::all().filter(|item| suits(*item)).collect::<Vec<_>>()).unwrap()
}

async fn request(world: &World, rng: &mut Rng) {
    let item = match rng.u8(..4) {
        0 | 1 => pick(rng, Item::is_hot),
        2 => pick(rng, Item::is_deletable),
        _ => pick(rng, |_| true),
    };
    if item.is_quiet() || item.is_pushed() || rng.u8(..4) == 0 {
        let (manager, began) = (world.managers.leader(), world.history.now());
        if let Ok(value) = world.api.read(manager, &item.path()).await {
            world.history.record(Event::Read { item, began, reign: world.managers.reign(manager), value });
        }
    } else {
        write(world, item, item.is_deletable() && rng.u8(..3) == 0).await;
    }
}

/// Adds a key to a secret that the other writers add theirs to.
async fn merge(world: &World) {
    let id = world.next_id();
    let (path, key, value) = (format!("merged/{}", id / 300), id.to_string(), "merged".to_owned());
    if world.call::<Written>(Method::PATCH, &route_of(&path), json!({"data": {&key: value}})).await.is_ok() {
        world.history.record(Event::Entrusted(Entrusted { path, key, value, stays_current: true }));
    }
}

pub async fn write(world: &World, item: Item, deletes: bool) -> Outcome {
    let (id, manager, mut reached_every_token) = (world.next_id(), world.managers.leader(), false);
    let (began, reign) = (world.history.begin_write(id), world.managers.reign(manager));
    let failed = |failure: Failure| {
        if failure.is_harmless {
            Outcome::Refused(failure.message)
        } else {
            Outcome::InDoubt(failure.message)
        }
    };
    let outcome = if item.is_pushed() {
        edit_source(world, item, id).await
    } else if deletes {
        match world.api.call::<Deleted>(manager, Method::DELETE, &route_of(&item.path()), None).await {
            Ok(deleted) if deleted.existed => Outcome::Acknowledged(None),
            // Its own tombstone may be why: a write that meets another is made again.
            Ok(_) => Outcome::InDoubt("there was nothing to delete".into()),
            Err(failure) => failed(failure),
        }
    } else {
        let body = Some(json!({"data": item.data(id)}));
        let written = world.api.call::<Written>(manager, Method::PUT, &route_of(&item.path()), body).await;
        written.map_or_else(failed, |written| {
            reached_every_token = written.copies == world.tokens.serials().len();
            world.acknowledged.send_modify(|count| *count += 1);
            Outcome::Acknowledged(Some(written.version.parse().unwrap()))
        })
    };
    let write = Write { item, id, deletes, began, reign, outcome: outcome.clone(), reached_every_token };
    world.history.record(Event::Write(write));
    outcome
}

async fn edit_source(world: &World, item: Item, id: u64) -> Outcome {
    let data = item.data(id).into_iter().map(|(key, value)| (key, ByteString(value.into()))).collect();
    let metadata = ObjectMeta { name: Some(item.source()), ..ObjectMeta::default() };
    let source = Patch::Apply(Secret { metadata, data: Some(data), ..Secret::default() });
    let (secrets, parameters) = (world.cluster.api::<Secret>(APPS), PatchParams::apply("soak"));
    match timeout(Duration::from_secs(60), secrets.patch(&item.source(), &parameters, &source)).await {
        Ok(Ok(_)) => Outcome::Acknowledged(None),
        Ok(Err(error)) => Outcome::InDoubt(error.to_string()),
        Err(late) => Outcome::InDoubt(late.to_string()),
    }
}

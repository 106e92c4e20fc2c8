//! What the keeper of the tokens does, and what befalls the stored pages. One at a time, amid the other faults.

use std::{fs, sync::atomic::Ordering, time::Duration};

use fastrand::Rng;
use hsm_harness::{eventually_within, route_of, run};
use hsm_rest::{Base64, Checked, Deleted, PinChanged, Purged, Restored, SecretList, Written};
use hsm_supervisor::Outcome;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Fault, pause};
use crate::{
    history::{Entrusted, Event},
    layout::{HOME, Item},
    resources::secret,
    tokens::{BROUGHT, Pico, pin},
    world::{PATIENCE, World},
};

#[derive(Clone, Copy, Debug)]
pub enum Chore {
    /// A token with a store of its own joins. Once.
    MergeStore,
    /// One secret is written on a token that is away, and in the cluster too.
    WriteApart,
    RotatePin,
    Purge,
    FillTokens,
    DamagePage,
    /// Part of an earlier backup, which must change nothing.
    Restore,
}

use Chore::*;

pub const ALL: &[Chore] = &[WriteApart, RotatePin, Purge, FillTokens, DamagePage, Restore];

impl Fault for Chore {
    async fn strike(self, world: &World, rng: &mut Rng) {
        let token = rng.choice(&world.tokens.members).unwrap();
        let done = match self {
            MergeStore => merge_store(world).await,
            WriteApart => write_apart(world, token).await,
            RotatePin => rotate_pin(world).await,
            Purge => purge(world).await,
            FillTokens => fill(world, rng).await,
            DamagePage => damage(world, token).await,
            Restore => restore(world, rng).await,
        };
        done.inspect(|target| self.record(world, target));
    }
}

/// What was done to, unless the other faults left no chance.
type Done = Option<String>;

/// Writes `path` in the cluster, while a token that is away holds `apart` there. Both values must be kept.
async fn write_beside(world: &World, [path, key, apart]: [&str; 3]) {
    let here = "in the cluster";
    world.insist::<Written>(Method::PUT, &route_of(path), json!({"data": {key: here}})).await;
    for value in [here, apart] {
        let entrusted =
            Entrusted { path: path.into(), key: key.into(), value: value.into(), stays_current: false };
        world.history.record(Event::Entrusted(entrusted));
    }
}

async fn merge_store(world: &World) -> Done {
    let guest = &world.tokens.members[2];
    let _turn = guest.turn.lock().await;
    write_beside(world, BROUGHT).await;
    world.tokens.is_merged.store(true, Ordering::Relaxed);
    world.tokens.plug(guest, &guest.name);
    // Until the pool has saved which token this is, it would merge any stranger under that serial.
    eventually_within(PATIENCE, "the stores are merged", async || world.is_in_sync().await).await;
    Some(guest.name.clone())
}

async fn write_apart(world: &World, token: &Pico) -> Done {
    let _turn = token.turn.lock().await;
    let path = format!("apart/{}", world.next_id());
    world.tokens.unplug(token).await;
    token.strict().replug().unwrap();
    // Its agent may take a moment to let go of it, and it may be full.
    let put = async || {
        run(world.tokens.offline(Some(token), &format!("put {path} --from-literal value=offline")), b"").await
    };
    let is_written = within(10, async || put().await.is_ok()).await;
    if is_written {
        write_beside(world, [&path, "value", "offline"]).await;
    }
    world.tokens.plug(token, &token.name);
    is_written.then(|| token.name.clone())
}

async fn rotate_pin(world: &World) -> Done {
    let tokens = &world.tokens;
    let _turn = tokens.pin_turn.lock().await;
    let (old, new) = (tokens.pin(), pin(tokens.rotations.load(Ordering::Relaxed) + 1));
    world.history.record(Event::PinRotation);
    eventually_within(PATIENCE, "every member has the new PIN", async || {
        sleep(Duration::from_secs(1)).await;
        let body = json!({"old_pin": old, "new_pin": new});
        let changed: PinChanged =
            world.call(Method::POST, "hsm/change-pin", body).await.map_err(|it| it.message)?;
        changed.errors.is_empty().then_some(()).ok_or(changed.errors.join("; "))
    })
    .await;
    tokens.rotations.fetch_add(1, Ordering::Relaxed);
    world.apply(&secret(HOME, "pin", "pin", &new)).await;

    let _turn = tokens.foreign.turn.lock().await;
    tokens.foreign.strict().replug().and_then(|()| tokens.foreign.strict().set_wrong_pins(0)).unwrap();
    tokens.change_pin(&tokens.foreign, &old, &new).await;
    Some(String::new())
}

async fn purge(world: &World) -> Done {
    let _turns = world.tokens.all_turns().await;
    let attempt = async || world.call::<Purged>(Method::POST, "hsm/purge", Value::Null).await.is_ok();
    let is_done = within(20, attempt).await;
    world.history.record(Event::Purge);
    is_done.then(String::new)
}

/// The TPM has room for all of it, so the Picos fall behind, and refuse writes while it is away.
async fn fill(world: &World, rng: &mut Rng) -> Done {
    let (mut routes, mut is_full) = (Vec::new(), false);
    // Other faults can hold each write for seconds.
    let end = Instant::now() + Duration::from_secs(30);
    while !is_full && routes.len() < 40 && Instant::now() < end {
        let route = route_of(&format!("filler/{}", routes.len()));
        let body = json!({"data": {"filler": "x".repeat(8000)}});
        is_full = match world.call::<Written>(Method::PUT, &route, body).await {
            Ok(written) => written.warnings.iter().any(|warning| warning.contains("is full")),
            Err(failure) => failure.status == Some(507),
        };
        routes.push(route);
    }
    pause(rng, 2000..6000).await;
    for route in routes {
        world.insist::<Deleted>(Method::DELETE, &route, Value::Null).await;
    }
    is_full.then(String::new)
}

/// A filler that was deleted while its only token was away is rightly kept as a conflict, and would keep the Picos full.
pub async fn delete_lost_fillers(world: &World) -> Outcome {
    let losers: SecretList = world.get("hsm/secrets?prefix=_conflicts/filler/").await?;
    for path in losers.secrets {
        world.call::<Deleted>(Method::DELETE, &route_of(&path), Value::Null).await?;
    }
    Ok(())
}

async fn damage(world: &World, token: &Pico) -> Done {
    let turns = world.tokens.all_turns().await;
    // A page from before the last time that all were in sync holds nothing that only this token has.
    let spoil = async || {
        let page = token.strict().full_page();
        let flip = |page: String| token.strict().damage(&page, |bytes| bytes[100] ^= 1).is_ok();
        world.is_in_sync().await && page.is_some_and(flip)
    };
    if !within(40, spoil).await {
        return None;
    }
    token.strict().replug().unwrap();
    drop(turns);
    if !within(20, async || is_sound(world, token).await).await {
        let _turns = world.tokens.all_turns().await;
        eventually_within(PATIENCE, "the page heals", async || is_sound(world, token).await).await;
    }
    Some(token.name.clone())
}

async fn is_sound(world: &World, token: &Pico) -> bool {
    let route = format!("hsm/tokens/{}/check", token.name);
    let checked = world.call::<Checked>(Method::POST, &route, Value::Null).await;
    checked.is_ok_and(|checked| checked.problems.iter().all(|problem| !problem.contains("--accept-loss")))
}

async fn restore(world: &World, rng: &mut Rng) -> Done {
    let file = rng.choice(world.backups.files())?;
    let mut backup = world.backups.open(&fs::read(&file).ok()?);
    // A restore rightly brings back what was deleted and then purged.
    backup
        .records
        .retain(|record| Item::named(record.path().as_str()).is_some_and(|item| !item.is_deletable()));
    let records = Vec::from_iter(backup.records.iter().map(|record| Base64(record.encoded().clone())));
    let body = json!({"storeId": backup.store_id, "records": records});
    world.insist::<Restored>(Method::POST, "hsm/restore", body).await;
    Some(file.file_name()?.to_string_lossy().into())
}

/// Says whether an attempt succeeded within so many seconds. None is cut short.
async fn within(seconds: u64, mut attempt: impl AsyncFnMut() -> bool) -> bool {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        if attempt().await {
            return true;
        }
        sleep(Duration::from_millis(500)).await;
    }
    false
}

//! What the users of generators, history and sealed values do, and the intruder.

use fastrand::Rng;
use hsm_crds::{HSMPushSecret, names::annotations};
use hsm_harness::{eventually_within, route_of};
use hsm_rest::{Deleted, Imported, MadeSealingKey, RolledBack, SealingKeyList, SealingRecipient, Written};
use hsm_secrets::sealed::{Holder, SealedValue};
use kube::api::Patch;
use reqwest::Method;
use serde_json::{Value, json};

use super::Fault;
use crate::{
    history::{Entrusted, Event},
    layout::{APPS, CANARY, GENERATED, INTRUDER, Item, SEALED},
    resources::{generating_push, ours},
    world::{PATIENCE, World},
};

/// A store takes 32.
const SEALING_KEYS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub enum Errand {
    RotateGenerated,
    /// It must find its value on the token, and make no other.
    RecreatePush,
    UndoWrite,
    UndoDelete,
    Seal,
    RotateSealingKey,
    Intrude,
}

use Errand::*;

pub const ALL: &[Errand] =
    &[RotateGenerated, RecreatePush, UndoWrite, UndoDelete, Seal, RotateSealingKey, Intrude];

impl Fault for Errand {
    async fn strike(self, world: &World, rng: &mut Rng) {
        let (pushes, name) = (world.cluster.api::<HSMPushSecret>(APPS), rng.choice(GENERATED).unwrap());
        let is_done = match self {
            RotateGenerated => {
                world.history.record(Event::RotationAsked { name: name.into() });
                let request =
                    json!({"metadata": {"annotations": {annotations::ROTATE: world.next_id().to_string()}}});
                pushes.patch(name, &Default::default(), &Patch::Merge(request)).await.is_ok()
            }
            RecreatePush => {
                eventually_within(PATIENCE, "the push is gone", async || {
                    pushes.delete(name, &Default::default()).await.ok();
                    matches!(pushes.get_opt(name).await, Ok(None))
                })
                .await;
                world.apply(&generating_push(name)).await;
                true
            }
            UndoWrite | UndoDelete => undo(world, matches!(self, UndoDelete)).await.is_some(),
            Seal => {
                seal(world, rng.choice(SEALED).unwrap()).await;
                true
            }
            RotateSealingKey => {
                let keys = world.get::<SealingKeyList>("hsm/sealing-keys").await;
                let rotate =
                    world.call::<MadeSealingKey>(Method::POST, "hsm/sealing-keys", json!({"rotate": true}));
                keys.is_ok_and(|list| list.keys.len() < SEALING_KEYS) && rotate.await.is_ok()
            }
            Intrude => intrude(world, rng).await,
        };
        if is_done {
            self.record(world, "");
        }
    }
}

/// Gives up at any write in doubt, which might land after the rollback.
async fn undo(world: &World, deletes: bool) -> Option<()> {
    let path = format!("undone/{}", world.next_id());
    let route = route_of(&path);
    let put = async |value: &str| {
        world.call::<Written>(Method::PUT, &route, json!({"data": {"k": value}})).await.ok()
    };
    let entrust = |stays_current| {
        let (path, key, value) = (path.clone(), "k".into(), "right".into());
        world.history.record(Event::Entrusted(Entrusted { path, key, value, stays_current }));
    };
    let is_everywhere = put("right").await?.copies == world.tokens.serials().len();
    if deletes {
        world.call::<Deleted>(Method::DELETE, &route, Value::Null).await.ok()?;
    } else {
        put("wrong").await?;
        is_everywhere.then(|| entrust(false));
    }
    let rollback = format!("{}/rollback", route.replacen("secrets", "history", 1));
    world.call::<RolledBack>(Method::POST, &rollback, Value::Null).await.ok().map(|_| entrust(true))
}

/// Makes the sealing key, and gives every sealed HSMSecret its first value.
pub async fn seal_all(world: &World) {
    world.insist::<MadeSealingKey>(Method::POST, "hsm/sealing-keys", Value::Null).await;
    for name in SEALED {
        seal(world, name).await;
    }
}

#[expect(deprecated, reason = "sealing keys are X25519 ones")]
async fn seal(world: &World, name: &'static str) {
    let SealingRecipient { recipient } =
        world.insist(Method::GET, "hsm/sealing-recipient", Value::Null).await;
    let (value, recipient) =
        (format!("{CANARY}-{}", world.next_id()), recipient.parse::<age::x25519::Recipient>().unwrap());
    let holder = Holder { namespace: Some(APPS.into()), name: name.into() };
    let sealed =
        SealedValue::seal(&hsm_proto::Value::new(&*value), &holder, "password", &[Box::new(recipient)]);
    let manifest =
        ours("HSMSecret", APPS, name, json!({"sealed": {"password": sealed.unwrap().to_string()}}));
    world.apply(&manifest).await;
    world.sealed.lock().insert(name, (manifest, value));
}

/// Says whether its requests were heard. It first uses its own namespace, so that this right is fresh in memory.
async fn intrude(world: &World, rng: &mut Rng) -> bool {
    let (manager, path) = (world.managers.leader(), Item(rng.usize(..10)).path());
    let (route, write) = (route_of(&path), json!({"data": {"id": "intruder"}}));
    let is_heard = world.intruder.read(manager, &format!("ns/{INTRUDER}/own")).await.is_ok();
    for (method, route, body) in [
        (Method::GET, route.clone(), None),
        (Method::GET, route.replacen("secrets", "history", 1), None),
        (Method::PATCH, route.clone(), Some(write.clone())),
        (Method::DELETE, route, None),
    ] {
        if world.intruder.call::<Value>(manager, method.clone(), &route, body).await.is_ok() {
            world.history.record(Event::Trespass { what: format!("it could {method} {route}") });
        }
    }
    let batch = json!({"secrets": [{"path": path, "write": write}]});
    let imported = world.intruder.call::<Imported>(manager, Method::POST, "hsm/import", Some(batch)).await;
    if imported.is_ok_and(|imported| imported.paths[0].error.is_none()) {
        world.history.record(Event::Trespass { what: format!("it could import {path}") });
    }
    is_heard
}

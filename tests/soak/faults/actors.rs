//! Panics in the leader's actors, and in those of its agents.

use std::sync::atomic::Ordering;

use fastrand::Rng;
use hsm_rest::{ActorPath, ActorTree};
use reqwest::Method;
use serde_json::json;

use super::Fault;
use crate::world::World;

const POOL: &str = "pool/lab-pool";

#[derive(Clone, Copy, Debug)]
#[expect(clippy::enum_variant_names, reason = "the history shows them without this type")]
pub enum Bug {
    /// With everything below it.
    PanicInPool,
    PanicInCatalog,
    /// The actor of an HSMSecret, a push or a replica. They far outnumber the others.
    PanicInResource,
    PanicElsewhere,
}

use Bug::*;

pub const ALL: &[Bug] = &[
    PanicInPool,
    PanicInCatalog,
    PanicInResource,
    PanicInResource,
    PanicInResource,
    PanicElsewhere,
    PanicElsewhere,
    PanicElsewhere,
    PanicElsewhere,
    PanicElsewhere,
    PanicElsewhere,
    PanicElsewhere,
];

impl Fault for Bug {
    async fn strike(self, world: &World, rng: &mut Rng) {
        let leader = world.managers.leader();
        let Ok(tree) = world.api.get::<ActorTree>(leader, "debug/actors?limit=60").await else { return };
        let (mut actors, mut paths) = (Vec::from_iter(&tree.root.children), Vec::new());
        while let Some(actor) = actors.pop() {
            actors.extend(&actor.children);
            paths.push(actor.own.path.as_str());
        }
        paths.retain(|path| match self {
            PanicInPool => *path == POOL,
            PanicInCatalog => path.ends_with("/catalog"),
            PanicInResource => path.contains("/s-"),
            PanicElsewhere => !path.contains("/s-") && *path != POOL,
        });
        let Some(path) = rng.choice(paths) else { return };
        world.managers.pool_panics.fetch_add((path == POOL).into(), Ordering::Relaxed);
        // Under HSM_PANIC_ON_RESTART, a debug build answers this with a panic inside the actor.
        let body = Some(json!({"path": path}));
        if world.api.call::<ActorPath>(leader, Method::POST, "debug/actors/restart", body).await.is_ok() {
            self.record(world, path);
        }
    }
}

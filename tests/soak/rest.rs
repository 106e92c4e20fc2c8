//! Waits for everything to agree after the faults have stopped, and records how it then stands.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use hsm_crds::{names::annotations, reasons};
use hsm_harness::condition;
use hsm_rest::{ActorTree, Connections, SecretList};
use hsm_supervisor::Outcome;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{
    api::Failure,
    check,
    history::{Event, Held, Place, Rest, Workload},
    layout::{APPS, Item, SERIALS},
    observer::{data_of, revision},
    world::World,
};

/// Several of the operator's longest backoffs, on a busy machine.
const DEADLINE: Duration = Duration::from_secs(240);

/// Says whether it did settle.
pub async fn settle(world: &World) -> bool {
    let rests: Vec<_> = (world.history.entries().into_iter())
        .filter_map(|entry| if let Event::Rest(rest) = entry.event { Some(*rest) } else { None })
        .collect();
    let (began, mut rest) = (Instant::now(), Rest::default());
    let is_settled = |rest: &Rest| check::unsettled(rests.first().unwrap_or(rest), rest).is_empty();
    let settled = loop {
        rest.troubles.clear();
        let mut looked = look(world, &mut rest).await;
        // Statuses cost the most to read, so they wait until all else agrees.
        if looked.is_ok() && is_settled(&rest) {
            looked = look_at_statuses(world, &mut rest).await;
        }
        rest.troubles.extend(looked.err().map(|error| format!("cannot look: {error}")));
        if is_settled(&rest) || began.elapsed() > DEADLINE {
            break is_settled(&rest);
        }
        tokio::time::sleep(Duration::from_secs(1).max(began.elapsed() / 10)).await;
    };
    world.history.record(Event::Rest(Box::new(rest)));
    world.tokens.members.iter().for_each(|token| world.history.record(token.pins()));
    settled
}

fn said(failure: Failure) -> String {
    failure.message
}

async fn look(world: &World, rest: &mut Rest) -> Outcome {
    let leader = world.managers.leader();
    let tokens: Connections = world.api.get(leader, "hsm/status").await.map_err(said)?;
    let idle = SERIALS.iter().filter(|serial| tokens.devices.get(**serial) != Some(&true));
    rest.troubles.extend(idle.map(|serial| format!("{serial} does not serve")));

    let list: SecretList = world.api.get(leader, "hsm/secrets?details=true").await.map_err(said)?;
    let mut stored = BTreeMap::new();
    for (item, listed) in list.items.iter().filter_map(|listed| Some((Item::named(&listed.path)?, listed))) {
        if listed.copies != SERIALS.len() {
            rest.troubles.push(format!("{item} has {} copies", listed.copies));
        }
        let known =
            rest.stored.remove(&item).filter(|held: &Held| held.version.to_string() == listed.version);
        let held = if known.is_some() { known } else { world.api.read(leader, item).await.map_err(said)? };
        stored.extend(held.map(|held| (item, held)));
    }
    rest.stored = stored;

    (rest.synced, rest.replicas) = (world.secrets.at(Place::Synced), world.secrets.at(Place::Replica));
    for item in Item::all().filter(|item| item.is_pushed()) {
        rest.sources.insert(item, data_of(&world.cluster.api::<Secret>(APPS).get(&item.source()).await?));
    }
    for deployment in world.cluster.api::<Deployment>(APPS).list(&ListParams::default()).await? {
        let stamps =
            deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref()?.annotations.as_ref());
        let restarted = stamps.is_some_and(|stamps| stamps.contains_key(annotations::RELOADED));
        let workload = Workload { revision: revision(&deployment), restarted };
        rest.workloads.insert(Item::named(&deployment.name_any()).unwrap(), workload);
    }
    Ok(())
}

async fn look_at_statuses(world: &World, rest: &mut Rest) -> Outcome {
    for kind in ["HSMDevice", "HSMPool", "HSMSecret", "HSMPushSecret", "SecretReplica"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("hsm.j5t.io", "v1alpha1", kind));
        let api = Api::<DynamicObject>::all_with(world.cluster.client.clone(), &resource);
        for object in api.list(&ListParams::default()).await? {
            let (name, ready) = (object.name_any(), condition(&object.data, "Ready"));
            let is_right = match (kind, Item::named(&name)) {
                ("HSMSecret", Some(item)) if !rest.stored.contains_key(&item) => {
                    ready["reason"] == reasons::PATH_DELETED
                }
                ("SecretReplica", Some(item)) if !rest.synced.contains_key(&item) => {
                    ready["status"] == "False"
                }
                _ => ready["status"] == "True",
            };
            if !is_right {
                rest.troubles.push(format!("{kind} {name} has the condition {ready}"));
            }
        }
    }
    let tree: ActorTree =
        world.api.get(world.managers.leader(), "debug/actors?unhealthy=true").await.map_err(said)?;
    let mut actors = vec![&tree.root];
    while let Some(actor) = actors.pop() {
        actors.extend(&actor.children);
        let own = &actor.own;
        // Their conditions, above, say whether they have cause.
        let lacks_its_secret = own
            .name
            .rsplit('/')
            .next()
            .and_then(Item::named)
            .is_some_and(|item| !rest.stored.contains_key(&item));
        if !own.healthy && !lacks_its_secret {
            rest.troubles.push(format!("actor {} is {}: {:?}", own.path, own.state, own.last_error));
        }
    }
    if !world.managers.standby().process.lock().children().is_empty() {
        rest.troubles.push("the standby runs an agent".into());
    }
    Ok(())
}

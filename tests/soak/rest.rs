//! Waits for everything to agree after the faults have stopped, and records how it then stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use hsm_crds::{names::annotations, reasons};
use hsm_harness::{condition, route_of};
use hsm_rest::{ActorTree, Connections, History, SecretList, VersionState};
use hsm_supervisor::Outcome;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{
    check,
    faults::keeper,
    history::{Event, Held, Place, Rest, Workload},
    layout::{APPS, GENERATED, Item},
    observer::{data_of, revision},
    resources::HOPELESS,
    world::{PATIENCE, World},
};

/// Says whether it did settle.
pub async fn settle(world: &World) -> bool {
    let rests: Vec<_> = (world.history.entries().into_iter())
        .filter_map(|entry| if let Event::Rest(rest) = entry.event { Some(*rest) } else { None })
        .collect();
    let (began, mut rest) = (Instant::now(), Rest::default());
    let is_settled = |rest: &Rest| check::unsettled(rests.first().unwrap_or(rest), rest).is_empty();
    let settled = loop {
        rest.troubles.clear();
        let mut looked = keeper::delete_lost_fillers(world).await;
        if looked.is_ok() {
            looked = look(world, &mut rest).await;
        }
        // Statuses cost the most to read, so they wait until all else agrees.
        if looked.is_ok() && is_settled(&rest) {
            looked = look_at_statuses(world, &mut rest).await;
        }
        if looked.is_ok() && is_settled(&rest) {
            looked = read_versions(world, &mut rest).await;
        }
        rest.troubles.extend(looked.err().map(|error| format!("cannot look: {error}")));
        if is_settled(&rest) || began.elapsed() > PATIENCE {
            break is_settled(&rest);
        }
        if began.elapsed() > PATIENCE / 8 {
            println!("         waiting: {}", check::unsettled(rests.first().unwrap_or(&rest), &rest)[0]);
        }
        tokio::time::sleep(Duration::from_secs(1).max(began.elapsed() / 10)).await;
    };
    world.history.record(Event::Rest(Box::new(rest)));
    world.tokens.pins().into_iter().for_each(|pins| world.history.record(pins));
    settled
}

async fn look(world: &World, rest: &mut Rest) -> Outcome {
    let (leader, serials) = (world.managers.leader(), world.tokens.serials());
    let tokens: Connections = world.api.get(leader, "hsm/status").await?;
    let idle = serials.iter().filter(|serial| tokens.devices.get(**serial) != Some(&true));
    rest.troubles.extend(idle.map(|serial| format!("{serial} does not serve")));

    let list: SecretList = world.api.get(leader, "hsm/secrets?details=true").await?;
    let mut stored = BTreeMap::new();
    for (item, listed) in list.items.iter().filter_map(|listed| Some((Item::named(&listed.path)?, listed))) {
        if listed.copies != serials.len() {
            rest.troubles.push(format!("{item} has {} copies", listed.copies));
        }
        let known =
            rest.stored.remove(&item).filter(|held: &Held| held.version.to_string() == listed.version);
        let held = if known.is_some() { known } else { world.api.read(leader, &item.path()).await? };
        stored.extend(held.map(|held| (item, held)));
    }
    rest.stored = stored;
    let deleted: SecretList = world.api.get(leader, "hsm/secrets?deleted=true").await?;
    rest.tombstones = deleted.secrets.iter().filter_map(|path| Item::named(path)).collect();

    let mut wanted =
        Vec::from_iter(world.sealed.lock().iter().map(|(name, (_, value))| (*name, Some(value.clone()))));
    for name in GENERATED {
        let held = world.api.read(leader, &format!("ns/{APPS}/{name}")).await?;
        wanted.push((name, held.and_then(|mut held| held.data.remove("password"))));
    }
    for (name, value) in wanted {
        if data_of(&world.cluster.api::<Secret>(APPS).get(name).await?).remove("password") != value {
            rest.troubles.push(format!("Secret {name} is behind"));
        }
    }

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
                _ if let Some(reason) = hopeless(&name) => ready["reason"] == reason,
                ("HSMSecret", Some(item)) if rest.tombstones.contains(&item) => {
                    ready["reason"] == reasons::PATH_DELETED
                }
                ("HSMSecret", Some(item)) if !rest.stored.contains_key(&item) => ready["status"] == "False",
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
    let tree: ActorTree = world.api.get(world.managers.leader(), "debug/actors?unhealthy=true").await?;
    let mut actors = vec![&tree.root];
    while let Some(actor) = actors.pop() {
        actors.extend(&actor.children);
        let own = &actor.own;
        // Their conditions, above, say whether they have cause.
        let name = own.name.rsplit('/').next().unwrap_or_default();
        let lacks_its_secret = Item::named(name).is_some_and(|item| !rest.stored.contains_key(&item));
        if !own.healthy && !lacks_its_secret && hopeless(name).is_none() {
            rest.troubles.push(format!("actor {} is {}: {:?}", own.path, own.state, own.last_error));
        }
    }
    if !world.managers.standby().process.lock().children().is_empty() {
        rest.troubles.push("the standby runs an agent".into());
    }
    Ok(())
}

fn hopeless(name: &str) -> Option<&'static str> {
    HOPELESS.iter().find(|(own, _)| *own == name).map(|(_, reason)| *reason)
}

/// Reads every version that can be had back, of the items and of the paths with entrusted values.
async fn read_versions(world: &World, rest: &mut Rest) -> Outcome {
    let entrusted = world.history.entries().into_iter().filter_map(|entry| match entry.event {
        Event::Entrusted(entrusted) => Some(entrusted.path),
        _ => None,
    });
    for path in BTreeSet::from_iter(Item::all().map(Item::path).chain(entrusted)) {
        let route = route_of(&path);
        let listed = match world.get::<History>(&route.replacen("secrets", "history", 1)).await {
            Err(failure) if failure.status == Some(404) => Vec::new(),
            other => other?.versions,
        };
        let mut versions = Vec::new();
        for revision in
            listed.iter().filter(|it| !matches!(it.state, VersionState::NotKept | VersionState::Deleted))
        {
            let route = format!("{route}?version={}", revision.version);
            versions.extend(world.api.read_route(world.managers.leader(), &route).await?);
        }
        rest.versions.insert(path, versions);
    }
    Ok(())
}

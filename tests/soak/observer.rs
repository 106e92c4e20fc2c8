//! Records every state of every Secret that the operator writes, from a watch that passes no proxy.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use futures::StreamExt;
use hsm_crds::names::annotations;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, runtime::watcher};
use parking_lot::Mutex;

use crate::{
    history::{Event, Place, SecretState},
    layout::{APPS, Data, Item, text_data},
    world::World,
};

/// The Secrets as they were last seen.
#[derive(Default)]
pub struct Secrets(Mutex<BTreeMap<(Place, Item), SecretState>>);

impl Secrets {
    pub fn at(&self, place: Place) -> BTreeMap<Item, SecretState> {
        let all = self.0.lock();
        all.iter()
            .filter(|((own, _), _)| *own == place)
            .map(|((_, item), state)| (*item, state.clone()))
            .collect()
    }
}

pub fn data_of(secret: &Secret) -> Data {
    text_data(secret.data.iter().flatten().map(|(key, value)| (key, &value.0)))
}

pub fn revision(object: &impl ResourceExt) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}

fn key(secret: &Secret) -> Option<(Place, Item)> {
    let place = if secret.namespace()? == APPS { Place::Synced } else { Place::Replica };
    Some((place, Item::named(&secret.name_any())?))
}

fn note(world: &World, (place, item): (Place, Item), secret: Option<&Secret>) {
    let state = secret.map(|secret| SecretState {
        uid: secret.uid().unwrap(),
        revision: revision(secret),
        version: secret.annotations().get(annotations::VERSION).map(|version| version.parse().unwrap()),
        data: data_of(secret),
    });
    let mut all = world.secrets.0.lock();
    if all.remove(&(place, item)) != state {
        world.history.record(Event::Secret { place, item, state: state.clone() });
    }
    all.extend(state.map(|state| ((place, item), state)));
}

pub async fn watch_secrets(world: &World) {
    let mut events =
        pin!(watcher(Api::<Secret>::all(world.cluster.client.clone()), watcher::Config::default()));
    let mut unlisted = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => unlisted = world.secrets.0.lock().keys().copied().collect(),
            Ok(watcher::Event::InitApply(secret) | watcher::Event::Apply(secret)) => {
                if let Some(key) = key(&secret) {
                    unlisted.remove(&key);
                    note(world, key, Some(&secret));
                }
            }
            Ok(watcher::Event::InitDone) => unlisted.iter().for_each(|key| note(world, *key, None)),
            Ok(watcher::Event::Delete(secret)) => {
                key(&secret).into_iter().for_each(|key| note(world, key, None))
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

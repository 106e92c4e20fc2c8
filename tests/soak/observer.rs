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
use tokio::sync::watch;

use crate::{
    history::{Event, Place, SecretState},
    layout::{APPS, Data, GENERATED, INTRUDER, Item, THEIRS, text_data},
    world::World,
};

#[derive(Default)]
pub struct Secrets {
    last_seen: Mutex<BTreeMap<(Place, Item), SecretState>>,
    /// While etcd goes back. A watch would wait for revisions that are gone.
    pub is_paused: watch::Sender<bool>,
}

impl Secrets {
    pub fn at(&self, place: Place) -> BTreeMap<Item, SecretState> {
        let all = self.last_seen.lock();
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
    let mut all = world.secrets.last_seen.lock();
    if all.remove(&(place, item)) != state {
        world.history.record(Event::Secret { place, item, state: state.clone() });
    }
    all.extend(state.map(|state| ((place, item), state)));
}

/// For the Secrets that are no item's.
fn note_other(world: &World, secret: &Secret, exists: bool) {
    let (namespace, name, mut data) = (secret.namespace().unwrap(), secret.name_any(), data_of(secret));
    let event = if namespace == INTRUDER {
        Event::Trespass { what: format!("it got the Secret {name}") }
    } else if name == THEIRS {
        let is_unmarked = secret.owner_references().is_empty() && secret.labels().is_empty();
        Event::Theirs { namespace, is_intact: exists && is_unmarked && data == text_data([(THEIRS, THEIRS)]) }
    } else if GENERATED.contains(&&*name) {
        Event::Generated { name, value: data.remove("password").unwrap_or_default() }
    } else {
        return;
    };
    world.history.record(event);
}

pub async fn watch_secrets(world: &World) {
    let mut pauses = world.secrets.is_paused.subscribe();
    loop {
        pauses.wait_for(|is_paused| !is_paused).await.unwrap();
        tokio::select! {
            biased;
            _ = pauses.wait_for(|is_paused| *is_paused) => world.secrets.last_seen.lock().clear(),
            () = follow(world) => {}
        }
    }
}

async fn follow(world: &World) {
    let mut events =
        pin!(watcher(Api::<Secret>::all(world.cluster.client.clone()), watcher::Config::default()));
    let mut unlisted = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => unlisted = world.secrets.last_seen.lock().keys().copied().collect(),
            Ok(watcher::Event::InitApply(secret) | watcher::Event::Apply(secret)) => {
                note_other(world, &secret, true);
                if let Some(key) = key(&secret) {
                    unlisted.remove(&key);
                    note(world, key, Some(&secret));
                }
            }
            Ok(watcher::Event::InitDone) => unlisted.iter().for_each(|key| note(world, *key, None)),
            Ok(watcher::Event::Delete(secret)) => {
                note_other(world, &secret, false);
                key(&secret).into_iter().for_each(|key| note(world, key, None))
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

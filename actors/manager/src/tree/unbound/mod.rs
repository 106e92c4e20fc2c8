//! Gives a status to the resources that match no pool, and lets them be deleted.

mod misplaced;

pub use misplaced::misplaced;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use futures::future::join_all;
use hsm_crds::ParentRef;
use hsm_crds::names::finalizers;
use hsm_supervisor::{Child, Context, Outcome, Worker};
use kube::ResourceExt;
use tokio::time::Instant;

use crate::kube::ApiError;
use crate::kube::Key;
use crate::shared::retry::NoteOutcome;
use crate::{
    kube::set_finalizer,
    shared::{
        driver::{fingerprint, publish},
        problem::{Problem, Verdict},
    },
};
use crate::{
    shared::Cluster,
    tree::pool::{push, secret},
};
use hsm_supervisor::Retry;
use hsm_supervisor::{Feed, Subscription};

/// Requests in flight. Between batches the actor looks again, since a device may have appeared.
const BATCH: usize = 16;

pub fn child(cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    Child::new("unbound", move || Unbound {
        cluster: cluster.clone(),
        inputs: None,
        devices: 0,
        pending: BTreeSet::new(),
        deadlines: BTreeMap::new(),
        retry: Retry::default(),
    })
    .budget(None)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Secret(Key),
    Push(Key),
}

struct Unbound {
    cluster: Cluster,
    inputs: Option<(Feed<Key>, Feed<Key>, Subscription)>,
    /// A fingerprint of all that decides a binding.
    devices: u64,
    pending: BTreeSet<Resource>,
    /// When each push that is being deleted stops waiting for a device.
    deadlines: BTreeMap<Key, Instant>,
    retry: Retry,
}

impl Worker for Unbound {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        self.gather(cx);
        if self.retry.is_waiting() {
            return Ok(());
        }
        cx.report().healthy("Watching");
        let mut batch = Vec::new();
        while let Some(resource) = self.pending.pop_first() {
            batch.extend(self.problem(&resource).map(|problem| (resource, problem)));
            if batch.len() == BATCH {
                cx.waker().wake();
                break;
            }
        }
        let results = join_all(batch.iter().map(|(resource, problem)| self.tend(resource, problem))).await;
        let mut outcome = Ok(());
        for ((resource, _), result) in batch.into_iter().zip(results) {
            match (resource, result) {
                (Resource::Push(key), Ok(Some(deadline))) => drop(self.deadlines.insert(key, deadline)),
                (_, Ok(_)) => {}
                (resource, Err(error)) => {
                    self.pending.insert(resource);
                    outcome = Err(error);
                }
            }
        }
        self.retry.note(outcome, cx);
        if let Some(deadline) = self.deadlines.values().min() {
            cx.wake_after("give up", deadline.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }
}

impl Unbound {
    fn gather(&mut self, cx: &Context) {
        let caches = &self.cluster.caches;
        let (secrets, pushes, _) = self.inputs.get_or_insert_with(|| {
            (
                caches.hsm_secrets.feed(cx.waker()),
                caches.pushes.feed(cx.waker()),
                caches.devices.subscribe_all(cx.waker()),
            )
        });
        self.pending.extend(secrets.take().into_iter().map(Resource::Secret));
        self.pending.extend(pushes.take().into_iter().map(Resource::Push));
        let due = self.deadlines.extract_if(.., |_, deadline| *deadline <= Instant::now());
        self.pending.extend(due.map(|(key, _)| Resource::Push(key)));
        let devices = caches.devices.list_in(&self.cluster.settings.namespace);
        let devices =
            fingerprint(devices.iter().map(|(key, device)| (key, device.is_default())).collect::<Vec<_>>());
        if std::mem::replace(&mut self.devices, devices) != devices {
            self.pending.extend(caches.hsm_secrets.list().into_iter().map(|(key, _)| Resource::Secret(key)));
            self.pending.extend(caches.pushes.list().into_iter().map(|(key, _)| Resource::Push(key)));
        }
    }

    /// Why the resource has no pool, if it is this instance's and has none.
    fn problem(&self, resource: &Resource) -> Option<Problem> {
        let cluster = &self.cluster;
        let unbound = |parent: &Option<ParentRef>, device: Option<&str>| {
            cluster.settings.serves(parent.as_ref()).then(|| cluster.bind(device).err())?
        };
        let why = match resource {
            Resource::Secret(key) => cluster
                .caches
                .hsm_secrets
                .get(key)
                .and_then(|it| unbound(&it.spec.parent_ref, it.spec.device())),
            Resource::Push(key) => {
                cluster.caches.pushes.get(key).and_then(|it| unbound(&it.spec.parent_ref, it.spec.device()))
            }
        };
        why.map(|why| Problem::new(why.reason(), why))
    }

    /// Gives the time at which to look at it again, if there is one.
    async fn tend(&self, resource: &Resource, problem: &Problem) -> Result<Option<Instant>, ApiError> {
        let (cluster, caches) = (&self.cluster, &self.cluster.caches);
        match resource {
            Resource::Secret(key) => {
                let Some(object) = caches.hsm_secrets.get(key) else { return Ok(None) };
                if object.finalizers().iter().any(|name| name == finalizers::GO_HSM_SECRET) {
                    set_finalizer(
                        &cluster.client,
                        &caches.hsm_secrets,
                        &object,
                        finalizers::GO_HSM_SECRET,
                        false,
                    )
                    .await?;
                } else {
                    publish(
                        cluster,
                        &caches.hsm_secrets,
                        &object,
                        &secret::unbound_status(&object, problem.clone()),
                    )
                    .await?;
                }
                Ok(None)
            }
            Resource::Push(key) => {
                let Some(object) = caches.pushes.get(key) else { return Ok(None) };
                let waiting = object.metadata.deletion_timestamp.is_some() && push::has_finalizer(&object);
                let left = waiting.then(|| push::time_left(&object));
                if push::has_finalizer(&object) && !object.spec.cleans_up() {
                    set_finalizer(&cluster.client, &caches.pushes, &object, finalizers::PUSH, false).await?;
                } else if left.is_some_and(|left| left.is_zero()) {
                    push::give_up(cluster, &object, problem).await?;
                } else {
                    let mut status = object.status.clone().unwrap_or_default();
                    Verdict::from(problem.clone()).set_in(&mut status.conditions, object.metadata.generation);
                    publish(cluster, &caches.pushes, &object, &status).await?;
                    return Ok(left.map(|left| Instant::now() + left));
                }
                Ok(None)
            }
        }
    }
}

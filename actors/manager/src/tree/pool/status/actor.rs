//! Writes what `plan` and `events` call for.

use std::{convert::Infallible, time::Duration};

use hsm_crds::{
    HSMDevice, HSMPool, conditions,
    names::{self, labels, pool_name},
};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use hsm_store::Unknown;

use super::{events, plan};
use crate::{
    kube::{ApiError, owner_stands, put, write_status},
    shared::{Cluster, keyring::KeyringState, pace::Pace},
    tree::pool::{
        device::Handles,
        state::{PoolState, StoredPin},
    },
};

/// Marks an HSMDevice that has no running pool as not ready.
pub async fn refuse(
    cluster: &Cluster,
    device: &HSMDevice,
    reason: &str,
    message: &str,
) -> Result<bool, ApiError> {
    let mut status = device.status.clone().unwrap_or_default();
    let generation = device.metadata.generation;
    let ready = conditions::new(conditions::READY, false, reason, message, generation, Timestamp::now());
    conditions::set_readiness(&mut status.conditions, ready, &device.metadata);
    status.observed_generation = generation;
    Ok(write_status(&cluster.client, &cluster.caches.devices, device, &status).await?.is_some())
}

pub fn writer(pool: &Handles) -> Child<Infallible> {
    let pool = pool.clone();
    let make = move || Writer { pool: pool.clone(), pace: Pace::default() };
    Child::new("status", make).stop_within(Duration::from_secs(1))
}

struct Writer {
    pool: Handles,
    pace: Pace,
}

impl Worker for Writer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let pool = &self.pool;
        cx.keep([
            pool.subscribe_device(cx.waker()),
            pool.subscribe_resource(cx.waker()),
            pool.survey.subscribe(cx.waker()),
            pool.tokens.subscribe(cx.waker()),
            pool.secret_pin.subscribe(cx.waker()),
            pool.backup.subscribe(cx.waker()),
            pool.keyring.subscribe(cx.waker()),
            pool.state.subscribe(cx.waker()),
            pool.store.subscribe_all(cx.waker()),
        ]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if self.pace.allows(cx) {
            let written = self.write().await.map_err(|error| format!("cannot write the HSMPool: {error}"));
            self.pace.note(written, "Written", cx);
        }
        Ok(())
    }
}

impl Writer {
    async fn write(&self) -> Result<bool, ApiError> {
        let (pool, cluster) = (&self.pool, &self.pool.cluster);
        let Some(device) = pool.live_device() else {
            return Ok(false);
        };
        self.ensure_resource(&device).await?;
        let Some(resource) = pool.resource() else { return Ok(false) };
        // The states that a restart goes through are not written. The store is read last, since it closes first.
        let (keyring, survey, tokens, store) =
            (pool.keyring.get(), pool.survey.get(), pool.tokens.get(), pool.store.summary());
        if (store.outage == Some(Unknown::Starting) || keyring == KeyringState::Starting)
            && resource.status.as_ref().is_some_and(|status| status.store_id.is_some())
        {
            return Ok(false);
        }
        let secret_pin = pool.secret_pin.get().pin().cloned().map(StoredPin);
        let retired = |state: &PoolState| {
            state
                .rotation
                .as_ref()
                .zip(secret_pin)
                .is_some_and(|(rotation, pin)| rotation.retired.contains(&pin))
        };
        let observed = plan::Observed {
            device: &device,
            pool: &resource,
            survey: &survey,
            tokens: &tokens,
            store: &store,
            store_id: pool.store.id(),
            backup: &pool.backup.get(),
            keyring: &keyring,
            pin_secret_outdated: pool.state.read(retired),
        };
        let status = plan::pool_status(&observed, Timestamp::now());
        let wrote = write_status(&cluster.client, &cluster.caches.pools, &resource, &status).await?.is_some();
        for event in events::between(&resource.status.clone().unwrap_or_default(), &status)
            .into_iter()
            .filter(|_| wrote)
        {
            tracing::info!(reason = event.reason, "{}", event.note);
            if event.warning {
                cluster.events.warning(&*resource, &event.reason, &event.note).await;
            } else {
                cluster.events.normal(&*resource, &event.reason, &event.note).await;
            }
        }
        let device_status = plan::device_status(&device, &status);
        Ok(write_status(&cluster.client, &cluster.caches.devices, &device, &device_status).await?.is_some()
            || wrote)
    }

    /// The spec of a pool that exists is the user's.
    async fn ensure_resource(&self, device: &HSMDevice) -> Result<(), ApiError> {
        let cluster = &self.pool.cluster;
        let (existing, name) = (self.pool.resource(), pool_name(&self.pool.name));
        let is_owned = |pool: &HSMPool| {
            pool.owner_references().iter().any(|owner| Some(&owner.uid) == device.metadata.uid.as_ref())
        };
        if existing.as_deref().is_some_and(is_owned) {
            return Ok(());
        }
        if let Some(owner) = device.controller_owner_ref(&()).filter(|_| existing.is_some())
            && !owner_stands(&cluster.client, &cluster.settings.namespace, &owner).await?
        {
            return Ok(());
        }
        let mut pool =
            existing.as_deref().cloned().unwrap_or_else(|| HSMPool::new(&name, Default::default()));
        pool.metadata.owner_references = Some(device.controller_owner_ref(&()).into_iter().collect());
        let own = [(labels::APP_NAME, names::OPERATOR), (labels::APP_COMPONENT, "pool")];
        let device_label = Some((labels::DEVICE, &*self.pool.name))
            .filter(|(_, name)| name.len() <= hsm_proto::naming::MAX_NAME_LENGTH);
        pool.labels_mut()
            .extend(own.into_iter().chain(device_label).map(|(label, value)| (label.into(), value.into())));
        pool.metadata.namespace = Some(cluster.settings.namespace.clone());
        put(&cluster.client, &cluster.caches.pools, &pool).await
    }
}

//! Keeps the HSMPool in existence, and writes its status and the HSMDevice's when they change.

mod events;
mod plan;

use std::{convert::Infallible, time::Duration};

use hsm_crds::{
    HSMDevice, HSMPool, conditions,
    names::{self, labels, pool_name},
};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt, api::PostParams};

use super::{Pool, state::StoredPin};
use crate::{
    kube::{ApiError, request, write_status},
    shared::retry::Pace,
    tree::Manager,
};
use hsm_store::Unknown;
use hsm_supervisor::Subscription;

/// Marks an HSMDevice that has no running pool as not ready.
pub async fn refuse(
    manager: &Manager,
    device: &HSMDevice,
    reason: &str,
    message: &str,
) -> Result<bool, ApiError> {
    let mut status = device.status.clone().unwrap_or_default();
    let ready = conditions::new(
        conditions::READY,
        false,
        reason,
        message,
        device.metadata.generation,
        Timestamp::now(),
    );
    conditions::set(&mut status.conditions, ready);
    write_status(&manager.client, &manager.caches.devices, device, &status).await
}

pub fn writer(pool: &Pool) -> Child<Infallible> {
    let pool = pool.clone();
    let make = move || Writer { pool: pool.clone(), pace: Pace::default(), _inputs: Vec::new() };
    Child::new("status", make).stop_within(Duration::from_secs(1))
}

struct Writer {
    pool: Pool,
    pace: Pace,
    _inputs: Vec<Subscription>,
}

impl Worker for Writer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let pool = &self.pool;
        self._inputs = vec![
            pool.subscribe_device(cx.waker()),
            pool.subscribe_resource(cx.waker()),
            pool.survey.subscribe(cx.waker()),
            pool.tokens.subscribe(cx.waker()),
            pool.secret_pin.subscribe(cx.waker()),
            pool.ledger.subscribe(cx.waker()),
            pool.store.subscribe_all(cx.waker()),
        ];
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
        let (pool, manager) = (&self.pool, &self.pool.manager);
        let Some(device) = pool.device().filter(|device| device.metadata.deletion_timestamp.is_none()) else {
            return Ok(false);
        };
        self.ensure_resource(&device).await?;
        let Some(resource) = pool.resource() else { return Ok(false) };
        // What a restart passes through is no news. The store is read last, since it closes first.
        let (survey, tokens, store) = (pool.survey.get(), pool.tokens.get(), pool.store.summary());
        if store.outage == Some(Unknown::Starting)
            && resource.status.as_ref().is_some_and(|status| status.store_id.is_some())
        {
            return Ok(false);
        }
        let secret_pin = pool.secret_pin.get().pin().cloned().map(StoredPin);
        let retired = |state: &super::state::PoolState| {
            state
                .rotation
                .iter()
                .flat_map(|rotation| &rotation.retired)
                .any(|pin| Some(pin) == secret_pin.as_ref())
        };
        let observed = plan::Observed {
            device: &device,
            pool: &resource,
            survey: &survey,
            tokens: &tokens,
            store: &store,
            store_id: pool.store.id(),
            pin_secret_outdated: pool.ledger.read(retired),
        };
        let status = plan::pool_status(&observed, Timestamp::now());
        let wrote = write_status(&manager.client, &manager.caches.pools, &resource, &status).await?;
        for event in events::between(&resource.status.clone().unwrap_or_default(), &status)
            .into_iter()
            .filter(|_| wrote)
        {
            tracing::info!(reason = event.reason, "{}", event.note);
            if event.warning {
                manager.events.warning(&*resource, &event.reason, &event.note).await;
            } else {
                manager.events.normal(&*resource, &event.reason, &event.note).await;
            }
        }
        let device_status = plan::device_status(&device, &status);
        Ok(write_status(&manager.client, &manager.caches.devices, &device, &device_status).await? || wrote)
    }

    /// The spec of a pool that exists is the user's.
    async fn ensure_resource(&self, device: &HSMDevice) -> Result<(), ApiError> {
        let manager = &self.pool.manager;
        let (existing, name) = (self.pool.resource(), pool_name(&self.pool.name));
        let is_owned = |pool: &HSMPool| {
            pool.owner_references().iter().any(|owner| Some(&owner.uid) == device.metadata.uid.as_ref())
        };
        if existing.as_deref().is_some_and(is_owned) {
            return Ok(());
        }
        if let Some(owner) = device.controller_owner_ref(&()).filter(|_| existing.is_some())
            && !crate::kube::owner_stands(&manager.client, &manager.settings.namespace, &owner).await?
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
        let api = Api::<HSMPool>::namespaced(manager.client.clone(), &manager.settings.namespace);
        let written = match existing {
            Some(_) => request(api.replace(&name, &PostParams::default(), &pool)).await?,
            None => request(api.create(&PostParams::default(), &pool)).await?,
        };
        manager.caches.pools.record(written);
        Ok(())
    }
}

//! Brings one key's Service and EndpointSlices into line, and prunes those of no key.

use std::net::SocketAddr;

use hsm_crds::SecretService;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DeleteParams, Preconditions};
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;

use super::address::Skip;
use super::objects;
use crate::kube::{ApiError, owner_stands, request};
use crate::kube::{Cache, Key, Watchable, trim};
use crate::shared::Cluster;
use crate::shared::ownership::controller;

pub struct Applier<'a> {
    pub cluster: &'a Cluster,
    pub owner: &'a SecretService,
    pub namespace: &'a str,
    /// Whether anything has been created or replaced.
    pub wrote: bool,
}

impl Applier<'_> {
    fn is_ours(&self, meta: &ObjectMeta) -> bool {
        controller(meta) == self.owner.metadata.name.as_deref()
    }

    pub async fn publish(
        &mut self,
        key: &str,
        addresses: &[SocketAddr],
    ) -> Result<Result<(), Skip>, ApiError> {
        let caches = &self.cluster.caches;
        let cached = caches.services.get(&Key::new(self.namespace, key));
        let standing = cached
            .as_ref()
            .and_then(|service| service.as_deref())
            .filter(|service| self.is_ours(&service.metadata));
        if cached.is_some() && standing.is_none() {
            // A slice of ours would send that Service's traffic to our addresses.
            self.prune_slices(|name| objects::key_of(name) != key).await?;
            return Ok(Err(Skip::Taken("Service")));
        }
        if let Some(service) = objects::service(self.owner, key, addresses, standing) {
            self.write(&caches.services, &service).await?;
        }
        let groups = objects::groups(key, addresses);
        for (name, group) in &groups {
            let standing = match caches.endpoint_slices.get(&Key::new(self.namespace, name)) {
                Some(slice) => Some((*slice).clone()),
                // The watch sees only slices with our label, and that can be edited away.
                None => request(self.api::<EndpointSlice>().get_opt(name)).await?.map(trim::object),
            };
            if standing.as_ref().is_some_and(|slice| !self.is_ours(&slice.metadata)) {
                return Ok(Err(Skip::Taken("EndpointSlice")));
            }
            let Some(mut slice) = objects::slice(self.owner, name, group, standing.as_ref()) else {
                continue;
            };
            // A slice's family cannot be changed.
            if let Some(standing) = standing.filter(|standing| standing.address_type != slice.address_type) {
                self.delete(&standing).await?;
                slice.metadata = objects::slice(self.owner, name, group, None).unwrap_or_default().metadata;
            }
            self.write(&caches.endpoint_slices, &slice).await?;
        }
        self.prune_slices(|name| objects::key_of(name) != key || groups.contains_key(name)).await?;
        Ok(Ok(()))
    }

    /// Deletes our objects of the keys that `keep` does not accept.
    pub async fn prune(&mut self, keep: impl Fn(&str) -> bool) -> Result<(), ApiError> {
        for (key, service) in self.cluster.caches.services.list_in(self.namespace) {
            if let Some(service) =
                service.as_deref().filter(|service| self.is_ours(&service.metadata) && !keep(&key.name))
            {
                self.delete::<Service>(service).await?;
            }
        }
        self.prune_slices(|name| keep(objects::key_of(name))).await
    }

    async fn prune_slices(&mut self, keep: impl Fn(&str) -> bool) -> Result<(), ApiError> {
        for (key, slice) in self.cluster.caches.endpoint_slices.list_in(self.namespace) {
            if self.is_ours(&slice.metadata) && !keep(&key.name) {
                self.delete(&*slice).await?;
            }
        }
        Ok(())
    }

    fn api<K: Watchable + Resource<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), self.namespace)
    }

    async fn write<K, V>(&mut self, cache: &Cache<K, V>, object: &K) -> Result<(), ApiError>
    where
        K: Watchable + Serialize + Resource<Scope = NamespaceResourceScope>,
    {
        let post = crate::kube::post();
        let written = match object.resource_version() {
            Some(_) => request(self.api().replace(&object.name_any(), &post, object)).await,
            None => request(self.api().create(&post, object)).await,
        };
        self.wrote = true;
        cache.record(written?);
        Ok(())
    }

    async fn delete<K: Watchable + Resource<Scope = NamespaceResourceScope>>(
        &mut self,
        object: &K,
    ) -> Result<(), ApiError> {
        if object.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        // A Service that is being orphaned looks like someone else's, while its slices may still look ours.
        let Some(owner) = self.owner.controller_owner_ref(&()) else { return Ok(()) };
        if !owner_stands(&self.cluster.client, self.namespace, &owner).await? {
            return Ok(());
        }
        let preconditions = Preconditions { uid: object.uid(), resource_version: None };
        match request(
            self.api::<K>().delete(&object.name_any(), &DeleteParams::default().preconditions(preconditions)),
        )
        .await
        {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}

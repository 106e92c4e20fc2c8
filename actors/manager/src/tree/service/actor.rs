//! The actor of one SecretService.

use hsm_crds::{SecretService, SecretServiceStatus, SkippedKey, reasons};
use hsm_supervisor::Context;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};

use super::address::{self, Skip};
use super::objects;
use super::plan::{self, Entries, Existing, Plan, Step};
use crate::kube::{ApiError, Cache, Charge, Key, delete, owner_stands, post, put, quota, request, trim};
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::shared::rate::Limiter;
use crate::shared::{Cluster, heavy};

/// A Secret can have more keys than a status has room for.
const MOST_SKIPPED_LISTED: usize = 100;
/// An entry, with its subscriptions. A pass also copies each Service and slice of its namespace, which is as much.
const ENTRY_BYTES: usize = 1024;

pub struct Services {
    cluster: Cluster,
    entries: Entries,
    /// The Secret's resourceVersion when they were read.
    read_at: Option<String>,
    /// For the entries. Many SecretServices can read one Secret.
    charge: Option<Charge>,
    repairs: Limiter,
}

impl Services {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            entries: Entries::new(),
            read_at: None,
            charge: None,
            repairs: Limiter::default(),
        }
    }

    /// Says whether the entries are new.
    async fn read(&mut self, secret: &Key) -> Result<bool, Failure> {
        let revision = self.cluster.secret_revision(secret);
        if revision.is_some() && revision == self.read_at {
            return Ok(false);
        }
        let found = if revision.is_some() { self.cluster.read_secret(secret).await? } else { None };
        let missing = format!("Secret {} does not exist; its Services stay as they are", secret.name);
        let found = found.ok_or(Problem::new(reasons::SOURCE_NOT_FOUND, missing))?;
        let ranges = &self.cluster.settings.capabilities.allowed_ranges;
        let parse = |(key, value): (&String, &hsm_proto::Value)| {
            (key.clone(), address::parse(key, value.expose(), ranges))
        };
        self.entries = found.data.iter().map(parse).collect();
        let addresses = self.entries.values().flatten().map(|all| size_of_val(&all[..])).sum::<usize>();
        self.charge =
            Some(self.cluster.ledger.charge(&secret.namespace, self.entries.len() * ENTRY_BYTES + addresses));
        self.read_at = found.meta.resource_version;
        Ok(true)
    }

    /// Each key that has addresses, with the names of its slices.
    fn wanted(&self) -> impl Iterator<Item = (&String, impl Iterator<Item = String>)> {
        self.entries
            .iter()
            .filter_map(|(key, entry)| Some((key, objects::groups(key, entry.as_ref().ok()?).into_keys())))
    }

    async fn existing(&self, namespace: &str) -> Result<Existing, ApiError> {
        let caches = &self.cluster.caches;
        let services = caches.services.list_in(namespace).into_iter();
        let slices = caches.endpoint_slices.list_in(namespace).into_iter();
        let mut existing = Existing {
            services: services
                .map(|(key, service)| (key.name.to_string(), service.as_deref().cloned()))
                .collect(),
            slices: slices.map(|(key, slice)| (key.name.to_string(), (*slice).clone())).collect(),
        };
        // The watch sees only slices with our label, and that can be edited away.
        let unseen: Vec<_> =
            (self.wanted().filter(|(key, _)| !matches!(existing.services.get(*key), Some(None))))
                .flat_map(|(_, slices)| slices)
                .filter(|name| !existing.slices.contains_key(name))
                .collect();
        let api = Api::<EndpointSlice>::namespaced(self.cluster.client.clone(), namespace);
        for name in unseen {
            existing
                .slices
                .extend(request(api.get_opt(&name)).await?.map(|slice| (name, trim::object(slice))));
        }
        Ok(existing)
    }

    async fn carry_out(&self, owner: &SecretService, steps: &[Step]) -> Result<(), ApiError> {
        let (client, caches) = (&self.cluster.client, &self.cluster.caches);
        // A Service that is being orphaned looks like someone else's, while its slices may still look ours.
        let may_delete = async || match owner.controller_owner_ref(&()) {
            Some(reference) => owner_stands(client, &owner.namespace().unwrap_or_default(), &reference).await,
            None => Ok(false),
        };
        for step in steps {
            match step {
                Step::WriteService(service) => put(client, &caches.services, &**service).await?,
                Step::ReplaceService(old, new) => {
                    let api =
                        Api::<Service>::namespaced(client.clone(), &owner.namespace().unwrap_or_default());
                    let dry_run = PostParams { dry_run: true, ..post() };
                    quota::clears_replacement(request(api.create(&dry_run, new)).await)?;
                    if may_delete().await? {
                        delete(client, &**old).await?;
                        quota::create_in_place(|| put(client, &caches.services, &**new)).await?;
                    }
                }
                Step::WriteSlice(slice) => put(client, &caches.endpoint_slices, &**slice).await?,
                Step::DeleteService(service) if may_delete().await? => delete(client, &**service).await?,
                Step::DeleteSlice(slice) if may_delete().await? => delete(client, &**slice).await?,
                Step::DeleteService(_) | Step::DeleteSlice(_) => {}
            }
        }
        Ok(())
    }

    /// Only a refusal tells which families a cluster has. The key is skipped until the Secret is read again.
    fn note_missing_family(&mut self, key: &str, error: &ApiError) -> Option<Skip> {
        let entry = self.entries.get_mut(key)?;
        let skip = Skip::Family(address::only_family(entry.as_ref().ok()?)?);
        let words = error.to_string();
        (error.code() == Some(422) && words.contains("spec.ipFamilies") && words.contains("not configured"))
            .then(|| {
                *entry = Err(skip.clone());
                skip
            })
    }

    /// The API server quotes what it refuses.
    fn without_addresses(&self, error: &ApiError) -> String {
        let addresses = self.entries.values().flatten().flatten();
        addresses.fold(error.to_string(), |message, address| {
            message.replace(&address.ip().to_string(), "<address>")
        })
    }
}

impl Kind for Services {
    type Resource = SecretService;
    /// The Secret.
    type Observed = Key;

    fn cache(cluster: &Cluster) -> &Cache<SecretService> {
        &cluster.caches.secret_services
    }

    fn observe(
        &mut self,
        resource: &SecretService,
        inputs: &mut Inputs,
        _: &mut Context,
    ) -> Result<Key, &'static str> {
        let (caches, namespace) = (&self.cluster.caches, resource.namespace().unwrap_or_default());
        if !inputs.is_listed_in(&caches.services, &namespace)
            || !inputs.is_listed_in(&caches.endpoint_slices, &namespace)
        {
            return Err("Listing");
        }
        for (key, slices) in self.wanted() {
            inputs.get(&caches.services, &Key::new(&namespace, key));
            slices.for_each(|name| _ = inputs.get(&caches.endpoint_slices, &Key::new(&namespace, &name)));
        }
        let secret = Key::new(&namespace, &resource.spec.secret_name);
        inputs.get(&caches.secrets, &secret);
        Ok(secret)
    }

    async fn apply(
        &mut self,
        resource: &SecretService,
        secret: &Key,
        status: &mut SecretServiceStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        let slices = self.cluster.caches.endpoint_slices.list_in(&secret.namespace).len();
        heavy::declare((slices + self.entries.len()) * ENTRY_BYTES).await;
        let are_new = self.read(secret).await?;
        let Plan { mut steps, mut skipped } =
            plan::plan(resource, &self.entries, &self.existing(&secret.namespace).await?);
        // No watch says when someone else's slice goes.
        pass.wants_retry = skipped.values().any(|skip| *skip == Skip::Taken("EndpointSlice"));
        if !are_new && !steps.is_empty() && !self.repairs.allows_repair() {
            steps.clear();
            pass.wants_retry = true;
            pass.keeps_status = true;
        }
        let mut failures = Vec::new();
        for (key, steps) in &steps {
            let Err(error) = self.carry_out(resource, steps).await else { continue };
            match self.note_missing_family(key, &error) {
                Some(skip) => drop(skipped.insert(key.clone(), skip)),
                None => failures.push((key, error)),
            }
        }
        let is_published =
            |key: &&String| !skipped.contains_key(*key) && failures.iter().all(|(failed, _)| failed != key);
        status.services = self.entries.keys().filter(is_published).cloned().collect();
        let describe = |(key, skip): (&String, &Skip)| SkippedKey {
            key: key.clone(),
            reason: skip.reason().into(),
            message: skip.to_string(),
        };
        status.skipped = skipped.iter().take(MOST_SKIPPED_LISTED).map(describe).collect();
        if let Some((key, error)) = failures.first() {
            // The watch is about to say what won the race.
            pass.keeps_status = error.is_conflict();
            let message = format!("for {key}: {}", self.without_addresses(error));
            return Err(Failure::transient(Problem::new(reasons::API_ERROR, message)));
        }
        Ok(match skipped.len() {
            0 => Verdict::ready(reasons::IN_SYNC, ""),
            count => Verdict::ready(
                reasons::KEYS_SKIPPED,
                format!("{count} of {} keys are skipped; status.skipped says why", self.entries.len()),
            ),
        })
    }
}

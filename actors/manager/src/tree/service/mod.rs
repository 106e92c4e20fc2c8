//! The actor of one SecretService.

mod address;
mod apply;
mod objects;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;

use hsm_crds::{SecretService, SecretServiceStatus, SkippedKey, reasons};
use hsm_supervisor::{Child, Context, Outcome, Worker};

use self::address::Skip;
use self::apply::Applier;
pub(crate) use self::objects::slice_selector;
use crate::kube::ApiError;
use crate::kube::Key;
use crate::shared::Cluster;
use crate::shared::retry::NoteOutcome;
use crate::shared::{
    driver::publish,
    problem::{Failure, Problem, Verdict},
    rate::Limiter,
    retry::Retries,
};
use hsm_supervisor::Subscription;

/// Each key's addresses, or why it has none.
type Entries = BTreeMap<String, Result<Vec<SocketAddr>, Skip>>;

/// A Secret can have more keys than a status has room for.
const MOST_SKIPPED_LISTED: usize = 100;

pub fn child(name: &str, key: Key, cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    Child::new(name, move || ServiceActor {
        cluster: cluster.clone(),
        key: key.clone(),
        memory: Memory::default(),
    })
}

struct ServiceActor {
    cluster: Cluster,
    key: Key,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    subscriptions: Vec<Subscription>,
    /// What the Secret held at this resourceVersion.
    read: Option<(Option<String>, Entries)>,
    repairs: Limiter,
    retries: Retries,
}

impl Worker for ServiceActor {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let cluster = self.cluster.clone();
        let caches = &cluster.caches;
        // Any key of a cache will do to hear when it has been listed.
        let _earlier = std::mem::replace(
            &mut self.memory.subscriptions,
            vec![
                caches.secret_services.subscribe(self.key.clone(), cx.waker()),
                caches.services.subscribe(self.key.clone(), cx.waker()),
                caches.endpoint_slices.subscribe(self.key.clone(), cx.waker()),
            ],
        );
        let listed = caches.services.is_listed() && caches.endpoint_slices.is_listed();
        let resource = caches
            .secret_services
            .get(&self.key)
            .filter(|it| listed && it.metadata.deletion_timestamp.is_none());
        let Some(resource) = resource else { return Ok(()) };

        let mut status = resource.status.clone().unwrap_or_default();
        let verdict = match Box::pin(self.reconcile(&resource, &mut status, cx)).await {
            Ok(Some(verdict)) => verdict,
            Ok(None) => return Ok(()),
            Err(failure) => {
                self.memory.retries.work.after(Some(&failure), cx);
                failure.problem.into()
            }
        };
        verdict.conclude("SecretService", cx);
        verdict.set_in(&mut status.conditions, resource.metadata.generation);
        self.memory
            .retries
            .status
            .note(Box::pin(publish(&cluster, &caches.secret_services, &resource, &status)).await, cx);
        Ok(())
    }
}

impl ServiceActor {
    /// Says whether the entries are new.
    async fn read(&mut self, secret: &Key) -> Result<(Entries, bool), Failure> {
        let revision = self.cluster.secret_revision(secret);
        if let Some((_, entries)) = self.memory.read.as_ref().filter(|(read, _)| *read == revision) {
            return Ok((entries.clone(), false));
        }
        let found = if revision.is_some() { self.cluster.read_secret(secret).await? } else { None };
        let missing = || {
            Problem::new(
                reasons::SOURCE_NOT_FOUND,
                format!("Secret {} does not exist; its Services stay as they are", secret.name),
            )
        };
        let (found, ranges) =
            (found.ok_or_else(missing)?, &self.cluster.settings.capabilities.allowed_ranges);
        let entries: Entries = found
            .data
            .iter()
            .map(|(key, value)| (key.clone(), address::parse(key, value.expose(), ranges)))
            .collect();
        self.memory.read = Some((found.meta.resource_version, entries.clone()));
        Ok((entries, true))
    }

    fn watch_objects(&mut self, entries: &Entries, cx: &Context) {
        let caches = &self.cluster.caches;
        for (key, addresses) in entries.iter().filter_map(|(key, entry)| Some((key, entry.as_ref().ok()?))) {
            let at = |name: &str| Key::new(&self.key.namespace, name);
            self.memory.subscriptions.push(caches.services.subscribe(at(key), cx.waker()));
            let slices = objects::groups(key, addresses).into_keys();
            self.memory
                .subscriptions
                .extend(slices.map(|name| caches.endpoint_slices.subscribe(at(&name), cx.waker())));
        }
    }

    /// `None` while a retry is awaited.
    async fn reconcile(
        &mut self,
        resource: &SecretService,
        status: &mut SecretServiceStatus,
        cx: &mut Context,
    ) -> Result<Option<Verdict>, Failure> {
        let (cluster, secret) =
            (self.cluster.clone(), Key::new(&self.key.namespace, &resource.spec.secret_name));
        self.memory.subscriptions.push(cluster.caches.secrets.subscribe(secret.clone(), cx.waker()));
        let (entries, are_new) = self.read(&secret).await?;
        self.watch_objects(&entries, cx);
        if !are_new && self.memory.retries.work.is_waiting() {
            return Ok(None);
        }
        let mut applier =
            Applier { cluster: &cluster, owner: resource, namespace: &secret.namespace, wrote: false };
        let (mut failure, mut unwatched) = (None, false);
        (status.services, status.skipped) = Default::default();
        for (key, entry) in &entries {
            let outcome = match entry {
                Ok(addresses) => applier.publish(key, addresses).await,
                Err(skip) => Ok(Err(skip.clone())),
            };
            match outcome {
                Ok(Ok(())) => status.services.push(key.clone()),
                Ok(Err(skip)) => {
                    unwatched |= skip == Skip::Taken("EndpointSlice");
                    status.skipped.push(SkippedKey {
                        key: key.clone(),
                        reason: skip.reason().into(),
                        message: skip.to_string(),
                    });
                }
                Err(error) => failure = failure.or(Some((key.as_str(), error))),
            }
        }
        // A typo leaves the Service as it was. An address that is refused takes it away.
        let pruned = applier
            .prune(|key| !matches!(entries.get(key), None | Some(Err(Skip::Special | Skip::OutOfRange))))
            .await;
        match failure.or(pruned.err().map(|error| ("a removed key", error))) {
            // The watch is about to say what won the race.
            Some((_, error)) if error.is_conflict() => {
                self.memory.retries.work.failed(cx);
                return Ok(None);
            }
            Some((key, error)) => {
                return Err(Failure::passing(Problem::new(
                    reasons::API_ERROR,
                    format!("for {key}: {}", without_addresses(error, &entries)),
                )));
            }
            None if unwatched || (applier.wrote && !are_new && !self.memory.repairs.allows_repair()) => {
                self.memory.retries.work.failed(cx)
            }
            None => self.memory.retries.work.succeeded(cx),
        }
        let skipped = status.skipped.len();
        status.skipped.truncate(MOST_SKIPPED_LISTED);
        Ok(Some(match skipped {
            0 => Verdict::ready(reasons::IN_SYNC, ""),
            count => Verdict::ready(
                reasons::KEYS_SKIPPED,
                format!("{count} of {} keys are skipped; status.skipped says why", entries.len()),
            ),
        }))
    }
}

/// The API server quotes what it refuses.
fn without_addresses(error: ApiError, entries: &Entries) -> String {
    let addresses = entries.values().flatten().flatten();
    addresses
        .fold(error.to_string(), |message, address| message.replace(&address.ip().to_string(), "<address>"))
}

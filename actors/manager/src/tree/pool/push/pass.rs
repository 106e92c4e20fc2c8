//! One pass of an HSMPushSecret: read the token, plan, and write it by compare-and-set.

use hsm_crds::{HSMDevice, HSMPushSecret, HSMPushSecretStatus, reasons, time};
use hsm_proto::{Content, Owner, Record, SecretPath, Version, now_millis};
use jiff::Timestamp;

use super::evidence::{self, Observed};
use super::plan::{self, Evidence, NeedsRandom, Outcome, Wanted};
use super::wanted::{self, Gathered};
use super::{owner_name, verdict};
use crate::kube::{ApiError, Key, write_status};
use crate::shared::access::{self, Verb};
use crate::shared::driver::Pass;
use crate::shared::generator::{Random, SEED_BYTES};
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::shared::secret_store::{Author, PREDECESSOR_NOT_KEPT, SecretStore, WriteError};
use hsm_secrets::edit::Provenance;
use hsm_store::{Body, Expected, StoreError, Write};

/// Pushes that share a path lose races to each other, which is no trouble worth a status.
const MAX_RACES: usize = 8;

pub struct Pushed {
    pub verdict: Verdict,
    /// In Unix milliseconds.
    pub next_rotation: Option<u64>,
    /// The Secrets, and the resources that write them, whose change can end a hold.
    pub awaited: Vec<Key>,
}

struct WriteFailed {
    failure: Failure,
    /// A token has the write all the same, so a retry finds nothing to do.
    has_landed: bool,
}

pub struct Pusher<'a> {
    pub pool: &'a SecretStore,
    pub resource: &'a HSMPushSecret,
    pub device: &'a HSMDevice,
}

impl Pusher<'_> {
    fn namespace(&self) -> &str {
        self.resource.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn destination(&self) -> Result<SecretPath, Problem> {
        self.writable(&self.resource.destination_path())
    }

    fn writable(&self, path: &str) -> Result<SecretPath, Problem> {
        let path = path
            .parse()
            .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("path {path:?}: {error}")))?;
        self.pool.may(self.device, self.namespace(), Verb::Write, &path)?;
        Ok(path)
    }

    /// Status says where that was. It is only a hint: access and ownership are checked again.
    async fn leave_earlier_destination(&self, status: &HSMPushSecretStatus) -> Result<(), Failure> {
        let same_store = status.device == self.device.metadata.name;
        let moved = |path: &&String| !same_store || **path != self.resource.destination_path();
        let Some(earlier) = status.path.as_ref().filter(moved).filter(|_| self.resource.spec.cleans_up())
        else {
            return Ok(());
        };
        let why = match self.writable(earlier) {
            Ok(path) if same_store => return self.withdraw(&path).await,
            _ if status.owned_keys.is_empty() => return Ok(()),
            Err(problem) if same_store => problem.message,
            _ => "they are in the store of another HSMDevice".to_owned(),
        };
        let note =
            format!("it has moved, and left the keys {} at {earlier}: {why}", status.owned_keys.join(", "));
        self.pool.cluster.events.warning(self.resource, reasons::KEYS_LEFT_BEHIND, &note).await;
        Ok(())
    }

    pub async fn push(
        &self,
        status: &mut HSMPushSecretStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Pushed, Failure> {
        let spec = &self.resource.spec;
        let source_namespace =
            spec.push.secret.as_ref().and_then(|source| source.secret_namespace.as_deref());
        access::check_reference(self.namespace(), source_namespace, "push.secret.secretNamespace")
            .map_err(Problem::from)?;
        spec.resync()
            .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("resyncInterval: {error}")))?;
        let path = self.destination()?;
        let blind = self.pool.may(self.device, self.namespace(), Verb::Read, &path).is_err();
        for _ in 0..MAX_RACES {
            if let Some(passed) = self.attempt(&path, blind, status, pass).await? {
                return Ok(passed);
            }
        }
        Err(StoreError::Changed.into())
    }

    /// `None` if the path changed meanwhile.
    async fn attempt(
        &self,
        path: &SecretPath,
        blind: bool,
        status: &mut HSMPushSecretStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Option<Pushed>, Failure> {
        let Self { pool, resource, .. } = *self;
        // Before the record, so that no Secret seems ahead of it only by a write in between.
        let consumers = pool.consumers_of(path);
        let record = pool.read_in_pass(path).await?;
        let stored = record.as_ref().and_then(Record::content).cloned().unwrap_or_default();
        self.check_consumers_are_known(path, &stored)?;
        let forced = evidence::is_forced(resource, status);
        let Gathered { wanted, has_source, problem } =
            wanted::gather(&pool.cluster, resource, (&pool.name, path), &stored, blind, forced).await?;
        let (device, store, record) = (&*pool.name, pool.store.id(), record.as_ref());
        let observed = Observed { resource, device, store, path, record, consumers: &consumers };
        let outcome = self.plan(&stored, &wanted, &observed.evidence(status, &wanted), pass).await?;
        let mut version = record.map(Record::version);
        let is_source = wanted.source.is_some() && outcome.matches_source() && !stored.data.is_empty();
        if outcome.content != stored || (is_source && observed.needs_new_version(status)) {
            self.announce(status, &wanted, &stored, &outcome.content).await?;
            let written = pass.without_permit(self.replace(path, record, &outcome.content)).await;
            if written.as_ref().map_or_else(|failed| failed.has_landed, Option::is_some) {
                for (reason, note) in verdict::events(&outcome, path) {
                    pool.cluster.events.normal(resource, reason, &note).await;
                }
            }
            let Some(written) = written.map_err(|failed| failed.failure)? else { return Ok(None) };
            (version, status.last_push_time) = (Some(written), Some(time::to_api(Timestamp::now())));
        }
        // The earlier place may have the only copy of what is held.
        if !outcome.holds_everything() {
            pass.without_permit(self.leave_earlier_destination(status)).await?;
        }
        observed.remember(status, &wanted, &outcome, version, has_source);
        let hold = outcome.hold.as_ref().map(|(hold, keys)| {
            // Other namespaces' Secrets are not this one's to know.
            let newest = consumers.iter().map(|consumer| consumer.version).max();
            let copy = observed.differing_consumers().find(|consumer| {
                &*consumer.secret.namespace == self.namespace()
                    && Some(consumer.version) == newest
                    && pool.is_plain_copy(consumer, path, keys)
            });
            let Problem { reason, message } =
                verdict::of_hold(*hold, keys, &observed, copy.map(|copy| &copy.secret));
            let besides = problem.as_ref().map(|problem| format!(". Besides, {}", problem.message));
            Problem::new(reason, message + &besides.unwrap_or_default())
        });
        let awaited = observed.differing_consumers().filter(|_| outcome.holds_everything());
        Ok(Some(Pushed {
            verdict: hold.or(problem).map_or_else(|| verdict::of(&outcome), Verdict::from),
            next_rotation: outcome.next_rotation,
            awaited: awaited
                .flat_map(|consumer| [consumer.secret.clone(), consumer.writer.clone()])
                .collect(),
        }))
    }

    /// A Secret in a namespace that cannot be seen may hold the value that a missing key had.
    fn check_consumers_are_known(&self, path: &SecretPath, stored: &Content) -> Result<(), Failure> {
        let mut keys = self.resource.spec.push.generators.iter().map(|entry| &*entry.destination_secret_name);
        if keys.all(|key| stored.data.contains_key(key)) {
            return Ok(());
        }
        let reads = |namespace: &String| self.pool.may(self.device, namespace, Verb::Read, path).is_ok();
        if !self.pool.cluster.unknown_namespaces().iter().any(reads) {
            return Ok(());
        }
        let message = format!(
            "a namespace that may read {path} is suspended or cannot be listed, so no key is generated until it is \
             back; an administrator's `kubectl hsm doctor` says why"
        );
        Err(Failure::transient(Problem::new(reasons::NAMESPACE_UNAVAILABLE, message)))
    }

    /// Says in status which state of the source is about to be pushed. A later push on the token than status knows of
    /// then means an etcd restore, and not a crash. Unannounced, a crash would hold the push for a person, so it waits
    /// for an API server that is away or busy, though not for one that refuses the status.
    async fn announce(
        &self,
        status: &mut HSMPushSecretStatus,
        wanted: &Wanted,
        stored: &Content,
        next: &Content,
    ) -> Result<(), ApiError> {
        let is_pushed = |(key, owner): (_, &Owner)| {
            owner.source == wanted.source_version && stored.owners.get(key) != Some(owner)
        };
        let pushed = wanted.source_version.filter(|_| next.owners.iter().any(is_pushed));
        let Some((matched, source)) = status.source_matched.as_mut().zip(pushed) else { return Ok(()) };
        matched.resource_version = source.resource_version.to_string();
        if let Some(existing) = self.resource.status.clone().filter(|_| !self.resource.spec.replaces()) {
            let announced = HSMPushSecretStatus { source_matched: Some(matched.clone()), ..existing };
            let cluster = &self.pool.cluster;
            let written =
                write_status(&cluster.client, &cluster.caches.pushes, self.resource, &announced).await;
            if let Some(error) =
                written.err().filter(|error| matches!(error.code(), None | Some(429 | 503 | 504)))
            {
                return Err(error);
            }
        }
        Ok(())
    }

    pub async fn clean_up(&self, status: &HSMPushSecretStatus) -> Result<(), Failure> {
        self.leave_earlier_destination(status).await?;
        match self.destination() {
            Ok(path) => self.withdraw(&path).await?,
            // It never pushed there, so there is nothing to wait for.
            Err(_) if status.path != Some(self.resource.destination_path()) => {}
            Err(problem) => return Err(problem.into()),
        }
        Ok(())
    }

    async fn withdraw(&self, path: &SecretPath) -> Result<(), Failure> {
        let Some(record) = self.pool.store.read(path).await? else { return Ok(()) };
        let Some(stored) = record.content() else { return Ok(()) };
        let rest = plan::withdraw(stored, &owner_name(self.resource));
        if rest == *stored
            || self.replace(path, Some(&record), &rest).await.map_err(|failed| failed.failure)?.is_some()
        {
            Ok(())
        } else {
            Err(StoreError::Changed.into())
        }
    }

    async fn plan(
        &self,
        stored: &Content,
        wanted: &Wanted,
        evidence: &Evidence,
        pass: &mut Pass<'_>,
    ) -> Result<Outcome, StoreError> {
        let path = self.resource.destination_path();
        let insists = |owner: &str| {
            let rival = owner.split_once('/').and_then(|(namespace, name)| {
                self.pool.cluster.caches.pushes.get(&Key::new(namespace, name))
            });
            rival.is_some_and(|rival| rival.spec.replaces() && rival.destination_path() == path)
        };
        let mut random = None;
        loop {
            match plan::push(stored, wanted, evidence, &insists, now_millis(), random.as_mut()) {
                Ok(outcome) => return Ok(outcome),
                Err(NeedsRandom) => {
                    random = Some(Random::mixed_with(
                        &pass.without_permit(self.pool.store.random(SEED_BYTES)).await?,
                    )?)
                }
            }
        }
    }

    /// The new version; `None` if the path has changed since `existing` was read.
    async fn replace(
        &self,
        path: &SecretPath,
        existing: Option<&Record>,
        content: &Content,
    ) -> Result<Option<Version>, WriteFailed> {
        let expected = existing.map_or(Expected::Absent, |record| Expected::Version(record.version()));
        let name = format!("HSMPushSecret {}", owner_name(self.resource));
        let author = Author { name, namespace: self.namespace(), device: self.device };
        let body = Body::remainder(content.clone());
        let provenance = Provenance::new(&author.name, existing.into(), &body);
        match self.pool.write(&author, Write { path: path.clone(), expected, body, provenance }).await {
            Ok(written) => {
                if written.lost_predecessor {
                    let (events, note) =
                        (&self.pool.cluster.events, format!("{path}: {PREDECESSOR_NOT_KEPT}"));
                    events.warning(self.resource, reasons::PREDECESSOR_NOT_KEPT, &note).await;
                }
                Ok(Some(written.version))
            }
            Err(WriteError::Store(StoreError::Changed)) => Ok(None),
            Err(error) => Err(WriteFailed { has_landed: error.has_landed(), failure: error.into() }),
        }
    }
}

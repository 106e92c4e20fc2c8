//! The actor of one HSMSecret. It plans from memory, and reads the token only if the plan, the spec or the Secret
//! differs from what status records.

use std::sync::Arc;
use std::time::Duration;

use hsm_crds::names::finalizers;
use hsm_crds::{CreationPolicy, HSMDevice, HSMSecret, HSMSecretStatus};
use hsm_proto::SecretPath;
use hsm_supervisor::Context;

use super::plan::{self, Intent, Plan, World};
use super::sealed::Opener;
use super::stale_nodes::{self, StaleNodes};
use super::status::{self, SyncState, Synced};
use super::{render, sync::Sync};
use crate::kube::{Cache, Key};
use crate::shared::Cluster;
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::ownership::Holder;
use crate::shared::problem::{Failure, Verdict};
use crate::shared::secret_store::SecretStore;
use crate::shared::secret_writer::{Origin, Owner, SecretWriter, lacks_record, last_origin};

/// Status lists each token's copy, so it waits this long for the mirrors and is then written once.
const MIRROR_PATIENCE: Duration = Duration::from_secs(2);

pub struct SecretSync {
    pool: SecretStore,
    writer: SecretWriter,
    stale_nodes: StaleNodes,
    /// The Go operator's versions do not tell values apart, so each opening of the token needs a comparison.
    has_compared: bool,
}

pub struct Observed {
    device: Arc<HSMDevice>,
    secret: Key,
    path: Option<SecretPath>,
    intent: Intent,
    opener: Option<Opener>,
    /// The Secret was adopted, and nothing says what it had.
    needs_record: bool,
}

impl SecretSync {
    pub fn new(pool: &SecretStore) -> Self {
        Self {
            pool: pool.clone(),
            writer: SecretWriter::default(),
            stale_nodes: StaleNodes::default(),
            has_compared: false,
        }
    }

    /// Whether status shows that there is nothing to do, and why.
    fn recall_sync(
        &mut self,
        resource: &HSMSecret,
        observed: &Observed,
        status: &HSMSecretStatus,
    ) -> Option<SyncState> {
        let origin = match &observed.intent {
            Intent::Sync(origin) => origin.as_ref(),
            Intent::Withdraw(tombstone) => Some(tombstone),
            _ => return None,
        };
        // A Secret that could not be made again is not in sync.
        if observed
            .opener
            .as_ref()
            .is_some_and(|opener| !status.sealing_keys.iter().all(|key| opener.has(key)))
        {
            return None;
        }
        let (spec, cluster) = (&resource.spec, &self.pool.cluster);
        let secret =
            cluster.caches.secrets.get(&observed.secret).filter(|_| plan::has_answered(resource, status))?;
        let is_synced = matches!(observed.intent, Intent::Sync(_)) && last_origin(status).as_ref() == origin;
        if !is_synced && !spec.follows_changes() {
            return Some(SyncState::Behind);
        }
        let is_untouched = status.secret_ref.as_ref()?.resource_version == secret.metadata.resource_version;
        if is_untouched && spec.creation_policy != Some(CreationPolicy::Merge) {
            let holder = || Holder::of(resource);
            self.writer.resume(&secret.metadata, holder, spec.target_type(), spec.immutable == Some(true));
        }
        let needs_comparing =
            origin.is_some_and(Origin::has_go_version) && !self.has_compared && spec.follows_changes();
        (is_synced && is_untouched && !needs_comparing && !observed.needs_record)
            .then_some(SyncState::Unchanged)
    }
}

impl Kind for SecretSync {
    type Resource = HSMSecret;
    type Observed = Observed;

    fn cache(cluster: &Cluster) -> &Cache<HSMSecret> {
        &cluster.caches.hsm_secrets
    }

    fn observe(
        &mut self,
        resource: &HSMSecret,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Result<Observed, &'static str> {
        let (pool, store) = (&self.pool, &self.pool.store);
        let secret =
            Key::new(resource.metadata.namespace.as_deref().unwrap_or_default(), resource.target_name());
        pool.observe_access(&secret.namespace, inputs);
        pool.cluster.observe_secret(&secret, &Holder::of(resource), inputs);
        for path in plan::watched_paths(resource) {
            inputs.subscribe(&path, |waker| store.subscribe(path.clone(), waker));
        }
        cx.wake_after("check", resource.spec.check_interval());
        let device = pool.device().ok_or("WaitingForTokens")?;
        let Plan { path, mut intent } = pool.as_namespace(&secret.namespace, |subject| {
            let world =
                World { device: &device, subject, store: store.id(), lookup: &|path| store.lookup(path) };
            plan::plan(resource, &world)
        });
        let mut opener = None;
        if matches!(intent, Intent::Sync(_)) && !resource.spec.sealed.is_empty() {
            match Opener::observe(pool, resource, inputs)? {
                Ok(open) => opener = Some(open),
                Err(problem) => intent = Intent::Unavailable(problem),
            }
        }
        self.has_compared &= matches!(intent, Intent::Sync(_));
        let needs_record = resource.spec.creation_policy.is_some_and(CreationPolicy::adopts)
            && (pool.cluster.caches.secrets.get(&secret))
                .is_some_and(|secret| lacks_record(&pool.cluster, &Owner::of(resource), &secret.metadata));
        inputs.note((&path, &intent, needs_record));
        if intent == Intent::Wait {
            Err("WaitingForTokens")
        } else {
            Ok(Observed { device, secret, path, intent, opener, needs_record })
        }
    }

    fn recall(
        &mut self,
        resource: &HSMSecret,
        observed: &Observed,
        status: &mut HSMSecretStatus,
    ) -> Option<Verdict> {
        let state = match &observed.intent {
            // Only the pods can tell when that ends.
            Intent::Sync(_) if !status.stale_nodes.is_empty() => return None,
            Intent::Sync(_) | Intent::Withdraw(_) => self.recall_sync(resource, observed, status)?,
            Intent::Unavailable(problem) | Intent::Blocked(problem) => SyncState::Failed(problem.clone()),
            Intent::Wait => return None,
        };
        Some(status::record(status, resource, &observed.device, observed.path.as_ref(), &state))
    }

    async fn apply(
        &mut self,
        resource: &HSMSecret,
        observed: &Observed,
        status: &mut HSMSecretStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        let Observed { device, secret, path, intent, opener, .. } = observed;
        let state = match self.recall_sync(resource, observed, status) {
            // The retry of a repair is no request to sync a later version.
            Some(SyncState::Behind) => SyncState::Behind,
            Some(unchanged) if !status.stale_nodes.is_empty() => unchanged,
            _ => {
                let result = Sync { pool: &self.pool, resource, device, secret, opener: opener.as_ref() }
                    .run(intent, &mut self.writer)
                    .await;
                self.has_compared = true;
                result.unwrap_or_else(|failure| {
                    pass.wants_retry = failure.transient;
                    SyncState::Failed(failure.problem)
                })
            }
        };
        let mut suspicion = None;
        if let SyncState::Synced(synced) = &state {
            let Synced { origin, written, .. } = &**synced;
            pass.inputs.accept(
                &self.pool.cluster.caches.secrets,
                secret,
                written.reference.resource_version.as_deref(),
            );
            let is_repair =
                status.synced_generation == resource.metadata.generation && last_origin(status) == *origin;
            suspicion = stale_nodes::suspicion(status, written, is_repair);
            if status.secret_ref.as_ref().is_some_and(|earlier| earlier.name != written.reference.name) {
                status.stale_nodes.clear();
            }
        }
        let verdict = status::record(status, resource, device, path.as_ref(), &state);
        if !verdict.ready || (suspicion.is_none() && status.stale_nodes.is_empty()) {
            return Ok(verdict);
        }
        let checked =
            Box::pin(self.stale_nodes.check(&self.pool.cluster.client, secret, suspicion, status)).await;
        let problem = stale_nodes::problem(&secret.name, &status.stale_nodes, checked.err());
        pass.wants_retry = problem.is_some();
        Ok(problem.map_or(verdict, Verdict::from))
    }

    fn describe(&self, resource: &HSMSecret, observed: &Observed, status: &mut HSMSecretStatus) -> Duration {
        // What the tokens hold is not for a namespace that may not read it.
        let path = observed.path.as_ref().filter(|_| observed.intent.is_readable());
        status::describe_tokens(status, &self.pool.store, path);
        status::summarize(status, resource);
        let is_copying = observed.device.spec.mirrors() && status::awaits_mirrors(status);
        if is_copying { MIRROR_PATIENCE } else { Duration::ZERO }
    }

    fn finalizer(_: &HSMSecret) -> Option<(&'static str, bool)> {
        Some((finalizers::GO_HSM_SECRET, false))
    }

    fn may_be_slow(resource: &HSMSecret) -> bool {
        render::may_be_slow(resource)
    }

    fn is_outage(observed: &Observed) -> bool {
        matches!(observed.intent, Intent::Unavailable(_))
    }
}

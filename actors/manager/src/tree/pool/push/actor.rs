//! The actor of one HSMPushSecret. A change of the spec, the source, a generator or the path leads to a pass, and
//! only different bytes to a write.

use std::sync::Arc;
use std::time::Duration;

use hsm_crds::names::annotations;
use hsm_crds::{HSMDevice, HSMPushSecret, HSMPushSecretStatus, reasons};
use hsm_proto::now_millis;
use hsm_store::{PathState, Unknown};
use hsm_supervisor::Context;
use kube::ResourceExt;

use super::pass::{Pushed, Pusher};
use super::{deletion, feedback, wanted};
use crate::kube::{Cache, Key, set_finalizer};
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::problem::{Failure, Verdict};
use crate::shared::secret_store::SecretStore;
use crate::shared::{Cluster, heavy};

/// A timer stands still while the machine sleeps, and rotation follows the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

pub struct Push {
    pool: SecretStore,
    last: Option<Box<Pushed>>,
}

impl Push {
    pub fn new(pool: &SecretStore) -> Self {
        Self { pool: pool.clone(), last: None }
    }

    /// What stood in the way of the last pass, whose change can clear it.
    fn observe_obstacles(&self, resource: &HSMPushSecret, inputs: &mut Inputs) {
        let (caches, Some(last)) = (&self.pool.cluster.caches, &self.last) else { return };
        for key in &last.awaited {
            inputs.get(&caches.secrets, key);
            inputs.watch(&caches.hsm_secrets, key);
            inputs.note(caches.hsm_secrets.get(key).is_some());
        }
        if [reasons::KEY_CONFLICT, reasons::FEEDBACK_LOOP].contains(&last.verdict.reason) {
            inputs.watch_all(&caches.pushes);
            inputs.watch_all(&caches.hsm_secrets);
            let path = resource.destination_path();
            for (key, rival) in caches.pushes.matching(|other| other.destination_path() == path) {
                inputs.note((key, rival.spec.replaces()));
            }
        }
    }

    fn observe_time(&self, resource: &HSMPushSecret, inputs: &mut Inputs, cx: &mut Context) {
        let rotation = self.last.as_ref().and_then(|last| last.next_rotation);
        let until_rotation = rotation.and_then(|due| due.checked_sub(now_millis() + 1));
        let until_deadline =
            resource.metadata.deletion_timestamp.as_ref().map(|_| deletion::time_left(resource));
        inputs
            .note((rotation.filter(|_| until_rotation.is_none()), until_deadline.map(|left| left.is_zero())));
        for (name, delay) in [
            ("rotation", until_rotation.map(|left| Duration::from_millis(left + 2).min(LONGEST_SLEEP))),
            ("resync", resource.spec.resync().ok().flatten().map(|interval| interval.max(SHORTEST_RESYNC))),
            ("give up", until_deadline.filter(|left| !left.is_zero())),
        ] {
            match delay {
                Some(delay) => cx.wake_after(name, delay),
                None => cx.cancel_timer(name),
            }
        }
    }
}

impl Kind for Push {
    type Resource = HSMPushSecret;
    type Observed = Arc<HSMDevice>;

    const WRITES_TO_TOKENS: bool = true;

    fn cache(cluster: &Cluster) -> &Cache<HSMPushSecret> {
        &cluster.caches.pushes
    }

    fn observe(
        &mut self,
        resource: &HSMPushSecret,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Result<Arc<HSMDevice>, &'static str> {
        let (pool, cluster) = (&self.pool, &self.pool.cluster);
        let (caches, generators) = (&cluster.caches, &resource.spec.push.generators);
        let namespace = resource.metadata.namespace.as_deref().unwrap_or_default();
        // A status from before an etcd restore would vouch for a source that has gone back.
        if caches.pushes.is_stale_in(namespace) {
            return Err("Listing");
        }
        pool.observe_access(namespace, inputs);
        for key in generators.iter().map(|entry| Key::new("", &entry.generator_ref.name)) {
            inputs.watch(&caches.generators, &key);
            let generator = caches.generators.get(&key);
            inputs.note(
                generator
                    .as_ref()
                    .map(|it| (it.uid(), it.metadata.generation, it.annotations().get(annotations::ROTATE))),
            );
        }
        let has_generators =
            caches.generators.is_listed() || generators.is_empty() || !cluster.settings.watches_all();
        let device = pool.device().filter(|_| has_generators).ok_or("Listing")?;
        let source = super::source_key(resource).and_then(|key| inputs.get(&caches.secrets, &key));
        let destination = Pusher { pool, resource, device: &device }.destination();
        inputs.note(&destination);
        self.observe_obstacles(resource, inputs);
        self.observe_time(resource, inputs, cx);
        if let Ok(path) = &destination {
            inputs.subscribe(path, |waker| pool.store.subscribe(path.clone(), waker));
            let state = pool.store.lookup(path);
            if state == PathState::Unknown(Unknown::Starting) {
                return Err("WaitingForTokens");
            }
            let is_loop =
                source.map(|source| feedback::closes_loop(cluster, &source.metadata, (&pool.name, path)));
            inputs.note((format!("{state:?}"), is_loop));
        }
        Ok(device)
    }

    async fn apply(
        &mut self,
        resource: &HSMPushSecret,
        device: &Arc<HSMDevice>,
        status: &mut HSMPushSecretStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        let (cluster, pusher) = (&self.pool.cluster, Pusher { pool: &self.pool, resource, device });
        self.last = None;
        if resource.metadata.deletion_timestamp.is_none() {
            return Ok(self.last.insert(Box::new(pusher.push(status, pass).await?)).verdict.clone());
        }
        let stored = pusher.destination().map_or(0, |path| self.pool.store.bytes_at(&path));
        heavy::declare(stored as usize).await;
        match pass.without_permit(pusher.clean_up(status)).await {
            Ok(()) => {
                let (name, _) = deletion::finalizer(resource);
                set_finalizer(&cluster.client, &cluster.caches.pushes, resource, name, false).await?;
            }
            Err(failure) if deletion::time_left(resource).is_zero() => {
                deletion::give_up(cluster, resource, &failure.problem).await?;
            }
            Err(failure) => return Err(failure),
        }
        pass.keeps_status = true;
        Ok(Verdict::ready(reasons::PUSHED, ""))
    }

    fn finalizer(resource: &HSMPushSecret) -> Option<(&'static str, bool)> {
        Some(deletion::finalizer(resource))
    }

    fn may_be_slow(resource: &HSMPushSecret) -> bool {
        wanted::may_be_slow(resource)
    }
}

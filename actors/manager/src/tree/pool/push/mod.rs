//! The actor of one HSMPushSecret.
//!
//! Each wake-up takes a fingerprint of the spec, the source, the generators and the path's version, all from
//! memory. Only a new fingerprint or a due rotation leads to a pass, and only different bytes to a write.

mod deletion;
mod evidence;
mod feedback;
mod pass;
mod plan;
mod verdict;
mod wanted;

use std::convert::Infallible;
use std::time::Duration;

use hsm_crds::names::{annotations, finalizers};
use hsm_crds::{HSMDevice, HSMPushSecret, HSMPushSecretStatus, reasons};
use hsm_proto::{SecretPath, now_millis};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use kube::ResourceExt;

pub(crate) use self::deletion::{give_up, has_finalizer, time_left};
use self::pass::{Pass, Passed};
use crate::kube::Key;
use crate::shared::retry::NoteOutcome;
use crate::shared::secret_store::SecretStore;
use crate::{
    kube::set_finalizer,
    shared::{
        driver::{Lane, Ticket, fingerprint, publish},
        problem::{Problem, Verdict},
        retry::Retries,
    },
};
use hsm_store::{PathState, Unknown};
use hsm_supervisor::Subscription;

/// A timer stands still while the machine sleeps, and rotation follows the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const SHORTEST_RESYNC: Duration = Duration::from_millis(100);

pub fn child(
    name: &str,
    key: Key,
    pool: SecretStore,
    turns: std::sync::Arc<crate::shared::driver::Turns>,
) -> Child<Infallible> {
    Child::new(name, move || PushActor {
        pool: pool.clone(),
        turns: turns.clone(),
        key: key.clone(),
        memory: Memory::default(),
    })
}

struct PushActor {
    pool: SecretStore,
    turns: std::sync::Arc<crate::shared::driver::Turns>,
    key: Key,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    subscriptions: Vec<Subscription>,
    last_pass: Option<Box<LastPass>>,
    ticket: Option<Ticket>,
    retries: Retries,
}

struct LastPass {
    inputs: u64,
    /// Of the resource.
    generation: Option<i64>,
    verdict: Verdict,
    /// Without its conditions.
    status: HSMPushSecretStatus,
    /// In Unix milliseconds.
    next_rotation: Option<u64>,
    awaited: Vec<Key>,
}

impl Worker for PushActor {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let pool = self.pool.clone();
        let own = pool.cluster.caches.pushes.subscribe(self.key.clone(), cx.waker());
        let resource = pool.cluster.caches.pushes.get(&self.key);
        self.memory.subscriptions = self.subscribe(resource.as_deref(), own, cx);
        let (caches, watches_generators) = (&pool.cluster.caches, pool.cluster.settings.watches_all());
        let generates = resource.as_ref().is_some_and(|resource| !resource.spec.push.generators.is_empty());
        let listed =
            caches.pushes.is_listed() && (caches.generators.is_listed() || !generates || !watches_generators);
        if let Some((resource, device)) = resource.zip(pool.device()).filter(|_| listed) {
            Box::pin(self.reconcile(&resource, &device, cx)).await;
        }
        Ok(())
    }
}

impl PushActor {
    fn subscribe(
        &self,
        resource: Option<&HSMPushSecret>,
        own: Subscription,
        cx: &Context,
    ) -> Vec<Subscription> {
        let (cluster, store) = (&self.pool.cluster, &self.pool.store);
        let mut all = self.pool.subscribe_access(&self.key.namespace, cx);
        all.push(own);
        let Some(resource) = resource else { return all };
        all.extend(
            wanted::source_key(resource).map(|source| cluster.caches.secrets.subscribe(source, cx.waker())),
        );
        all.extend(resource.destination_path().parse().map(|path| store.subscribe(path, cx.waker())));
        let generators =
            resource.spec.push.generators.iter().map(|key| Key::new("", &key.generator_ref.name));
        all.extend(generators.map(|generator| cluster.caches.generators.subscribe(generator, cx.waker())));
        for key in self.awaited() {
            all.push(cluster.caches.secrets.subscribe(key.clone(), cx.waker()));
            all.push(cluster.caches.hsm_secrets.subscribe(key.clone(), cx.waker()));
        }
        if self.is_obstructed() {
            all.push(cluster.caches.pushes.subscribe_all(cx.waker()));
            all.push(cluster.caches.hsm_secrets.subscribe_all(cx.waker()));
        }
        all
    }

    fn awaited(&self) -> &[Key] {
        self.memory.last_pass.as_ref().map_or(&[], |pass| &pass.awaited)
    }

    /// Whether another resource is in the way, whose change can clear it.
    fn is_obstructed(&self) -> bool {
        let obstacles = [reasons::KEY_CONFLICT, reasons::FEEDBACK_LOOP];
        self.memory.last_pass.as_ref().is_some_and(|pass| obstacles.contains(&pass.verdict.reason))
    }

    async fn reconcile(&mut self, resource: &HSMPushSecret, device: &HSMDevice, cx: &mut Context) {
        let pool = self.pool.clone();
        let cluster = &pool.cluster;
        let ticket = self.memory.ticket.take();
        let pass = Pass { pool: &pool, resource, device };
        let deleting = resource.metadata.deletion_timestamp.is_some();
        if deleting && !has_finalizer(resource) {
            return cx.report().healthy("Deleting");
        }
        let destination = pass.destination();
        let state = destination.as_ref().map(|path| pool.store.lookup(path));
        if state == Ok(PathState::Unknown(Unknown::Starting)) {
            return cx.report().healthy("WaitingForTokens");
        }
        let inputs = self.inputs(resource, &destination, state.ok());
        let is_current = |last: &LastPass| {
            last.inputs == inputs && last.next_rotation.is_none_or(|due| now_millis() < due)
        };
        let overdue = deleting && time_left(resource).is_zero();
        let finalizer_is_right = has_finalizer(resource) == resource.spec.cleans_up();
        let current =
            self.memory.last_pass.as_deref().is_some_and(is_current) && !self.memory.retries.work.is_due();
        let current = current && finalizer_is_right && !overdue;
        self.set_timers(resource, cx);
        if (current && self.report(resource, cx).is_none()) || self.memory.retries.status.is_waiting() {
            return;
        }
        let lane = if self.memory.last_pass.is_some() && !current { Lane::Urgent } else { Lane::Routine };
        let slow_in = (!current && wanted::may_be_slow(resource)).then_some(&self.key.namespace);
        let _turn = match self.turns.take(ticket, lane, slow_in, cx) {
            Ok(turn) => turn,
            Err(ticket) => {
                self.memory.ticket = Some(ticket);
                return cx.report().healthy("Queued");
            }
        };
        // The finalizer comes first, so that no key is written that a deletion would miss.
        if !finalizer_is_right {
            let set = set_finalizer(
                &cluster.client,
                &cluster.caches.pushes,
                resource,
                finalizers::PUSH,
                resource.spec.cleans_up(),
            );
            return self.memory.retries.status.note(set.await, cx);
        }
        if !current {
            let generation = resource.metadata.generation;
            // What is remembered is not of this resource if it was recreated, or went back in an etcd restore.
            let is_its_own = |last: &&LastPass| resource.status.is_some() && last.generation <= generation;
            let earlier = self.memory.last_pass.as_deref().filter(is_its_own).map(|last| &last.status);
            let mut status = earlier.or(resource.status.as_ref()).cloned().unwrap_or_default();
            let result = if deleting { pass.clean_up(&status).await } else { pass.push(&mut status).await };
            self.memory.retries.work.after(result.as_ref().err(), cx);
            let ended = match &result {
                Ok(_) if deleting => Some(
                    set_finalizer(&cluster.client, &cluster.caches.pushes, resource, finalizers::PUSH, false)
                        .await,
                ),
                Err(failure) if overdue => Some(give_up(cluster, resource, &failure.problem).await),
                _ => None,
            };
            if let Some(ended) = ended {
                return self.memory.retries.status.note(ended, cx);
            }
            let Passed { verdict, next_rotation, awaited } =
                result.unwrap_or_else(|failure| Verdict::from(failure.problem).into());
            let last = LastPass { inputs, generation, verdict, status, next_rotation, awaited };
            self.memory.last_pass = Some(Box::new(last));
            // Subscriptions and timers follow from the pass.
            cx.waker().wake();
        }
        if let Some(status) = self.report(resource, cx) {
            self.memory
                .retries
                .status
                .note(publish(cluster, &cluster.caches.pushes, resource, &status).await, cx);
        }
    }

    fn inputs(
        &self,
        resource: &HSMPushSecret,
        destination: &Result<SecretPath, Problem>,
        state: Option<PathState>,
    ) -> u64 {
        let cluster = &self.pool.cluster;
        let request = |meta: &kube::core::ObjectMeta| {
            fingerprint((
                &meta.uid,
                meta.generation,
                meta.annotations.as_ref().and_then(|all| all.get(annotations::ROTATE)),
            ))
        };
        let generator =
            |name: &str| Some(request(&cluster.caches.generators.get(&Key::new("", name))?.metadata));
        let generators: Vec<_> =
            resource.spec.push.generators.iter().map(|key| generator(&key.generator_ref.name)).collect();
        let source = wanted::source_key(resource).and_then(|key| cluster.caches.secrets.get(&key));
        let looped = source.as_ref().zip(destination.as_ref().ok()).map(|(source, path)| {
            (
                &source.metadata.resource_version,
                feedback::closes_loop(cluster, &source.metadata, (&self.pool.name, path)),
            )
        });
        // Walking every push is for the few that have lost a key to one.
        let rivals = self.is_obstructed().then(|| {
            let path = resource.destination_path();
            let rivals = cluster
                .caches
                .pushes
                .list()
                .into_iter()
                .filter(|(_, other)| other.destination_path() == path);
            rivals.map(|(key, other)| (key, other.spec.replaces())).collect::<Vec<_>>()
        });
        let awaited = self.awaited().iter().map(|key| {
            (
                cluster.secret_revision(key),
                cluster.caches.hsm_secrets.get(key).map(|it| it.metadata.uid.clone()),
            )
        });
        fingerprint((
            request(&resource.metadata),
            resource.annotations().get(annotations::FORCE_SYNC),
            awaited.collect::<Vec<_>>(),
            destination,
            format!("{state:?}"),
            generators,
            looped,
            rivals,
        ))
    }

    fn set_timers(&self, resource: &HSMPushSecret, cx: &mut Context) {
        let rotation = self.memory.last_pass.as_ref().and_then(|last| last.next_rotation);
        let rotation = rotation
            .and_then(|due| due.checked_sub(now_millis()))
            .map(|left| Duration::from_millis(left + 1).min(LONGEST_SLEEP));
        let resync = resource.spec.resync().ok().flatten().map(|interval| interval.max(SHORTEST_RESYNC));
        let deadline = resource
            .metadata
            .deletion_timestamp
            .as_ref()
            .map(|_| time_left(resource))
            .filter(|left| !left.is_zero());
        for (name, delay) in [("rotation", rotation), ("resync", resync), ("give up", deadline)] {
            match delay {
                Some(delay) => cx.wake_after(name, delay),
                None => cx.cancel_timer(name),
            }
        }
    }

    /// Shows the last pass in the snapshot, and gives the status if that needs writing.
    fn report(&self, resource: &HSMPushSecret, cx: &Context) -> Option<HSMPushSecretStatus> {
        let last = self.memory.last_pass.as_ref()?;
        last.verdict.conclude("HSMPushSecret", cx);
        let conditions = resource.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        let mut status = HSMPushSecretStatus { conditions, ..last.status.clone() };
        last.verdict.set_in(&mut status.conditions, resource.metadata.generation);
        (resource.status.as_ref() != Some(&status)).then_some(status)
    }
}

/// How the token names this resource as a key's owner.
fn owner_name(resource: &HSMPushSecret) -> String {
    format!("{}/{}", resource.namespace().unwrap_or_default(), resource.name_any())
}

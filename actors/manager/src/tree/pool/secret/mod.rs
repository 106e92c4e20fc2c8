//! The actor of one HSMSecret.
//!
//! Each wake-up plans from memory. Only if the plan, the spec or the Secret differs from what status records does
//! the actor take a turn, read the token and write. So a resync or a restart costs no request.

mod plan;
mod render;
mod status;
mod sync;

use std::convert::Infallible;
use std::time::Duration;

use hsm_crds::names::finalizers;
use hsm_crds::{CreationPolicy, HSMDevice, HSMSecret};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use kube::ResourceExt;
use tokio::time::Instant;

use self::plan::{Intent, Plan, World};
use self::status::Standing;
pub(crate) use self::status::unbound_status;
use crate::kube::Key;
use crate::shared::retry::NoteOutcome;
use crate::shared::secret_store::SecretStore;
use crate::shared::secret_writer;
use crate::shared::secret_writer::{Owner, Target, Written, lacks_record};
use crate::{
    kube::set_finalizer,
    shared::{
        driver::{Lane, Ticket, fingerprint, publish},
        retry::Retries,
    },
};
use hsm_supervisor::Subscription;

/// Status lists each token's copy, so it waits this long for the mirrors and is then written once.
const MIRROR_PATIENCE: Duration = Duration::from_secs(2);

pub fn child(
    name: &str,
    key: Key,
    pool: SecretStore,
    turns: std::sync::Arc<crate::shared::driver::Turns>,
) -> Child<Infallible> {
    Child::new(name, move || SecretActor {
        pool: pool.clone(),
        turns: turns.clone(),
        key: key.clone(),
        memory: Memory::default(),
    })
}

struct SecretActor {
    pool: SecretStore,
    turns: std::sync::Arc<crate::shared::driver::Turns>,
    key: Key,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    lifelong: Vec<Subscription>,
    /// For this fingerprint of the spec.
    subscriptions: (u64, Vec<Subscription>),
    target: Target,
    /// The inputs when the store first answered. Work on any others is urgent.
    first_inputs: Option<u64>,
    /// A pass that status does not stand for: it failed, or is yet to be reported.
    last_pass: Option<Box<Pass>>,
    /// The Go operator's versions do not tell values apart, so each opening of the token needs a comparison.
    compared_old_layout: bool,
    ticket: Option<Ticket>,
    retries: Retries,
}

struct Pass {
    inputs: u64,
    ended: Instant,
    standing: Standing,
}

impl Worker for SecretActor {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self.memory.lifelong = self.pool.subscribe_access(&self.key.namespace, cx);
        self.memory
            .lifelong
            .push(self.pool.cluster.caches.hsm_secrets.subscribe(self.key.clone(), cx.waker()));
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let pool = self.pool.clone();
        let Some(resource) = pool.cluster.caches.hsm_secrets.get(&self.key) else { return Ok(()) };
        self.subscribe(&resource, cx);
        #[cfg(debug_assertions)]
        assert!(
            !resource.annotations().contains_key("hsm.j5t.io/debug-panic"),
            "the debug-panic annotation asks for this"
        );
        if let Some(device) = pool.device() {
            self.reconcile(&resource, &device, cx).await;
        }
        Ok(())
    }
}

impl SecretActor {
    fn subscribe(&mut self, resource: &HSMSecret, cx: &Context) {
        let spec = fingerprint((&resource.metadata.uid, resource.metadata.generation));
        if self.memory.subscriptions.0 != spec {
            let secret = self.pool.cluster.caches.secrets.subscribe(self.secret_key(resource), cx.waker());
            let paths = plan::watched_paths(resource)
                .into_iter()
                .map(|path| self.pool.store.subscribe(path, cx.waker()));
            self.memory.subscriptions = (spec, paths.chain([secret]).collect());
        }
    }

    fn secret_key(&self, resource: &HSMSecret) -> Key {
        Key { namespace: self.key.namespace.clone(), name: resource.target_name().into() }
    }

    async fn reconcile(&mut self, resource: &HSMSecret, device: &HSMDevice, cx: &mut Context) {
        let pool = self.pool.clone();
        let (cluster, store) = (&pool.cluster, &pool.store);
        let has_go_finalizer = resource.finalizers().iter().any(|name| name == finalizers::GO_HSM_SECRET);
        let ticket = self.memory.ticket.take();
        if resource.metadata.deletion_timestamp.is_some() && !has_go_finalizer {
            return cx.report().healthy("Deleting");
        }
        cx.wake_after("check", resource.spec.check_interval());
        let Plan { path, intent } = pool.as_namespace(&self.key.namespace, |subject| {
            plan::plan(
                resource,
                &World { device, subject, store: store.id(), lookup: &|path| store.lookup(path) },
            )
        });
        if !matches!(intent, Intent::Sync(_)) {
            self.memory.compared_old_layout = false;
        }
        if intent == Intent::Wait && !has_go_finalizer {
            return cx.report().healthy("WaitingForTokens");
        }
        // The periodic check of a Secret that is in sync has no use for them.
        let is_compared = self.memory.last_pass.is_some() || self.memory.first_inputs.is_none();
        let inputs = is_compared.then(|| self.inputs(resource, &intent));
        if !matches!(intent, Intent::Wait | Intent::Unavailable(_)) {
            self.memory.first_inputs = self.memory.first_inputs.or(inputs);
        }
        let standing = self.recall(resource, &intent, inputs);
        let status_for =
            |standing: &Standing| status::status(resource, device, store, path.as_ref(), &intent, standing);
        if let Some(standing) = standing.as_ref().filter(|_| !has_go_finalizer) {
            standing.verdict().show(cx);
            if resource.status.as_ref() == Some(&status_for(standing)) {
                return;
            }
        }
        if standing.is_some() && self.memory.retries.status.is_waiting() {
            return;
        }
        let inputs = inputs.unwrap_or_else(|| self.inputs(resource, &intent));
        let slow_in = (standing.is_none() && render::may_be_slow(resource)).then_some(&self.key.namespace);
        let _turn = match self.turns.take(ticket, self.lane(&intent, inputs), slow_in, cx) {
            Ok(turn) => turn,
            Err(ticket) => {
                self.memory.ticket = Some(ticket);
                return cx.report().healthy("Queued");
            }
        };
        let reported = if has_go_finalizer {
            Box::pin(set_finalizer(
                &cluster.client,
                &cluster.caches.hsm_secrets,
                resource,
                finalizers::GO_HSM_SECRET,
                false,
            ))
            .await
        } else {
            let standing = match standing {
                Some(standing) => standing,
                None => Box::pin(self.pass(resource, device, &intent, inputs, cx)).await,
            };
            standing.verdict().conclude("HSMSecret", cx);
            let status = status_for(&standing);
            if self.awaits_mirrors(device, &status, cx) {
                return;
            }
            Box::pin(publish(cluster, &cluster.caches.hsm_secrets, resource, &status)).await
        };
        self.memory.retries.status.note(reported, cx);
    }

    fn inputs(&self, resource: &HSMSecret, intent: &Intent) -> u64 {
        let request = (&resource.metadata.uid, resource.metadata.generation, plan::force_request(resource));
        fingerprint((request, intent, self.pool.cluster.secret_state(&self.secret_key(resource))))
    }

    fn lane(&self, intent: &Intent, inputs: u64) -> Lane {
        match intent {
            Intent::Sync(_) | Intent::Withdraw(_) if self.memory.first_inputs != Some(inputs) => Lane::Urgent,
            _ => Lane::Routine,
        }
    }

    /// How things stand, if that is known without a request.
    fn recall(&mut self, resource: &HSMSecret, intent: &Intent, inputs: Option<u64>) -> Option<Standing> {
        let origin = match intent {
            Intent::Wait => return Some(Standing::Held),
            Intent::Unavailable(problem) | Intent::Blocked(problem) => return Some(problem.clone().into()),
            Intent::Sync(origin) | Intent::Withdraw(origin) => origin,
        };
        let (spec, status) = (&resource.spec, resource.status.as_ref());
        let secret = self.pool.cluster.caches.secrets.get(&self.secret_key(resource));
        if let Some(secret) = secret.filter(|_| plan::has_answered(resource)) {
            let same_origin = matches!(intent, Intent::Sync(_))
                && status.and_then(secret_writer::last_origin).as_ref() == Some(origin);
            if !same_origin && !spec.follows_changes() {
                return Some(Standing::Held);
            }
            let reference = status.and_then(|status| status.secret_ref.as_ref());
            let untouched = reference
                .is_some_and(|reference| reference.resource_version == secret.metadata.resource_version);
            let in_doubt =
                origin.versions().any(|(_, version)| version.is_legacy()) && !self.memory.compared_old_layout;
            if untouched && spec.creation_policy != Some(CreationPolicy::Merge) {
                let holder = || Owner::of(resource).holder;
                self.memory.target.resume(
                    &secret.metadata,
                    holder,
                    spec.target_type(),
                    spec.immutable == Some(true),
                );
            }
            let is_due = (in_doubt && spec.follows_changes())
                || (spec.creation_policy == Some(CreationPolicy::Adopt)
                    && lacks_record(&self.pool.cluster, &Owner::of(resource), &secret.metadata));
            if same_origin && untouched && !is_due && self.has_no_news(inputs) {
                self.memory.last_pass = None;
                return Some(Standing::Unchanged);
            }
        }
        let pass = self
            .memory
            .last_pass
            .as_ref()
            .filter(|pass| Some(pass.inputs) == inputs && !self.memory.retries.work.is_due())?;
        Some(pass.standing.clone())
    }

    /// False while the last pass on these inputs stands as a failure.
    fn has_no_news(&self, inputs: Option<u64>) -> bool {
        self.memory
            .last_pass
            .as_ref()
            .is_none_or(|pass| Some(pass.inputs) != inputs || !matches!(pass.standing, Standing::Failed(_)))
    }

    async fn pass(
        &mut self,
        resource: &HSMSecret,
        device: &HSMDevice,
        intent: &Intent,
        inputs: u64,
        cx: &mut Context,
    ) -> Standing {
        let secret = self.secret_key(resource);
        let pass = sync::Sync { pool: &self.pool, resource, device, secret: &secret };
        let result = pass.run(intent, &mut self.memory.target).await;
        self.memory.retries.work.after(result.as_ref().err(), cx);
        let standing = result.unwrap_or_else(|failure| failure.problem.into());
        self.memory.compared_old_layout = true;
        // Our own write changed the inputs. Anyone else's must lead to another pass.
        let ours = |written: &Written| {
            written.reference.resource_version == self.pool.cluster.secret_revision(&secret)
        };
        let inputs = match &standing {
            Standing::Synced(_, written) => {
                Some(self.inputs(resource, intent)).filter(|_| ours(written)).unwrap_or(inputs)
            }
            _ => inputs,
        };
        self.memory.last_pass =
            Some(Box::new(Pass { inputs, ended: Instant::now(), standing: standing.clone() }));
        standing
    }

    fn awaits_mirrors(
        &self,
        device: &HSMDevice,
        status: &hsm_crds::HSMSecretStatus,
        cx: &mut Context,
    ) -> bool {
        let copying = device.spec.mirrors() && status.device_sync_status.iter().any(status::is_catching_up);
        let pass = self
            .memory
            .last_pass
            .as_ref()
            .filter(|pass| copying && matches!(pass.standing, Standing::Synced(..)));
        let left = pass.and_then(|pass| MIRROR_PATIENCE.checked_sub(pass.ended.elapsed()));
        left.inspect(|left| cx.wake_after("mirrors", *left)).is_some()
    }
}

//! The life of one resource's actor.

use std::convert::Infallible;
use std::sync::Arc;

use hsm_crds::reasons;
use hsm_supervisor::{Child, Context, Outcome, Retry, Worker};
use kube::{Resource, ResourceExt, core::object::HasStatus};
use tokio::time::Instant;

use super::overwrites::Overwrites;
use super::permits::{Need, Permit, Permits, Waiter};
use super::status::{self, Status};
use super::{Inputs, Kind, StatusOf};
use crate::kube::{ApiError, Key, revision, set_finalizer};
use crate::shared::problem::Verdict;
use crate::shared::{Cluster, heavy, metrics};

/// The actor of the resource at `key`. `make` gives its memory for each life.
pub fn drive<K: Kind>(
    name: &str,
    key: Key,
    cluster: &Cluster,
    permits: &Arc<Permits>,
    make: impl Fn() -> K + Send + Sync + 'static,
) -> Child<Infallible> {
    let (cluster, permits) = (cluster.clone(), permits.clone());
    Child::new(name, move || Driver {
        kind: make(),
        key: key.clone(),
        cluster: cluster.clone(),
        permits: permits.clone(),
        inputs: None,
        is_due: false,
        changes: 0,
        is_large: false,
        unreported: None,
        paused_until: None,
        waiter: None,
        overwrites: Overwrites::default(),
        work: Retry::default(),
        reporting: Retry::default().named("status retry"),
    })
}

struct Driver<K: Kind> {
    kind: K,
    key: Key,
    cluster: Cluster,
    permits: Arc<Permits>,
    inputs: Option<Inputs>,
    /// An input has changed since the last pass.
    is_due: bool,
    /// How often one has, up to 2. The first passes of all resources come together, and later ones go ahead of them.
    changes: u8,
    /// The last pass met large data, so the next asks for a heavy permit from the start.
    is_large: bool,
    unreported: Option<Box<Unreported<K>>>,
    paused_until: Option<Instant>,
    waiter: Option<Waiter>,
    overwrites: Overwrites,
    /// The work and the status write fail, and back off, apart.
    work: Retry,
    reporting: Retry,
}

/// The result of a pass, until the resource's status has it.
struct Unreported<K: Kind> {
    /// Of the resource, as the pass saw it.
    uid: Option<String>,
    revision: u64,
    status: StatusOf<K>,
    ended: Instant,
}

/// What the driver lends to [`Kind::apply`].
pub struct Pass<'a> {
    pub cx: &'a mut Context,
    pub inputs: &'a mut Inputs,
    /// A retry is waiting, and this pass came early because an input changed.
    pub is_early: bool,
    /// Set it to have the pass repeated with backoff, although it gives a verdict.
    pub wants_retry: bool,
    /// Set it to leave the status as it is, whatever the pass gives.
    pub keeps_status: bool,
    permit: &'a mut Permit,
    permits: &'a Permits,
    namespace: &'a Arc<str>,
}

impl Pass<'_> {
    /// Gives the permit to another resource before a token does `work`, which can take minutes.
    pub async fn without_permit<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.permits.trade(self.permit, self.namespace).await;
        work.await
    }
}

/// A pass met large data without a heavy permit, and was cancelled.
struct TooLarge;

impl<K: Kind> Worker for Driver<K> {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if let Some(left) = self.paused_until.and_then(|end| end.checked_duration_since(Instant::now())) {
            cx.wake_after("pause", left);
            return Ok(());
        }
        let mut inputs = self.inputs.take().unwrap_or_else(|| Inputs::new(cx.waker()));
        let (ledger, namespace) = (self.cluster.ledger.clone(), self.key.namespace.clone());
        if ledger.unless_suspended(&namespace, Box::pin(self.turn(&mut inputs, cx))).await.is_none() {
            // Its parent is about to stop it, unless the namespace is back before that.
            inputs.watch(K::cache(&self.cluster), &self.key);
            self.is_due = true;
        }
        self.inputs = Some(inputs);
        Ok(())
    }
}

impl<K: Kind> Driver<K> {
    async fn turn(&mut self, inputs: &mut Inputs, cx: &mut Context) {
        // A permit that came while it was waited for is dropped with this, unless it is used.
        let waiter = self.waiter.take();
        inputs.largest = 0;
        let Some(resource) = inputs.get(K::cache(&self.cluster), &self.key) else { return };
        #[cfg(feature = "test-hooks")]
        assert!(
            !resource.annotations().contains_key("hsm.j5t.io/debug-panic"),
            "the debug-panic annotation asks for this"
        );
        match self.look(&resource, inputs, cx) {
            Ok(observed) => Box::pin(self.reconcile(&resource, &observed, inputs, waiter, cx)).await,
            Err(state) => cx.report().healthy(state),
        }
    }

    /// Until then, what is missing from the caches may well exist.
    fn is_listed(&self, inputs: &mut Inputs) -> bool {
        let (caches, namespace) = (&self.cluster.caches, &*self.key.namespace);
        inputs.is_listed_in(K::cache(&self.cluster), namespace)
            && inputs.is_listed_in(&caches.secrets, namespace)
            && inputs.is_listed_in(&caches.hsm_secrets, namespace)
    }

    fn look(
        &mut self,
        resource: &K::Resource,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Result<K::Observed, &'static str> {
        let meta = resource.meta();
        let is_deleting = meta.deletion_timestamp.is_some();
        // The reply to a status write can bring these with it, so its revision alone does not tell.
        inputs.note((&meta.uid, meta.generation, &meta.annotations, &meta.finalizers, is_deleting));
        let has_finalizer = K::finalizer(resource).is_some_and(|(name, _)| has(resource, name));
        let observed = if is_deleting && !has_finalizer {
            Err("Deleting")
        } else if !self.is_listed(inputs) {
            Err("Listing")
        } else {
            self.kind.observe(resource, inputs, cx)
        };
        if inputs.end_look() || observed.is_err() {
            self.is_due = true;
            if observed.as_ref().is_ok_and(|observed| !K::is_outage(observed)) {
                self.changes = 2.min(self.changes + 1);
            }
        }
        // That result is not this resource's if it was recreated, or went back in an etcd restore.
        self.unreported.take_if(|last| last.uid != meta.uid || last.revision > revision(meta));
        observed
    }

    async fn reconcile(
        &mut self,
        resource: &K::Resource,
        observed: &K::Observed,
        inputs: &mut Inputs,
        mut waiter: Option<Waiter>,
        cx: &mut Context,
    ) {
        // The reply to each write holds the whole object.
        let routine = Need { is_urgent: false, is_heavy: inputs.largest > heavy::LARGE_BYTES };
        // The finalizer comes first, so that nothing is written that a deletion would miss.
        if let Some((name, wanted)) =
            K::finalizer(resource).filter(|(name, wanted)| has(resource, name) != *wanted)
        {
            if !self.reporting.is_waiting()
                && let Some(_permit) = self.permit(waiter, routine, cx)
            {
                let set =
                    set_finalizer(&self.cluster.client, K::cache(&self.cluster), resource, name, wanted)
                        .await;
                self.note_request(set, cx);
            }
            return;
        }
        let last = self.unreported.as_ref().map(|last| &last.status).or(resource.status());
        let (mut status, mut permit) = (last.cloned().unwrap_or_default(), None);
        if self.is_due || self.work.is_due() {
            let recalled =
                if self.work.is_due() { None } else { self.kind.recall(resource, observed, &mut status) };
            let verdict = if recalled.is_some() {
                self.work.succeeded(cx);
                recalled
            } else {
                let is_heavy = routine.is_heavy || self.is_large || K::may_be_slow(resource);
                let Some(granted) =
                    self.permit(waiter.take(), Need { is_urgent: self.changes > 1, is_heavy }, cx)
                else {
                    return;
                };
                match self.pass(resource, observed, &mut status, inputs, permit.insert(granted), cx).await {
                    Ok(verdict) => verdict,
                    Err(TooLarge) => return cx.waker().wake(),
                }
            };
            self.is_due = false;
            let Some(verdict) = verdict else { return };
            verdict.show(cx);
            status.conclude(&verdict, resource.meta());
            let ended = self.unreported.as_ref().map_or_else(Instant::now, |last| last.ended);
            self.unreported = Some(Box::new(Unreported {
                uid: resource.uid(),
                revision: revision(resource.meta()),
                status: status.clone(),
                ended,
            }));
        }
        let patience = self.kind.describe(resource, observed, &mut status);
        if resource.status() == Some(&status) || status.ready().is_none() {
            self.unreported = None;
            // What could not be written has ceased to differ.
            if self.reporting.is_failing() {
                self.reporting.succeeded(cx);
                status.show(cx);
            }
            return;
        }
        if let Some(left) =
            self.unreported.as_ref().and_then(|last| patience.checked_sub(last.ended.elapsed()))
        {
            return cx.wake_after("status", left);
        }
        if !self.reporting.is_waiting()
            && let Some(_permit) = permit.or_else(|| self.permit(waiter, routine, cx))
        {
            self.report(resource, &status, inputs, cx).await;
        }
    }

    /// `None` if the actor has to wait. It is woken when it has one.
    fn permit(&mut self, waiter: Option<Waiter>, need: Need, cx: &Context) -> Option<Permit> {
        match self.permits.take(waiter, need, &self.key.namespace, cx) {
            Ok(permit) => Some(permit),
            Err(waiter) => {
                self.waiter = Some(waiter);
                cx.report().healthy("Queued");
                None
            }
        }
    }

    async fn pass(
        &mut self,
        resource: &K::Resource,
        observed: &K::Observed,
        status: &mut StatusOf<K>,
        inputs: &mut Inputs,
        permit: &mut Permit,
        cx: &mut Context,
    ) -> Result<Option<Verdict>, TooLarge> {
        let (is_early, is_heavy) = (self.work.is_waiting(), permit.is_heavy);
        let (permits, namespace) = (&*self.permits, &self.key.namespace);
        let mut pass = Pass {
            cx,
            inputs,
            is_early,
            wants_retry: false,
            keeps_status: false,
            permit,
            permits,
            namespace,
        };
        let (result, is_large) =
            heavy::run(is_heavy, Box::pin(self.kind.apply(resource, observed, status, &mut pass))).await;
        self.is_large = is_large;
        let (result, Pass { wants_retry, keeps_status, .. }) = (result.ok_or(TooLarge)?, pass);
        if !(wants_retry || result.as_ref().is_err_and(|failure| failure.transient)) {
            self.work.succeeded(cx);
        } else if !is_early {
            self.work.failed(cx);
        }
        self.paused_until = (!K::PAUSE.is_zero()).then(|| Instant::now() + K::PAUSE);
        // A pass can learn of inputs that `observe` has yet to subscribe to.
        cx.waker().wake();
        let verdict = (!keeps_status).then(|| result.unwrap_or_else(|failure| failure.problem.into()));
        Ok(verdict
            .inspect(|verdict| metrics::record_sync(&K::Resource::kind(&()), verdict.reason, cx.busy_for())))
    }

    async fn report(
        &mut self,
        resource: &K::Resource,
        status: &StatusOf<K>,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) {
        if let Err(wait) = self.overwrites.admit(resource.status()) {
            return cx.wake_after("status", wait);
        }
        let cache = K::cache(&self.cluster);
        let written = status::publish(&self.cluster, cache, resource, status).await;
        if let Ok(revision) = &written {
            self.overwrites.note(status);
            inputs.accept(cache, &self.key, revision.as_deref());
            status.show(cx);
            // After an etcd restore the cache does not take the reply in, until its watch has listed again.
            let cached = cache.get(&self.key).and_then(|cached| cached.resource_version());
            self.unreported.take_if(|_| cached != resource.resource_version());
        }
        self.note_request(written.map(drop), cx);
    }

    /// For a request that has no status to fail into.
    fn note_request(&mut self, result: Result<(), ApiError>, cx: &mut Context) {
        match result {
            Ok(()) => self.reporting.succeeded(cx),
            Err(error) => {
                cx.report().troubled(reasons::API_ERROR, error.to_string());
                self.reporting.failed(cx);
            }
        }
    }
}

fn has(resource: &impl ResourceExt, finalizer: &str) -> bool {
    resource.finalizers().iter().any(|name| name == finalizer)
}

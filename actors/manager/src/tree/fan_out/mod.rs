//! The actor of one ClusterHSMSecret. It only keeps HSMSecrets, so their own access check applies.

mod plan;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use hsm_crds::{ClusterHSMSecret, ClusterHSMSecretStatus, HSMSecret, NamespaceFailure, reasons};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use tokio::time::Instant;

use self::plan::{Selection, Step};
use crate::kube::Key;
use crate::kube::{ApiError, request};
use crate::shared::Cluster;
use crate::shared::retry::NoteOutcome;
use crate::shared::{
    driver::publish,
    problem::{Problem, Verdict},
    rate::Limiter,
    retry::Retries,
};
use hsm_supervisor::Subscription;

const REQUESTS_IN_FLIGHT: usize = 8;
const LISTED_FAILURES: usize = 100;
/// Each child's progress wakes this actor. Without a pause a thousand would mean a thousand passes and writes.
const PAUSE: Duration = Duration::from_millis(500);

pub fn child(name: &str, key: Key, cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    Child::new(name, move || FanOut {
        cluster: cluster.clone(),
        key: key.clone(),
        inputs: Vec::new(),
        children: BTreeMap::new(),
        paused_until: Instant::now(),
        retries: Retries::default(),
    })
}

struct FanOut {
    cluster: Cluster,
    key: Key,
    inputs: Vec<Subscription>,
    /// By namespace.
    children: BTreeMap<Arc<str>, Kept>,
    paused_until: Instant,
    retries: Retries,
}

struct Kept {
    _subscription: Subscription,
    /// The parent's generation at the last write. Writing again for the same one is a repair.
    written_for: Option<i64>,
    repairs: Limiter,
    failure: Option<NamespaceFailure>,
}

impl Worker for FanOut {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let caches = &self.cluster.caches;
        self.inputs = vec![
            caches.fan_outs.subscribe(self.key.clone(), cx.waker()),
            caches.namespaces.subscribe_all(cx.waker()),
        ];
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if let Some(left) = self.paused_until.checked_duration_since(Instant::now()) {
            cx.wake_after("pause", left);
            return Ok(());
        }
        let cluster = self.cluster.clone();
        let parent = cluster
            .caches
            .fan_outs
            .get(&self.key)
            .filter(|parent| parent.metadata.deletion_timestamp.is_none());
        let Some(parent) = parent else { return Ok(()) };
        let mut status = parent.status.clone().unwrap_or_default();
        let verdict = match Selection::of(&parent.spec) {
            Ok(selection) => self.spread(&parent, &selection, &mut status, cx).await,
            Err(problem) => problem.into(),
        };
        verdict.conclude("ClusterHSMSecret", cx);
        verdict.set_in(&mut status.conditions, parent.metadata.generation);
        self.retries.status.note(publish(&cluster, &cluster.caches.fan_outs, &parent, &status).await, cx);
        self.paused_until = Instant::now() + PAUSE;
        Ok(())
    }
}

impl FanOut {
    async fn spread(
        &mut self,
        parent: &ClusterHSMSecret,
        selection: &Selection<'_>,
        status: &mut ClusterHSMSecretStatus,
        cx: &mut Context,
    ) -> Verdict {
        let cluster = self.cluster.clone();
        let (mut earlier, mut writes, mut failures) =
            (std::mem::take(&mut self.children), Vec::new(), Vec::new());
        let (mut matched, mut ready, mut contested) = (0, 0, false);
        for (Key { name: namespace, .. }, object) in cluster.caches.namespaces.list() {
            let (key, matches) = (
                Key { namespace: namespace.clone(), name: self.key.name.clone() },
                selection.matches(&object.metadata),
            );
            if !matches && cluster.caches.hsm_secrets.get(&key).is_none() {
                continue;
            }
            let mut kept = earlier.remove(&namespace).unwrap_or_else(|| Kept {
                _subscription: cluster.caches.hsm_secrets.subscribe(key.clone(), cx.waker()),
                written_for: None,
                repairs: Limiter::default(),
                failure: None,
            });
            let child = cluster.caches.hsm_secrets.get(&key);
            let failure = kept.failure.take();
            matched += i64::from(matches);
            match plan::step(parent, &namespace, matches, child.as_deref()) {
                Step::Ignore | Step::Pending => {}
                Step::Ready => ready += 1,
                Step::Failing(failure) => failures.push(failure),
                _ if failure.is_some() && self.retries.work.is_waiting() => kept.failure = failure,
                _ if kept.written_for == parent.metadata.generation && !kept.repairs.allows_repair() => {
                    let message =
                        "something else keeps changing the HSMSecret, so repairs are slowed down".to_owned();
                    let (namespace, reason) = (namespace.to_string(), reasons::NAME_TAKEN.to_owned());
                    (kept.failure, contested) = (Some(NamespaceFailure { namespace, reason, message }), true);
                }
                step => writes.push(carry_out(cluster.clone(), key, step, child)),
            }
            self.children.insert(namespace, kept);
        }
        let results: Vec<_> = stream::iter(writes).buffer_unordered(REQUESTS_IN_FLIGHT).collect().await;
        if contested || results.iter().any(|(_, result)| result.is_err()) {
            self.retries.work.failed(cx);
        }
        for (namespace, result) in results {
            let Some(kept) = self.children.get_mut(&namespace) else { continue };
            match result {
                Ok(()) => kept.written_for = parent.metadata.generation,
                Err(error) => {
                    let (namespace, reason) = (namespace.to_string(), reasons::API_ERROR.to_owned());
                    kept.failure = Some(NamespaceFailure { namespace, reason, message: error.to_string() });
                }
            }
        }
        let unwritten: Vec<_> = self.children.values().filter_map(|kept| kept.failure.clone()).collect();
        if unwritten.is_empty() {
            self.retries.work.succeeded(cx);
        }
        failures.extend(unwritten);
        summarize(status, matched, ready, failures)
    }
}

fn summarize(
    status: &mut ClusterHSMSecretStatus,
    matched: i64,
    ready: i64,
    mut failures: Vec<NamespaceFailure>,
) -> Verdict {
    let failing = failures.len();
    failures.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    failures.truncate(LISTED_FAILURES);
    (status.matched_namespaces, status.ready_namespaces, status.failures) = (matched, ready, failures);
    if failing > 0 {
        Problem::new(
            reasons::NAMESPACES_FAILING,
            format!("{failing} of {matched} namespaces fail; status.failures says why"),
        )
        .into()
    } else if ready < matched {
        Problem::new(reasons::PENDING, "some HSMSecrets have not synced yet").into()
    } else {
        Verdict::ready(reasons::IN_SYNC, if matched == 0 { "no namespace matches" } else { "" })
    }
}

async fn carry_out(
    cluster: Cluster,
    key: Key,
    step: Step,
    standing: Option<Arc<HSMSecret>>,
) -> (Arc<str>, Result<(), ApiError>) {
    let api = Api::<HSMSecret>::namespaced(cluster.client.clone(), &key.namespace);
    let post = crate::kube::post();
    let record = |written| cluster.caches.hsm_secrets.record(written);
    let result = match (step, standing) {
        (Step::Write(child), None) => request(api.create(&post, &child)).await.map(record),
        (Step::Write(child), Some(_)) => request(api.replace(&key.name, &post, &child)).await.map(record),
        (Step::Delete, Some(child)) => {
            let (uid, resource_version) =
                (child.metadata.uid.clone(), child.metadata.resource_version.clone());
            let parameters = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            request(api.delete(&key.name, &parameters)).await.map(drop)
        }
        _ => Ok(()),
    };
    // After a lost race, the watch is about to bring news.
    (
        key.namespace,
        result.or_else(|error| if error.is_conflict() || error.is_not_found() { Ok(()) } else { Err(error) }),
    )
}

//! The actor of one ClusterHSMSecret.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use hsm_crds::{ClusterHSMSecret, ClusterHSMSecretStatus, HSMSecret, NamespaceFailure, reasons};
use hsm_supervisor::Context;
use kube::ResourceExt;

use super::plan::{self, Selection, Step};
use crate::kube::{ApiError, Cache, Key, delete, put};
use crate::shared::Cluster;
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::shared::rate::Limiter;

const REQUESTS_IN_FLIGHT: usize = 8;

pub struct FanOut {
    cluster: Cluster,
    /// By namespace.
    writes: BTreeMap<Arc<str>, Writes>,
}

/// How writing one namespace's HSMSecret has gone.
#[derive(Default)]
struct Writes {
    /// The parent's generation at the last one. Writing again for the same one is a repair.
    generation: Option<i64>,
    repairs: Limiter,
    failure: Option<(&'static str, String)>,
}

/// A namespace that is chosen, or has an HSMSecret of the parent's name.
pub struct Place {
    namespace: Arc<str>,
    is_chosen: bool,
    /// Otherwise the child may exist, although the cache lacks it.
    is_listed: bool,
    child: Option<Arc<HSMSecret>>,
}

impl FanOut {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), writes: BTreeMap::new() }
    }
}

impl Kind for FanOut {
    type Resource = ClusterHSMSecret;
    type Observed = Result<Vec<Place>, Problem>;

    /// Each child's progress is a change. Without a pause a thousand would mean a thousand passes and writes.
    const PAUSE: Duration = Duration::from_millis(500);

    fn cache(cluster: &Cluster) -> &Cache<ClusterHSMSecret> {
        &cluster.caches.fan_outs
    }

    fn observe(
        &mut self,
        parent: &ClusterHSMSecret,
        inputs: &mut Inputs,
        _: &mut Context,
    ) -> Result<Self::Observed, &'static str> {
        let (caches, name) = (&self.cluster.caches, parent.name_any());
        inputs.watch_all(&caches.namespaces);
        Ok(Selection::of(&parent.spec).map(|selection| {
            let mut places = Vec::new();
            for (Key { name: namespace, .. }, object) in caches.namespaces.list() {
                let (key, is_chosen) = (Key::new(&namespace, &name), selection.matches(&object.metadata));
                if is_chosen || caches.hsm_secrets.get(&key).is_some() {
                    let child = inputs.get(&caches.hsm_secrets, &key);
                    let is_listed = caches.hsm_secrets.is_listed_in(&namespace);
                    inputs.note((&namespace, is_chosen, is_listed));
                    places.push(Place { namespace, is_chosen, is_listed, child });
                }
            }
            places
        }))
    }

    async fn apply(
        &mut self,
        parent: &ClusterHSMSecret,
        places: &Self::Observed,
        status: &mut ClusterHSMSecretStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        let (places, generation) = (places.as_ref().map_err(Problem::clone)?, parent.metadata.generation);
        let mut earlier = std::mem::take(&mut self.writes);
        let (mut ready, mut failures, mut requests) = (0, Vec::new(), Vec::new());
        for Place { namespace, is_chosen, is_listed, child } in places {
            let mut writes = earlier.remove(namespace).unwrap_or_default();
            let failure = writes.failure.take();
            match plan::step(parent, namespace, *is_chosen, child.as_deref()) {
                _ if !is_listed => failures.push(NamespaceFailure {
                    namespace: namespace.to_string(),
                    reason: reasons::NAMESPACE_UNAVAILABLE.into(),
                    message: "the namespace is suspended; its Events say why".into(),
                }),
                Step::Ignore | Step::Pending => {}
                Step::Ready => ready += 1,
                Step::Failing(failure) => failures.push(failure),
                _ if failure.is_some() && pass.is_early => writes.failure = failure,
                _ if writes.generation == generation && !writes.repairs.allows_repair() => {
                    let message = "something else keeps changing the HSMSecret, so repairs are slowed down";
                    writes.failure = Some((reasons::NAME_TAKEN, message.into()));
                }
                step => {
                    requests.push(carry_out(self.cluster.clone(), namespace.clone(), step, child.clone()))
                }
            }
            self.writes.insert(namespace.clone(), writes);
        }
        let results: Vec<_> = stream::iter(requests).buffer_unordered(REQUESTS_IN_FLIGHT).collect().await;
        for (namespace, result) in results {
            let writes = self.writes.entry(namespace).or_default();
            match result {
                // After a lost race, the watch is about to bring news.
                Err(error) if !error.is_conflict() && !error.is_not_found() => {
                    writes.failure = Some((reasons::API_ERROR, error.to_string()));
                }
                _ => writes.generation = generation,
            }
        }
        for (namespace, writes) in &self.writes {
            let Some((reason, message)) = writes.failure.clone() else { continue };
            failures.push(NamespaceFailure {
                namespace: namespace.to_string(),
                reason: reason.into(),
                message,
            });
            pass.wants_retry = true;
        }
        let matched = places.iter().map(|place| i64::from(place.is_chosen)).sum();
        Ok(plan::summarize(status, matched, ready, failures))
    }
}

async fn carry_out(
    cluster: Cluster,
    namespace: Arc<str>,
    step: Step,
    existing: Option<Arc<HSMSecret>>,
) -> (Arc<str>, Result<(), ApiError>) {
    let result = match (step, existing) {
        (Step::Write(child), _) => put(&cluster.client, &cluster.caches.hsm_secrets, &*child).await,
        (Step::Delete, Some(child)) => delete(&cluster.client, &*child).await,
        _ => Ok(()),
    };
    (namespace, result)
}

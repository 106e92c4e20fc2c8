//! Which nodes still hand out an immutable Secret that has been replaced.
//!
//! A kubelet stops watching a Secret once it finds it immutable, and keeps its copy for as long as any pod of the
//! node names it. New pods there get that copy too. Only a moment without such a pod clears it.

mod plan;
mod pods;

use hsm_crds::{HSMSecretStatus, reasons};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;

pub use self::plan::suspicion;
use self::plan::{ANY, Suspicion, Users};
use self::pods::Census;
use crate::kube::{ApiError, Key, Source};
use crate::shared::problem::Problem;

const MOST_NODES_NAMED: usize = 5;

/// Follows the pods that name the Secret, while status has stale nodes.
#[derive(Default)]
pub struct StaleNodes {
    /// The last list of them, and its revision.
    last: Option<(Users, String)>,
}

impl StaleNodes {
    /// Brings `status.staleNodes` up to date. After an error it names no fewer than before.
    pub async fn check(
        &mut self,
        client: &Client,
        secret: &Key,
        suspicion: Option<Suspicion>,
        status: &mut HSMSecretStatus,
    ) -> Result<(), ApiError> {
        if suspicion == Some(Suspicion::Replaced) {
            (status.stale_nodes, self.last) = (vec![ANY.into()], None);
        }
        let mut pods = Source::of::<Pod>(client, &secret.namespace);
        let mut census = Census::new(&secret.name, Users::new());
        let revision = pods.list(&mut census).await?;
        if suspicion == Some(Suspicion::MayHaveExisted) {
            status
                .stale_nodes
                .extend(census.users.values().filter(|user| user.has_read_it).map(|user| user.node.clone()));
        }
        status.stale_nodes = plan::still_in_use(&status.stale_nodes, &census.users);
        // Where all the pods are new, only the order of events says whether they overlapped with the old ones.
        if let Some((earlier, mut since)) = self.last.take()
            && plan::has_new_faces(&status.stale_nodes, &earlier, &census.users)
        {
            let mut replay = Census::new(&secret.name, earlier);
            pods.watch_seconds = 1;
            // If the events are gone, the nodes stay stale.
            let _ = pods.watch(&mut since, &mut replay).await;
            status.stale_nodes.retain(|node| !replay.vacated.contains(node));
        }
        self.last = (!status.stale_nodes.is_empty()).then_some((census.users, revision));
        Ok(())
    }
}

/// What status says while it has stale nodes, or cannot tell.
pub fn problem(secret: &str, nodes: &[String], error: Option<ApiError>) -> Option<Problem> {
    if let Some(error) = error {
        let message = format!(
            "Secret {secret} is written, but its pods must be listed to tell whether a kubelet keeps an earlier immutable one: {error}"
        );
        return Some(Problem::new(reasons::API_ERROR, message));
    }
    let mut named = nodes.iter().take(MOST_NODES_NAMED).cloned().collect::<Vec<_>>().join(", ");
    if nodes.len() > MOST_NODES_NAMED {
        named += " and others";
    }
    let message = format!(
        "the immutable Secret {secret} was replaced, but on node {named} even new pods get the old one, until no pod there \
         uses it; scale its workloads to zero until their pods are gone, or choose another secretName"
    );
    (!nodes.is_empty()).then(|| Problem::new(reasons::STALE_ON_NODES, message))
}

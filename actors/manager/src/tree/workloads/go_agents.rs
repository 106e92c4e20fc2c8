//! The Go operator's agents. The token of each is admitted for having had one, and the agent is then removed.

use std::collections::BTreeSet;

use hsm_crds::names::labels;
use hsm_store::Serial;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::{Workloads, label_value, observed, write};
use crate::{kube::ApiError, shared::Cluster};

/// One of ours that was edited past recognition counts as well.
pub fn is_go_agent(deployment: &Deployment, device: &str) -> bool {
    observed::is_agent(deployment)
        && observed::placement(deployment).is_none()
        && deployment.labels().get(labels::DEVICE) == Some(&label_value(device))
}

fn serial(agent: &Deployment) -> Option<Serial> {
    let label = agent.labels().get(labels::SERIAL_NUMBER)?;
    (!label.is_empty()).then(|| label.as_str().into())
}

pub fn serials(workloads: &Workloads, device: &str) -> BTreeSet<Serial> {
    let agents = workloads.deployments.matching(|deployment| is_go_agent(deployment, device));
    agents.iter().filter_map(|(_, agent)| serial(agent)).collect()
}

/// An agent stays until its token's admission is saved: until then it is the only proof that the token was trusted.
pub async fn retire(
    cluster: &Cluster,
    workloads: &Workloads,
    device: &str,
    saved_members: &BTreeSet<Serial>,
) -> Result<(), ApiError> {
    for (_, agent) in workloads.deployments.matching(|deployment| is_go_agent(deployment, device)) {
        if serial(&agent).is_none_or(|serial| saved_members.contains(&serial)) {
            write::delete::<Deployment>(cluster, &agent.name_any(), agent.uid()).await?;
        }
    }
    Ok(())
}

//! Lists the resources of every kind that the user may see, and checks those besides HSMSecrets.

use hsm_crds::{
    ClusterGenerator, ClusterHSMSecret, HSMPushSecret, HSMSecret, SecretReplica, SecretService, conditions,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
};

use super::chain::{self, Check, Link, Severity};
use crate::plugin::{
    cluster::Cluster,
    error::{Error, Result},
    options::Options,
    output::counted,
};

const MOST_NAMED: usize = 10;

/// In the namespace of `--for`; else in all, or for a user who may not, in the context's.
pub async fn checks(options: &Options, cluster: &Cluster) -> Result<Vec<Check>> {
    let list = async |namespace: Option<&str>| {
        let found = cluster.api::<HSMSecret>(namespace).list(&Default::default()).await;
        found.map(|list| list.items).map_err(Error::kubernetes("list HSMSecrets"))
    };
    let (mut namespace, mut checks) = (options.tenant.as_deref(), Vec::new());
    let mut secrets = list(namespace).await;
    if namespace.is_none() && secrets.as_ref().is_err_and(Error::is_forbidden) {
        let own = &cluster.connection.config.default_namespace;
        (namespace, secrets) = (Some(own.as_str()), list(Some(own)).await);
        checks.push(Check::skipped(
            Link::Access,
            format!("other namespaces than {own}; --for NAMESPACE names yours"),
        ));
    }
    match secrets {
        Ok(all) => checks.extend(chain::of_hsm_secrets(&all)),
        // Saying nothing is wrong would be a guess.
        Err(error) if error.is_forbidden() => checks.push(Check::failing(Link::Access, error)),
        Err(error) => return Err(error),
    }
    let namespaced = [
        ApiResource::erase::<HSMPushSecret>(&()),
        ApiResource::erase::<SecretReplica>(&()),
        ApiResource::erase::<SecretService>(&()),
    ];
    let cluster_wide =
        [ApiResource::erase::<ClusterHSMSecret>(&()), ApiResource::erase::<ClusterGenerator>(&())];
    for kind in namespaced.into_iter().chain(cluster_wide.into_iter().filter(|_| namespace.is_none())) {
        let api = match namespace {
            Some(namespace) => {
                Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, &kind)
            }
            None => Api::all_with(cluster.client.clone(), &kind),
        };
        match api.list(&Default::default()).await.map_err(Error::kubernetes(format!("list {}s", kind.kind))) {
            Ok(all) => checks.extend(of_kind(&kind.kind, &all.items)),
            Err(error) if error.is_forbidden() => checks
                .push(Check::skipped(Link::Resources, format!("{}s, which you may not list", kind.kind))),
            // Its CRD is not installed, so there are none.
            Err(Error::Kubernetes { status: Some(404), .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(checks)
}

fn of_kind(kind: &str, all: &[DynamicObject]) -> Vec<Check> {
    let mut problems = all.iter().filter_map(|resource| problem(kind, resource));
    let mut checks = Vec::from_iter(
        problems.by_ref().take(MOST_NAMED).map(|finding| Check::failing(Link::Resources, finding)),
    );
    match problems.count() {
        0 if checks.is_empty() && !all.is_empty() => {
            checks.push(Check::new(
                Link::Resources,
                Severity::Ok,
                format!("{} ready", counted(all.len(), kind)),
            ));
        }
        0 => {}
        more => checks.push(Check::failing(
            Link::Resources,
            format!("and {more} more; see `kubectl get {}s -A`", kind.to_lowercase()),
        )),
    }
    checks
}

fn problem(kind: &str, resource: &DynamicObject) -> Option<String> {
    let name =
        resource.namespace().map(|namespace| namespace + "/").unwrap_or_default() + &resource.name_any();
    let all: Vec<_> =
        serde_json::from_value(resource.data["status"]["conditions"].clone()).unwrap_or_default();
    match conditions::readiness(&all)
        .filter(|ready| ready.observed_generation == resource.metadata.generation)
    {
        Some(ready) => {
            (ready.status != "True").then(|| format!("{kind} {name} is {}: {}", ready.reason, ready.message))
        }
        None => Some(format!(
            "no operator has handled {kind} {name}; check its parentRef, or ask an administrator whether the operator serves it"
        )),
    }
}

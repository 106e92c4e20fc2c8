//! The Secrets and workloads that a change of a secret reaches.

use std::{collections::BTreeMap, sync::Arc};

use axum::extract::State;
use hsm_crds::{HSMSecret, HSMSecretStatus, SecretReplica, conditions};
use hsm_rest::{Reach, ReachedSecret, Success};

use super::{AllowedPath, InUrl};
use crate::{
    kube::Key,
    tree::api::{
        Api, DeviceQuery,
        auth::Right,
        error::{Result, ok},
    },
};

/// Anyone can name a source. Without its grant, a replica gets nothing and is not the caller's to see.
fn is_copying_here(replica: &SecretReplica) -> bool {
    let ready = replica.status.as_ref().and_then(|status| conditions::readiness(&status.conditions));
    replica.spec.source.kubeconfig_secret_ref.is_none() && ready.is_some_and(|ready| ready.status == "True")
}

/// The Secrets that are made from a path, their replicas in this cluster, and the workloads that restart for them
#[utoipa::path(get, path = "/api/v1/hsm/reach/{path}", params(InUrl, DeviceQuery), responses((status = 200, body = Success<Reach>)))]
pub async fn reach(State(api): State<Arc<Api>>, allowed: AllowedPath) -> Result {
    let (cluster, path) = (&allowed.pool.cluster, allowed.path.as_str());
    let reads = |status: &HSMSecretStatus| {
        status.device.as_deref() == Some(&allowed.pool.name)
            && (status.path.as_deref() == Some(path) || status.source_versions.contains_key(path))
    };
    let mut reached = BTreeMap::new();
    for (key, it) in
        cluster.caches.hsm_secrets.matching(|it: &HSMSecret| it.status.as_ref().is_some_and(reads))
    {
        let through = format!("HSMSecret {}", key.name);
        reached.insert(Key::new(&key.namespace, it.target_name()), (through, it.spec.follows_changes()));
    }
    // A replica can be the source of another.
    let mut replicas = cluster.caches.replicas.matching(is_copying_here);
    loop {
        let before = replicas.len();
        replicas.retain(|(key, it)| {
            let source = Key::new(&it.spec.source.namespace, &it.spec.source.name);
            let Some(&(_, follows)) = reached.get(&source) else { return true };
            let through = format!("SecretReplica {}", key.name);
            reached.entry(Key::new(&key.namespace, it.target_name())).or_insert((through, follows));
            false
        });
        if replicas.len() == before {
            break;
        }
    }
    let namespaces = reached.keys().map(|key| key.namespace.to_string()).collect();
    let open = api
        .guard
        .reviewer
        .granted_in(&allowed.caller, namespaces, |it| Right::values("list", it, ""))
        .await?;
    let secrets = reached.into_iter().map(|(key, (through, follows))| ReachedSecret {
        name: key.to_string(),
        through,
        follows,
        workloads: open.contains(&*key.namespace).then(|| cluster.restarted_by(&key)).flatten(),
    });
    ok("Reach", Reach { secrets: secrets.collect() })
}

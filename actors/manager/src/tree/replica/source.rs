//! Finds out what a SecretReplica's source holds, on a hub or in this cluster.

use std::sync::Arc;

use hsm_crds::names::annotations;
use hsm_crds::{KubeconfigRef, ReplicaSource, reasons};
use hsm_supervisor::Context;
use kube::Client;
use kube::core::ObjectMeta;

use super::hub::{self, Hub};
use super::kubeconfig::{self, KubeconfigError};
use super::plan::Source;
use crate::kube::Key;
use crate::shared::driver::Inputs;
use crate::shared::{Cluster, access};
use crate::shared::{
    driver::fingerprint,
    problem::{Failure, Problem},
};

/// The Secret of this cluster that decides where the data comes from: the kubeconfig, or the source itself.
pub fn local_input(namespace: &str, source: &ReplicaSource) -> Key {
    match &source.kubeconfig_secret_ref {
        Some(reference) => Key::new(namespace, &reference.name),
        None => Key::new(&source.namespace, &source.name),
    }
}

#[derive(Default)]
pub struct Reader {
    /// For this fingerprint of the spec's source and its kubeconfig.
    opened: Option<(u64, Result<Hub, Problem>)>,
}

impl Reader {
    pub fn observe(&self, inputs: &mut Inputs) {
        if let Some((_, Ok(hub))) = &self.opened {
            match hub.source() {
                Source::Present(content) => inputs.note((&content.meta.uid, &content.meta.resource_version)),
                Source::Failing(problem) => inputs.note(problem),
                other => inputs.note(std::mem::discriminant(&other)),
            }
        }
    }

    pub fn close(&mut self, cx: &mut Context) {
        self.opened = None;
        cx.remove(hub::CHILD);
    }

    /// A source in this cluster is read each time: kept, it would cost its size for each of its replicas.
    pub async fn read(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        source: &ReplicaSource,
        cx: &mut Context,
    ) -> Result<Source, Failure> {
        let input = local_input(namespace, source);
        let Some(reference) = &source.kubeconfig_secret_ref else {
            self.close(cx);
            return read_local(cluster, namespace, &input).await;
        };
        let inputs = fingerprint((format!("{source:?}"), cluster.secret_revision(&input)));
        let opened = match self.opened.take().filter(|(opened_for, _)| *opened_for == inputs) {
            Some((_, opened)) => opened,
            None => {
                self.close(cx);
                match connect(cluster, &input, source, reference, cx).await {
                    Err(failure) if failure.transient => return Err(failure),
                    other => other.map_err(|failure| failure.problem),
                }
            }
        };
        match &self.opened.insert((inputs, opened)).1 {
            Ok(hub) => Ok(hub.source()),
            Err(problem) => Err(problem.clone().into()),
        }
    }
}

async fn connect(
    cluster: &Cluster,
    secret: &Key,
    source: &ReplicaSource,
    reference: &KubeconfigRef,
    cx: &mut Context,
) -> Result<Hub, Failure> {
    let field = "source.kubeconfigSecretRef.namespace";
    access::check_reference(&secret.namespace, reference.namespace.as_deref(), field)
        .map_err(Problem::from)?;
    let key = reference.data_key();
    let invalid = |reason, why: &dyn std::fmt::Display| {
        Problem::new(reason, format!("the kubeconfig at key {key} of Secret {}: {why}", secret.name))
    };
    let found = cluster.read_secret(secret).await?.and_then(|mut secret| secret.data.remove(key));
    let found = found.ok_or_else(|| invalid(reasons::INVALID_KUBECONFIG, &"it does not exist"))?;
    let config = kubeconfig::settings(found.expose(), &cluster.settings.capabilities.allowed_hubs).map_err(
        |error| {
            invalid(
                if error == KubeconfigError::ServerNotAllowed {
                    reasons::HUB_NOT_ALLOWED
                } else {
                    reasons::INVALID_KUBECONFIG
                },
                &error,
            )
        },
    )?;
    let client = Client::try_from(config)
        .map_err(|_| invalid(reasons::INVALID_KUBECONFIG, &"its token, certificate or key is malformed"))?;
    Ok(Hub::watch(&client, source, (cluster.ledger.clone(), secret.namespace.clone()), cx).await)
}

async fn read_local(cluster: &Cluster, namespace: &str, secret: &Key) -> Result<Source, Failure> {
    if !cluster.settings.watches(&secret.namespace) {
        let message =
            format!("namespace {} is not among the operator's --watch-namespaces", secret.namespace);
        return Err(Problem::new(reasons::ACCESS_DENIED, message).into());
    }
    if !cluster.caches.secrets.is_listed_in(&secret.namespace) {
        let message = format!(
            "namespace {} is suspended or cannot be listed, so the copy stays as it is; see `kubectl hsm doctor`",
            secret.namespace
        );
        return Err(Problem::new(reasons::NAMESPACE_UNAVAILABLE, message).into());
    }
    let grants = |meta: &ObjectMeta| {
        let list = meta.annotations.as_ref().and_then(|all| all.get(annotations::REPLICATE_TO));
        list.is_some_and(|list| list.split(',').any(|name| name.trim() == namespace))
    };
    // Neither a missing Secret nor a withheld one takes a request, whose time would tell them apart.
    match cluster.caches.secrets.get(secret) {
        Some(cached) if grants(&cached.metadata) => {}
        Some(cached) => return Ok(Source::Withheld(cached.metadata.uid.clone())),
        None => return Ok(Source::Gone),
    }
    Ok(match cluster.read_secret(secret).await? {
        Some(found) if grants(&found.meta) => Source::Present(Arc::new(found)),
        Some(found) => Source::Withheld(found.meta.uid),
        None => Source::Gone,
    })
}

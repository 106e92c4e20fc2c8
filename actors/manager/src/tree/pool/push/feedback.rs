//! Finds a push whose source is fed by its own destination.
//!
//! Such a push would put back a value that its Secret has not yet been updated from, or feed a template its own
//! output, without end. The token is the truth, so the pull wins.

use std::collections::BTreeSet;

use hsm_crds::SecretReplica;
use hsm_proto::SecretPath;
use kube::Resource;
use kube::core::ObjectMeta;

use super::source_key;
use crate::kube::Key;
use crate::shared::Cluster;
use crate::shared::secret_writer::writers_of;

/// An HSMDevice's name, and a path on it.
pub type Place<'a> = (&'a str, &'a SecretPath);

/// Follows pulls, pushes and local replicas back from `source`, looking for `destination`.
pub fn closes_loop(cluster: &Cluster, source: &ObjectMeta, destination: Place) -> bool {
    let (mut pending, mut seen) = (vec![source.clone()], BTreeSet::new());
    while let Some(meta) = pending.pop() {
        let secret =
            Key::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default());
        let mut feeders = Vec::new();
        for (holder, origin) in writers_of(&meta).filter(|(holder, _)| cluster.is_writing(holder, &secret)) {
            for (origin, (path, _)) in
                origin.iter().flat_map(|origin| origin.versions().map(move |entry| (origin, entry)))
            {
                if (origin.device.as_str(), path) == destination {
                    return true;
                }
                let pushes = cluster.caches.pushes.list().into_iter().filter(|(_, push)| {
                    push.destination_path() == path.as_str()
                        && push.spec.device().is_none_or(|device| device == origin.device)
                });
                feeders.extend(pushes.filter_map(|(_, push)| source_key(&push)));
            }
            let replica = cluster.caches.replicas.get(&Key::new(&secret.namespace, &holder.name));
            let local = replica.filter(|it| {
                holder.kind == SecretReplica::kind(&()) && it.spec.source.kubeconfig_secret_ref.is_none()
            });
            feeders.extend(
                local.map(|replica| Key::new(&replica.spec.source.namespace, &replica.spec.source.name)),
            );
        }
        let unseen = feeders.into_iter().filter(|feeder| seen.insert(feeder.clone()));
        pending
            .extend(unseen.filter_map(|feeder| Some(cluster.caches.secrets.get(&feeder)?.metadata.clone())));
    }
    false
}

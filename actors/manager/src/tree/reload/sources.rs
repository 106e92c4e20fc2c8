//! Digests of the Secrets and ConfigMaps that one namespace's workloads follow.

use std::{collections::BTreeMap, sync::Arc};

use hsm_proto::Value;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::plan::{Digests, Source};
use super::workload::Workload;
use crate::kube::{ApiError, Charge, Footprint, Key, request};
use crate::shared::Cluster;
use crate::shared::pod_uses::{Kind, Use};
use crate::shared::secret_writer::{Data, writers_of};
use crate::tree::watch::config_maps::ConfigMaps;

/// Before the other namespaces are looked at again.
const READS_PER_TURN: usize = 50;

const DIGEST_BYTES: usize = 32;

struct Read {
    /// Changes whenever the object may have.
    revision: String,
    /// `None` if it does not exist.
    digests: Option<Digests>,
    /// This instance writes it.
    is_ours: bool,
    _charge: Charge,
}

#[derive(Default)]
pub struct Sources(BTreeMap<(Kind, String), Read>);

impl Sources {
    /// Reads what has changed. Says whether it got through that within its turn.
    pub async fn refresh(
        &mut self,
        cluster: &Cluster,
        config_maps: &ConfigMaps,
        namespace: &str,
        workloads: &[Arc<Workload>],
    ) -> Result<bool, ApiError> {
        let wanted = followed(cluster, config_maps, namespace, workloads);
        self.0.retain(|object, _| wanted.contains_key(object));
        let mut reads = 0;
        for ((kind, name), (mut revision, is_ours)) in wanted {
            let key = Key::new(namespace, &name);
            if self
                .0
                .get(&(kind, name.clone()))
                .is_some_and(|read| read.revision == revision && read.is_ours == is_ours)
            {
                continue;
            }
            if reads == READS_PER_TURN {
                return Ok(false);
            }
            reads += 1;
            let data = match kind {
                Kind::Secret => cluster.read_secret(&key).await?.map(|secret| {
                    revision = secret.meta.resource_version.unwrap_or_default();
                    secret.data
                }),
                Kind::ConfigMap => read_config_map(cluster, &key).await?,
            };
            let keys = data.iter().flatten().map(|(key, _)| (key.len(), DIGEST_BYTES));
            let _charge = cluster.ledger.charge(&key.namespace, Footprint::of_entries(keys));
            self.0.insert(
                (kind, name),
                Read { revision, digests: data.as_ref().map(Digests::of), is_ours, _charge },
            );
        }
        Ok(true)
    }

    pub fn get(&self, cluster: &Cluster, namespace: &str, workload: &Workload, used: &Use) -> Source<'_> {
        let is_missing = || {
            used.kind == Kind::Secret
                && cluster.caches.secrets.get(&Key::new(namespace, &used.name)).is_none()
        };
        match self.0.get(&(used.kind, used.name.clone())) {
            Some(read) if read.is_ours || workload.follows_all => {
                read.digests.as_ref().map_or(Source::Missing, Source::Followed)
            }
            None if is_missing() => Source::Missing,
            _ => Source::Other,
        }
    }
}

/// Each one's revision, and whether this instance writes it.
fn followed(
    cluster: &Cluster,
    config_maps: &ConfigMaps,
    namespace: &str,
    workloads: &[Arc<Workload>],
) -> BTreeMap<(Kind, String), (String, bool)> {
    // Two instances must not both restart for one change. So each takes its own Secrets, and the default one the rest.
    let takes_the_rest = |workload: &Workload| workload.follows_all && cluster.settings.default_instance;
    let uses = || {
        workloads
            .iter()
            .flat_map(|workload| workload.uses.keys().map(|used| (used, takes_the_rest(workload))))
    };
    let names =
        uses().filter(|(used, takes)| used.kind == Kind::ConfigMap && *takes).map(|(used, _)| &*used.name);
    let marks = config_maps.follow(namespace, names).into_iter();
    let secrets = uses().filter(|(used, _)| used.kind == Kind::Secret).filter_map(|(used, takes)| {
        let key = Key::new(namespace, &used.name);
        let secret = cluster.caches.secrets.get(&key)?;
        let is_ours = cluster.own_writers(&secret.metadata).next().is_some();
        let is_of_no_instance =
            || !writers_of(&secret.metadata).any(|(writer, _)| cluster.is_writing(&writer, &key));
        let revision =
            secret.metadata.resource_version.clone().filter(|_| is_ours || (takes && is_of_no_instance()))?;
        Some(((Kind::Secret, used.name.clone()), (revision, is_ours)))
    });
    marks.map(|(name, mark)| ((Kind::ConfigMap, name), (mark.to_string(), false))).chain(secrets).collect()
}

async fn read_config_map(cluster: &Cluster, key: &Key) -> Result<Option<Data>, ApiError> {
    // A pod template may name anything, and the name goes into the request's path.
    if !crate::shared::secret_writer::is_name(&key.name) {
        return Ok(None);
    }
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &key.namespace);
    Ok(request(api.get_opt(&key.name)).await?.map(|found| {
        let text = found.data.into_iter().flatten().map(|(key, text)| (key, Value::new(text)));
        text.chain(found.binary_data.into_iter().flatten().map(|(key, bytes)| (key, Value::new(bytes.0))))
            .collect()
    }))
}

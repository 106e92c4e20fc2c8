//! Keeps the entries of one namespace's workloads, in a Secret of the operator's namespace.
//!
//! It is what makes a change during downtime count once. If it is lost, every workload starts from the present.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::names::{self, labels};
use hsm_proto::{RandomError, Value, random_bytes};
use kube::api::{Patch, PatchParams};
use ring::hmac;
use serde_json::json;

use super::plan::Entry;
use crate::kube::{ApiError, request};
use crate::shared::Cluster;

const KEY: &str = "key";
const ENTRIES: &str = "workloads";

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Random(#[from] RandomError),
}

pub struct ReloadState {
    name: String,
    key: Value,
    /// By the workload's UID.
    pub entries: BTreeMap<String, Entry>,
    saved: BTreeMap<String, Entry>,
}

/// What the names of this instance's state Secrets start with. The namespace follows.
pub fn prefix(cluster: &Cluster) -> String {
    let settings = &cluster.settings;
    // The default instance's name can be a pod's, which changes.
    let instance = if settings.default_instance { "" } else { &settings.instance };
    format!("hsm-reload-{}-", hsm_proto::naming::short_hash(instance, 6))
}

impl ReloadState {
    pub async fn load(cluster: &Cluster, namespace: &str) -> Result<Self, StateError> {
        let name = format!("{}{namespace}", prefix(cluster));
        let stored = cluster.read_secret(&cluster.home_key(&name)).await?.and_then(|mut secret| {
            let entries: BTreeMap<_, _> = serde_json::from_slice(secret.data.get(ENTRIES)?.expose()).ok()?;
            Some((secret.data.remove(KEY)?, entries))
        });
        let (key, entries) = match stored {
            Some(stored) => stored,
            None => (Value::new(random_bytes::<32>()?), BTreeMap::new()),
        };
        Ok(Self { name, key, saved: entries.clone(), entries })
    }

    pub fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.key.expose())
    }

    /// Writes only on change. Without entries, the Secret is removed.
    pub async fn save(&mut self, cluster: &Cluster) -> Result<(), ApiError> {
        if self.entries == self.saved {
            return Ok(());
        }
        let api = cluster.secrets_in(&cluster.settings.namespace);
        if self.entries.is_empty() {
            match request(api.delete(&self.name, &Default::default())).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        } else {
            let entries = json!(self.entries).to_string();
            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": self.name, "labels": {labels::APP_NAME: names::OPERATOR, labels::APP_COMPONENT: "reload"}},
                "data": {KEY: BASE64_STANDARD.encode(self.key.expose()), ENTRIES: BASE64_STANDARD.encode(entries)},
            });
            let parameters = PatchParams::apply(names::OPERATOR).force();
            cluster.note_secret(request(api.patch(&self.name, &parameters, &Patch::Apply(secret))).await?);
        }
        self.saved.clone_from(&self.entries);
        Ok(())
    }
}

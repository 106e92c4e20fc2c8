//! Watches the Secrets that a workload uses, so that a value that was live for only a moment is seen too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use hsm_harness::{Cluster, SecretData, eventually};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};

/// By name; `None` stands for a deletion.
type Values = BTreeMap<String, BTreeSet<Option<SecretData>>>;

pub struct Witness {
    seen: Arc<Mutex<Values>>,
    task: tokio::task::JoinHandle<()>,
}

impl Witness {
    pub async fn start(cluster: &Cluster, namespace: &str, names: &'static [&str]) -> Self {
        let seen = Arc::new(Mutex::new(Values::new()));
        let events = watcher(cluster.api::<Secret>(namespace), watcher::Config::default()).default_backoff();
        let record = seen.clone();
        let task = tokio::spawn(events.for_each(move |event| {
            let change = match event {
                Ok(watcher::Event::Apply(secret) | watcher::Event::InitApply(secret)) => {
                    let data =
                        secret.data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone()));
                    Some((secret.name_any(), Some(data.collect())))
                }
                Ok(watcher::Event::Delete(secret)) => Some((secret.name_any(), None)),
                _ => None,
            };
            if let Some((name, data)) = change.filter(|(name, _)| names.contains(&name.as_str())) {
                record.lock().unwrap().entry(name).or_default().insert(data);
            }
            async {}
        }));
        eventually("the watch has listed", async || seen.lock().unwrap().len() == names.len()).await;
        Self { seen, task }
    }

    /// The Secrets that have had anything but their first value.
    pub fn changed(&self) -> Vec<String> {
        let seen = self.seen.lock().unwrap();
        seen.iter().filter(|(_, values)| values.len() > 1).map(|(name, _)| name.clone()).collect()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.task.abort();
    }
}

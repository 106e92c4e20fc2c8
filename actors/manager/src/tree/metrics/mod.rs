//! Prometheus metrics. Events are counted as they happen; all else is read from the live state at each scrape,
//! so nothing lingers for a token that is gone. No label holds a path or the name of a tenant's resource.

mod actor;
mod backups;
mod certificates;
mod stored_certificates;
mod supervision;
mod tokens;

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::{Metric, Registry},
};

pub use self::actor::child;
use crate::shared::metrics::{Labels, REQUESTS, SYNCS, labels};
use crate::tree::Manager;

struct Scrape(Registry);

impl Scrape {
    fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        samples.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.add(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        samples.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.add(name, help, family);
    }
}

async fn render(manager: &Manager) -> Result<String, std::fmt::Error> {
    let mut scrape = Scrape(Registry::with_prefix("hsm"));
    let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
    scrape.gauge("build_info", "The operator's version", [(version, 1.0)]);
    let leader = ConstGauge::new(i64::from(manager.active.get()));
    scrape.add("leader", "Whether this manager pod is the leader", leader);
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    scrape.add("tasks", "Asynchronous tasks in this process", ConstGauge::new(tasks as i64));
    let failing = ConstGauge::new(manager.ledger.failing_namespaces() as i64);
    scrape.add("failing_namespaces", "Namespaces that are suspended or cannot be watched", failing);
    let used = ConstGauge::new(manager.ledger.total() as f64 / manager.ledger.allowance as f64);
    scrape.add("allowance_used_ratio", "How much of their memory allowance the namespaces take", used);
    scrape.add("syncs", "Passes over resources", SYNCS.count.clone());
    scrape.add("sync_duration_seconds", "How long a pass takes", SYNCS.seconds.clone());
    scrape.add("api_requests", "Requests to the REST API", REQUESTS.count.clone());
    scrape.add("api_request_duration_seconds", "How long a request takes", REQUESTS.seconds.clone());
    let (tree, calls, stored) =
        futures::join!(manager.tree(""), tokens::calls(manager), stored_certificates::read(manager));
    stored_certificates::collect(&mut scrape, &stored);
    supervision::collect(&mut scrape, manager, tree.as_ref());
    tokens::collect(&mut scrape, manager, calls);
    backups::collect(&mut scrape, manager);
    certificates::collect(&mut scrape, manager);
    let mut text = String::new();
    encode(&mut text, &scrape.0).map(|()| text)
}

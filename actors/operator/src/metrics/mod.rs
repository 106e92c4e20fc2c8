//! Prometheus metrics. Events are counted as they happen; all else is read from the live state at each scrape,
//! so nothing lingers for a token that is gone. No label holds a path or the name of a tenant's resource.

mod actors;
mod tokens;

use std::{
    sync::{LazyLock, atomic::AtomicU64},
    time::Duration,
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::Manager;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

struct Timed {
    count: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

impl Timed {
    fn new() -> Self {
        // From 1 ms, a lookup in memory, to 65 s, a commit on a slow token.
        let seconds =
            Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
        Self { count: Family::default(), seconds }
    }

    /// The histogram is split by the first label only.
    fn record(&self, pairs: &[(&'static str, &str)], took: Duration) {
        self.count.get_or_create(&labels(pairs)).inc();
        self.seconds.get_or_create(&labels(pairs.get(..1).unwrap_or_default())).observe(took.as_secs_f64());
    }
}

static SYNCS: LazyLock<Timed> = LazyLock::new(Timed::new);
static REQUESTS: LazyLock<Timed> = LazyLock::new(Timed::new);

/// One pass of a resource's actor. `result` is a condition's reason, or another word from a fixed set.
pub fn record_sync(kind: &str, result: &str, took: Duration) {
    SYNCS.record(&[("kind", kind), ("result", result)], took);
}

/// `route` is the template, such as `/api/v1/hsm/secrets/{path}`.
pub fn record_request(method: &str, route: &str, status: u16, took: Duration) {
    REQUESTS.record(&[("method", method), ("route", route), ("code", &status.to_string())], took);
}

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

pub async fn render(manager: &Manager) -> Result<String, std::fmt::Error> {
    let mut scrape = Scrape(Registry::with_prefix("hsm"));
    let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
    scrape.gauge("build_info", "The operator's version", [(version, 1.0)]);
    let leader = Gauge::<i64>::default();
    leader.set(manager.active.get().into());
    scrape.add("leader", "Whether this replica acts", leader);
    let tasks = Gauge::<i64>::default();
    tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks().try_into().unwrap_or(i64::MAX));
    scrape.add("tasks", "Asynchronous tasks in this process", tasks);
    scrape.add("syncs", "Passes over resources", SYNCS.count.clone());
    scrape.add("sync_duration_seconds", "How long a pass takes", SYNCS.seconds.clone());
    scrape.add("api_requests", "Requests to the REST API", REQUESTS.count.clone());
    scrape.add("api_request_duration_seconds", "How long a request takes", REQUESTS.seconds.clone());
    let (tree, calls) = futures::join!(manager.tree(""), tokens::calls(manager));
    actors::collect(&mut scrape, manager, tree.as_ref());
    tokens::collect(&mut scrape, manager, calls);
    let mut text = String::new();
    encode(&mut text, &scrape.0).map(|()| text)
}

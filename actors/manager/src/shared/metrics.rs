//! The metrics that are counted as things happen.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

pub type Labels = Vec<(&'static str, String)>;

pub fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

pub struct Timed {
    pub count: Family<Labels, Counter>,
    pub seconds: Family<Labels, Histogram>,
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

pub static SYNCS: LazyLock<Timed> = LazyLock::new(Timed::new);
pub static REQUESTS: LazyLock<Timed> = LazyLock::new(Timed::new);

/// One pass of a resource's actor. `result` is a condition's reason, or another word from a fixed set.
pub fn record_sync(kind: &str, result: &str, took: Duration) {
    SYNCS.record(&[("kind", kind), ("result", result)], took);
}

/// `route` is the template, such as `/api/v1/hsm/secrets/{path}`.
pub fn record_request(method: &str, route: &str, status: u16, took: Duration) {
    REQUESTS.record(&[("method", method), ("route", route), ("code", &status.to_string())], took);
}

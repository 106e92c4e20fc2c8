//! Watches one Secret on a hub.
//!
//! It lists and watches by name, so a Role limited by `resourceNames` is enough. Only a list that succeeded or a
//! deletion event says that the Secret is gone.

use std::convert::Infallible;
use std::sync::Arc;

use hsm_crds::{ReplicaSource, reasons};
use hsm_supervisor::{Child, Context, Outcome, Published, Reporter, Subscription, Worker};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, core::ObjectMeta};

use super::plan::Source;
use crate::kube::{self as api, ApiError, Charge, Footprint, Ledger, Sink, stream};
use crate::shared::{problem::Problem, secret_writer::SecretContent};

/// Named like the other watches, so that it shows beside them in the tree and in the metrics.
pub const CHILD: &str = "watch/hub";
/// Shorter than for this cluster, as a hub's credential can be revoked, and the way to it is longer.
const WATCH_SECONDS: u32 = 30;

/// A client with its TLS connection and buffers.
const CONNECTION_BYTES: usize = 128 << 10;

/// The ledger, and the namespace that pays for a watch.
type Payer = (Arc<Ledger>, Arc<str>);

pub struct Hub {
    source: Arc<Published<Source>>,
    _subscription: Subscription,
}

impl Hub {
    pub async fn watch(client: &Client, from: &ReplicaSource, payer: Payer, cx: &mut Context) -> Self {
        let source = Arc::new(Published::default());
        let fields = Some(format!("metadata.name={}", from.name));
        let secret = api::Source {
            fields,
            watch_seconds: WATCH_SECONDS,
            ..api::Source::of::<Secret>(client, &from.namespace)
        };
        let watch = Watch { secret, source: source.clone(), payer };
        let _subscription = source.subscribe(cx.waker());
        cx.spawn(Child::new(CHILD, move || watch.clone())).await;
        Self { source, _subscription }
    }

    pub fn source(&self) -> Source {
        self.source.get()
    }
}

#[derive(Clone)]
struct Watch {
    secret: api::Source,
    source: Arc<Published<Source>>,
    payer: Payer,
}

impl Worker for Watch {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.report().healthy("Listing");
        let sink = Events {
            source: self.source.clone(),
            payer: self.payer.clone(),
            charge: self.payer.0.charge(&self.payer.1, CONNECTION_BYTES),
            report: cx.report(),
            listed: None,
            is_watching: false,
            is_silent: false,
        };
        cx.run(stream::follow(self.secret.clone(), Box::new(sink)));
        Ok(())
    }
}

struct Events {
    source: Arc<Published<Source>>,
    payer: Payer,
    charge: Charge,
    report: Reporter,
    /// It counts once a watch is accepted too. A hub that allows only the list would otherwise flap.
    listed: Option<Source>,
    is_watching: bool,
    /// The last watch said nothing, not even at its end. That another opens proves nothing.
    is_silent: bool,
}

impl Events {
    fn parse(&mut self, text: &str) -> Result<Arc<SecretContent>, ApiError> {
        // The connection's buffer grows with what it carries, and stays so.
        let bytes = CONNECTION_BYTES + text.len() + Footprint::of_json(text.as_bytes()).bytes();
        self.charge = self.payer.0.charge(&self.payer.1, bytes);
        Ok(Arc::new(serde_json::from_str::<Secret>(text).map_err(|_| ApiError::Unparsable)?.into()))
    }
}

impl Sink for Events {
    fn listed(&mut self, secret: &str) -> Result<(), ApiError> {
        self.listed = Some(Source::Present(self.parse(secret)?));
        Ok(())
    }

    fn list_ended(&mut self) {
        self.listed.get_or_insert(Source::Gone);
    }

    fn watching(&mut self) {
        self.is_watching = true;
        if let Some(listed) = self.listed.take() {
            self.source.set(listed);
        }
        if !self.is_silent {
            self.report.healthy("Watching");
        }
    }

    fn answered(&mut self) {
        self.is_silent = false;
        self.report.healthy("Watching");
    }

    fn applied(&mut self, secret: &str) -> Result<Option<String>, ApiError> {
        let content = self.parse(secret)?;
        self.source.set(Source::Present(content.clone()));
        Ok(content.meta.resource_version.clone())
    }

    fn deleted(&mut self, _: &ObjectMeta) {
        self.source.set(Source::Gone);
    }

    fn failed(&mut self, error: &ApiError) {
        self.listed = None;
        // A watch ends for many reasons, and the list that follows shows whether the hub is still there.
        if !std::mem::take(&mut self.is_watching) || matches!(error.code(), Some(401 | 403)) {
            let problem = explain(error);
            self.report.troubled("Failing", &*problem.message);
            self.source.set(Source::Failing(problem));
        } else if *error == ApiError::TimedOut {
            self.is_silent = true;
            self.report
                .troubled("Silent", "the hub holds the watch open and says nothing, so changes come late");
        }
    }
}

fn explain(error: &ApiError) -> Problem {
    match error.code() {
        Some(401) => Problem::new(
            reasons::HUB_REFUSED,
            "the hub does not accept the kubeconfig's credential (401); renew it",
        ),
        Some(403) => Problem::new(
            reasons::HUB_REFUSED,
            "the hub forbids it (403); grant list and watch on that Secret there",
        ),
        Some(code) => {
            Problem::new(reasons::HUB_UNREACHABLE, format!("the hub answers {code}; the copy stays as it is"))
        }
        None => Problem::new(reasons::HUB_UNREACHABLE, format!("the hub: {error}; the copy stays as it is")),
    }
}

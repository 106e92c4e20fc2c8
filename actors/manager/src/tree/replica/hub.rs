//! Watches one Secret on a hub.
//!
//! It lists and watches by name, so a Role limited by `resourceNames` is enough. Only a list that succeeded or a
//! deletion event says that the Secret is gone.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hsm_crds::reasons;
use hsm_supervisor::{Backoff, Child, Context, Outcome, Reporter, Worker};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout_at};

use crate::kube::{ApiError, request};
use crate::shared::{problem::Problem, secret_writer::SecretContent};
use hsm_supervisor::{Published, Subscription};

/// Bounds how long a revoked credential or a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 30;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// A hub may serve a thousand clusters, which all come back together.
const RECONNECT: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

#[derive(Clone, Default, PartialEq)]
pub enum Source {
    /// The hub has not answered yet.
    #[default]
    Unheard,
    Present(Arc<SecretContent>),
    Gone,
    /// A Secret of this cluster has the name, and this UID, and is not offered to the namespace.
    Withheld(Option<String>),
    Failing(Problem),
}

/// Named like the other watches, so that it shows beside them in the tree and in the metrics.
pub const CHILD: &str = "watch/hub";

pub struct Hub {
    source: Arc<Published<Source>>,
    _subscription: Subscription,
}

impl Hub {
    pub async fn watch(api: Api<Secret>, name: &str, cx: &mut Context) -> Self {
        let source = Arc::new(Published::default());
        let subscription = source.subscribe(cx.waker());
        let watch = Watch { api, selector: format!("metadata.name={name}"), source: source.clone() };
        cx.spawn(Child::new(CHILD, move || watch.clone())).await;
        Self { source, _subscription: subscription }
    }

    pub fn source(&self) -> Source {
        self.source.get()
    }
}

#[derive(Clone)]
struct Watch {
    api: Api<Secret>,
    selector: String,
    source: Arc<Published<Source>>,
}

impl Worker for Watch {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let (Self { api, selector, source }, report) = (self.clone(), cx.report());
        report.healthy("Listing");
        cx.run(async move {
            let (mut failures, mut went_silent) = (0, false);
            loop {
                let began = Instant::now();
                if let Err(error) = follow(&api, &selector, &source, &report, &mut went_silent).await {
                    let problem = explain(&error);
                    report.troubled("Failing", &*problem.message);
                    source.set(Source::Failing(problem));
                }
                failures = if began.elapsed() > RECONNECT.longest { 0 } else { failures + 1 };
                sleep(RECONNECT.delay(failures)).await;
            }
        });
        Ok(())
    }
}

/// Returns when events may have been missed, and it is time to list again. A watch that `went_silent` counts as
/// stale until the hub is heard on one again, since opening it proves nothing.
async fn follow(
    api: &Api<Secret>,
    selector: &str,
    source: &Published<Source>,
    report: &Reporter,
    went_silent: &mut bool,
) -> Result<(), ApiError> {
    let present = |secret: Secret| Source::Present(Arc::new(secret.into()));
    let list = request(api.list(&ListParams::default().fields(selector))).await?;
    // Whatever stands between us and the hub may answer 200 with something else.
    let mut revision =
        list.metadata.resource_version.filter(|revision| !revision.is_empty()).ok_or(ApiError::Unparsable)?;
    // A hub whose Role allows only the list would otherwise flap between in sync and refused.
    let mut listed = Some(list.items.into_iter().next().map_or(Source::Gone, present));
    let parameters = WatchParams::default().fields(selector).timeout(WATCH_SECONDS);
    loop {
        let began = Instant::now();
        let mut events = request(api.watch(&parameters, &revision)).await?.boxed();
        listed.take().into_iter().for_each(|listed| source.set(listed));
        loop {
            if !*went_silent {
                report.healthy("Watching");
            }
            let next = timeout_at(began + WATCH_DEADLINE, events.next()).await;
            *went_silent = next.is_err();
            match next {
                Ok(Some(Ok(WatchEvent::Added(secret) | WatchEvent::Modified(secret)))) => {
                    revision = secret.resource_version().unwrap_or_default();
                    source.set(present(secret));
                }
                Ok(Some(Ok(WatchEvent::Deleted(secret)))) => {
                    revision = secret.resource_version().unwrap_or_default();
                    source.set(Source::Gone);
                }
                Ok(Some(Ok(WatchEvent::Bookmark(bookmark)))) => revision = bookmark.metadata.resource_version,
                Ok(None) if began.elapsed() > RECONNECT.longest => break,
                Ok(Some(Ok(WatchEvent::Error(status)))) if matches!(status.code, 401 | 403) => {
                    return Err(kube::Error::Api(status).into());
                }
                Ok(Some(Err(kube::Error::Api(status)))) if matches!(status.code, 401 | 403) => {
                    return Err(kube::Error::Api(status).into());
                }
                Ok(_) => return Ok(()),
                Err(_deadline) => {
                    report.troubled(
                        "Silent",
                        "the hub holds the watch open and says nothing, so changes come late",
                    );
                    return Ok(());
                }
            }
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

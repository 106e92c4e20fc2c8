//! `--leader-elect`, for `manager` and `standalone`: act only while holding the Lease, and end on losing it.

use std::net::SocketAddr;

use futures::FutureExt;
use hsm_manager::{Manager, lease::Leadership};
use hsm_supervisor::Outcome;
use kube::{
    Client, Config,
    client::{ClientBuilder, retry::RetryPolicy},
};
use tower::{buffer::BufferLayer, retry::RetryLayer, util::MapRequestLayer};

use super::{operator, process::Shutdown};

const DEPOSED: &str = "this replica no longer holds the Lease, and stops so that another can act";

/// A process that was frozen past its term runs on as if nothing had happened. This stops it at its first write.
pub fn fenced_client(mut config: Config, leadership: Leadership) -> kube::Result<Client> {
    let fence = MapRequestLayer::new(move |request: http::Request<kube::client::Body>| {
        if request.method() != http::Method::GET && leadership.is_deposed() {
            tracing::error!("{DEPOSED}");
            std::process::exit(1);
        }
        request
    });
    // kube would repeat a throttled write behind the fence, perhaps after the term has ended.
    config.default_retry = false;
    let fenced = ClientBuilder::try_from(config)?.with_layer(&fence).with_layer(&BufferLayer::new(1024));
    Ok(fenced.with_layer(&RetryLayer::new(RetryPolicy::server_retry())).build())
}

/// [`operator::run`], cut short if the term is lost.
pub async fn run(
    manager: Manager,
    probes: Option<SocketAddr>,
    leadership: Leadership,
    shutdown: Shutdown,
) -> Outcome {
    let shutdown = shutdown.shared();
    tokio::select! {
        biased;
        outcome = operator::run(manager, probes, shutdown.clone().boxed()) => outcome,
        // Dropping the tree kills it: an orderly stop would go on acting.
        () = leadership.deposed() => if shutdown.peek().is_some() { Ok(()) } else { Err(DEPOSED.into()) },
    }
}

//! The election, for `manager` and `standalone`: act only while holding the Lease, and end on losing it.

use std::convert::Infallible;

use futures::FutureExt;
use hsm_manager::shared::Settings;
use hsm_manager::tree::{
    Manager,
    lease::{Candidate, Leadership},
    workloads::Platform,
};
use hsm_supervisor::Outcome;
use kube::{
    Client,
    client::{Body, ClientBuilder, retry::RetryPolicy},
};
use tower::{filter::AsyncFilterLayer, layer::layer_fn, retry::RetryLayer};

use super::{operator, process::Shutdown, serving::Servers};
use crate::kubeconfig::{Connection, Service};

const DEPOSED: &str = "this manager no longer holds the Lease, and stops so that another can act";

/// A manager that writes only while it leads. Without a candidate there is no election, and it always leads.
pub fn manager(
    settings: Settings,
    cluster: &Connection,
    platform: Platform,
    candidate: Option<Candidate>,
) -> Outcome<(Manager, Leadership)> {
    let leadership = if candidate.is_some() { Leadership::default() } else { Leadership::alone() };
    let client = fenced_client(cluster.client()?, leadership.clone());
    Ok((Manager::new(settings, client, platform, leadership.clone(), candidate), leadership))
}

/// A client that repeats a request which an overloaded server turned away.
pub fn retrying(client: ClientBuilder<Service>) -> Client {
    client.with_layer(&RetryLayer::new(RetryPolicy::server_retry())).build()
}

/// A process that was frozen until its Lease expired runs on as if nothing had happened. This stops it at its first write.
fn fenced_client(client: ClientBuilder<Service>, leadership: Leadership) -> Client {
    client_with_fence(client, move || {
        let leadership = leadership.clone();
        async move {
            leadership.settled().await;
            if leadership.is_deposed() {
                tracing::error!("{DEPOSED}");
                std::process::exit(1);
            }
        }
    })
}

fn client_with_fence<F: Future<Output = ()> + Send + 'static>(
    client: ClientBuilder<Service>,
    before_write: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Client {
    let fence = AsyncFilterLayer::new(move |request: http::Request<Body>| {
        let check = (request.method() != http::Method::GET).then(&before_write);
        async move {
            futures::future::OptionFuture::from(check).await;
            Ok::<_, Infallible>(request)
        }
    });
    // The retries are outside the fence: a throttled write may be repeated after the Lease has expired.
    retrying(client.with_layer(&fence).with_layer(&layer_fn(Service::new)))
}

/// [`operator::run`], cut short if the Lease is lost.
pub async fn run(manager: Manager, servers: Servers, leadership: Leadership, shutdown: Shutdown) -> Outcome {
    let shutdown = shutdown.shared();
    tokio::select! {
        biased;
        outcome = operator::run(manager, servers, shutdown.clone().boxed()) => outcome,
        // Dropping the tree kills it: an orderly stop would go on acting.
        () = leadership.deposed() => if shutdown.peek().is_some() { Ok(()) } else { Err(DEPOSED.into()) },
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use http::{Method, StatusCode};
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn each_try_of_a_throttled_write_meets_the_fence() {
        let steps = Arc::new(Mutex::new(Vec::new()));
        let (served, fenced) = (steps.clone(), steps.clone());
        let throttle_once = move |method: Method| {
            let mut steps = served.lock();
            let throttles = method == Method::PUT && !steps.contains(&"throttled");
            steps.push(if throttles { "throttled" } else { "served" });
            std::future::ready(if throttles { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK })
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(throttle_once)).into_future());

        let client = crate::kubeconfig::Target::direct(config).log_in().unwrap().client().unwrap();
        let client = client_with_fence(client, move || {
            fenced.lock().push("fence");
            std::future::ready(())
        });
        for request in [http::Request::get("/"), http::Request::put("/")] {
            client.request_text(request.body(Vec::new()).unwrap()).await.unwrap();
        }
        assert_eq!(*steps.lock(), ["served", "fence", "throttled", "fence", "served"]);
    }
}

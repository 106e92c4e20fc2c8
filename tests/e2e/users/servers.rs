//! The REST, metrics and probe servers, as actors of the manager's tree.

use std::net::TcpListener;

use hsm_harness::{Fixture, eventually, free_port};

use crate::OPERATOR;
use crate::support::{Reply, http_client};

#[tokio::test]
async fn each_server_is_in_the_tree_and_serves_again_after_a_restart() {
    let metrics_port = free_port();
    let builder = Fixture::prepare(OPERATOR, &[]).await.arg("--enable-http2");
    let f = builder.arg(format!("--metrics-bind-address=127.0.0.1:{metrics_port}")).start().await;

    for (name, url) in [
        ("api", format!("{}/api/v1/openapi.json", f.admin.base)),
        ("metrics", format!("http://127.0.0.1:{metrics_port}/metrics")),
        ("probes", format!("http://127.0.0.1:{}/healthz", f.health_port)),
    ] {
        let serves_after = async |restarts: u32| {
            eventually(&format!("{name} serves after {restarts} restarts"), async || {
                let actor = f.admin.get(&format!("debug/actors?path={name}")).await.data(200)["root"].take();
                (actor["state"] == "Serving" && actor["restarts"] == restarts).then_some(()).ok_or(actor)
            })
            .await;
            // A client of its own, because a connection that is kept alive outlives a restart.
            assert_eq!(Reply::to(http_client().build().unwrap().get(&url)).await.status, 200, "{name}");
        };
        serves_after(0).await;
        f.hsm(&format!("actors {name} --restart")).await.says("Restarting");
        serves_after(1).await;
    }
}

#[tokio::test]
async fn a_port_that_is_taken_ends_the_process_at_its_start() {
    let mut f = Fixture::prepare(OPERATOR, &[]).await.start().await;
    for port in [f.api_port, f.health_port] {
        f.operator.kill();
        let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
        f.operator.restart();
        assert!(!f.operator.exited().await.success());
        let log = f.operator.log();
        assert!(log.contains(&format!("cannot listen on 127.0.0.1:{port}: Address")), "{log}");
    }
}

//! Two `standalone --leader-elect` processes on one machine.

use std::process::Command;

use hsm_harness::{Fixture, ManagerAccount, Process, eventually};
use serde_json::json;

use crate::OPERATOR;

#[tokio::test]
async fn a_standby_starts_no_agent_until_the_leader_has_gone() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await.arg("--leader-elect");
    builder.tokens.get("token-a").put("db", &[("password", "first")]).await;
    let mut f = builder.start().await;
    f.await_ready(&f.hsm_secret(&f.namespace, "used", json!({"path": "db"})).await, None).await;
    let labels = json!({"app": "app"});
    let container = json!({"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": "used"}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let app = f.apply(json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "app", "namespace": f.namespace, "annotations": {"hsm.j5t.io/auto-reload": "true"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    })).await;

    let (port, mut command) = (hsm_harness::free_port(), Command::new(OPERATOR));
    let flags = format!(
        "standalone --leader-elect --namespace={0} --watch-namespaces={0} --api-port={port}",
        f.namespace
    );
    command.args(flags.split(' '));
    let _account = ManagerAccount::install(&f, &f.namespace, "standby", &mut command).await;
    let standby = Process::spawn("the standby", command);
    let looks = f.audit().from_now();
    eventually("the standby has read the Lease twice", async || {
        looks
            .events()
            .iter()
            .filter(|event| {
                event.verb == "get" && event.resource == "leases" && event.namespace == f.namespace
            })
            .count()
            >= 2
    })
    .await;
    assert_eq!((f.operator.children().len(), standby.children().len()), (1, 0));

    assert!(f.operator.terminate().await.success());
    f.hsm_secret(&f.namespace, "db", json!({})).await;
    f.await_secret(&f.namespace, "db", &[("password", "first")]).await;
    assert_eq!(standby.children().len(), 1);

    hsm_harness::stays(std::time::Duration::from_secs(5), "the new leader restarts nothing", async || {
        f.get(&app).await.unwrap()["spec"]["template"] == app["spec"]["template"]
    })
    .await;
}

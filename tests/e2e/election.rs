//! Two `standalone` processes on one machine.

use std::process::Command;

use hsm_harness::{ControlPlane, Fixture, ManagerAccount, Process, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::OPERATOR;

#[tokio::test]
async fn a_standby_starts_no_agent_until_the_leader_has_gone() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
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
    let flags = format!("standalone --namespace={0} --watch-namespaces={0} --api-port={port}", f.namespace);
    command.args(flags.split(' '));
    let account = ManagerAccount::install(&f, &f.namespace, "standby", &mut command).await;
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
    assert_eq!(account.audit().writes(), []);
    assert!(standby.log().contains("standing by, since standalone-"));

    assert!(f.operator.terminate().await.success());
    f.hsm_secret(&f.namespace, "db", json!({})).await;
    f.await_secret(&f.namespace, "db", &[("password", "first")]).await;
    assert_eq!(standby.children().len(), 1);

    hsm_harness::stays(std::time::Duration::from_secs(5), "the new leader restarts nothing", async || {
        f.get(&app).await.unwrap()["spec"]["template"] == app["spec"]["template"]
    })
    .await;
}

#[tokio::test]
async fn standalone_outlasts_a_kill_and_an_outage_but_not_a_successor() {
    let plane = ControlPlane::start();
    let mut f = Fixture::prepare_on(&plane, OPERATOR, &["token-a"]).await.start_ready().await;
    let metadata = json!({"name": "64b68d60.j5t.io", "namespace": f.namespace});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
    let holder = f.get(&lease).await.unwrap()["spec"]["holderIdentity"].take();
    f.restart().await;
    f.await_ready(&f.hsm_secret(&f.namespace, "after-kill", json!({})).await, Some("PathNotFound")).await;
    assert_eq!(f.get(&lease).await.unwrap()["spec"]["holderIdentity"], holder);

    // Longer than a leader may act without a renewal.
    let lapse = std::time::Duration::from_secs(11);
    plane.stop_api_server();
    hsm_harness::stays(lapse, "it runs on", async || f.operator.exit_status().is_none()).await;
    plane.start_api_server();
    f.await_ready(&f.hsm_secret(&f.namespace, "after-outage", json!({})).await, Some("PathNotFound")).await;

    // While it is frozen, another leads and lets go.
    f.operator.signal(Signal::STOP);
    tokio::time::sleep(lapse).await;
    f.patch(&lease, json!({"spec": {"holderIdentity": null}})).await;
    f.hsm_secret(&f.namespace, "too-late", json!({})).await;
    let audit = f.operator_audit().from_now();
    f.operator.signal(Signal::CONT);
    assert!(!f.operator.exited().await.success());
    assert_eq!(audit.writes(), []);
}

#[tokio::test]
async fn default_instances_of_two_namespaces_do_not_flood_the_api_server() {
    let f = Fixture::start(OPERATOR).await;
    let (home, mut command) = (f.namespace("operator").await, Command::new(OPERATOR));
    command.args(["standalone", "--namespace", &home, "--watch-namespaces", f.tenant()]);
    let _account = ManagerAccount::install(&f, &home, "rival", &mut command).await;
    let rival = Process::spawn("the rival", command);
    let (audit, began) = (f.audit().from_now(), std::time::Instant::now());
    f.hsm_secret(f.tenant(), "disputed", json!({})).await;
    eventually("one of them notices", async || {
        (f.operator.log() + &rival.log()).contains("--default-instance=false")
    })
    .await;
    // Each has a burst of ten repairs, and then one in ten seconds.
    hsm_harness::stays(std::time::Duration::from_secs(3), "they have slowed down", async || {
        audit.writes_to(f.tenant(), "hsmsecrets").len() as u64 <= 25 + began.elapsed().as_secs() / 5
    })
    .await;
}

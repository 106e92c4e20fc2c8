//! Certificates that nobody renews: the actor's state, the metrics and the doctor.

use std::path::Path;
use std::process::Command;

use hsm_harness::{
    Caller, ControlPlane, EVERY_VERB, Fixture, ManagerAccount, Process, Run, eventually, free_port,
    repo_path, run,
};
use serde_json::{Value, json};

use crate::OPERATOR;
use crate::support::{await_metric, secret};

/// Writes a certificate of 90 days, made `age` ago, and gives it as a Secret's data.
async fn issue(directory: &Path, age: &str) -> Value {
    let mut openssl = Command::new("faketime");
    openssl.current_dir(directory).args(["-f", &format!("-{age}"), "openssl", "req", "-x509", "-days", "90"]);
    openssl.args("-nodes -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '));
    openssl.args(["-keyout", "tls.key", "-out", "tls.crt"]);
    run(openssl, b"").await.unwrap();
    let read = |name| std::fs::read_to_string(directory.join(name)).unwrap();
    json!({"tls.crt": read("tls.crt"), "tls.key": read("tls.key"), "ca.crt": read("tls.crt")})
}

async fn await_state(admin: &Caller, actor: &str, state: &str) {
    eventually(&format!("{actor} is {state}"), async || {
        let actor = admin.get(&format!("debug/actors?path={actor}")).await.body["data"]["root"].take();
        (actor["state"] == state && actor["healthy"] == (state == "Valid")).then_some(()).ok_or(actor)
    })
    .await;
}

#[tokio::test]
async fn certificates_that_cert_manager_left_are_reported_until_the_fix_is_followed() {
    let (cluster, directory) = (ControlPlane::shared().connect().await, tempfile::tempdir().unwrap());
    let home = cluster.namespace("expiry").await;
    let names = ["hsm-agent-server-tls", "hsm-manager-client-tls"];
    let leave = async |age: &str| {
        let data = issue(directory.path(), age).await;
        for name in names {
            let mut left = secret(&home, name);
            left["metadata"]["annotations"] = json!({"hsm.j5t.io/mtls-managed-by": "cert-manager"});
            left["stringData"] = data.clone();
            cluster.apply(left).await;
        }
    };
    leave("50d").await;

    let (api, metrics) = (free_port(), free_port());
    let mut command = Command::new(OPERATOR);
    command.args(["manager", "--agent-image=x", "--metrics-secure=false", "--namespace", &home]);
    command.args([
        format!("--watch-namespaces={home}"),
        format!("--api-port={api}"),
        format!("--api-tls-port={}", free_port()),
        format!("--metrics-bind-address=127.0.0.1:{metrics}"),
        format!("--health-probe-bind-address=127.0.0.1:{}", free_port()),
    ]);
    let _account = ManagerAccount::install(&cluster, &home, "manager", &mut command).await;
    let _manager = Process::spawn("the manager", command);
    let admin = Caller::new(&cluster, &format!("http://127.0.0.1:{api}"), &home, "kubectl-hsm").await;
    admin.grant(&cluster, None, json!({"resources": ["hsmadmin"], "verbs": EVERY_VERB})).await;
    eventually("it listens", async || tokio::net::TcpStream::connect(("127.0.0.1", metrics)).await).await;
    let doctor = async || {
        let mut plugin = Command::new(Path::new(OPERATOR).with_file_name("kubectl-hsm"));
        plugin.args(["doctor", "-o", "json", "--for", &home]).env("HOME", directory.path());
        plugin.env("KUBECONFIG", cluster.kubeconfig()).env("HSM_SERVER", &admin.base);
        let report: Value = serde_json::from_slice(&Run::of(plugin, b"").await.0.stdout).unwrap();
        report["checks"].as_array().unwrap().iter().find(|check| check["link"] == "certificates").cloned()
    };
    let overdue =
        |value: u8| format!(r#"hsm_certificate_renewal_overdue{{certificate="{}"}} {value}"#, names[0]);
    await_state(&admin, "certificates", "Valid").await;
    await_metric(metrics, &overdue(0)).await;

    leave("80d").await;
    await_state(&admin, "certificates", "Expiring").await;
    await_metric(metrics, &overdue(1)).await;
    assert_eq!(doctor().await.unwrap()["verdict"], "warning");

    // Ten seconds short of 90 days. Nothing but the time tells the actor of the end.
    leave("7775990").await;
    await_state(&admin, "certificates", "Expired").await;
    let check = doctor().await.unwrap();
    assert_eq!(check["verdict"], "broken");
    assert!(
        check["finding"].as_str().unwrap().contains(&format!("delete {}", names.join(" and "))),
        "{check}"
    );

    for name in names {
        cluster.delete(&secret(&home, name)).await;
    }
    await_state(&admin, "certificates", "Valid").await;
    assert_eq!(doctor().await, None);
    let text = await_metric(metrics, &overdue(0)).await;
    for (name, days) in [(names[0], 90.0), (names[1], 90.0), ("hsm-api-tls", 90.0), ("hsm-mtls-ca", 3650.0)] {
        let series = format!(r#"hsm_certificate_expiry_timestamp_seconds{{certificate="{name}"}} "#);
        let end: f64 = text.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap();
        assert_eq!(((end - jiff::Timestamp::now().as_second() as f64) / 86_400.0).round(), days, "{name}");
    }
    let alerts = std::fs::read_to_string(repo_path("charts/hsm-secrets-operator/files/alerts.yaml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("hsm_certificate_")).collect();
    assert!(used.len() == 2 && used.iter().all(|name| text.contains(&format!("\n{name}{{"))), "{used:?}");
}

#[tokio::test]
async fn a_supplied_certificate_of_the_metrics_is_watched_too() {
    let directory = tempfile::tempdir().unwrap();
    issue(directory.path(), "91d").await;
    let builder = Fixture::prepare(OPERATOR, &[])
        .await
        .arg(format!("--metrics-bind-address=127.0.0.1:{}", free_port()));
    let f = builder.arg("--metrics-cert-path").arg(directory.path()).start().await;
    await_state(&f.admin, "metrics-certificate", "Expired").await;
    let doctor = f.hsm("doctor").await;
    let report = String::from_utf8_lossy(&doctor.0.stdout);
    assert!(report.contains("tls.crt expired at"), "{report}{}", doctor.remarks());

    issue(directory.path(), "1d").await;
    f.hsm("actors metrics-certificate --restart").await.says("Restarting");
    await_state(&f.admin, "metrics-certificate", "Valid").await;
}

//! The metrics, and the chart's alerts and dashboard that read them.

use hsm_harness::{Fixture, eventually, free_port, repo_path};
use serde_json::json;

use crate::OPERATOR;
use crate::support::{Reply, erase, store, tls_pair};

#[tokio::test]
async fn metrics_follow_the_tokens_name_no_secret_and_feed_every_alert_and_panel() {
    let (builder, port) = (Fixture::prepare(OPERATOR, &["token-a"]).await, free_port());
    let backups = tempfile::tempdir().unwrap();
    let builder = builder
        .device_field("pkcs11.maxBytes", json!(65536))
        .arg(format!("--metrics-bind-address=127.0.0.1:{port}"));
    let f = builder.start_ready().await;
    let shows = async |sample: &str| {
        eventually(sample, async || {
            let text = Reply::to(f.admin.http.get(format!("http://127.0.0.1:{port}/metrics"))).await.body;
            text.as_str().filter(|text| text.contains(sample)).map(str::to_owned).ok_or(text.clone())
        })
        .await
    };
    f.hsm(&format!("create canary --for {} --from-literal k=canary", f.tenant())).await.says("created");
    f.hsm_secret(f.tenant(), "canary", json!({})).await;
    shows(r#"hsm_syncs_total{kind="HSMSecret",result="InSync"}"#).await;
    let url = format!("file://{}", backups.path().display());
    let backup = json!({"recipients": [f.age_key("key.txt").await], "url": url});
    f.patch(&f.device(), json!({"spec": {"backup": backup}})).await;
    shows(r#"hsm_backup_secrets{device="lab"} 1"#).await;
    for (path, year) in [("expired", 2021), ("sound", 2090)] {
        store(&f, path, &[("tls.crt", tls_pair(year).0)]).await;
    }
    shows(r#"hsm_store_expiring_certificates{device="lab"} 1"#).await;
    erase(&f, "expired").await;
    shows(r#"hsm_store_expiring_certificates{device="lab"} 0"#).await;
    shows(r#"hsm_store_certificate_expiry_timestamp_seconds{device="lab"} 3786912000"#).await;
    f.hsm("actors pool/lab-pool/catalog --restart").await.says("Restarting");
    shows(r#"hsm_actor_restarts_total{kind="catalog"} 1"#).await;
    shows(r#"hsm_store_single_copy_secrets{device="lab"} 2"#).await;
    let text = shows(r#"hsm_token_calls_total{device="lab",serial="token-a",function="#).await;
    assert!(!text.contains("canary") && !text.contains(f.tenant()), "{text}");

    for file in [
        "charts/hsm-secrets-operator/files/alerts.yaml",
        "charts/hsm-secrets-operator/files/dashboard.json",
        "docs/observability.md",
    ] {
        let source = std::fs::read_to_string(repo_path(file)).unwrap();
        let words = source.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        // `standalone` has no certificates. Their metrics have a test of their own.
        for name in words.filter(|word| word.starts_with("hsm_") && !word.starts_with("hsm_certificate_")) {
            assert!(
                text.lines().any(|line| line.starts_with(name)),
                "{file} uses {name}, which is not exported:\n{text}"
            );
        }
    }

    f.token("token-a").unplug();
    shows(r#"hsm_store_ready{device="lab"} 0"#).await;
    assert!(!shows(r#"serial="token-a",state="Lost"} 1"#).await.contains("hsm_store_secrets{"));
}

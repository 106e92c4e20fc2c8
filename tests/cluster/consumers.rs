//! Secrets reach real pods: by a restart, and as a Service.

use hsm_harness::{eventually, resource};
use serde_json::{Value, json};

use crate::installation::{Installation, is_ready, resource_of};

fn pod_spec(script: &str) -> Value {
    let container =
        json!({"name": "app", "image": "localhost/busybox:test", "command": ["sh", "-c", script]});
    json!({"containers": [container], "terminationGracePeriodSeconds": 0})
}

#[tokio::test]
async fn a_value_changed_on_the_token_arrives_in_a_restarted_pod() {
    let mut installation = Installation::ready().await;
    let (labels, mut pod) = (json!({"app": "orders"}), pod_spec("exec sleep 3600"));
    pod["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "orders-db"}}]);
    let mut workload = resource_of("apps/v1", "Deployment", Some("prod"), "orders");
    workload["metadata"]["annotations"] = json!({"hsm.j5t.io/auto-reload": "true"});
    workload["spec"] = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let workload = installation.apply(workload).await;
    for is_last in [false, true] {
        let expected = String::from_utf8(
            installation.secret_data("prod", "orders-db").await.unwrap()["password"].clone(),
        )
        .unwrap();
        eventually("the pod has the Secret's value", async || {
            let seen = installation
                .kubectl(&["-n", "prod", "exec", "deployment/orders", "--", "sh", "-c", "echo $password"])
                .await?;
            if seen.trim() == expected { Ok(()) } else { Err(seen) }
        })
        .await;
        if !is_last {
            installation.sync_works().await;
        }
    }
    assert_eq!(
        installation.get(&workload).await.unwrap()["metadata"]["annotations"]["deployment.kubernetes.io/revision"],
        "2"
    );
    installation.delete(&workload).await;
    installation.finish().await;
}

#[tokio::test]
async fn a_pod_reaches_a_server_through_a_secret_service() {
    let installation = Installation::ready().await;
    let mut pods = Vec::new();
    for (name, script) in [
        ("server", "echo hello > /index.html; exec busybox httpd -f -p 8080 -h /"),
        ("client", "exec sleep 3600"),
    ] {
        let mut pod = resource_of("v1", "Pod", Some("prod"), name);
        pod["spec"] = pod_spec(script);
        let pod = installation.apply(pod).await;
        pods.push(eventually("the pod runs", async || installation.get(&pod).await.filter(is_ready)).await);
    }
    let address = pods[0]["status"]["podIP"].as_str().unwrap();
    installation
        .shell(&format!("kubectl hsm create backends --for prod --from-literal host={address}"))
        .await;
    let mut backends = resource("HSMSecret", "prod", "backends");
    // More than an insertion, so that the manager's pod must start the template sandbox.
    backends["spec"] = json!({"template": {"data": {"billing": "{{ [host, 8080] | join(':') }}"}}});
    let mut service = resource_of("apps.j5t.io/v1", "SecretService", Some("prod"), "backends");
    service["spec"] = json!({"secretName": "backends"});
    let resources = [installation.apply(backends).await, installation.apply(service).await];
    // Not wget's own -T, which crashes Debian 12's busybox.
    let script = "busybox timeout 5 busybox wget -qO- http://billing:8080";
    let fetch = ["-n", "prod", "exec", "client", "--", "sh", "-c", script];
    assert_eq!(
        eventually("the Service answers", async || installation.kubectl(&fetch).await).await,
        "hello\n"
    );
    for object in pods.iter().chain(&resources) {
        installation.delete(object).await;
    }
    installation.shell("kubectl hsm delete backends --for prod --force").await;
    installation.finish().await;
}

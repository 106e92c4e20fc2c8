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
async fn no_pod_gets_a_replaced_immutable_secret_under_a_green_status() {
    let installation = Installation::ready().await;
    let write = async |value: &str| {
        installation
            .shell(&format!("kubectl hsm create frozen --for prod --from-literal password={value}"))
            .await
    };
    write("first").await;
    let mut frozen = resource("HSMSecret", "prod", "frozen");
    frozen["spec"] = json!({"immutable": true, "replaceImmutable": true});
    let frozen = installation.await_ready(&installation.apply(frozen).await, None).await;

    // A Deployment's pods overlap on their node, and a StatefulSet's do not.
    let mut workloads = Vec::new();
    for (kind, name, node) in [("Deployment", "overlaps", "node-1"), ("StatefulSet", "pauses", "node-2")] {
        let (labels, mut pod) = (json!({"app": name}), pod_spec("exec sleep 3600"));
        pod["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "frozen"}}]);
        pod["nodeName"] = json!(node);
        // With none, the pod would be gone from the API before its kubelet is done with it.
        pod["terminationGracePeriodSeconds"] = json!(1);
        let mut workload = resource_of("apps/v1", kind, Some("prod"), name);
        workload["metadata"]["annotations"] = json!({"hsm.j5t.io/auto-reload": "true"});
        workload["spec"] = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        workloads.push(installation.apply(workload).await);
    }
    let value_in = async |workload: &str| {
        let line = ["-n", "prod", "exec", workload, "--", "sh", "-c", "printf %s $password"];
        eventually("its pod runs", async || installation.kubectl(&line).await).await
    };
    assert_eq!([value_in("deployment/overlaps").await, value_in("statefulset/pauses").await], ["first"; 2]);

    write("second").await;
    for name in ["overlaps", "pauses"] {
        eventually("it restarts", async || {
            installation
                .events("prod", name)
                .await
                .iter()
                .any(|event| event.reason.as_deref() == Some("Reloaded"))
        })
        .await;
    }
    eventually("one node is left stale", async || {
        let status = installation.get(&frozen).await.unwrap()["status"].take();
        if status["staleNodes"] == json!(["node-1"]) { Ok(()) } else { Err(status) }
    })
    .await;
    eventually("only the new pod is left", async || {
        installation.shell("kubectl -n prod get pods -l app=overlaps -o name").await.lines().count() == 1
    })
    .await;
    assert_eq!(
        [value_in("deployment/overlaps").await, value_in("statefulset/pauses").await],
        ["first", "second"]
    );
    installation.await_ready(&frozen, Some("StaleOnNodes")).await;

    installation.patch(&workloads[0], json!({"spec": {"replicas": 0}})).await;
    installation.await_ready(&frozen, Some("InSync")).await;
    installation.patch(&workloads[0], json!({"spec": {"replicas": 1}})).await;
    assert_eq!(value_in("deployment/overlaps").await, "second");

    for object in workloads.iter().chain([&frozen]) {
        installation.delete(object).await;
    }
    installation.shell("kubectl hsm delete frozen --for prod --force").await;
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

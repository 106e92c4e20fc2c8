//! What Helm's `--wait` and Argo CD make of our statuses. Helm 4 judges by kstatus, as Flux does.

use std::collections::BTreeSet;
use std::process::Command;

use hsm_harness::{ControlPlane, Fixture, Helm, condition, eventually, repo_path, resource, run};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::OPERATOR;
use crate::chart::helm;
use crate::support::{apply_example, store};

#[tokio::test]
async fn a_release_waits_for_the_operator_and_not_for_a_token() {
    for version in Helm::BOTH {
        let mut builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
        let mut item = builder.device.take().unwrap();
        item["name"] = json!("lab");
        builder.tokens.get("token-a").unplug();
        let mut f = builder.start().await;
        // The fixture's operator stands in for the release's, which would need a node.
        let mut values = json!({
            "image": {"repository": "x"}, "controllerManager": {"replicas": 0}, "watchNamespaces": [f.tenant()],
            "api": {"enabled": false}, "metrics": {"enabled": false},
            "crds": {"install": false}, "admissionPolicy": {"enabled": false},
            "hsmdevice": {"enabled": true, "devices": [item]},
            "hsmsecret": {"enabled": true, "secrets": [{"name": "db", "hsmPath": "db"}]},
        });
        let (cluster, home) = (f.cluster.clone(), f.namespace.clone());
        let wait = async |verb: &str, values: &Value| {
            helm(&cluster, version, &format!("{verb} -n {home} --wait"), &values.to_string()).await
        };
        let upgrade = "upgrade --install hsm-secrets-operator charts/hsm-secrets-operator --skip-crds -f -";
        let (device, secret) = (f.device(), resource("HSMSecret", &home, "db"));

        wait(upgrade, &values).await.unwrap();
        for (object, reason) in [(&device, "NoToken"), (&secret, "TokenUnavailable")] {
            let stored = eventually("it says what it lacks", async || {
                let stored = f.get(object).await.unwrap();
                if condition(&stored, "Available")["reason"] == reason { Ok(stored) } else { Err(stored) }
            })
            .await;
            assert_eq!(condition(&stored, "Ready"), &Value::Null);
            assert_eq!(argo_cd(&stored).await, "Healthy");
            let table = f.kubectl(&["get", object["kind"].as_str().unwrap(), "-n", &home]).await.unwrap();
            assert!(table.contains(reason), "{table}");
        }
        f.token("token-a").plug();
        f.await_ready(&device, None).await;
        store(&f, "db", &[("password", "one")]).await;
        assert_eq!(condition(&f.await_ready(&secret, None).await, "Available"), &Value::Null);
        values["hsmdevice"]["devices"][0]["maxDevices"] = json!(3);
        wait(upgrade, &values).await.unwrap();

        f.token("token-a").unplug();
        f.await_token("token-a", "Lost").await;
        values["hsmdevice"]["devices"][0]["maxDevices"] = json!(4);
        wait(upgrade, &values).await.unwrap();
        wait("rollback hsm-secrets-operator", &values).await.unwrap();
        assert_eq!(f.get(&device).await.unwrap()["spec"]["maxDevices"], 3);
        f.await_secret(&home, "db", &[("password", "one")]).await;

        // Helm 3 never waits for a custom resource.
        if version == Helm::V4 {
            let impatient = format!("{upgrade} --timeout 5s");
            let mut strict = values.clone();
            strict["hsmdevice"]["devices"][0]["annotations"] = json!({"hsm.j5t.io/wait": "true"});
            let error = wait(&impatient, &strict).await.unwrap_err();
            assert!(error.contains("HSMDevice/"), "{error}");
            f.await_ready(&device, Some("TokenLost")).await;

            f.operator.signal(Signal::STOP);
            values["hsmsecret"]["secrets"][0]["secretName"] = json!("other");
            let error = wait(&impatient, &values).await.unwrap_err();
            assert!(error.contains("HSMSecret/"), "{error}");
            f.operator.signal(Signal::CONT);
        }
    }
}

#[tokio::test]
async fn argo_cd_reads_the_status_of_every_kind() {
    let plane = ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, OPERATOR, &["token-a"]).await;
    let mut f = builder.watching_all_namespaces().start_ready().await;
    for example in ["generated-password", "fan-out", "replica", "secret-service"] {
        apply_example(&f, f.tenant(), &format!("{example}.yaml")).await;
    }
    let kinds = hsm_crds::all_crds().into_iter().map(|crd| crd.metadata.name.unwrap()).collect::<Vec<_>>();
    let objects = eventually("all have a verdict", async || {
        let list = f.kubectl(&["get", &kinds.join(","), "-A", "-o", "json"]).await.unwrap();
        let objects = serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone();
        let is_settled = |object: &Value| {
            condition(object, "Ready")["reason"].as_str().is_some_and(|reason| reason != "Pending")
        };
        if objects.iter().all(is_settled) { Ok(objects) } else { Err(list) }
    })
    .await;
    let (mut seen, mut verdicts) = (BTreeSet::new(), BTreeSet::new());
    for object in &objects {
        let expected = if condition(object, "Ready")["status"] == "True" { "Healthy" } else { "Degraded" };
        assert_eq!(argo_cd(object).await, expected, "{object}");
        seen.insert(object["kind"].to_string());
        verdicts.insert(expected);
    }
    assert_eq!((seen.len(), verdicts.len()), (kinds.len(), 2), "{seen:?} {verdicts:?}");

    f.operator.kill();
    assert_eq!(argo_cd(&f.patch(&f.device(), json!({"spec": {"maxDevices": 3}})).await).await, "Progressing");
    assert_eq!(argo_cd(&f.hsm_secret(f.tenant(), "unseen", json!({})).await).await, "Progressing");
}

/// Runs the manual's health check as Argo CD does: in Lua 5.1, with the object as `obj`, and no `string` or `math`.
async fn argo_cd(object: &Value) -> String {
    let patch = std::fs::read_to_string(repo_path("docs/examples/argocd-health.yaml")).unwrap();
    let patch: Value = serde_saphyr::from_str(&patch).unwrap();
    let group = object["apiVersion"].as_str().unwrap().split('/').next().unwrap();
    let key = format!("resource.customizations.health.{group}_{}", object["kind"].as_str().unwrap());
    let check = &patch["data"][key];
    let program = format!(
        "local check = setfenv(assert(loadstring({})), {{obj = {}, ipairs = ipairs}})
         getmetatable('').__index = nil
         local health = check()
         assert(#health.message > 0)
         io.write(health.status)",
        lua(check),
        lua(object)
    );
    let mut command = Command::new("lua5.1");
    command.arg("-");
    run(command, program.as_bytes()).await.unwrap()
}

fn lua(value: &Value) -> String {
    let table = |items: Vec<String>| format!("{{{}}}", items.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => {
            format!("'{}'", text.bytes().map(|byte| format!("\\{byte}")).collect::<String>())
        }
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(
            fields.iter().map(|(key, field)| format!("[{}]={}", lua(&json!(key)), lua(field))).collect(),
        ),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

//! Every reference that a tenant can set, pointed at what belongs to another namespace. The routes of the API
//! have the same table in `users::api_access`.

use hsm_harness::{ControlPlane, Fixture};

use crate::{OPERATOR, support::*};

const VALUE: &str = "canary-2b9e41d7";
/// The API server turns the resource away.
const REFUSED: &str = "refused";

/// `MINE` and `THEIRS` are the namespaces, and `HOME` the operator's. Each row is tried with `NAME` as something that
/// exists there and as something that does not.
fn attempts() -> Vec<(&'static str, Value, &'static str)> {
    let pushing = |destination: &str| json!({"destination": {"path": destination}, "push": {"secret": {"secretName": "own"}}, "updatePolicy": "Replace", "deletionPolicy": "Delete"});
    let pushed = |source: Value| json!({"push": {"secret": source}});
    let generating = json!([{"destinationSecretName": "k", "generatorRef": {"name": "uuid"}}]);
    let through = |kubeconfig: Value| json!({"source": {"namespace": "x", "name": "x", "kubeconfigSecretRef": kubeconfig}});
    let device = json!({
        "deviceType": "SoftHSM", "pkcs11": {"pinSecret": {"namespace": "THEIRS", "name": "NAME", "key": "k"}},
        "access": [{"namespaces": ["*"], "paths": ["**"], "verbs": ["read", "write"]}],
    });
    vec![
        ("HSMSecret", json!({"path": "ns/THEIRS/NAME"}), "AccessDenied"),
        ("HSMSecret", json!({"hsmPath": "ns/THEIRS/NAME"}), "AccessDenied"),
        ("HSMSecret", json!({"path": "ns/HOME/NAME"}), "AccessDenied"),
        ("HSMSecret", json!({"path": "shared/NAME"}), "AccessDenied"),
        ("HSMSecret", json!({"path": "granted-not/NAME"}), "AccessDenied"),
        ("HSMSecret", json!({"path": "_conflicts/ns/MINE/NAME"}), "AccessDenied"),
        ("HSMSecret", json!({"path": "ns/MINE/../THEIRS/NAME"}), "InvalidSpec"),
        ("HSMSecret", json!({"hsmPath": "ns/MINE/../THEIRS/NAME"}), "InvalidSpec"),
        (
            "HSMSecret",
            json!({"path": "ns/MINE/own", "sources": [{"path": "ns/THEIRS/NAME"}]}),
            "AccessDenied",
        ),
        (
            "HSMSecret",
            json!({"path": "ns/MINE/own", "secretName": "../../THEIRS/secrets/NAME"}),
            "InvalidSpec",
        ),
        (
            "HSMSecret",
            json!({"path": "ns/THEIRS/NAME", "deviceRef": "../MINE/tenants-own"}),
            "DeviceNotFound",
        ),
        ("HSMPushSecret", pushing("ns/THEIRS/NAME"), "AccessDenied"),
        ("HSMPushSecret", pushing("granted/NAME"), "AccessDenied"),
        ("HSMPushSecret", pushing("ns/MINE/../THEIRS/NAME"), "InvalidSpec"),
        (
            "HSMPushSecret",
            json!({"destination": {"path": "ns/THEIRS/NAME"}, "push": {"generators": generating}}),
            "AccessDenied",
        ),
        ("HSMPushSecret", pushed(json!({"secretNamespace": "THEIRS", "secretName": "NAME"})), "AccessDenied"),
        ("HSMPushSecret", pushed(json!({"secretNamespace": "HOME", "secretName": "NAME"})), "AccessDenied"),
        ("HSMPushSecret", pushed(json!({"secretName": "../../THEIRS/secrets/NAME"})), REFUSED),
        ("SecretReplica", json!({"source": {"namespace": "THEIRS", "name": "NAME"}}), "AccessDenied"),
        ("SecretReplica", json!({"source": {"namespace": "HOME", "name": "NAME"}}), "AccessDenied"),
        ("SecretReplica", json!({"source": {"namespace": "MINE/../THEIRS", "name": "NAME"}}), REFUSED),
        (
            "SecretReplica",
            json!({"source": {"namespace": "MINE", "name": "../../THEIRS/secrets/NAME"}}),
            REFUSED,
        ),
        (
            "SecretReplica",
            json!({"source": {"namespace": "MINE", "name": "own"}, "target": {"name": "../../THEIRS/secrets/NAME"}}),
            REFUSED,
        ),
        ("SecretReplica", through(json!({"namespace": "THEIRS", "name": "NAME"})), "AccessDenied"),
        ("SecretReplica", through(json!({"name": "../../THEIRS/secrets/NAME"})), REFUSED),
        ("SecretService", json!({"secretName": "../../THEIRS/secrets/NAME"}), REFUSED),
        (
            "ClusterHSMSecret",
            json!({"namespaces": ["MINE"], "hsmSecretSpec": {"path": "ns/THEIRS/NAME"}}),
            "NamespacesFailing",
        ),
        ("HSMDevice", device, "WrongNamespace"),
    ]
}

#[tokio::test]
async fn no_kind_reaches_another_namespaces_path_secret_or_kubeconfig() {
    let plane = ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, OPERATOR, &["token-a"]).await;
    let (mine, home) = (builder.tenants[0].clone(), builder.namespace.clone());
    // One name is a prefix of the other.
    let theirs = format!("{mine}b");
    let paths =
        [&format!("ns/{theirs}"), &format!("ns/{home}"), "shared", "granted", "granted-not", "drop-box"]
            .map(|parent| format!("{parent}/present"));
    let mut secrets: Value = paths.iter().map(|path| (path, json!({"k": VALUE}))).collect();
    secrets[format!("ns/{mine}/own")] = json!({"k": "mine"});
    import(&builder.tokens.get("token-a"), secrets).await;
    let rules = json!([{"namespaces": [mine], "paths": ["granted/**"]}, {"namespaces": [theirs], "paths": ["shared/**"]}, {"namespaces": [mine], "paths": ["drop-box/**"], "verbs": ["write"]}]);
    let builder = builder.device_field("access", rules).arg("--allowed-hub-servers=https://127.0.0.1:1");
    let f = builder.watching_all_namespaces().start_ready().await;
    f.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": theirs}})).await;
    let generator = json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterGenerator", "metadata": {"name": "uuid"}});
    f.apply(with(generator, "spec.kind", json!("UUID"))).await;
    f.apply(secret_with(&mine, "own", &[("k", "mine")])).await;
    let mut private = Vec::new();
    for namespace in [&theirs, &home] {
        private
            .push(f.apply(secret_with(namespace, "present", &[("k", VALUE), ("kubeconfig", VALUE)])).await);
    }
    let store = async || f.admin.get("hsm/secrets?details=true").await.data(200)["items"].take();
    let versions = |items: Value| -> Vec<_> {
        items.as_array().unwrap().iter().map(|item| (item["path"].clone(), item["version"].clone())).collect()
    };
    let before = versions(store().await);

    let mut attempted = Vec::new();
    for (row, (kind, spec, expected)) in attempts().into_iter().enumerate() {
        let mut answers = Vec::new();
        for name in ["present", "missing"] {
            let spec =
                spec.to_string().replace("THEIRS", &theirs).replace("MINE", &mine).replace("HOME", &home);
            let mut object = resource(kind, &mine, &format!("row-{row}-{name}"));
            object["spec"] = serde_json::from_str(&spec.replace("NAME", name)).unwrap();
            match kind {
                "SecretService" => object["apiVersion"] = json!("apps.j5t.io/v1"),
                "ClusterHSMSecret" => drop(object["metadata"]["namespace"].take()),
                _ => {}
            }
            let answer = match f.try_apply(&object).await {
                Err(refusal) => {
                    assert_eq!(expected, REFUSED, "{kind} {spec}: {refusal}");
                    refusal.to_string()
                }
                Ok(stored) => {
                    assert_ne!(expected, REFUSED, "{kind} {spec} was accepted");
                    attempted.push(stored);
                    message(&f.await_ready(&object, Some(expected)).await).to_owned()
                }
            };
            answers.push(answer.replace(name, "NAME"));
        }
        assert_eq!(answers[0], answers[1], "{kind} {spec} tells whether its target exists");
    }
    let written = f.kubectl(&["get", "secrets", "-n", &mine, "-o", "name"]).await.unwrap();
    assert_eq!(written.trim(), "secret/own");
    assert_not_leaked(&f, "services", VALUE).await;

    // A deletion acts with the operator's rights too.
    for object in &attempted {
        f.delete(object).await;
    }
    for object in &attempted {
        await_gone(&f, object).await;
    }
    assert_eq!(versions(store().await), before);
    let requests = busy_requests(&f.operator_audit());
    let reaching = requests
        .iter()
        .find(|request| (request.namespace == theirs && request.is_write()) || request.name == "present");
    assert_eq!(reaching, None);
    for secret in private {
        assert_eq!(f.get(&secret).await, Some(secret));
    }

    writing_tests_no_guess(&f).await;
    the_plugin_trusts_no_tenants_service(&f).await;

    // The same set-up does serve what was granted.
    f.hsm_secret(&mine, "granted", json!({"path": "granted/present"})).await;
    f.hsm_secret(&theirs, "their-own", json!({"path": paths[0]})).await;
    f.await_secret(&mine, "granted", &[("k", VALUE)]).await;
    f.await_secret(&theirs, "their-own", &[("k", VALUE)]).await;
}

/// Its source claims to have come from the path, as in a feedback loop.
async fn writing_tests_no_guess(f: &Fixture) {
    let marks = json!({
        "hsm.j5t.io/owner": "Other/x", "hsm.j5t.io/device": "lab", "hsm.j5t.io/path": "drop-box/present",
        "hsm.j5t.io/version": hsm_proto::Version { clock: 1, write_id: 1 }.to_string(),
    });
    for (name, guess) in [("wrong", "guess"), ("right", VALUE)] {
        f.apply(with(secret_with(f.tenant(), name, &[("k", guess)]), "metadata.annotations", marks.clone()))
            .await;
        let spec =
            json!({"destination": {"path": "drop-box/present"}, "push": {"secret": {"secretName": name}}});
        let push = f.apply(with(resource("HSMPushSecret", f.tenant(), name), "spec", spec)).await;
        f.await_ready(&push, Some("FeedbackLoop")).await;
    }
}

async fn the_plugin_trusts_no_tenants_service(f: &Fixture) {
    let labels = json!({"hsm.j5t.io/api": "true"});
    for (kind, spec) in [
        ("Service", json!({"selector": labels, "ports": [{"port": 8090}]})),
        ("Pod", json!({"containers": [{"name": "c", "image": "none"}]})),
    ] {
        let metadata = json!({"namespace": f.tenant(), "name": "look-alike", "labels": labels});
        f.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})).await;
    }
    let running = r#"--patch={"status": {"phase": "Running"}}"#;
    f.kubectl(&["patch", "pod", "look-alike", "-n", f.tenant(), "--subresource=status", running])
        .await
        .unwrap();
    let mut list = f.plugin(&format!("list -n {}", f.tenant()));
    list.env_remove("HSM_SERVER");
    Run::of(list, b"").await.fails("not known as an operator's");
}

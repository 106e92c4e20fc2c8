//! Live Secrets move onto the token, and come back in another cluster from it and from their manifests.

use hsm_harness::ControlPlane;

use crate::support::*;

/// Thirty Secrets of every type, with the labels and annotations that tools and people leave.
fn live_secrets(namespace: &str) -> Vec<Value> {
    let (certificate, key) = tls_pair(2040);
    let kinds: [(&str, Value); 6] = [
        ("Opaque", encoded(&[("binary", every_byte()), ("empty", Vec::new())])),
        ("Opaque", encoded(&[("password", "canary-007\r\n"), (".env", "A={{ b }}")])),
        ("kubernetes.io/tls", encoded(&[("tls.crt", certificate), ("tls.key", key)])),
        ("kubernetes.io/dockerconfigjson", encoded(&[(".dockerconfigjson", r#"{"auths": {}}"#)])),
        ("kubernetes.io/basic-auth", encoded(&[("username", "admin"), ("password", "canary-007")])),
        ("example.com/custom", encoded(&[("k", "1.10")])),
    ];
    let marks = [
        (json!(null), json!(null)),
        (
            json!({"app": "shop", "version": "1.10", "on": "yes", "empty": ""}),
            json!({"note": "{{ not }} a {% template\n"}),
        ),
        (
            json!({"managed-by": "terraform", "example.com/tier": "007"}),
            json!({"url": "db://admin:canary-007@db"}),
        ),
        (json!({"app.kubernetes.io/managed-by": "Helm"}), json!({"meta.helm.sh/release-name": "shop"})),
        (
            json!({"app.kubernetes.io/instance": "shop"}),
            json!({"kubectl.kubernetes.io/last-applied-configuration": "canary"}),
        ),
    ];
    let make = |index: usize| {
        let ((type_, data), (labels, annotations)) = (&kinds[index % 6], &marks[index % 5]);
        let annotations = if index % 5 == 2 && index % 6 != 4 { &Value::Null } else { annotations };
        let metadata = json!({"name": format!("s{index}"), "namespace": namespace, "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_, "data": data, "immutable": index.is_multiple_of(7)})
    };
    (0..30).map(make).collect()
}

/// What must not change of each.
async fn essence(f: &Fixture, secrets: &[Value], fields: &[&str]) -> Vec<Value> {
    let mut all = Vec::new();
    for secret in secrets {
        let live = f.get(secret).await.unwrap();
        let field =
            |pointer: &&str| live.pointer(pointer).filter(|it| **it != false).cloned().unwrap_or_default();
        all.push(
            ["/data", "/type", "/immutable", "/metadata/labels"].iter().chain(fields).map(field).collect(),
        );
    }
    all
}

async fn apply_and_await(f: &Fixture, directory: &str, namespace: &str) {
    f.kubectl(&["apply", "-R", "-f", directory]).await.unwrap();
    for index in 0..30 {
        f.await_ready(&resource("HSMSecret", namespace, &format!("s{index}")), None).await;
    }
}

#[tokio::test]
async fn thirty_live_secrets_move_in_unchanged_and_are_rebuilt_in_a_new_cluster() {
    let mut f = prepare().await.arg("--reload-debounce=100ms").start_ready().await;
    let (namespace, git) = (f.tenant().to_owned(), f.home.path().join("git").display().to_string());
    let secrets = live_secrets(&namespace);
    for secret in &secrets {
        f.kubectl_with_input(&["create", "-f", "-"], &secret.to_string()).await.unwrap();
    }
    let other = |name, path, value| with(secret_with(&namespace, name, &[("k", "1")]), path, value);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "maker", "namespace": namespace}});
    let reference = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "maker", "uid": f.apply(owner).await["metadata"]["uid"], "controller": true}]);
    f.apply(other("owned", "metadata.ownerReferences", reference)).await;
    f.apply(other("release", "type", json!("helm.sh/release.v1"))).await;
    f.apply(other("issued", "metadata.annotations", json!({"cert-manager.io/certificate-name": "a"}))).await;
    let sources: Value = (0..30).map(|index| json!({"secretRef": {"name": format!("s{index}")}})).collect();
    let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "a", "envFrom": sources}]}});
    let workload = f.apply(json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "a", "namespace": namespace, "annotations": {"hsm.j5t.io/auto-reload": "all"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": pod},
    })).await;
    let before = essence(&f, &secrets, &["/metadata/uid"]).await;

    let import = format!("import --from-namespace {namespace} --manifests git");
    f.hsm(&format!("{import} -l app=none")).await.fails("no such Secret");
    f.hsm(&format!("{import} -l app=shop --dry-run")).await.says("/s26").hides("/s27");
    assert!(!std::fs::exists(&git).unwrap());
    f.hsm(&format!("import --from-namespace {}", f.namespace)).await.fails("holds the tokens' PIN");
    let homeless =
        with(secret_with("", "homeless", &[("k", "1")]), "metadata.namespace", Value::Null).to_string();
    Run::of(f.plugin("import - --manifests git"), homeless.as_bytes()).await.fails("give --for");
    let remarks = f.hsm(&import).await.says("31 created").hides("canary").remarks();
    for remark in [
        "skipped release",
        "skipped issued",
        "owned is still owned by ConfigMap maker",
        "s3 is still deployed by Helm",
    ] {
        assert!(remarks.contains(remark), "{remarks}");
    }
    f.hsm(&import).await.says("31 unchanged");
    for file in std::fs::read_dir(&git).unwrap() {
        assert!(!std::fs::read_to_string(file.unwrap().path()).unwrap().contains("canary"));
    }

    apply_and_await(&f, &git, &namespace).await;
    let owned = resource("HSMSecret", &namespace, "owned");
    f.await_ready(&owned, Some("SecretConflict")).await;
    let release = remarks.split("Secret: kubectl ").nth(1).unwrap().lines().next().unwrap();
    f.kubectl(&Vec::from_iter(release.split(' '))).await.unwrap();
    f.await_ready(&owned, None).await;
    await_silence(&f).await;
    assert_eq!(essence(&f, &secrets, &["/metadata/uid"]).await, before);
    assert_eq!(f.get(&workload).await.unwrap()["metadata"]["generation"], 1);
    assert!(f.hsm(&import).await.says("0 secrets").remarks().contains("written by this operator already"));

    // The token is the source now, and a prune leaves the Secrets.
    f.apply(with(secret(&namespace, "s1"), "data", encoded(&[("password", "edited")]))).await;
    await_field(&f, &secrets[1], "/data", secrets[1]["data"].clone()).await;
    f.kubectl(&["delete", "-R", "-f", &git]).await.unwrap();
    await_silence(&f).await;
    assert_eq!(essence(&f, &secrets, &["/metadata/uid"]).await, before);

    let before = essence(&f, &secrets, &[]).await;
    take_out(&f.token("token-a")).await;
    f.operator.kill();
    let elsewhere = ControlPlane::start();
    let builder = Fixture::prepare_on(&elsewhere, crate::OPERATOR, &[]).await;
    std::fs::rename(f.token("token-a").in_drawer(), builder.tokens.get("token-a").path()).unwrap();
    builder
        .cluster
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
        .await;
    let f = builder.watching_all_namespaces().start_ready().await;
    apply_and_await(&f, &git, &namespace).await;
    assert_eq!(essence(&f, &secrets, &[]).await, before);
    assert_eq!(
        f.get(&secrets[1]).await.unwrap()["metadata"]["annotations"]["note"],
        secrets[1]["metadata"]["annotations"]["note"]
    );
}

#[tokio::test]
async fn whatever_is_printed_imports_back_and_ciphertext_only_on_request() {
    let f = prepare().await.start_ready().await;
    let texts = [
        "007",
        "",
        " a\r\nb \n",
        "null",
        "#'\"`$A\\",
        "\u{feff}\u{85}é\u{1b}",
        "a\n\n  b\n\n",
        "\n a",
        "k: [v]\t",
    ];
    let keys = Vec::from_iter((0..texts.len()).map(|index| format!("k{index}")));
    let data = Vec::from_iter(keys.iter().map(String::as_str).zip(texts.map(Vec::from)));
    store(&f, "text", &data).await;
    store(&f, "mixed", &[data, vec![("binary", every_byte()), ("nul", vec![0])]].concat()).await;
    f.hsm("update mixed --label team=a --description Orders").await.text();
    let stored = async |path: &str| {
        let mut secret = f.admin.get(&route_of(path)).await.data(200);
        (secret["data"].take(), secret["metadata"].take())
    };
    let reply = f.admin.get("hsm/secrets/mixed").await.body.to_string().into_bytes();
    let mut printed = vec![("mixed", reply)];
    for (path, format) in [("mixed", "json"), ("mixed", "yaml"), ("text", "env")] {
        printed.push((path, f.hsm(&format!("get {path} -o {format}")).await.bytes().to_vec()));
    }
    for (index, (path, text)) in printed.iter().enumerate() {
        Run::of(f.plugin(&format!("import - --path copy{index}")), text).await.says("1 created");
        assert_eq!(stored(&format!("copy{index}")).await, stored(path).await, "{}", text.escape_ascii());
        Run::of(f.plugin(&format!("create again{index} --from-file -")), text).await.says("created");
        assert_eq!(stored(&format!("again{index}")).await.0, stored(path).await.0);
    }
    f.hsm("get mixed -o env").await.fails("binary").hides("007");
    f.hsm("delete mixed --force -o env").await.fails("is for `get`");

    let sealed = "ENC[AES256_GCM,data:Jw==,iv:x]";
    f.hsm(&format!("update text --from-literal k0={sealed}")).await.fails("--allow-ciphertext");
    f.admin.put("text", json!({"k0": sealed})).await.refused(400, "ciphertext");
    f.hsm(&format!("create sealed --from-literal k={sealed} --allow-ciphertext")).await.says("created");
    f.hsm("cp sealed sealed-too").await.says("Copied");
    f.apply(secret_with(f.tenant(), "sealed", &[("k", sealed)])).await;
    f.hsm(&format!("import --from-namespace {}", f.tenant())).await.fails("encrypted with SOPS");
    let push =
        with(resource("HSMPushSecret", f.tenant(), "sealed"), "spec.push.secret.secretName", json!("sealed"));
    assert!(
        message(&f.await_ready(&f.apply(push.clone()).await, Some("InvalidSecretData")).await)
            .contains("allow-ciphertext")
    );
    f.await_ready(&f.patch(&push, annotations(json!({"hsm.j5t.io/allow-ciphertext": "true"}))).await, None)
        .await;
}

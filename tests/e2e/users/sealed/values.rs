//! Sealing values, and what the operator makes of them.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

#[tokio::test]
async fn sealed_values_combine_with_the_rest_and_a_bad_one_changes_nothing() {
    let f = Fixture::start(crate::OPERATOR).await;
    f.hsm("seal db --for prod --from-literal k=1").await.fails("sealing-key create");
    let recipient = f.hsm("sealing-key create --accept-single-copy").await.text().trim().to_owned();
    tokio::join!(
        they_are_the_last_source(&f),
        each_fault_is_named(&f, &recipient),
        a_secrets_manifest_is_sealed_whole(&f),
        a_merge_changes_one_line(&f, &recipient),
        a_change_restarts_the_workload(&f),
        mistakes_are_refused(&f, &recipient),
    );
}

async fn they_are_the_last_source(f: &Fixture) {
    let tenant = f.tenant();
    store(f, &own(f, "mixed"), &[("user", "app"), ("password", "stored"), ("unused", "1")]).await;
    store(f, &own(f, "host"), &[("host", "db"), ("password", "of a source")]).await;
    let sealed = sealed(f, "mixed", "--from-literal password=p@ss --from-literal spare=1").await;
    let sync = async |mut spec: Value, expected: &[(&str, &str)]| {
        spec["sealed"] = sealed.clone();
        let synced = f.await_ready(&f.hsm_secret(tenant, "mixed", spec).await, None).await;
        f.await_secret(tenant, "mixed", expected).await;
        synced["status"].clone()
    };
    let (sources, template) = (
        json!([{"path": own(f, "host")}]),
        json!({"data": {"url": "{{ login }}:{{ password | urlencode }}@{{ host }}"}}),
    );
    let keys = json!([{"key": "user", "as": "login"}]);
    sync(
        json!({"path": own(f, "mixed"), "keys": keys, "sources": sources, "template": template}),
        &[("url", "app:p%40ss@db")],
    )
    .await;
    let alone = sync(json!({}), &[("password", "p@ss"), ("spare", "1")]).await;
    assert_eq!([&alone["path"], &alone["version"]], [&Value::Null; 2]);
    sync(
        json!({"sources": sources, "keys": [{"key": "password", "as": "p"}], "deletionPolicy": "Delete"}),
        &[("host", "db"), ("p", "p@ss"), ("password", "of a source")],
    )
    .await;
    erase(f, &own(f, "host")).await;
    f.await_secret(tenant, "mixed", &[("p", "p@ss")]).await;

    f.apply(secret_with(tenant, "theirs", &[("theirs", "1")])).await;
    sync(json!({"secretName": "mixed"}), &[("password", "p@ss"), ("spare", "1")]).await;
    f.hsm_secret(
        tenant,
        "mixed",
        json!({"secretName": "theirs", "creationPolicy": "Merge", "sealed": sealed}),
    )
    .await;
    f.await_secret(tenant, "theirs", &[("password", "p@ss"), ("spare", "1"), ("theirs", "1")]).await;
}

async fn each_fault_is_named(f: &Fixture, recipient: &str) {
    let (tenant, stranger) = (f.tenant(), f.age_key("stranger.txt").await);
    let good = sealed(f, "db", "--from-literal k=good").await["k"].take();
    let value = async |line: &str| {
        f.hsm(&format!("seal {line} -o json")).await.json()["spec"]["sealed"]
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .clone()
    };
    let by_age = async |script: &str| json!(shell(f, &format!("{script} | base64")).await.text());
    let backup = f.hsm(&format!("backup -r {recipient} -r {stranger}")).await;
    let sops = format!(
        "echo k: 1 | sops encrypt --age {recipient} --filename-override a.yaml --output-type json /dev/stdin"
    );
    let data_key = shell(f, &sops).await.json()["sops"]["age"][0]["enc"].take();
    let data_key: String =
        data_key.as_str().unwrap().lines().filter(|line| !line.starts_with("-----")).collect();
    let set = async |text: &Value| f.hsm_secret(tenant, "db", json!({"sealed": {"k": text}})).await;
    f.await_ready(&set(&good).await, None).await;
    let before = revision(f, &secret(tenant, "db")).await;
    for (text, reason, part) in [
        (value("db --for other --from-literal k=x").await, "SealedForAnother", "another namespace"),
        (
            value(&format!("other --for {tenant} --from-literal k=x")).await,
            "SealedForAnother",
            "another name;",
        ),
        (
            value(&format!("db --for {tenant} --from-literal other=x")).await,
            "SealedForAnother",
            "another key",
        ),
        (json!(good.as_str().map(|text| &text[..text.len() - 8])), "SealedValueInvalid", "cut short"),
        (json!("hunter2"), "SealedValueInvalid", "not the base64"),
        (
            value(&format!("db --for {tenant} --from-literal k=x -r {stranger}")).await,
            "SealingKeyUnknown",
            recipient,
        ),
        (json!(BASE64_STANDARD.encode(backup.bytes())), "SealedForAnother", "stays closed"),
        (json!(data_key), "SealedForAnother", "stays closed"),
    ] {
        let refused = f.await_ready(&set(&text).await, Some(reason)).await;
        assert!(
            message(&refused).contains(part) && !message(&refused).contains("hunter2"),
            "{}",
            message(&refused)
        );
        assert_eq!(revision(f, &secret(tenant, "db")).await, before);
    }
    set(&by_age(&format!(
        "printf 'hsm.j5t.io/sealed/v1 HSMSecret/{tenant}/db/k\\nby age' | age -r {recipient}"
    ))
    .await)
    .await;
    f.await_secret(tenant, "db", &[("k", "by age")]).await;
    // A revert in Git is a wanted change.
    set(&good).await;
    f.await_secret(tenant, "db", &[("k", "good")]).await;
}

async fn a_secrets_manifest_is_sealed_whole(f: &Fixture) {
    let (tenant, (certificate, key)) = (f.tenant(), tls_pair(2090));
    let mut plain = with(
        secret_with(tenant, "tls", &[("tls.crt", &certificate), ("tls.key", &key)]),
        "type",
        json!("kubernetes.io/tls"),
    );
    plain["metadata"]["annotations"] =
        json!({"kubectl.kubernetes.io/last-applied-configuration": plain.to_string()});
    plain["metadata"]["labels"] = json!({"team": "shop"});
    let manifest = Run::of(f.plugin("seal"), plain.to_string().as_bytes()).await.text();
    assert!(
        !manifest.contains("last-applied")
            && manifest.lines().any(|line| line.trim().starts_with("tls.key: YWdl")),
        "{manifest}"
    );
    apply(f, &manifest).await;
    f.await_secret(tenant, "tls", &[("tls.crt", certificate), ("tls.key", key)]).await;
    let made = f.get(&plain).await.unwrap();
    assert_eq!([&made["type"], &made["metadata"]["labels"]["team"]], ["kubernetes.io/tls", "shop"]);
}

async fn a_merge_changes_one_line(f: &Fixture, recipient: &str) {
    let (tenant, recovery) = (f.tenant(), f.age_key("merge.txt").await);
    let both = format!("-r {recipient} -r {recovery}");
    let printed = f
        .hsm(&format!("seal merged --for {tenant} --from-literal a=1 --from-literal b=2 {both}"))
        .await
        .text();
    let before = format!("# For the shop.\n{}", printed.replace("    b:", "    # Rotated yearly.\n    b:"));
    f.file("merged.yaml", &before);
    f.hsm("seal --merge-into merged.yaml --from-literal a=3").await.fails("sealed to 2 recipients");
    f.hsm(&format!("seal other --merge-into merged.yaml --from-literal a=3 {both}"))
        .await
        .fails("no HSMSecret");
    f.hsm(&format!("seal --merge-into merged.yaml --from-literal a=3 --from-literal c=4 {both}"))
        .await
        .text();
    let after = read(f, "merged.yaml");
    let keys_only_in = |one: &str, other: &str| {
        Vec::from_iter(
            one.lines().filter(|line| !other.contains(line)).map(|line| line.trim()[..2].to_owned()),
        )
    };
    assert_eq!(
        [keys_only_in(&before, &after).concat(), keys_only_in(&after, &before).concat()],
        ["a:", "c:a:"]
    );
    apply(f, &after).await;
    f.await_secret(tenant, "merged", &[("a", "3"), ("b", "2"), ("c", "4")]).await;

    f.file(
        "stored.yaml",
        format!("kind: HSMSecret\nmetadata: {{name: x, namespace: {tenant}}}\nspec: {{}}\n"),
    );
    f.hsm("seal --merge-into stored.yaml --from-literal a=1").await.fails("reads its default path");
}

async fn a_change_restarts_the_workload(f: &Fixture) {
    let set = async |value: &str| {
        let spec = json!({"sealed": sealed(f, "app", &format!("--from-literal k={value}")).await});
        f.await_ready(&f.hsm_secret(f.tenant(), "app", spec).await, None).await
    };
    set("1").await;
    let (labels, container) = (
        json!({"app": "app"}),
        json!({"name": "app", "image": "none", "envFrom": [{"secretRef": {"name": "app"}}]}),
    );
    let workload = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": f.tenant(), "name": "app", "annotations": {"hsm.j5t.io/auto-reload": "true"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
    });
    f.apply(workload.clone()).await;
    eventually("its start is on record", async || {
        f.kubectl(&["get", "secrets", "-n", &f.namespace]).await.unwrap().contains("hsm-reload-")
    })
    .await;
    // New ciphertext of the same value is no change.
    let before = revision(f, &secret(f.tenant(), "app")).await;
    set("1").await;
    assert_eq!(revision(f, &secret(f.tenant(), "app")).await, before);
    set("2").await;
    await_field(f, &workload, "/metadata/generation", json!(2)).await;
}

async fn mistakes_are_refused(f: &Fixture, recipient: &str) {
    f.file("large", vec![0; 1 << 20]);
    f.age_key("wrong.txt").await;
    f.file("one.yaml", f.hsm("seal db --for prod --from-literal k=1").await.text());
    for (line, cause) in [
        ("seal db --from-literal k=1", "--for NAMESPACE"),
        ("seal prod/db --for prod --from-literal k=1", "lower-case"),
        ("seal db --for prod", "Secret's manifest on standard input"),
        ("seal db --for prod --from-literal k=1 -r age1typo", "not an age public key"),
        ("seal db --for prod --from-file a=large --from-literal b=1", "split it"),
        ("unseal one.yaml", "--identity"),
        ("unseal one.yaml -i wrong.txt", "not sealed to this identity"),
        (&format!("backup --armor -r {recipient}"), "keep elsewhere"),
    ] {
        f.hsm(line).await.fails(cause);
    }
}

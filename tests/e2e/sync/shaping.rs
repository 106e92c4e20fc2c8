//! Keys, further sources and templates, and that none of them lets a value out.

use hsm_harness::{Fixture, PIN};

use crate::support::*;

const CANARY: &str = "canary-7f3a{not json, not base64";

#[tokio::test]
async fn an_hsm_secret_shapes_its_data_and_leaks_none_of_it() {
    let f = prepare().await.arg("--log-level=trace").start().await;
    tokio::join!(
        keys_and_sources_are_selected_renamed_and_checked(&f),
        templates_pass_bytes_through(&f),
        a_failing_template_says_why_without_the_value(&f),
        the_pull_secret_example_works(&f),
        a_bad_address_is_listed_by_key(&f),
    );
    for value in [CANARY, "canary-7f3a"] {
        assert_not_leaked(&f, "services,endpointslices", value).await;
    }
    assert!(!f.operator.log().split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == PIN));
}

async fn keys_and_sources_are_selected_renamed_and_checked(f: &Fixture) {
    let (tenant, extra) = (f.tenant(), own(f, "extra"));
    store(f, &own(f, "shaped"), &[("user", "app"), ("password", "p"), ("unwanted", "x")]).await;
    store(f, &extra, &[("ca.crt", "ca"), ("user", "later wins")]).await;
    let keys = json!([{"key": "password", "as": "DB_PASSWORD"}, {"key": "user"}]);
    let spec = json!({"keys": keys, "sources": [{"path": extra}]});
    let object = f.hsm_secret(tenant, "shaped", spec.clone()).await;
    assert_eq!([&object["spec"]["keys"], &object["spec"]["sources"]], [&spec["keys"], &spec["sources"]]);
    f.await_secret(tenant, "shaped", &[("DB_PASSWORD", "p"), ("user", "later wins"), ("ca.crt", "ca")]).await;
    store(f, &extra, &[("ca.crt", "renewed")]).await;
    let settled = [("DB_PASSWORD", "p"), ("user", "app"), ("ca.crt", "renewed")];
    f.await_secret(tenant, "shaped", &settled).await;
    for (source, reason) in [
        (json!({"path": format!("ns/{tenant}b/extra")}), "AccessDenied"),
        (json!({"path": own(f, "nothing")}), "PathNotFound"),
        (json!({"path": extra, "keys": [{"key": "typo"}]}), "KeyNotFound"),
    ] {
        f.patch(&object, json!({"spec": {"sources": [source]}})).await;
        f.await_ready(&object, Some(reason)).await;
        f.await_secret(tenant, "shaped", &settled).await;
    }
}

async fn templates_pass_bytes_through(f: &Fixture) {
    let (tenant, target) = (f.tenant(), secret(f.tenant(), "templated"));
    store(
        f,
        &own(f, "templated"),
        &[("every.bin", every_byte()), ("empty", vec![]), ("line", b"a\r\n".into())],
    )
    .await;
    let data = json!({"every": "{{ keys['every.bin'] }}", "empty": "{{ empty }}", "line": "{{ line }}\n"});
    let template =
        json!({"data": data, "labels": {"app": "{{ name }}"}, "annotations": {"from": "{{ path }}"}});
    let object = f.hsm_secret(tenant, "templated", json!({"template": template})).await;
    f.await_secret(
        tenant,
        "templated",
        &[("every", every_byte()), ("empty", vec![]), ("line", b"a\r\n\n".into())],
    )
    .await;
    let metadata = f.get(&target).await.unwrap()["metadata"].take();
    assert_eq!(
        [&metadata["labels"]["app"], &metadata["annotations"]["from"]],
        [&json!("templated"), &json!(own(f, "templated"))]
    );
    f.patch(&object, json!({"spec": {"template": {"labels": null}}})).await;
    await_field(f, &target, "/metadata/labels/app", Value::Null).await;
}

async fn a_failing_template_says_why_without_the_value(f: &Fixture) {
    store(f, &own(f, "canary"), &[("v", CANARY), (".dockerconfigjson", CANARY)]).await;
    let data = |source: &str| json!({"template": {"data": {"out": source}}});
    for (spec, reason, cause) in [
        (data("{{ v | fromjson }}"), "TemplateError", "not JSON"),
        (data("{{ v | b64decode }}"), "TemplateError", "not base64"),
        (data("{{ v | int }}"), "TemplateError", "invalid operation"),
        (data("{{ keys[v] }}"), "TemplateError", "undefined"),
        (data("{{ lookup('v1', 'Secret', 'other', v) }}"), "TemplateError", "unknown function"),
        (data("{{ env('HOME') }}"), "TemplateError", "unknown function"),
        (data("{{ getHostByName(v) }}"), "TemplateError", "unknown function"),
        (data("{{ v * 1000000 }}"), "TemplateError", "too much memory"),
        (json!({"template": {"annotations": {"a": "{{ v }}"}}}), "TemplateError", "v is undefined"),
        (json!({"template": {"labels": {"a": "{{ keys.v }}"}}}), "TemplateError", "keys is undefined"),
        (json!({"secretType": "kubernetes.io/dockerconfigjson"}), "InvalidSecretData", "JSON object"),
    ] {
        let object = f.hsm_secret(f.tenant(), "canary", spec.clone()).await;
        let failed = f.await_ready(&object, Some(reason)).await;
        assert!(
            message(&failed).contains(cause) && !failed["status"].to_string().contains("7f3a"),
            "{spec}: {}",
            message(&failed)
        );
    }
    f.await_ready(&f.hsm_secret(f.tenant(), "canary", json!({})).await, None).await;
}

async fn the_pull_secret_example_works(f: &Fixture) {
    store(f, &own(f, "registry"), &[("username", "u"), ("password", "p")]).await;
    apply_example(f, f.tenant(), "pull-secret.yaml").await;
    let config = r#"{"auths":{"registry.example.com":{"auth":"dTpw","password":"p","username":"u"}}}"#;
    f.await_secret(f.tenant(), "registry", &[(".dockerconfigjson", config)]).await;
}

async fn a_bad_address_is_listed_by_key(f: &Fixture) {
    f.apply(secret_with(f.tenant(), "addresses", &[("db", CANARY)])).await;
    let object = f.apply(super::services::secret_service(f.tenant(), "addresses")).await;
    assert_eq!(f.await_ready(&object, Some("KeysSkipped")).await["status"]["skipped"][0]["key"], "db");
}

#[tokio::test]
async fn one_namespaces_runaway_templates_do_not_hold_up_anothers_secrets() {
    // More than there are turns.
    const MANY: usize = 60;
    let mut builder = prepare().await;
    let neighbour = builder.add_tenant().await;
    let f = builder.start().await;
    for path in [own(&f, "app"), format!("ns/{neighbour}/app")] {
        store(&f, &path, &[("k", "v")]).await;
    }
    for index in 0..MANY {
        let spec = json!({"path": own(&f, "app"), "template": {"data": {"out": endless_template()}}});
        f.hsm_secret(f.tenant(), &format!("runaway-{index}"), spec).await;
    }
    f.hsm_secret(&neighbour, "app", json!({"template": {"data": {"out": "{{ k ~ k }}"}}})).await;
    f.await_secret(&neighbour, "app", &[("out", "vv")]).await;
    let failed = eventually("a runaway has been ended", async || {
        let listed = f.kubectl(&["get", "hsmsecrets", "-n", f.tenant(), "-o", "json"]).await.unwrap();
        Some(listed.matches("\"TemplateError\"").count()).filter(|count| *count > 0)
    });
    assert!(failed.await < MANY / 2);
}

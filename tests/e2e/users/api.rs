//! The routes, as a caller with every right sees them.

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::future::join_all;
use hsm_harness::{Fixture, Tokens, eventually, resource};
use reqwest::Method;
use serde_json::{Value, json};

use crate::OPERATOR;
use crate::support::{Caller, Reply, route_of};

#[tokio::test]
async fn a_script_for_the_go_operator_works() {
    let mut f = Fixture::start(OPERATOR).await;
    let exchange = f.admin.http.post(format!("{}/api/v1/auth/token", f.admin.base));
    let issued = Reply::to(exchange.json(&json!({"k8s_token": f.admin.token}))).await.body;
    assert_eq!(issued["token_type"], "Bearer");
    issued["expires_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let api = Caller { token: issued["token"].as_str().unwrap().into(), ..f.admin.clone() };

    let health = api.get("health").await.data(200);
    assert_eq!(
        [&health["status"], &health["hsm_connected"], &health["active_nodes"]],
        [&json!("healthy"), &json!(true), &json!(1)]
    );
    assert_eq!(api.get("info").await.data(200)["version"], "v1alpha1");
    assert_eq!(
        api.get("hsm/status").await.data(200),
        json!({"devices": {"token-a": true}, "totalDevices": 1})
    );
    assert_eq!(api.get("hsm/info").await.data(200)["deviceInfos"]["token-a"]["Model"], "SoftHSM v2");

    let body = json!({"label": "ignored", "data": {"user": "admin", "metadata": "x"}, "metadata": {"description": "main"}});
    let written = api.send(Method::POST, "hsm/secrets/db", body).await.data(201);
    assert_eq!(
        [&written["path"], &written["keys"], &written["copies"]],
        [&json!("db"), &json!(2), &json!(1)]
    );
    api.put("db-prod", json!({"a": "bc"})).await.data(201);
    api.put("example.com-tls", json!({"ab": "c"})).await.data(201);
    assert_eq!(api.get("hsm/secrets?prefix=db").await.data(200)["secrets"], json!(["db", "db-prod"]));
    let read = api.get("hsm/secrets/db").await.data(200);
    assert_eq!([&read["data"]["user"], &read["deviceCount"]], [&json!("YWRtaW4="), &json!(1)]);
    assert_eq!(api.get("hsm/secrets/db/checksum").await.data(200)["checksum"], read["checksum"]);
    api.get("hsm/secrets/d").await.refused(404, "secret_not_found");
    api.get("hsm/secrets/d/metadata").await.refused(404, "metadata_not_found");
    api.get("hsm/secrets/d/checksum").await.refused(404, "checksum_not_found");

    let delete = async |route: &str| api.send(Method::DELETE, route, Value::Null).await;
    assert_eq!(delete("hsm/secrets/db/metadata").await.data(200)["key"], "metadata");
    delete("hsm/secrets/db/metadata").await.refused(404, "delete_key_failed");
    assert_ne!(api.get("hsm/secrets/db/checksum").await.data(200)["checksum"], read["checksum"]);
    api.put("db", json!({"user": "root"})).await.data(201);
    assert_eq!(api.get("hsm/secrets/db/metadata").await.data(200)["metadata"]["description"], "main");
    assert_eq!(delete("hsm/secrets/db").await.data(200)["deviceResults"]["token-a"]["success"], true);
    assert_eq!(delete("hsm/secrets/never").await.data(200)["existed"], false);
    assert_eq!(
        api.get("hsm/secrets/db/metadata").await.data(200)["metadata"]["labels"]["sync.deleted"],
        "true"
    );

    f.restart().await;
    assert_eq!(api.get("hsm/secrets").await.data(200)["secrets"], json!(["db-prod", "example.com-tls"]));
    assert_eq!(api.get("nowhere").await.status, 404);
}

#[tokio::test]
async fn writes_are_exact_atomic_and_conditional() {
    let f = Fixture::start(OPERATOR).await;
    let (api, path) = (&f.admin, format!("ns/{}/app", f.tenant()));
    let (route, bytes) = (route_of(&path), (0..=255).collect::<Vec<u8>>());
    let body = json!({"data": {"empty": ""}, "dataBase64": {"bytes": STANDARD.encode(&bytes)}});
    api.send(Method::PUT, &route, body).await.data(201);
    f.hsm_secret(f.tenant(), "app", json!({})).await;
    f.await_secret(f.tenant(), "app", &[("bytes", bytes), ("empty", vec![])]).await;

    let stale = api.get(&route).await.headers["etag"].clone();
    let merges =
        (0..20).map(|n| api.send(Method::PATCH, &route, json!({"data": {format!("k{n}"): "admin123"}})));
    join_all(merges).await.into_iter().for_each(|reply| drop(reply.data(200)));
    let read = api.get(&route).await;
    let current = read.headers["etag"].clone();
    assert_eq!(read.data(200)["data"].as_object().unwrap().len(), 22);

    let put = || api.request(Method::PUT, &route).json(&json!({"data": {"k": "v"}}));
    Reply::to(put().header("If-Match", &stale)).await.refused(412, "precondition_failed");
    Reply::to(put().header("If-None-Match", "*")).await.refused(412, "precondition_failed");
    Reply::to(api.request(Method::DELETE, &route).header("If-Match", stale))
        .await
        .refused(412, "precondition_failed");
    assert_eq!(
        Reply::to(api.request(Method::GET, &route).header("If-None-Match", &current)).await.status,
        304
    );
    let version = Reply::to(put().header("If-Match", current)).await.data(201)["version"].take();
    let again = Reply::to(put()).await.data(201);
    assert_eq!([&again["result"], &again["version"]], [&json!("unchanged"), &version]);

    join_all(["p1", "p2", "p3"].map(async |path| api.put(path, json!({"k": "v"})).await.data(201))).await;
    let first = api.get("hsm/secrets?prefix=p&page_size=2").await.data(200);
    assert_eq!([&first["secrets"], &first["total"]], [&json!(["p1", "p2"]), &json!(3)]);
    for next in [format!("continue={}", first["continue"].as_str().unwrap()), "page=2".to_owned()] {
        let page = api.get(&format!("hsm/secrets?prefix=p&page_size=2&{next}")).await.data(200);
        assert_eq!([&page["secrets"], &page["continue"]], [&json!(["p3"]), &Value::Null]);
    }
}

#[tokio::test]
async fn bad_requests_are_refused_without_echo_and_each_caller_has_its_own_rate() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let f = builder.arg("--log-level=trace").arg("--api-rate-limit=5").start_ready().await;
    let api = &f.admin;
    api.put("db", json!({"k": "canary"})).await.data(201);
    let largest = "x".repeat(1 << 20);
    for (route, body, status, code) in [
        ("hsm/secrets/db", r#"{"data": canary}"#.to_owned(), 400, "parse_error"),
        ("hsm/secrets/db", r#"{"data": "canary"}"#.into(), 400, "parse_error"),
        ("hsm/secrets/db", r#"{"dataBase64": {"k": "canary!"}}"#.into(), 400, "parse_error"),
        ("hsm/secrets/db", r#"{"data": {"k=canary": ""}}"#.into(), 400, "invalid_secret"),
        ("hsm/secrets/db", r#"{"data": {}}"#.into(), 400, "invalid_secret"),
        ("hsm/secrets/db", json!({"data": {"k": largest, "l": "x"}}).to_string(), 413, "too_large"),
        ("hsm/secrets/a%2F..%2Fdb", r#"{"data": {"k": "v"}}"#.into(), 400, "invalid_path"),
        ("hsm/secrets/", r#"{"data": {"k": "v"}}"#.into(), 400, "missing_path"),
        ("hsm/secrets/db?device=other", r#"{"data": {"k": "v"}}"#.into(), 404, "device_not_found"),
        ("hsm/secrets/db", largest.repeat(5), 413, "too_large"),
    ] {
        assert!(
            !Reply::to(api.request(Method::POST, route).body(body))
                .await
                .refused(status, code)
                .contains("canary")
        );
    }
    let kept = api.get("hsm/secrets/db").await;
    assert!(
        kept.headers["cache-control"] == "no-store"
            && !kept.headers.contains_key("access-control-allow-origin")
    );
    assert_eq!(kept.data(200)["data"], json!({"k": STANDARD.encode("canary")}));

    let flooder = f.caller(f.tenant()).await;
    let limited = eventually("the limit is reached", async || {
        join_all((0..40).map(|_| flooder.get("info"))).await.into_iter().find(|reply| reply.status == 429)
    });
    assert!(limited.await.headers.contains_key("retry-after"));
    api.get("info").await.data(200);

    let log = f.operator.log();
    assert!(
        ![STANDARD.encode("canary").as_str(), "canary", &api.token].iter().any(|secret| log.contains(secret))
    );
    let audited = |parts: &[&str]| log.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(audited(&["kubectl-hsm", "method=PUT", "path=\"db\"", "status=201"]), "{log}");
    assert!(audited(&["kubectl-hsm", "method=GET", "path=\"db\"", "status=200"]), "{log}");
}

#[tokio::test]
async fn an_array_is_never_taken_for_an_object() {
    let f = Fixture::start(OPERATOR).await;
    let api = &f.admin;
    let metadata = json!(["by position", null, null, null, null, null]);
    for (route, body, code) in [
        ("hsm/secrets/db", json!([{"k": "v"}, null, null, null]), "parse_error"),
        ("hsm/secrets/db", json!({"data": {"k": "v"}, "metadata": metadata}), "parse_error"),
        ("hsm/mirror/sync", json!([]), "invalid_request"),
        ("hsm/tokens/token-a/check", json!([true]), "invalid_request"),
    ] {
        assert!(api.send(Method::POST, route, body).await.refused(400, code).contains("wrong shape"));
    }
    api.send(Method::POST, "hsm/secrets/db", json!({"data": {"k": "v"}, "metadata": null})).await.data(201);
}

#[tokio::test]
async fn each_device_is_its_own_store_and_an_outage_is_never_an_absence() {
    let f = Fixture::start(OPERATOR).await;
    let api = &f.admin;
    api.put("db", json!({"k": "lab"})).await.data(201);
    let tokens = Tokens::new(OPERATOR);
    let spare = tokens.create("token-b").await;
    let mut other = resource("HSMDevice", &f.namespace, "other");
    other["spec"] = f.get(&f.device()).await.unwrap()["spec"].take();
    other["spec"]["discovery"]["devicePath"]["path"] = json!(tokens.pattern());
    f.await_ready(&f.apply(other).await, None).await;

    assert!(api.get("hsm/secrets/db").await.refused(400, "device_ambiguous").contains("other"));
    api.get("hsm/secrets/db?device=other").await.refused(404, "secret_not_found");
    api.send(Method::PUT, "hsm/secrets/db?device=other", json!({"data": {"k": "other"}})).await.data(201);
    f.patch(&f.device(), json!({"metadata": {"annotations": {"hsm.j5t.io/default": "true"}}})).await;
    eventually("lab is the default", async || {
        api.get("hsm/secrets/db").await.body["data"]["data"]["k"] == "bGFi"
    })
    .await;
    f.hsm("get db --key k --device other").await.says("other");

    spare.unplug();
    eventually("the outage is seen", async || api.get("hsm/secrets?device=other").await.status == 503).await;
    for route in [
        "hsm/secrets/db",
        "hsm/secrets/none",
        "hsm/secrets/db/metadata",
        "hsm/secrets/db/checksum",
        "hsm/info",
    ] {
        api.get(&format!("{route}?device=other")).await.refused(503, "no_agents");
    }
    for method in [Method::PUT, Method::PATCH, Method::DELETE] {
        api.send(method, "hsm/secrets/db?device=other", json!({"data": {"l": "v"}}))
            .await
            .refused(503, "no_agents");
    }
    api.get("hsm/secrets/db").await.data(200);
}

#[tokio::test]
async fn the_tree_shows_agents_answers_while_one_is_frozen_and_restarts_an_actor() {
    let f = Fixture::start(OPERATOR).await;
    let api = &f.admin;
    let actor =
        async |path: &str| api.get(&format!("debug/actors?path={path}")).await.body["data"]["root"].take();
    let restart =
        async |path: &str| api.send(Method::POST, "debug/actors/restart", json!({"path": path})).await;
    for path in ["pool/lab-pool/device/token-a/agent/token", "pool/lab-pool/catalog"] {
        let before = eventually("it is in the tree", async || actor(path).await["restarts"].as_u64()).await;
        restart(path).await.data(200);
        eventually("it has restarted", async || actor(path).await["restarts"].as_u64() > Some(before)).await;
    }
    restart("nobody").await.refused(404, "actor_not_found");
    api.get("debug/actors?path=nobody").await.refused(404, "actor_not_found");

    let denied = f.hsm_secret(f.tenant(), "app", json!({"path": "not-mine"})).await;
    f.await_ready(&denied, Some("AccessDenied")).await;
    f.hsm("actors --unhealthy").await.says(&format!("└─ secret/{}/app", f.tenant())).says("! AccessDenied");

    let agent = f.operator.children()[0].to_string();
    let signal = |name| {
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &format!("kill {name} {agent}")])
                .status()
                .unwrap()
                .success()
        )
    };
    signal("-STOP");
    // A process stops some time after the signal is sent.
    eventually("the tree shows it", async || {
        api.get("debug/actors").await.data(200).to_string().contains("Unreachable")
    })
    .await;
    signal("-CONT");
}

/// These are the requests that the Go operator's plugin 0.12.1 sends.
#[tokio::test]
async fn the_go_plugin_damages_no_value_and_can_show_each_refusal() {
    let f = Fixture::start(OPERATOR).await;
    let post = async |route: &str, data: Value| {
        let request = f.admin.request(Method::POST, route).header("user-agent", "Go-http-client/1.1");
        Reply::to(request.json(&json!({"data": data}))).await
    };
    post("hsm/secrets/db", json!({"a": "dGVzdA=="})).await.data(201);
    let refusal = post("hsm/secrets/db", json!({"a": "test", "b": "2"})).await.refused(409, "write_failed");
    assert!(refusal.contains("key a"), "{refusal}");
    post("hsm/secrets/db", json!({"a": "dGVzdA==", "b": "2"})).await.data(201);
    f.admin.put("db", json!({"a": "test"})).await.data(201);
    post("hsm/secrets/team/db", json!({"a": "1"})).await.refused(405, "no_such_route");
    assert!(f.admin.get("hsm/secrets/ns/prod/db").await.refused(404, "no_such_route").contains("%2F"));
}

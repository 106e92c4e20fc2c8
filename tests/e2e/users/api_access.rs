//! Who may use which route and path.

use hsm_harness::{ControlPlane, Fixture, eventually, resource};
use reqwest::Method;
use serde_json::{Value, json};

use crate::OPERATOR;
use crate::support::{Caller, EVERY_VERB, Reply, VALUES, annotations, route_of, secret, synced, with};

/// The routes come from the OpenAPI document, so a new one cannot be forgotten.
#[tokio::test]
async fn every_route_refuses_strangers_and_other_namespaces() {
    let mut builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let elsewhere = builder.add_tenant().await;
    let f = builder.start_ready().await;
    let (nobody, neighbour) = (f.caller(f.tenant()).await, f.caller(&elsewhere).await);
    neighbour
        .grant(&f, Some(&elsewhere), json!({"resources": [VALUES, "hsmadmin"], "verbs": EVERY_VERB}))
        .await;
    let forged = Caller { token: "not-a-token".into(), ..nobody.clone() };
    let paths = ["health".to_owned(), format!("ns/{}/health", f.tenant())];
    for path in &paths {
        f.admin.put(path, json!({"k": "v"})).await.data(201);
    }
    f.await_ready(&f.hsm_secret(f.tenant(), "health", json!({})).await, None).await;

    let document = Reply::to(nobody.http.get(format!("{}/api/v1/openapi.json", nobody.base))).await.body;
    let mut operations = 0;
    for (template, methods) in document["paths"].as_object().unwrap() {
        let template = template.strip_prefix("/api/v1/").unwrap();
        for (method, path) in methods
            .as_object()
            .unwrap()
            .keys()
            .flat_map(|method| paths.iter().map(move |path| (method, path)))
        {
            if ["health", "auth/token"].contains(&template) {
                continue;
            }
            let method: Method = method.to_uppercase().parse().unwrap();
            let route = template
                .replace("{path}", &path.replace('/', "%2F"))
                .replace("{key}", "k")
                .replace("{recipient}", "age1x")
                .replace("{serial}", "token-a");
            let bare = nobody.http.request(method.clone(), format!("{}/api/v1/{route}", nobody.base));
            Reply::to(bare).await.refused(401, "MISSING_AUTH_HEADER");
            let body = match template {
                "hsm/fit" => json!({"sizes": {path: 100}}),
                "hsm/import" => json!({"secrets": [{"path": path, "write": {"data": {"k": "stolen"}}}]}),
                "hsm/reseal" => json!({"namespace": f.tenant(), "name": "db", "sealed": {}}),
                _ => json!({"data": {"k": "stolen"}}),
            };
            let send = async |caller: &Caller| caller.send(method.clone(), &route, body.clone()).await;
            // Unknown tokens have a rate limit of their own.
            let refusal = eventually("it is heard", async || {
                Some(send(&forged).await).filter(|reply| reply.status != 429)
            });
            refusal.await.refused(401, "INVALID_TOKEN");
            match template {
                "info" | "hsm/sealing-recipient" => {}
                "hsm/rights" | "hsm/rights/{path}" | "hsm/resources" => {
                    let (of_nobody, of_neighbour) =
                        (send(&nobody).await.data(200), send(&neighbour).await.data(200));
                    assert!(
                        !["true", "lab", "ns/"].iter().any(|it| of_nobody.to_string().contains(it)),
                        "{of_nobody}"
                    );
                    assert!(!of_neighbour.to_string().contains(f.tenant()) && of_neighbour["get"] != true);
                }
                "hsm/import" => {
                    for caller in [&nobody, &neighbour] {
                        assert_eq!(send(caller).await.data(200)["paths"][0]["error"]["code"], "forbidden");
                    }
                }
                "hsm/info" | "hsm/status" | "hsm/devices" | "hsm/secrets" | "hsm/history" => {
                    send(&nobody).await.refused(403, "forbidden");
                    assert!(!send(&neighbour).await.data(200).to_string().contains("health"));
                }
                _ => [send(&nobody).await, send(&neighbour).await]
                    .into_iter()
                    .for_each(|reply| drop(reply.refused(403, "forbidden"))),
            }
            operations += 1;
        }
    }
    assert!(operations >= 2 * 15, "{operations}");
    for path in &paths {
        assert_eq!(f.admin.get(&route_of(path)).await.data(200)["data"], json!({"k": "dg=="}));
    }
    let basic = nobody.http.get(format!("{}/api/v1/info", nobody.base)).basic_auth("a", Some("b"));
    Reply::to(basic).await.refused(401, "INVALID_AUTH_FORMAT");
    nobody.send(Method::POST, "auth/token", json!({})).await.refused(400, "INVALID_REQUEST");
    let exchange = async || nobody.send(Method::POST, "auth/token", json!({"k8s_token": "no"})).await;
    eventually("it is refused", async || exchange().await.body["error"]["code"] == "TOKEN_GENERATION_FAILED")
        .await;
}

#[tokio::test]
async fn rights_follow_verbs_names_and_the_namespaces_own_limits() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let f = builder.device_field("namespaceQuota.bytes", json!(1000)).start_ready().await;
    let (tenant, own) = (f.tenant(), format!("ns/{}/app", f.tenant()));
    for path in ["shared/db", "shared/db-prod", &own, &format!("ns/{tenant}x/app")] {
        f.admin.put(path, json!({"k": "v"})).await.data(201);
    }
    let listed = async |caller: &Caller| caller.get("hsm/secrets").await.data(200)["secrets"].take();

    // Its own namespace is the operator's, so only the binding can lead it to the tenant's paths.
    let user = f.caller(&f.namespace).await;
    user.grant(&f, Some(tenant), json!({"resources": [VALUES], "verbs": ["get", "list"]})).await;
    assert_eq!(listed(&user).await, json!([own]));
    user.get(&route_of(&own)).await.data(200);
    assert!(user.put(&own, json!({"k": "w"})).await.refused(403, "forbidden").contains("writer"));
    user.grant(&f, Some(tenant), json!({"resources": [VALUES], "verbs": ["update"]})).await;
    user.put(&own, json!({"k": "w"})).await.data(201);
    user.send(Method::DELETE, &route_of(&own), Value::Null).await.refused(403, "forbidden");
    user.put(&own, json!({"k": "w".repeat(1000)})).await.refused(403, "quota_exceeded");

    let named = f.caller(tenant).await;
    let rule = json!({"resources": [VALUES], "resourceNames": ["shared/db"], "verbs": ["get", "list"]});
    named.grant(&f, Some(&f.namespace), rule).await;
    assert_eq!(listed(&named).await, json!(["shared/db"]));
    named.get(&route_of("shared/db")).await.data(200);
    for path in ["shared/db-prod", "shared/absent"] {
        named.get(&route_of(path)).await.refused(403, "forbidden");
    }

    // Too many paths to ask about one by one.
    let bulk: Value = (0..200).map(|index| (format!("bulk/{index}"), json!({"k": "v"}))).collect();
    f.hsm(&format!("import {}", f.file("bulk.json", bulk.to_string()))).await.says("200");
    assert!(user.get("hsm/secrets").await.data(200)["warnings"].to_string().contains("narrower prefix"));
    assert!(named.get("hsm/secrets").await.refused(403, "forbidden").contains("narrower prefix"));
    assert_eq!(named.get("hsm/secrets?prefix=shared/").await.data(200)["secrets"], json!(["shared/db"]));

    f.patch(&f.device(), json!({"spec": {"namespaceAccess": "None"}})).await;
    eventually("the device denies it", async || user.get(&route_of(&own)).await.status == 403).await;
    user.put(&own, json!({"k": "x"})).await.refused(403, "access_denied");
    assert_eq!(listed(&user).await, json!([]));
}

#[tokio::test]
async fn a_secret_reaches_only_the_replicas_that_were_granted_it() {
    let mut builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let elsewhere = builder.add_tenant().await;
    let f = builder.start_ready().await;
    synced(&f, "db", json!({})).await;
    let spec = json!({"source": {"namespace": f.tenant(), "name": "db"}});
    let replica = f.apply(with(resource("SecretReplica", &elsewhere, "copy"), "spec", spec)).await;
    f.await_ready(&replica, Some("AccessDenied")).await;
    let route = format!("hsm/reach/ns%2F{}%2Fdb", f.tenant());
    let is_reached = async || f.admin.get(&route).await.data(200).to_string().contains(&elsewhere);
    assert!(!is_reached().await);
    f.patch(&secret(f.tenant(), "db"), annotations(json!({"hsm.j5t.io/replicate-to": elsewhere}))).await;
    eventually("the granted replica is reached", is_reached).await;
}

#[tokio::test]
async fn each_write_of_an_import_is_checked_and_audited_alone_and_all_share_a_review() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let f = builder
        .device_field("namespaceQuota", json!({"bytes": 5000, "writesPerMinute": 0}))
        .start_ready()
        .await;
    let (user, own) = (f.caller(f.tenant()).await, |name: &str| format!("ns/{}/{name}", f.tenant()));
    user.grant(&f, Some(f.tenant()), json!({"resources": [VALUES], "verbs": EVERY_VERB})).await;
    for name in ["merged", "replaced", "kept"] {
        f.admin.put(&own(name), json!({"old": "v"})).await.data(201);
    }
    let item = |path: &str| json!({"path": path, "write": {"data": {"k": "v"}}});
    let mut items = vec![
        item(&own("merged")),
        item(&own("merged")),
        with(item(&own("replaced")), "replace", json!(true)),
        with(item(&own("kept")), "onlyCreate", json!(true)),
        item("shared/db"),
        item("hunter2!"),
        with(item(&own("large")), "write", json!({"data": {"k": "v".repeat(5000)}})),
    ];
    items.extend((0..40).map(|index| item(&own(&format!("new-{index}")))));
    let audit = f.operator_audit().from_now();
    let paths =
        user.send(Method::POST, "hsm/import", json!({"secrets": items})).await.data(200)["paths"].take();
    let outcome = |path: &Value| {
        format!("{} {}", path["status"], path["result"].as_str().or(path["error"]["code"].as_str()).unwrap())
    };
    assert_eq!(
        Vec::from_iter(paths.as_array().unwrap().iter().take(8).map(outcome)).join(", "),
        "200 updated, 200 unchanged, 201 updated, 412 precondition_failed, 403 forbidden, 400 invalid_path, \
         403 quota_exceeded, 200 created"
    );
    let reviews = audit.events().iter().filter(|request| request.resource == "subjectaccessreviews").count();
    assert!(reviews < 20, "{reviews} reviews");
    for (name, keys) in
        [("merged", json!(["k", "old"])), ("replaced", json!(["k"])), ("kept", json!(["old"]))]
    {
        assert_eq!(user.get(&format!("{}/metadata", route_of(&own(name)))).await.data(200)["keys"], keys);
    }
    let log = f.operator.log();
    assert_eq!(log.matches("route=/api/v1/hsm/import path=").count(), items.len());
    assert!(log.contains(r#"path="shared/db" status=403"#) && !log.contains("hunter2"));
    user.send(Method::POST, "hsm/import", json!({"secrets": vec![item("a"); 251]}))
        .await
        .refused(413, "too_large");
}

/// A right to a whole namespace stands for each of its paths only where RBAC alone decides.
#[tokio::test]
async fn a_webhook_that_denies_one_path_of_a_namespace_is_obeyed() {
    let decide = async |axum::Json(mut review): axum::Json<Value>| {
        let wanted = &review["spec"]["resourceAttributes"];
        review["status"] = json!({"allowed": wanted["resource"] == VALUES && wanted["name"] != "denied"});
        axum::Json(review)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cluster =
        json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}});
    tokio::spawn(async move { axum::serve(listener, axum::Router::new().fallback(decide)).await });

    let plane = ControlPlane::start();
    let (file, context) =
        (plane.directory().join("webhook.json"), json!({"name": "c", "context": {"cluster": "c"}}));
    std::fs::write(
        &file,
        json!({"clusters": [cluster], "contexts": [context], "current-context": "c"}).to_string(),
    )
    .unwrap();
    let flags = format!(
        "--authorization-mode=Webhook\n--authorization-webhook-version=v1\n--authorization-webhook-config-file={}",
        file.display()
    );
    std::fs::write(plane.directory().join("apiserver-flags"), flags).unwrap();
    // The webhook runs on this thread, and must answer while the API server starts.
    let restart = move || (plane.stop_api_server(), plane.start_api_server(), plane).2;
    let plane = tokio::task::spawn_blocking(restart).await.unwrap();

    let f = Fixture::prepare_on(&plane, OPERATOR, &["token-a"]).await.start_ready().await;
    let user = f.caller(f.tenant()).await;
    user.put("allowed", json!({"k": "v"})).await.data(201);
    user.put("denied", json!({"k": "v"})).await.refused(403, "forbidden");
}

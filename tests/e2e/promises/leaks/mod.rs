//! Canary values and PINs go down every error path that a test can reach, at the most verbose log level. None may
//! come out anywhere but in a Secret's data.

mod hunt;
mod sealed;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_harness::{ControlPlane, Fixture, PIN, free_port};
use reqwest::Method;
use strict_token::{Call, Effect, Profile, StrictToken};

use self::hunt::Hunt;
use crate::{OPERATOR, support::*};

const KEY: &str = "password";
const VALUE: &str = "canary-7f3a9c1e";
const WRONG_PIN: &str = "wrong-52d81b";
const NEW_PIN: &str = "new-e04c77a9";

#[tokio::test]
async fn no_value_or_pin_leaks_on_any_path() {
    let (plane, metrics_port) = (ControlPlane::start(), free_port());
    let builder = Fixture::prepare_on(&plane, OPERATOR, &["token-a"]).await;
    let token = StrictToken::attach(builder.tokens.get("token-a").path(), Profile::Card).unwrap();
    let pin = secret(&builder.namespace, "hsm-pin");
    builder.cluster.patch(&pin, json!({"stringData": {"pin": WRONG_PIN}})).await;
    let builder = builder
        .device_field("pkcs11.libraryPath", json!(strict_token::module_path().unwrap()))
        .device_field("namespaceQuota.bytes", json!(0))
        .watching_all_namespaces()
        .arg("--log-level=trace")
        .arg("--reload-debounce=100ms")
        .arg("--allowed-hub-servers=https://127.0.0.1:1")
        .arg(format!("--metrics-bind-address=127.0.0.1:{metrics_port}"));
    let hunt = Hunt::begin(builder.start().await, token, metrics_port);
    let f = &hunt.f;

    f.await_token("token-a", "PinRejected").await;
    hunt.refused(write(f, "db", VALUE)).await;
    hunt.look().await;
    f.patch(&pin, json!({"stringData": {"pin": PIN}})).await;
    f.await_token("token-a", "Ready").await;
    Reply::to(write(f, "db", VALUE)).await.data(201);

    let (generated, sealing_key, ..) = tokio::join!(
        a_generated_password(f),
        sealed::values_and_keys(&hunt),
        bad_requests(&hunt),
        bad_files(&hunt),
        failing_resources(f),
        a_restarted_workload(f),
        an_admission_policy_that_quotes_the_value(f),
    );
    hunt.look().await;
    pin_changes(&hunt).await;
    token_faults(&hunt).await;

    for (kind, reason) in [("HSMPool", "Damaged"), ("HSMSecret", "TokenUnavailable"), ("Event", "TokenLost")]
    {
        hunt.await_seen(kind, reason).await;
    }
    hunt.keep("the log", f.operator.log());
    hunt.keep("the API server's audit log", format!("{:?}", f.operator_audit().events()));
    for canary in [VALUE, &VALUE[7..], PIN, WRONG_PIN, NEW_PIN, &generated, &f.admin.token[300..]] {
        assert_eq!(hunt.places_of(KEY, canary.as_bytes()), [""; 0]);
    }
    for key in sealed::forms_of(&sealing_key) {
        assert_eq!(hunt.places_of("identity", &key), [""; 0]);
    }
    hunt.keep("a control", f.get(&secret(f.tenant(), "db")).await.unwrap().to_string());
    assert_eq!(hunt.places_of(KEY, VALUE.as_bytes()).len(), 1);
}

fn write(f: &Fixture, name: &str, value: &str) -> reqwest::RequestBuilder {
    f.admin.request(Method::PUT, &route_of(&own(f, name))).json(&json!({"data": {KEY: value}}))
}

async fn a_generated_password(f: &Fixture) -> String {
    let mut generator = resource("ClusterGenerator", "", "long");
    generator["metadata"]["namespace"].take();
    f.apply(with(generator, "spec.kind", json!("Password"))).await;
    let generators = json!([{"destinationSecretName": KEY, "generatorRef": {"name": "long"}}]);
    let push = resource("HSMPushSecret", f.tenant(), "generated");
    f.await_ready(&f.apply(with(push, "spec.push.generators", generators)).await, None).await;
    f.await_ready(&f.hsm_secret(f.tenant(), "generated", json!({})).await, None).await;
    String::from_utf8(f.secret_data(f.tenant(), "generated").await.unwrap().remove(KEY).unwrap()).unwrap()
}

async fn bad_requests(hunt: &Hunt) {
    let (api, db) = (&hunt.f.admin, route_of(&own(&hunt.f, "db")));
    let record = BASE64_STANDARD.encode(VALUE);
    for (route, body) in [
        (&*db, r#"{"data": {"k": VALUE}}"#.to_owned()),
        (&db, r#"{"data": {"k": "VALUE"#.into()),
        (&db, r#""VALUE""#.into()),
        (&db, r#"{"data": "VALUE"}"#.into()),
        (&db, r#"{"data": {"k": ["VALUE"]}}"#.into()),
        (&db, r#"{"data": {"k=VALUE": ""}}"#.into()),
        (&db, r#"{"dataBase64": {"k": "VALUE!"}}"#.into()),
        (&db, json!({"data": {"k": VALUE.repeat(80_000)}}).to_string()),
        // More than the token holds.
        (&db, json!({"data": {"k": VALUE.repeat(30_000)}}).to_string()),
        ("hsm/secrets/k=VALUE", r#"{"data": {"k": "v"}}"#.into()),
        ("hsm/restore", json!({"records": [record]}).to_string()),
        ("hsm/restore", r#"{"storeId": "VALUE", "VALUE": []}"#.into()),
        ("hsm/change-pin", r#"{"old_pin": "VALUE", "new_pin": "VALUE"}"#.into()),
        ("hsm/change-pin", r#"{"old_pin": {"VALUE": 1}}"#.into()),
        ("hsm/tokens/token-a/unlock", r#"{"finalTry": "VALUE"}"#.into()),
        ("auth/token", r#"{"k8s_token": "VALUE"}"#.into()),
    ] {
        hunt.refused(
            api.request(Method::POST, &route.replace("VALUE", VALUE)).body(body.replace("VALUE", VALUE)),
        )
        .await;
    }
    hunt.refused(write(&hunt.f, "db", VALUE).header("If-Match", VALUE)).await;
    hunt.refused(Caller { token: VALUE.into(), ..api.clone() }.request(Method::GET, &db)).await;
    let stranger = hunt.f.caller(hunt.f.tenant()).await;
    hunt.refused(stranger.request(Method::PUT, &db).json(&json!({"data": {KEY: VALUE}}))).await;
    for part in ["metadata", "checksum"] {
        hunt.keep(part, format!("{:?}", api.get(&format!("{db}/{part}")).await));
    }
}

async fn bad_files(hunt: &Hunt) {
    for (format, text) in [
        ("env", "VALUE"),
        ("env", "k=\"VALUE"),
        ("env", "k VALUE=1"),
        ("json", r#"{"k": VALUE}"#),
        ("json", r#"{"k=VALUE": "v"}"#),
        ("yaml", "k: !VALUE x"),
        ("yaml", "k: *VALUE"),
        ("yaml", "k: [VALUE"),
        ("yaml", "{kind: Secret, apiVersion: v1, metadata: {name: a}, data: {k: 'VALUE!'}}"),
    ] {
        let line = format!("import - --path imported --format {format}");
        hunt.run(&line, &text.replace("VALUE", VALUE)).await.fails("standard input");
    }
    hunt.run(&format!("doctor --token {VALUE}\n1"), "").await.fails("line break");
    let db = own(&hunt.f, "db");
    hunt.run(&format!("create {db} --from-file {KEY}=- --dry-run --diff"), &format!("{VALUE}2"))
        .await
        .says(KEY);
    hunt.run(&format!("get {db}"), "").await.says(KEY);
}

async fn failing_resources(f: &Fixture) {
    let tenant = f.tenant();
    let fails = async |kind, name: &str, spec, reason| {
        f.await_ready(&f.apply(with(resource(kind, tenant, name), "spec", spec)).await, Some(reason)).await
    };
    f.await_ready(&f.hsm_secret(tenant, "db", json!({})).await, None).await;
    let templates = ["fromjson", "b64decode", "int", "float", "round", "split(1)", "attr('a') | upper"]
        .map(|filter| format!("{{{{ password | {filter} }}}}"));
    let others =
        ["{{ keys[password] }}", "{{ password() }}", "{{ password + 1 }}", "{{ [1] | map(password) }}"];
    for source in templates.iter().map(String::as_str).chain(others) {
        let template = json!({"data": {"out": source}});
        let push = json!({"push": {"secret": {"secretName": "db", "template": template}}});
        tokio::join!(
            fails(
                "HSMSecret",
                "rendered",
                json!({"path": own(f, "db"), "template": template}),
                "TemplateError"
            ),
            fails("HSMPushSecret", "rendered", push, "TemplateError"),
        );
    }
    let keys = json!([{"key": KEY, "as": ".dockerconfigjson"}]);
    let spec = json!({"path": own(f, "db"), "keys": keys, "secretType": "kubernetes.io/dockerconfigjson"});
    fails("HSMSecret", "typed", spec, "InvalidSecretData").await;
    fails("HSMSecret", "second", json!({"path": own(f, "db"), "secretName": "db"}), "SecretConflict").await;

    f.apply(secret_with(tenant, "source", &[(KEY, format!("{VALUE}2"))])).await;
    let spec = json!({"destination": {"path": own(f, "db")}, "push": {"secret": {"secretName": "source"}}});
    fails("HSMPushSecret", "clashing", spec, "KeyConflict").await;
    let service = with(resource("SecretService", tenant, "db"), "apiVersion", json!("apps.j5t.io/v1"));
    f.await_ready(&f.apply(with(service, "spec.secretName", json!("db"))).await, Some("KeysSkipped")).await;

    let kubeconfig = |server: &str, user: Value| {
        json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}], "users": [{"name": "c", "user": user}],
        })
    };
    let (hub, encoded) = ("https://127.0.0.1:1", BASE64_STANDARD.encode(VALUE));
    for (index, (kubeconfig, reason)) in [
        (json!(VALUE), "InvalidKubeconfig"),
        (kubeconfig(hub, json!({"token": [VALUE]})), "InvalidKubeconfig"),
        (kubeconfig(hub, json!({"token": format!("{VALUE}\n\u{1}")})), "InvalidKubeconfig"),
        (
            kubeconfig(hub, json!({"client-certificate-data": encoded, "client-key-data": encoded})),
            "InvalidKubeconfig",
        ),
        (
            kubeconfig(&format!("https://user:{VALUE}@127.0.0.1:2"), json!({"token": VALUE})),
            "InvalidKubeconfig",
        ),
        (kubeconfig("https://127.0.0.1:2", json!({"token": VALUE})), "HubNotAllowed"),
        (kubeconfig(hub, json!({"token": VALUE})), "HubUnreachable"),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("hub-{index}");
        f.apply(secret_with(tenant, &name, &[("kubeconfig", kubeconfig.to_string())])).await;
        let source = json!({"namespace": "hub", "name": "copy", "kubeconfigSecretRef": {"name": name}});
        fails("SecretReplica", &name, json!({"source": source}), reason).await;
    }

    let panicking = f.hsm_secret(tenant, "panicking", json!({"path": own(f, "db")})).await;
    f.patch(&f.await_ready(&panicking, None).await, annotations(json!({"hsm.j5t.io/debug-panic": ""}))).await;
    eventually("the actor has panicked", async || f.operator.log().contains("panicked")).await;
}

async fn a_restarted_workload(f: &Fixture) {
    Reply::to(write(f, "app", "before")).await.data(201);
    f.await_ready(&f.hsm_secret(f.tenant(), "app", json!({})).await, None).await;
    let (labels, container) = (
        json!({"app": "app"}),
        json!({"name": "app", "image": "none", "envFrom": [{"secretRef": {"name": "app"}}]}),
    );
    let workload = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": f.tenant(), "name": "app", "annotations": {"hsm.j5t.io/auto-reload": "true"}},
        "spec": {
            "replicas": 0, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    });
    f.apply(workload.clone()).await;
    let secrets = async || f.kubectl(&["get", "secrets", "-n", &f.namespace]).await.unwrap();
    eventually("its start is on record", async || secrets().await.contains("hsm-reload-")).await;
    Reply::to(write(f, "app", VALUE)).await.data(201);
    eventually("it is restarted", async || f.get(&workload).await.unwrap()["metadata"]["generation"] != 1)
        .await;
}

async fn an_admission_policy_that_quotes_the_value(f: &Fixture) {
    let group = "admissionregistration.k8s.io/v1";
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let check = json!({
        "expression": "!object.metadata.name.startsWith('quoted')",
        "messageExpression": "'too weak: ' + string(object.data.password)",
    });
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": "quoting", "validationActions": ["Deny"]})),
    ] {
        f.apply(json!({"apiVersion": group, "kind": kind, "metadata": {"name": "quoting"}, "spec": spec}))
            .await;
    }
    let literal = format!("--from-literal={KEY}={VALUE}");
    let create = ["create", "secret", "generic", "quoted", "-n", f.tenant(), "--dry-run=server", &literal];
    let refusal = eventually("the policy counts", async || f.kubectl(&create).await.err()).await;
    assert!(find_leak(refusal.as_bytes(), &spellings(KEY, VALUE.as_bytes())).is_some(), "{refusal}");
    let object = f.hsm_secret(f.tenant(), "quoted", json!({"path": own(f, "db")})).await;
    f.await_ready(&object, Some("APIError")).await;
}

async fn pin_changes(hunt: &Hunt) {
    let rotate =
        async |old: &str, new: &str| hunt.run("rotate-pin", &format!("{old}\n{new}\n{new}\ny\n")).await;
    rotate(WRONG_PIN, NEW_PIN).await.fails("no try was spent");
    rotate(PIN, &NEW_PIN.repeat(30)).await.fails("PIN");
    rotate(PIN, NEW_PIN).await.says("1 of 1");
    drop(hunt.run("devices unlock token-a --pin-file -", WRONG_PIN).await);
    hunt.look().await;
}

async fn token_faults(hunt: &Hunt) {
    let (f, token) = (&hunt.f, &hunt.token);
    let effects =
        [Effect::DEVICE_ERROR, Effect::DropWrite, Effect::Logout, Effect::RemoveMidway, Effect::KillMidway];
    let (mut writes, creates) = (0.., || token.counts().unwrap().of(Call::CreateObject));
    let mut write_anew = async |name, length| {
        let value = format!("{}{:?}", VALUE.repeat(length), writes.next());
        let reply = Reply::to(write(f, name, &value)).await;
        hunt.keep("a reply", format!("{reply:?}"));
        reply.status
    };
    for effect in effects {
        let before = creates();
        token.at_call(Some(Call::CreateObject), 1, effect).unwrap();
        eventually("the fault strikes", async || write_anew("faulty", 1).await > 0 && creates() > before)
            .await;
        hunt.look().await;
        token.replug().unwrap();
        eventually("a write works again", async || write_anew("faulty", 1).await == 201).await;
    }
    eventually("a value fills pages", async || write_anew("large", 300).await == 201).await;
    token.damage(&token.full_page().unwrap(), |bytes| bytes[100] ^= 1).unwrap();
    hunt.run("devices check token-a", "").await.fails("problem");
    hunt.await_seen("HSMPool", "Damaged").await;
    hunt.refused(f.admin.request(Method::GET, "hsm/backup")).await;
    hunt.look().await;
    f.token("token-a").unplug();
    f.await_token("token-a", "Lost").await;
    hunt.refused(write(f, "db", VALUE)).await;
    for line in ["doctor", "devices --detailed", "actors --unhealthy"] {
        drop(hunt.run(line, "").await);
    }
    hunt.look().await;
}

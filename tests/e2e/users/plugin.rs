//! `kubectl hsm`, against `standalone`.

use std::process::Command;

use hsm_harness::{Fixture, PIN, Process, eventually};
use serde_json::json;

use crate::OPERATOR;
use crate::support::{PLUGIN, Run, VALUES};

#[tokio::test]
async fn values_go_in_and_out_as_exact_bytes_and_are_printed_only_on_request() {
    let f = Fixture::start(OPERATOR).await;
    let tenant = f.tenant();
    let bytes: Vec<u8> = (0..=255).collect();
    f.file("key.der", &bytes);
    let created =
        f.hsm(&format!("create app --for {tenant} --from-literal a=admin123 --from-file der=key.der")).await;
    created.says(&format!("ns/{tenant}/app created: 2 keys")).says(tenant).hides("admin123");
    Run::of(f.plugin(&format!("update app --for {tenant} --from-file line=-")), b"a\r\n")
        .await
        .says("3 keys");
    Run::of(f.plugin(&format!("create app --for {tenant} --interactive")), b"typed\n b \n\n")
        .await
        .says("4 keys");
    for (key, value) in [("a", &b"admin123"[..]), ("der", &bytes), ("line", b"a\r\n"), ("typed", b" b ")] {
        assert_eq!(f.hsm(&format!("get ns/{tenant}/app --key {key}")).await.bytes(), value);
    }
    let whole = f.hsm(&format!("get app --for {tenant} -o json")).await.json();
    assert!(whole["data"]["a"] == "admin123" && whole["dataBase64"]["der"].is_string());

    f.hsm("create db --from-literal a=007 --from-literal b=canary --description \u{1b}[2Jmain")
        .await
        .says("add a rule");
    f.hsm("get db").await.says("a, b").says("[2Jmain").hides("canary").hides("\\u{1b}");
    f.hsm("get db --key a -o yaml").await.says("a: \"007\"");
    let replace = "create db --replace --from-literal a=canary --from-literal c=3";
    f.hsm(&format!("{replace} --dry-run")).await.says("  + c\n  ~ a\n  - b\n").hides("canary");
    f.hsm(&format!("{replace} --dry-run --show-values")).await.says("~ a: \"007\" -> \"canary\"");
    assert!(f.hsm(&format!("{replace} --diff")).await.says("updated").remarks().contains("- b"));
    f.hsm("rename-key db a c").await.fails("has a key c already");
    f.hsm("rename-key db a z").await.says("Renamed").hides("canary");
    f.hsm("delete db --key c --force").await.says("Deleted the key c");
    let db = f.hsm("get db -o json").await.json();
    assert_eq!(
        [&db["data"], &db["metadata"]["description"]],
        [&json!({"z": "canary"}), &json!("\u{1b}[2Jmain")]
    );

    f.hsm("update none --from-literal a=b").await.fails("there is no secret none");
    f.hsm("create db --from-literal canary").await.fails("expected KEY=VALUE").hides("canary");
    f.hsm("list --show-devices -A").await.says("single").says("Total: 2 secrets");
    assert_eq!(f.hsm("__complete get d").await.text(), "db\n:4\n");
    Run::of(f.plugin("delete db"), b"yes\n").await.fails("not confirmed");
    Run::of(f.plugin("delete db"), b"db\n").await.says("Deleted the secret db");
    f.hsm("get db").await.fails("there is no secret db");
    assert_eq!(f.hsm("list -o json").await.json()["count"], 1);

    f.hsm("devices --detailed").await.says("token-a").says("Ready").says("SoftHSM v2");
    assert_eq!(f.hsm("devices -o json").await.json()["deviceInfos"]["token-a"]["model"], "SoftHSM v2");
    assert_eq!(f.hsm("health -o json").await.json()["deviceStatus"]["devices"]["token-a"], true);
    f.hsm("console").await.says("/web/");

    for value in ["a", "a\n", "a\r\n", "a "] {
        Run::of(f.plugin("create piped --from-file k=-"), value.as_bytes()).await.says("piped");
        assert_eq!(f.hsm("get piped --key k").await.text(), value);
    }
    f.hsm("create piped --from-literal k=v --show-values").await.fails("--diff");
}

#[tokio::test]
async fn import_checks_first_merges_and_can_be_repeated() {
    let f = Fixture::start(OPERATOR).await;
    let tenant = f.tenant();
    f.file("app.env", "\u{feff}export PIN=007\r\nKEY=\"a\r\nb\"\r\n");
    f.hsm("import app.env --dry-run").await.says("create app\n  + KEY\n  + PIN").hides("007");
    f.hsm("get app").await.fails("no secret");
    f.hsm("import app.env").await.says("1 created");
    f.file("all.yaml", "app: {PIN: 1.10}\nweb: {k: v}\nbad path: {k: v}\n");
    f.hsm("import all.yaml").await.fails("all.yaml: line 3");
    f.hsm("get web").await.fails("no secret");

    let mut many: serde_json::Map<_, _> = (0..40).map(|n| (format!("bulk/{n}"), json!({"k": n}))).collect();
    many.insert("app".into(), json!({"PIN": "1.10"}));
    let import = async |flags: &str| {
        Run::of(f.plugin(&format!("import -{flags}")), json!(many).to_string().as_bytes()).await
    };
    import(" --skip-existing").await.says("40 created, 0 updated, 1 unchanged");
    import("").await.says("0 created, 1 updated, 40 unchanged");
    assert_eq!(f.hsm("get app -o json").await.json()["data"], json!({"KEY": "a\nb", "PIN": "1.10"}));
    import(" --replace").await.says("1 updated");
    f.hsm("get app --key KEY").await.fails("it has PIN");

    f.file(
        "export.json",
        r#"{"projects": [], "secrets": [{"key": "stripe", "value": "sk", "note": "billing"}]}"#,
    );
    f.hsm(&format!("import export.json --for {tenant}")).await.says("1 created");
    f.hsm(&format!("get ns/{tenant}/stripe")).await.says("billing");

    let metadata = json!({"name": "live", "namespace": tenant});
    f.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"bytes": "AP8K"}}))
        .await;
    f.hsm(&format!("import --from-secret {tenant}/live")).await.says("1 created");
    assert_eq!(f.hsm(&format!("get live --for {tenant} --key bytes")).await.bytes(), b"\0\xff\n");
}

#[tokio::test]
async fn it_acts_as_the_user_and_says_when_it_cannot() {
    let f = Fixture::start(OPERATOR).await;
    let (tenant, user) = (f.tenant(), f.caller(f.tenant()).await);
    user.grant(&f, Some(tenant), json!({"resources": [VALUES], "verbs": ["update"]})).await;
    let as_user = format!("--kubeconfig {}", f.kubeconfig_for_token(&user.token).display());
    assert_eq!(f.hsm(&format!("auth status {as_user}")).await.says(&user.name).remarks(), "");
    f.hsm(&format!("create app --for {tenant} --from-literal k=v {as_user}")).await.says("created");
    f.hsm(&format!("get app --for {tenant} {as_user}")).await.fails("reader ClusterRole");
    f.hsm(&format!("auth status --token {}", user.token)).await.says(&user.name);
    f.hsm("auth status --context nowhere").await.fails("kubeconfig");

    assert_eq!(f.hsm("auth status").await.says(":kubectl-hsm").remarks(), "");
    assert!(f.hsm("auth status --verbose").await.remarks().contains("no bearer token"));
    f.hsm("auth status --service-account missing").await.fails("--service-account");
    f.hsm(&format!("auth config --service-account {} --namespace {tenant}", user.name))
        .await
        .says(&user.name);
    f.hsm("auth status").await.says(&user.name);
    f.hsm("auth clear").await.says("Cleared");
    f.hsm("auth status").await.says(":kubectl-hsm");
    f.hsm("list --server http://operator.invalid").await.fails("--insecure-http");
}

#[tokio::test]
async fn doctor_names_each_broken_link_in_turn_while_actors_watches() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    builder.tokens.get("token-a").unplug();
    let mut f = builder
        .device_field("serials", json!(["another"]))
        .device_field("pkcs11.pinSecret.key", json!("typo"))
        .start()
        .await;
    let watch = Process::spawn("the watch", f.plugin("actors --watch"));
    f.hsm_secret(f.tenant(), "app", json!({"path": "db"})).await;
    let breaks_at = async |f: &Fixture, link: &str, fix: &str| {
        eventually(&format!("the chain breaks at {link}"), async || {
            let run = f.hsm(&format!("doctor {}/app", f.tenant())).await;
            let last = String::from_utf8_lossy(&run.0.stdout).lines().last().unwrap_or_default().to_owned();
            (run.remarks().contains(&format!("broken link is: {link}")) && last.contains(fix))
                .then_some(())
                .ok_or(run)
        })
        .await;
    };
    breaks_at(&f, "token", "discovery").await;
    f.token("token-a").plug();
    breaks_at(&f, "admission", "serials").await;
    f.patch(&f.device(), json!({"spec": {"serials": ["token-a"]}})).await;
    breaks_at(&f, "PIN", "typo").await;
    let metadata = json!({"name": "hsm-pin", "namespace": f.namespace});
    f.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"typo": PIN}}))
        .await;
    breaks_at(&f, "access", "spec.access").await;
    let rules = f.hsm(&format!("doctor --access-rules -n {} --for {}", f.namespace, f.tenant())).await.text();
    let rules: serde_json::Value = serde_saphyr::from_str(&rules).unwrap();
    assert_eq!(rules, json!({"spec": {"access": [{"namespaces": [f.tenant()], "paths": ["db"]}]}}));
    f.patch(&f.device(), rules).await;
    breaks_at(&f, "Secret", "PathNotFound").await;
    f.hsm("create db --from-literal k=v").await.says(f.tenant());
    eventually("the chain is whole", async || {
        f.hsm(&format!("doctor --for {}", f.tenant())).await.0.status.success()
    })
    .await;
    eventually("the watch has seen it", async || {
        watch.log().contains("InSync") && watch.log().matches("ACTOR").count() > 1
    })
    .await;
    f.operator.kill();
    breaks_at(&f, "manager", "cannot reach").await;
}

#[tokio::test]
async fn completion_offers_commands_flags_and_their_values() {
    for (line, expected) in
        [("ren", "rename-key"), ("get db --ke", "--key"), ("list -o ya", "yaml"), ("auth cl", "clear")]
    {
        let script = r#"source <(kubectl-hsm completion bash); COMP_WORDS=(kubectl-hsm $0)
                        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _kubectl_hsm; echo "${COMPREPLY[@]}""#;
        let directory = std::path::Path::new(PLUGIN).parent().unwrap().display();
        let mut bash = Command::new("bash");
        bash.args(["-c", script, line])
            .env("PATH", format!("{directory}:{}", std::env::var("PATH").unwrap()));
        assert_eq!(Run::of(bash, b"").await.text().trim(), expected);
    }
}

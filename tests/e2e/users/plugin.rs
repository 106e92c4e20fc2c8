//! `kubectl hsm`, against `standalone`.

use std::process::Command;

use hsm_harness::{Fixture, PIN, Process, eventually};
use serde_json::json;

use crate::OPERATOR;
use crate::support::{Lab, PLUGIN, Run, VALUES};

#[tokio::test]
async fn values_go_in_and_out_as_exact_bytes_and_are_printed_only_on_request() {
    let lab = Lab::start().await;
    let tenant = lab.tenant();
    let bytes: Vec<u8> = (0..=255).collect();
    lab.file("key.der", &bytes);
    let created = lab
        .hsm(&format!("create app --for {tenant} --from-literal a=admin123 --from-file der=key.der"))
        .await;
    created.says(&format!("ns/{tenant}/app created: 2 keys")).says(tenant).hides("admin123");
    Run::of(lab.plugin(&format!("update app --for {tenant} --from-file line=-")), b"a\r\n")
        .await
        .says("3 keys");
    Run::of(lab.plugin(&format!("create app --for {tenant} --interactive")), b"typed\n b \n\n")
        .await
        .says("4 keys");
    for (key, value) in [("a", &b"admin123"[..]), ("der", &bytes), ("line", b"a\r\n"), ("typed", b" b ")] {
        assert_eq!(lab.hsm(&format!("get ns/{tenant}/app --key {key}")).await.bytes(), value);
    }
    let whole = lab.hsm(&format!("get app --for {tenant} -o json")).await.json();
    assert!(whole["data"]["a"] == "admin123" && whole["dataBase64"]["der"].is_string());

    lab.hsm("create db --from-literal a=007 --from-literal b=canary --description \u{1b}[2Jmain")
        .await
        .says("add a rule");
    lab.hsm("get db").await.says("a, b").says("[2Jmain").hides("canary").hides("\\u{1b}");
    lab.hsm("get db --key a -o yaml").await.says("a: \"007\"");
    let replace = "create db --replace --from-literal a=canary --from-literal c=3";
    lab.hsm(&format!("{replace} --dry-run")).await.says("  + c\n  ~ a\n  - b\n").hides("canary");
    lab.hsm(&format!("{replace} --dry-run --show-values")).await.says("~ a: \"007\" -> \"canary\"");
    assert!(lab.hsm(&format!("{replace} --diff")).await.says("updated").remarks().contains("- b"));
    lab.hsm("rename-key db a c").await.fails("has a key c already");
    lab.hsm("rename-key db a z").await.says("Renamed").hides("canary");
    lab.hsm("delete db --key c --force").await.says("Deleted the key c");
    let db = lab.hsm("get db -o json").await.json();
    assert_eq!(
        [&db["data"], &db["metadata"]["description"]],
        [&json!({"z": "canary"}), &json!("\u{1b}[2Jmain")]
    );

    lab.hsm("update none --from-literal a=b").await.fails("there is no secret none");
    lab.hsm("create db --from-literal canary").await.fails("expected KEY=VALUE").hides("canary");
    lab.hsm("list --show-devices -A").await.says("single").says("Total: 2 secrets");
    assert_eq!(lab.hsm("__complete get d").await.text(), "db\n:4\n");
    Run::of(lab.plugin("delete db"), b"yes\n").await.fails("not confirmed");
    Run::of(lab.plugin("delete db"), b"db\n").await.says("Deleted the secret db");
    lab.hsm("get db").await.fails("there is no secret db");
    assert_eq!(lab.hsm("list -o json").await.json()["count"], 1);

    lab.hsm("devices --detailed").await.says("token-a").says("Ready").says("SoftHSM v2");
    assert_eq!(lab.hsm("devices -o json").await.json()["deviceInfos"]["token-a"]["model"], "SoftHSM v2");
    assert_eq!(lab.hsm("health -o json").await.json()["deviceStatus"]["devices"]["token-a"], true);
    lab.hsm("console").await.says("/web/");

    for value in ["a", "a\n", "a\r\n", "a "] {
        Run::of(lab.plugin("create piped --from-file k=-"), value.as_bytes()).await.says("piped");
        assert_eq!(lab.hsm("get piped --key k").await.text(), value);
    }
    lab.hsm("create piped --from-literal k=v --show-values").await.fails("--diff");
}

#[tokio::test]
async fn import_checks_first_merges_and_can_be_repeated() {
    let lab = Lab::start().await;
    let tenant = lab.tenant();
    lab.file("app.env", "\u{feff}export PIN=007\r\nKEY=\"a\r\nb\"\r\n");
    lab.hsm("import app.env --dry-run").await.says("create app\n  + KEY\n  + PIN").hides("007");
    lab.hsm("get app").await.fails("no secret");
    lab.hsm("import app.env").await.says("1 created");
    lab.file("all.yaml", "app: {PIN: 1.10}\nweb: {k: v}\nbad path: {k: v}\n");
    lab.hsm("import all.yaml").await.fails("all.yaml: line 3");
    lab.hsm("get web").await.fails("no secret");

    let mut many: serde_json::Map<_, _> = (0..40).map(|n| (format!("bulk/{n}"), json!({"k": n}))).collect();
    many.insert("app".into(), json!({"PIN": "1.10"}));
    let import = async |flags: &str| {
        Run::of(lab.plugin(&format!("import -{flags}")), json!(many).to_string().as_bytes()).await
    };
    import(" --skip-existing").await.says("40 created, 0 updated, 1 unchanged");
    import("").await.says("0 created, 1 updated, 40 unchanged");
    assert_eq!(lab.hsm("get app -o json").await.json()["data"], json!({"KEY": "a\nb", "PIN": "1.10"}));
    import(" --replace").await.says("1 updated");
    lab.hsm("get app --key KEY").await.fails("it has PIN");

    lab.file(
        "export.json",
        r#"{"projects": [], "secrets": [{"key": "stripe", "value": "sk", "note": "billing"}]}"#,
    );
    lab.hsm(&format!("import export.json --for {tenant}")).await.says("1 created");
    lab.hsm(&format!("get ns/{tenant}/stripe")).await.says("billing");

    let metadata = json!({"name": "live", "namespace": tenant});
    lab.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"bytes": "AP8K"}}))
        .await;
    lab.hsm(&format!("import --from-secret {tenant}/live")).await.says("1 created");
    assert_eq!(lab.hsm(&format!("get live --for {tenant} --key bytes")).await.bytes(), b"\0\xff\n");
}

#[tokio::test]
async fn it_acts_as_the_user_and_says_when_it_cannot() {
    let lab = Lab::start().await;
    let (tenant, user) = (lab.tenant(), lab.caller(lab.tenant()).await);
    user.grant(&lab, Some(tenant), json!({"resources": [VALUES], "verbs": ["update"]})).await;
    let as_user = format!("--kubeconfig {}", lab.kubeconfig_for_token(&user.token).display());
    assert_eq!(lab.hsm(&format!("auth status {as_user}")).await.says(&user.name).remarks(), "");
    lab.hsm(&format!("create app --for {tenant} --from-literal k=v {as_user}")).await.says("created");
    lab.hsm(&format!("get app --for {tenant} {as_user}")).await.fails("reader ClusterRole");
    lab.hsm(&format!("auth status --token {}", user.token)).await.says(&user.name);
    lab.hsm("auth status --context nowhere").await.fails("kubeconfig");

    assert!(lab.hsm("auth status").await.says(":kubectl-hsm").remarks().contains("no bearer token"));
    lab.hsm("auth status --service-account missing").await.fails("--service-account");
    lab.hsm(&format!("auth config --service-account {} --namespace {tenant}", user.name))
        .await
        .says(&user.name);
    lab.hsm("auth status").await.says(&user.name);
    lab.hsm("auth clear").await.says("Cleared");
    lab.hsm("auth status").await.says(":kubectl-hsm");
    lab.hsm("list --server http://operator.invalid").await.fails("--insecure-http");
}

#[tokio::test]
async fn doctor_names_each_broken_link_in_turn_while_actors_watches() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    builder.tokens.get("token-a").unplug();
    let mut lab = Lab::unready(
        builder
            .device_field("serials", json!(["another"]))
            .device_field("pkcs11.pinSecret.key", json!("typo")),
    )
    .await;
    let watch = Process::spawn("the watch", lab.plugin("actors --watch"));
    lab.hsm_secret(lab.tenant(), "app", json!({"path": "db"})).await;
    let breaks_at = async |lab: &Lab, link: &str, fix: &str| {
        eventually(&format!("the chain breaks at {link}"), async || {
            let run = lab.hsm(&format!("doctor {}/app", lab.tenant())).await;
            let last = String::from_utf8_lossy(&run.0.stdout).lines().last().unwrap_or_default().to_owned();
            (run.remarks().contains(&format!("broken link is: {link}")) && last.contains(fix))
                .then_some(())
                .ok_or(run)
        })
        .await;
    };
    breaks_at(&lab, "token", "discovery").await;
    lab.token("token-a").plug();
    breaks_at(&lab, "admission", "serials").await;
    lab.patch(&lab.device(), json!({"spec": {"serials": ["token-a"]}})).await;
    breaks_at(&lab, "PIN", "typo").await;
    let metadata = json!({"name": "hsm-pin", "namespace": lab.namespace});
    lab.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"typo": PIN}}),
    )
    .await;
    breaks_at(&lab, "access", "spec.access").await;
    let rules =
        lab.hsm(&format!("doctor --access-rules -n {} --for {}", lab.namespace, lab.tenant())).await.text();
    let rules: serde_json::Value = serde_saphyr::from_str(&rules).unwrap();
    assert_eq!(rules, json!({"spec": {"access": [{"namespaces": [lab.tenant()], "paths": ["db"]}]}}));
    lab.patch(&lab.device(), rules).await;
    breaks_at(&lab, "Secret", "PathNotFound").await;
    lab.hsm("create db --from-literal k=v").await.says(lab.tenant());
    eventually("the chain is whole", async || {
        lab.hsm(&format!("doctor --for {}", lab.tenant())).await.0.status.success()
    })
    .await;
    eventually("the watch has seen it", async || {
        watch.log().contains("InSync") && watch.log().matches("ACTOR").count() > 1
    })
    .await;
    lab.operator.kill();
    breaks_at(&lab, "manager", "cannot reach").await;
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

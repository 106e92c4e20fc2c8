//! The plugin's administrative commands.

use std::process::Command;

use hsm_harness::{Fixture, FixtureBuilder, PIN, eventually};
use hsm_proto::{Content, ContentError, Record, Seen, Version, now_millis};
use hsm_rest::Base64;
use reqwest::Method;
use serde_json::{Value, json};
use strict_token::{Profile, StrictToken, module_path};

use crate::OPERATOR;
use crate::support::{Lab, Run};

#[tokio::test]
async fn a_backup_restores_onto_blank_tokens_and_never_over_a_newer_version() {
    let lab = Lab::of(Fixture::prepare(OPERATOR, &["token-a"]).await).await;
    let (recipient, _) = (lab.age_key("key.txt").await, lab.age_key("other.txt").await);
    lab.file("blob", (0..=255).collect::<Vec<u8>>());
    let app = format!("ns/{}/app", lab.tenant());
    for line in [
        format!("create {app} --from-literal k=1 --description main"),
        "create blob --from-file k=blob".into(),
        "create gone --from-literal k=1".into(),
    ] {
        lab.hsm(&line).await.says("created");
    }
    lab.hsm_secret(lab.tenant(), "app", json!({})).await;
    lab.hsm(&format!("backup all.age --recipient {recipient}")).await.says("Saved 3 secrets");
    lab.hsm(&format!("backup all.age --recipient {recipient}")).await.fails("exists");
    let sealed = lab.hsm(&format!("backup --recipient {recipient}")).await.bytes().to_vec();
    let mut age = Command::new("age");
    age.args(["--decrypt", "--identity"]).arg(lab.home.path().join("key.txt"));
    assert!(Run::of(age, &sealed).await.json().to_string().contains(&app));

    lab.hsm(&format!("update {app} --from-literal k=2")).await.says("updated");
    lab.hsm("delete gone --force").await.says("Deleted");
    lab.file("cut.age", &sealed[..sealed.len() - 1]);
    lab.hsm("restore cut.age --identity key.txt --force").await.fails("cut short");
    lab.hsm("restore all.age --identity other.txt --force").await.fails("not encrypted to this identity");
    lab.hsm("import all.age").await.fails("kubectl hsm restore");
    lab.hsm("restore all.age --identity key.txt")
        .await
        .says("a newer version is held")
        .says("0 secrets changed");
    lab.hsm("purge").await.says("Freed 1 tombstone");
    lab.hsm("restore all.age --identity key.txt").await.says("gone skipped: it was deleted after the backup");
    lab.hsm("restore all.age --identity key.txt --force --dry-run").await.says("2 secrets would be changed");
    lab.await_secret(lab.tenant(), "app", &[("k", "2")]).await;
    lab.hsm("restore all.age --identity key.txt --force").await.says("2 secrets changed");
    lab.await_secret(lab.tenant(), "app", &[("k", "1")]).await;

    // Every token is lost.
    lab.hsm(&format!("update {app} --from-literal k=3")).await.says("updated");
    lab.hsm(&format!("backup last.age --recipient {recipient}")).await.says("Saved 3 secrets");
    lab.token("token-a").unplug();
    lab.await_token("token-a", "Lost").await;
    lab.tokens.create("token-b").await;
    lab.await_token("token-b", "Ready").await;
    Run::of(lab.plugin("devices forget token-a"), b"no\n").await.fails("not confirmed");
    Run::of(lab.plugin("devices forget token-a"), b"token-a\n").await.says("forgotten");
    lab.hsm("restore last.age --identity key.txt").await.says("3 secrets changed");
    assert_eq!(lab.hsm("get blob --key k").await.bytes(), (0..=255).collect::<Vec<u8>>());
    lab.hsm(&format!("get {app}")).await.says("main");
    lab.hsm(&format!("update {app} --from-literal k=4")).await.says("updated");
    lab.await_secret(lab.tenant(), "app", &[("k", "4")]).await;
}

#[tokio::test]
async fn a_record_without_keys_is_not_restored() {
    let lab = Lab::of(Fixture::prepare(OPERATOR, &["token-a"]).await).await;
    let version = Version::mint(0, now_millis()).unwrap();
    let empty = Record::new("empty".parse().unwrap(), version, Seen::default(), Some(Content::default()));
    let body = json!({"records": [Base64(empty.encoded().clone())]});
    let outcome = lab.admin.send(Method::POST, "hsm/restore", body).await.data(200)["paths"][0].take();
    assert_eq!(outcome["written"], false);
    assert_eq!(outcome["error"], ContentError::Empty.to_string());
    lab.admin.get("hsm/secrets/empty").await.refused(404, "secret_not_found");
}

#[tokio::test]
async fn a_spare_is_approved_initialised_mirrored_and_given_the_new_pin_on_its_return() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let lab = Lab::of(builder.device_field("serials", json!(["token-a"]))).await;
    lab.hsm("create db --from-literal k=v").await.says("on 1 token");
    let spare = lab.token("spare");
    std::fs::create_dir(spare.path()).unwrap();
    lab.await_token("spare", "PendingApproval").await;
    lab.hsm("devices approve typo").await.fails("no token typo");
    lab.hsm("devices approve spare").await.says(r#"serials: ["spare", "token-a"]"#);
    lab.await_token("spare", "Uninitialized").await;
    lab.hsm("devices init token-a").await.fails("PIN");
    lab.hsm("devices init spare").await.says("SO PIN is in");
    lab.await_token("spare", "Ready").await;
    lab.hsm("mirror sync --force").await.says("2 of 2 tokens hold every secret");
    assert_eq!(
        lab.admin.send(Method::POST, "hsm/mirror/sync", json!({})).await.data(200)["reason"],
        "manual_api"
    );
    lab.hsm("create db --from-literal l=w").await.says("on 2 tokens");

    let stranger = lab.tokens.create_unplugged("stranger").await;
    stranger.put("theirs", &[("k", "v")]).await;
    stranger.plug();
    lab.await_token("stranger", "PendingApproval").await;
    lab.hsm("devices approve stranger").await.fails("another store");
    lab.hsm("get theirs").await.fails("no secret");
    lab.hsm("devices approve stranger --merge").await.says("approved");
    eventually("it is merged in", async || lab.admin.get("hsm/secrets/theirs").await.status == 200).await;

    spare.unplug();
    lab.await_token("spare", "Lost").await;
    lab.hsm("purge").await.fails("spare");
    for (body, code) in [
        (json!({"new_pin": "b"}), "missing_old_pin"),
        (json!({"old_pin": "a"}), "missing_new_pin"),
        (json!({"old_pin": "a", "new_pin": "a"}), "invalid_pin_change"),
        (Value::from("a"), "invalid_request"),
    ] {
        lab.admin.send(Method::POST, "hsm/change-pin", body).await.refused(400, code);
    }
    let rotate = async |answers: &str| Run::of(lab.plugin("rotate-pin"), answers.as_bytes()).await;
    rotate("wrong\nnew-pin\nnew-pin\ny\n").await.fails("no try was spent");
    rotate(&format!("{PIN}\nnew-pin\nnew-pun\n")).await.fails("differ");
    rotate(&format!("{PIN}\nnew-pin\nnew-pin\n\n")).await.fails("not confirmed");
    lab.hsm(&format!("rotate-pin --old-pin {PIN} --new-pin new-pin --dry-run"))
        .await
        .says("would be changed on 2 of 3");
    let rotated = rotate(&format!("{PIN}\nnew-pin\nnew-pin\ny\n")).await;
    assert!(rotated.says("2 of 3").says("/hsm-pin").hides("new-pin").remarks().contains("token spare"));
    spare.plug();
    let repeat = format!("rotate-pin --old-pin {PIN} --new-pin new-pin --force");
    lab.await_token("spare", "Ready").await;
    lab.hsm(&repeat).await.says("3 of 3");
    assert!(!lab.operator.log().contains("new-pin"));
}

fn on_strict_token(builder: FixtureBuilder) -> (FixtureBuilder, StrictToken) {
    let token = StrictToken::attach(builder.tokens.get("token-a").path(), Profile::Pico023).unwrap();
    (builder.device_field("pkcs11.libraryPath", json!(module_path().unwrap())), token)
}

#[tokio::test]
async fn a_go_written_token_on_its_last_try_is_unlocked_migrated_and_checked() {
    let (builder, token) = on_strict_token(Fixture::prepare(OPERATOR, &["token-a"]).await);
    token.plant("db/password", "hsm-secrets-operator", b"old").unwrap();
    token.set_wrong_pins(2).unwrap();
    let lab = Lab::unready(builder).await;
    lab.await_token("token-a", "FinalTry").await;
    lab.hsm("devices").await.says("--final-try");
    lab.hsm("devices unlock token-a").await.fails("--final-try");
    Run::of(lab.plugin("devices unlock token-a --final-try --pin-file -"), format!("{PIN}\n").as_bytes())
        .await
        .says("unlocked");
    lab.await_token("token-a", "Ready").await;

    lab.hsm("devices migrate token-a --dry-run").await.says("db would be migrated");
    assert_eq!(token.objects().len(), 1);
    lab.hsm("devices migrate token-a").await.says("1 secret migrated");
    assert!(token.objects().iter().all(|object| object.label.starts_with("hsmop:")));
    assert_eq!(lab.hsm("get db --key password").await.text(), "old");
    lab.file("large", [7; 5000]);
    lab.hsm("create large --from-file k=large").await.says("created");
    assert_eq!(lab.hsm("devices check token-a -o json").await.json()["secrets"], 2);

    let fullest =
        token.objects().into_iter().max_by_key(|object| object.value.as_ref().map(Vec::len)).unwrap();
    token.damage(&fullest.label, |bytes| bytes[100] ^= 1).unwrap();
    lab.hsm("devices check token-a").await.fails("problem");
    let recipient = lab.age_key("key.txt").await;
    lab.await_token("token-a", "Damaged").await;
    lab.hsm(&format!("backup all.age --recipient {recipient}")).await.fails("--allow-incomplete");
    lab.hsm(&format!("backup all.age --recipient {recipient} --allow-incomplete")).await.says("Saved");
    lab.admin.get("hsm/secrets/large").await.refused(503, "no_agents");
    lab.hsm("devices check token-a --accept-loss").await.says("Secrets:");
    lab.admin.get("hsm/secrets/large").await.refused(404, "secret_not_found");
}

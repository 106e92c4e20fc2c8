//! The plugin's administrative commands.

use std::process::Command;

use hsm_harness::{Fixture, FixtureBuilder, PIN, eventually};
use hsm_proto::{Content, ContentError, Record, Version, VersionVector, now_millis};
use hsm_rest::Base64;
use reqwest::Method;
use serde_json::{Value, json};
use strict_token::{Profile, StrictToken, module_path};

use crate::OPERATOR;
use crate::support::Run;

#[tokio::test]
async fn a_backup_restores_onto_blank_tokens_and_never_over_a_newer_version() {
    let f = Fixture::start(OPERATOR).await;
    let (recipient, _) = (f.age_key("key.txt").await, f.age_key("other.txt").await);
    f.file("blob", (0..=255).collect::<Vec<u8>>());
    let app = format!("ns/{}/app", f.tenant());
    for line in [
        format!("create {app} --from-literal k=1 --description main"),
        "create blob --from-file k=blob".into(),
        "create gone --from-literal k=1".into(),
    ] {
        f.hsm(&line).await.says("created");
    }
    f.hsm_secret(f.tenant(), "app", json!({})).await;
    f.hsm(&format!("backup all.age --recipient {recipient}")).await.says("Saved 3 secrets");
    f.hsm(&format!("backup all.age --recipient {recipient}")).await.fails("exists");
    let sealed = f.hsm(&format!("backup --recipient {recipient}")).await.bytes().to_vec();
    let mut age = Command::new("age");
    age.args(["--decrypt", "--identity"]).arg(f.home.path().join("key.txt"));
    assert!(Run::of(age, &sealed).await.json().to_string().contains(&app));

    f.hsm(&format!("update {app} --from-literal k=2")).await.says("updated");
    f.hsm("delete gone --force").await.says("Deleted");
    f.file("cut.age", &sealed[..sealed.len() - 1]);
    f.hsm("restore cut.age --identity key.txt --force").await.fails("cut short");
    f.hsm("restore all.age --identity other.txt --force").await.fails("not encrypted to this identity");
    f.hsm("import all.age").await.fails("kubectl hsm restore");
    f.hsm("restore all.age --identity key.txt")
        .await
        .says("a newer version is held")
        .says("0 secrets changed");
    f.hsm("purge").await.says("Freed 1 tombstone");
    f.hsm("restore all.age --identity key.txt").await.says("gone skipped: it was deleted after the backup");
    f.hsm("restore all.age --identity key.txt --force --dry-run").await.says("2 secrets would be changed");
    f.await_secret(f.tenant(), "app", &[("k", "2")]).await;
    f.hsm("restore all.age --identity key.txt --force").await.says("2 secrets changed");
    f.await_secret(f.tenant(), "app", &[("k", "1")]).await;

    // Every token is lost.
    f.hsm(&format!("update {app} --from-literal k=3")).await.says("updated");
    f.hsm(&format!("backup last.age --recipient {recipient}")).await.says("Saved 3 secrets");
    f.token("token-a").unplug();
    f.await_token("token-a", "Lost").await;
    f.tokens.create("token-b").await;
    f.await_token("token-b", "Ready").await;
    Run::of(f.plugin("devices forget token-a"), b"no\n").await.fails("not confirmed");
    Run::of(f.plugin("devices forget token-a"), b"token-a\n").await.says("forgotten");
    f.hsm("restore last.age --identity key.txt").await.says("3 secrets changed");
    assert_eq!(f.hsm("get blob --key k").await.bytes(), (0..=255).collect::<Vec<u8>>());
    f.hsm(&format!("get {app}")).await.says("main");
    f.hsm(&format!("update {app} --from-literal k=4")).await.says("updated");
    f.await_secret(f.tenant(), "app", &[("k", "4")]).await;
}

#[tokio::test]
async fn a_record_without_keys_is_not_restored() {
    let f = Fixture::start(OPERATOR).await;
    let version = Version::mint(0, now_millis()).unwrap();
    let empty =
        Record::new("empty".parse().unwrap(), version, VersionVector::default(), Some(Content::default()));
    let body = json!({"records": [Base64(empty.encoded().clone())]});
    let outcome = f.admin.send(Method::POST, "hsm/restore", body).await.data(200)["paths"][0].take();
    assert_eq!(outcome["written"], false);
    assert_eq!(outcome["error"], ContentError::Empty.to_string());
    f.admin.get("hsm/secrets/empty").await.refused(404, "secret_not_found");
}

#[tokio::test]
async fn a_spare_is_approved_initialised_mirrored_and_given_the_new_pin_on_its_return() {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let f = builder.device_field("serials", json!(["token-a"])).start_ready().await;
    f.hsm("create db --from-literal k=v").await.says("on 1 token");
    let spare = f.token("spare");
    std::fs::create_dir(spare.path()).unwrap();
    f.await_token("spare", "PendingApproval").await;
    f.hsm("devices approve typo").await.fails("no token typo");
    f.hsm("devices approve spare").await.says(r#"serials: ["spare", "token-a"]"#);
    f.await_token("spare", "Uninitialized").await;
    f.hsm("devices init token-a").await.fails("PIN");
    f.hsm("devices init spare").await.says("SO PIN is in");
    f.await_token("spare", "Ready").await;
    f.hsm("mirror sync --force").await.says("2 of 2 tokens hold every secret");
    assert_eq!(
        f.admin.send(Method::POST, "hsm/mirror/sync", json!({})).await.data(200)["reason"],
        "manual_api"
    );
    f.hsm("create db --from-literal l=w").await.says("on 2 tokens");

    let stranger = f.tokens.create_unplugged("stranger").await;
    stranger.put("theirs", &[("k", "v")]).await;
    stranger.plug();
    f.await_token("stranger", "PendingApproval").await;
    f.hsm("devices approve stranger").await.fails("another store");
    f.hsm("get theirs").await.fails("no secret");
    f.hsm("devices approve stranger --merge").await.says("approved");
    eventually("it is merged in", async || f.admin.get("hsm/secrets/theirs").await.status == 200).await;

    spare.unplug();
    f.await_token("spare", "Lost").await;
    f.hsm("purge").await.fails("spare");
    for (body, code) in [
        (json!({"new_pin": "b"}), "missing_old_pin"),
        (json!({"old_pin": "a"}), "missing_new_pin"),
        (json!({"old_pin": "a", "new_pin": "a"}), "invalid_pin_change"),
        (Value::from("a"), "invalid_request"),
    ] {
        f.admin.send(Method::POST, "hsm/change-pin", body).await.refused(400, code);
    }
    let rotate = async |answers: &str| Run::of(f.plugin("rotate-pin"), answers.as_bytes()).await;
    rotate("wrong\nnew-pin\nnew-pin\ny\n").await.fails("no try was spent");
    rotate(&format!("{PIN}\nnew-pin\nnew-pun\n")).await.fails("differ");
    rotate(&format!("{PIN}\nnew-pin\nnew-pin\n\n")).await.fails("not confirmed");
    f.hsm(&format!("rotate-pin --old-pin {PIN} --new-pin new-pin --dry-run"))
        .await
        .says("would be changed on 2 of 3");
    let rotated = rotate(&format!("{PIN}\nnew-pin\nnew-pin\ny\n")).await;
    assert!(rotated.says("2 of 3").says("/hsm-pin").hides("new-pin").remarks().contains("token spare"));
    spare.plug();
    let repeat = format!("rotate-pin --old-pin {PIN} --new-pin new-pin --force");
    f.await_token("spare", "Ready").await;
    f.hsm(&repeat).await.says("3 of 3");
    assert!(!f.operator.log().contains("new-pin"));
}

fn on_strict_token(builder: FixtureBuilder) -> (FixtureBuilder, StrictToken) {
    let token = StrictToken::attach(builder.tokens.get("token-a").path(), Profile::Card).unwrap();
    (builder.device_field("pkcs11.libraryPath", json!(module_path().unwrap())), token)
}

#[tokio::test]
async fn a_go_written_token_on_its_last_try_is_unlocked_migrated_and_checked() {
    let (builder, token) = on_strict_token(Fixture::prepare(OPERATOR, &["token-a"]).await);
    token.plant("db/password", "hsm-secrets-operator", b"old").unwrap();
    token.set_wrong_pins(2).unwrap();
    let f = builder.start().await;
    f.await_token("token-a", "FinalTry").await;
    f.hsm("devices").await.says("--final-try");
    f.hsm("devices unlock token-a").await.fails("--final-try");
    Run::of(f.plugin("devices unlock token-a --final-try --pin-file -"), format!("{PIN}\n").as_bytes())
        .await
        .says("unlocked");
    f.await_token("token-a", "Ready").await;

    f.hsm("devices migrate token-a --dry-run").await.says("db would be migrated");
    assert_eq!(token.objects().len(), 1);
    f.hsm("devices migrate token-a").await.says("1 secret migrated");
    assert!(token.objects().iter().all(|object| object.label.starts_with("hsmop:")));
    assert_eq!(f.hsm("get db --key password").await.text(), "old");
    f.file("large", [7; 5000]);
    f.hsm("create large --from-file k=large").await.says("created");
    assert_eq!(f.hsm("devices check token-a -o json").await.json()["secrets"], 2);

    token.damage(&token.full_page().unwrap(), |bytes| bytes[100] ^= 1).unwrap();
    f.hsm("devices check token-a").await.fails("problem");
    let recipient = f.age_key("key.txt").await;
    f.await_token("token-a", "Damaged").await;
    f.hsm(&format!("backup all.age --recipient {recipient}")).await.fails("--allow-incomplete");
    f.hsm(&format!("backup all.age --recipient {recipient} --allow-incomplete")).await.says("Saved");
    f.admin.get("hsm/secrets/large").await.refused(503, "no_agents");
    f.hsm("devices check token-a --accept-loss").await.says("Secrets:");
    f.admin.get("hsm/secrets/large").await.refused(404, "secret_not_found");
}

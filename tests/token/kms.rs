//! The KMS plugin and its commands, with a client that plays the API server.

use std::{fs, os::unix::fs::PermissionsExt, process::Output};

use hsm_harness::{Process, eventually, stays};
use hsm_kms::wire::{self, key_management_service_client::KeyManagementServiceClient};
use strict_token::{Call, Profile};
use tonic::transport::{Channel, Endpoint};

use crate::{
    kills::sweep,
    offline::{AGE_KEYS, OfflineToken, failed, text},
    served::{A_WHILE, QUIET, Served},
};

const KEYRING: &str = "keyring.json";

fn command(node: &OfflineToken, line: &str) -> std::process::Command {
    node.file("recovery.txt", &AGE_KEYS.1);
    let mut command = node.operator(&format!("kms {line} --keyring {KEYRING}"));
    command.env("HSM_PIN", node.pin);
    command
}

fn run(node: &OfflineToken, line: &str) -> Output {
    command(node, line).output().unwrap()
}

#[track_caller]
fn ok(node: &OfflineToken, line: &str) -> String {
    let output = run(node, line);
    assert!(output.status.success(), "`kms {line}` failed: {}", text(&output));
    text(&output)
}

fn init(node: &OfflineToken) {
    ok(node, &format!("init --name first --recovery-recipient {}", AGE_KEYS.0));
}

fn keyring(node: &OfflineToken) -> Vec<u8> {
    fs::read(node.path(KEYRING)).unwrap()
}

fn copy_keyring(from: &OfflineToken, to: &OfflineToken) {
    to.file(KEYRING, keyring(from));
}

struct Plugin {
    process: Process,
    client: KeyManagementServiceClient<Channel>,
}

impl Plugin {
    fn spawn(node: &OfflineToken, flags: &str) -> Self {
        let process =
            Process::spawn("the plugin", command(node, &format!("serve --socket run/kms.sock {flags}")));
        let endpoint =
            Endpoint::from_shared(format!("unix://{}", node.path("run/kms.sock").display())).unwrap();
        Self { process, client: KeyManagementServiceClient::new(endpoint.connect_lazy()) }
    }

    async fn start(node: &OfflineToken) -> Self {
        let plugin = Self::spawn(node, "");
        plugin.await_health("ok").await;
        plugin
    }

    async fn status(&self) -> Result<wire::StatusResponse, tonic::Status> {
        Ok(self.client.clone().status(wire::StatusRequest {}).await?.into_inner())
    }

    async fn await_health(&self, words: &str) {
        eventually(words, async || match self.status().await {
            Ok(status) if status.healthz == words || (words != "ok" && status.healthz.contains(words)) => {
                Ok(())
            }
            other => Err(other),
        })
        .await;
    }

    async fn await_log(&self, words: &str) {
        eventually(words, async || self.process.log().contains(words)).await;
    }

    async fn await_key(&self, wanted: impl Fn(&str) -> bool) {
        eventually("the key", async || self.status().await.is_ok_and(|status| wanted(&status.key_id))).await;
    }

    async fn encrypt(&self) -> wire::EncryptResponse {
        let request = wire::EncryptRequest { plaintext: b"seed".into(), uid: String::new() };
        self.client.clone().encrypt(request).await.unwrap().into_inner()
    }

    async fn decrypts(&self, sealed: &wire::EncryptResponse) -> bool {
        let wire::EncryptResponse { ciphertext, key_id, annotations } = sealed.clone();
        let reply = self
            .client
            .clone()
            .decrypt(wire::DecryptRequest { ciphertext, key_id, annotations, uid: String::new() })
            .await;
        reply.is_ok_and(|reply| reply.get_ref().plaintext == b"seed")
    }
}

#[test]
fn init_needs_a_recovery_key_and_a_strong_pin_and_replaces_nothing() {
    let node = OfflineToken::blank_tpm();
    let line = format!("init --recovery-recipient {}", AGE_KEYS.0);
    failed(&run(&node, "init"), "--recovery-recipient");
    let private = run(&node, &format!("init --recovery-recipient {}", AGE_KEYS.1));
    failed(&private, "not an age public key");
    assert!(!text(&private).contains(&AGE_KEYS.1));
    failed(&command(&node, &line).env("HSM_PIN", "648219").output().unwrap(), "too weak");
    assert!(!node.path(KEYRING).exists());

    let examine = |node: &OfflineToken, when: &str| {
        assert!(node.path(KEYRING).exists() != run(node, &line).status.success(), "{when}");
        assert!(ok(node, "status").contains("opens it"), "{when}");
    };
    assert!(sweep(&node, |node| command(node, &line), examine) >= 3);
    ok(&node, &line);
    assert!(sweep(&node, |node| command(node, "rotate"), |node, _| _ = ok(node, "status")) >= 3);
    let before = keyring(&node);
    failed(&run(&node, &line), "never replaced");
    assert_eq!(keyring(&node), before);
    failed(&run(&node, "serve --socket @everyone"), "abstract socket");
    failed(&run(&node, "serve --socket s --retry-pin"), "a try at each start");
    failed(&run(&node, &format!("serve --socket {KEYRING}")), "a file is in the way");

    // Stock age opens each key with the recovery key.
    let file: serde_json::Value = serde_json::from_slice(&before).unwrap();
    let script =
        format!("echo {} | base64 -d | age -d -i recovery.txt | wc -c", file["keys"][0]["forRecovery"]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &script]);
    assert_eq!(text(&node.placed(shell).output().unwrap()), "32\n");
}

#[tokio::test]
async fn it_waits_for_its_tpm_and_then_needs_it_no_more_beside_an_agent() {
    let node = OfflineToken::tpm();
    init(&node);
    node.chip().power_off();
    let mut plugin = Plugin::spawn(&node, "");
    plugin.await_health("cannot reach the TPM").await;
    plugin.await_log("cannot reach the TPM").await;
    node.chip().power_on();
    let agent = Served::open(&node, QUIET).await;
    plugin.await_health("ok").await;
    assert_eq!(node.path("run/kms.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    failed(&run(&node, "serve --socket run/kms.sock"), "another plugin is serving");
    let (first, older) = (plugin.encrypt().await, keyring(&node));
    drop(agent);

    plugin.process.signal(rustix::process::Signal::STOP);
    ok(&node, "rotate");
    node.chip().power_off();
    plugin.process.signal(rustix::process::Signal::CONT);
    plugin.await_key(|key| key != first.key_id).await;
    let second = plugin.encrypt().await;
    assert!(plugin.decrypts(&first).await && plugin.decrypts(&second).await);
    assert!(
        !plugin.decrypts(&wire::EncryptResponse { key_id: first.key_id.clone(), ..second.clone() }).await
    );
    node.chip().power_on();

    // No file that is put in its place takes a key away, or brings an earlier one back, across a restart too.
    let stranger = OfflineToken::blank_tpm();
    init(&stranger);
    let edited = String::from_utf8(keyring(&node)).unwrap().replace("\"revision\": 2", "\"revision\": 3");
    for (file, cause) in [
        (older, "is older than"),
        (b"{\"format\": 1".into(), "not a whole keyring"),
        (keyring(&stranger), "lacks one of its keys"),
        (edited.into(), "edited or damaged"),
        (b"{\"format\": 2}".into(), "upgrade"),
    ] {
        node.file(KEYRING, file);
        plugin.await_log(cause).await;
        assert!(!run(&node, "rotate").status.success(), "{cause}");
        plugin.process.restart();
        plugin.await_key(|key| key == second.key_id).await;
        assert!(plugin.decrypts(&first).await && plugin.decrypts(&second).await, "{cause}");
    }
    fs::remove_file(node.path(KEYRING)).unwrap();
    failed(&run(&node, &format!("init --recovery-recipient {}", AGE_KEYS.0)), "never replaced");
    assert!(plugin.process.terminate().await.success());
    assert_eq!(node.chip().lockout_counter(), 0);
}

#[tokio::test]
async fn a_card_gets_a_wrong_pin_once_and_is_not_shared_with_an_agent() {
    let node = OfflineToken::strict(Profile::Card);
    init(&node);
    node.file("pin", "wrong-pin\n");
    let logins = node.counts().of(Call::Login);
    let mut plugin = Plugin::spawn(&node, "--pin-file pin");
    plugin.await_health("it will not be tried again").await;
    plugin.process.restart();
    plugin.await_health("rejected this PIN before").await;
    plugin.await_health("it will not be tried again").await;
    assert_eq!(node.counts().of(Call::Login), logins + 1);
    node.file("pin", format!("\u{feff}{}\r\n", node.pin));
    plugin.await_health("ok").await;
    let (sealed, calls) = (plugin.encrypt().await, node.counts());
    stays(A_WHILE, "it leaves the card alone", async || {
        plugin.decrypts(&sealed).await && node.counts() == calls
    })
    .await;

    let agent = Served::open(&node, QUIET).await;
    plugin.process.restart();
    plugin.await_health("cannot share it").await;
    drop(agent);
    plugin.await_health("ok").await;
    assert!(plugin.decrypts(&sealed).await);
    failed(&run(&node, "add-member --name second"), "holds a store of secrets");

    let other = OfflineToken::softhsm();
    copy_keyring(&node, &other);
    failed(&command(&other, "status").env("HSM_PIN", "not sent").output().unwrap(), "not a member");
}

#[tokio::test]
async fn a_key_encrypts_only_once_every_member_has_it() {
    let (first, second) = (OfflineToken::blank_tpm(), OfflineToken::softhsm());
    init(&first);
    copy_keyring(&first, &second);
    let asked = ok(&second, "add-member --name second");
    failed(&run(&second, "status"), "not a member");
    copy_keyring(&second, &first);
    failed(&run(&first, "add-member --approve 0000"), "no node has asked");
    ok(&first, &format!("add-member --approve {}", asked.split_whitespace().last().unwrap()));
    copy_keyring(&first, &second);
    failed(&run(&second, "add-member"), "has the member second already");
    let plugins = [Plugin::start(&first).await, Plugin::start(&second).await];
    let old = plugins[0].encrypt().await;

    // Both begin a rotation, and one file overwrites the other.
    for (node, plugin, awaited) in
        [(&first, &plugins[0], "waits for second"), (&second, &plugins[1], "waits for first")]
    {
        assert!(
            ok(node, "rotate").contains(awaited) && ok(node, "status").contains("waits for `kms rotate`")
        );
        plugin.await_log("revision=3").await;
        assert_eq!(plugin.encrypt().await.key_id, old.key_id);
    }
    copy_keyring(&first, &second);
    assert!(ok(&second, "rotate").contains("now encrypts"));
    plugins[1].await_key(|key| key != old.key_id).await;
    let new = plugins[1].encrypt().await;
    assert!(plugins[0].decrypts(&new).await && plugins[1].decrypts(&old).await);
    copy_keyring(&second, &first);
    plugins[0].await_key(|key| key == new.key_id).await;
    assert!(ok(&first, "status --socket run/kms.sock").contains(&format!("encrypts with {}", new.key_id)));

    ok(&first, "remove-member second");
    failed(&run(&first, "remove-member first"), "the last member");
    assert!(ok(&first, "rotate").contains("now encrypts"));
    copy_keyring(&first, &second);
    failed(&run(&second, "status"), "not a member");
    plugins[1].await_log("has been removed").await;
    plugins[0].await_key(|key| key != new.key_id).await;
    assert!(!plugins[1].decrypts(&plugins[0].encrypt().await).await && plugins[0].decrypts(&old).await);
}

#[tokio::test]
async fn the_recovery_key_brings_a_cleared_or_a_new_tpm_in_and_can_be_replaced() {
    let (node, new_node) = (OfflineToken::blank_tpm(), OfflineToken::blank_tpm());
    init(&node);
    let (sealed, before_rotation) = (Plugin::start(&node).await.encrypt().await, keyring(&node));
    node.chip().tools("tpm2_clear");
    let plugin = Plugin::spawn(&node, "");
    plugin.await_health("kms recover").await;
    node.file("other.txt", std::process::Command::new("age-keygen").output().unwrap().stdout);
    failed(&run(&node, "recover -i other.txt"), "none of the keyring's recovery keys");
    assert_eq!(ok(&node, "recover -i recovery.txt"), "first is a member.\n");
    plugin.await_health("ok").await;
    assert!(plugin.decrypts(&sealed).await);
    ok(&node, "rotate");
    plugin.await_key(|key| key != sealed.key_id).await;
    let later = plugin.encrypt().await;

    // A keyring from before the rotation, and a snapshot from after it.
    new_node.file(KEYRING, before_rotation).file("snapshot", later.annotations.values().next().unwrap());
    assert!(
        ok(&new_node, "recover -i recovery.txt --snapshot snapshot --name new")
            .contains("gone for good: first")
    );
    ok(&new_node, "remove-member first");
    let other = text(
        &std::process::Command::new("age-keygen").arg("-y").arg(node.path("other.txt")).output().unwrap(),
    );
    ok(&new_node, &format!("rotate --recovery-recipient {other}"));
    let recovered = Plugin::start(&new_node).await;
    assert!(recovered.decrypts(&sealed).await && recovered.decrypts(&later).await);
    assert!(![&sealed.key_id, &later.key_id].contains(&&recovered.encrypt().await.key_id));
    failed(&run(&new_node, "recover -i recovery.txt"), "none of the keyring's recovery keys");
    ok(&new_node, &format!("recover -i {}", node.path("other.txt").display()));
}

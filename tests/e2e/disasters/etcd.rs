//! The KMS plugin under real API servers: turned on, restarted, rotated, recovered and turned off.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use hsm_harness::{Cluster, ControlPlane, Fixture, Process, Run, Swtpm, TPM_PIN, free_port, repo_path};
use tempfile::TempDir;

use crate::{OPERATOR, support::*};

const CANARY: &str = "canary-7f3k9-in-etcd";
const PREFIX: &str = "k8s:enc:kms:v2:hsm:";

/// A control-plane node's TPM, keyring and plugin.
struct Node {
    tpm: Swtpm,
    disk: TempDir,
}

impl Node {
    fn new() -> Self {
        Self { tpm: Swtpm::start(), disk: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(OPERATOR);
        command.arg("kms").args(line.split(' ')).args([
            "--keyring",
            "keyring.json",
            "--tpm",
            &self.tpm.tcti(),
        ]);
        command.env("HSM_PIN", TPM_PIN).current_dir(self.disk.path());
        command
    }

    async fn kms(&self, line: &str) -> String {
        Run::of(self.command(line), b"").await.text()
    }

    fn serve(&self) -> Process {
        Process::spawn("the plugin", self.command("serve --socket kms.sock"))
    }

    /// Once the plugin has taken up the keyring's file.
    async fn current_key(&self) -> String {
        let status = eventually("the plugin serves", async || {
            hsm_harness::run(self.command("status --socket kms.sock"), b"").await
        })
        .await;
        status.split_whitespace().last().unwrap().into()
    }

    fn send_keyring(&self, to: &Self) {
        fs::copy(self.path("keyring.json"), to.path("keyring.json")).unwrap();
    }

    /// The flag for the manual's EncryptionConfiguration.
    fn flag(&self, change: impl Fn(&mut Vec<Value>)) -> String {
        let text = fs::read_to_string(repo_path("docs/examples/kms/encryption.yaml")).unwrap();
        let text = text.replace("/run/hsm-kms/kms.sock", self.path("kms.sock").to_str().unwrap());
        let mut configuration: Value = serde_saphyr::from_str(&text).unwrap();
        change(configuration["resources"][0]["providers"].as_array_mut().unwrap());
        fs::write(self.path("encryption.json"), configuration.to_string()).unwrap();
        format!("--encryption-provider-config={}", self.path("encryption.json").display())
    }
}

fn restart_with(plane: &ControlPlane, flag: &str) {
    plane.stop_api_server();
    fs::write(plane.directory().join("apiserver-flags"), flag).unwrap();
    plane.start_api_server();
}

/// The words with which the plane runs one of its programs.
fn line_of(plane: &ControlPlane, program: &str) -> Vec<String> {
    let lines =
        plane.processes().into_iter().map(|id| fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap());
    let mut lines = lines.map(|line| Vec::from_iter(line.split_terminator('\0').map(String::from)));
    lines.find(|line| line[0].ends_with(program)).unwrap()
}

/// Another API server on the same etcd.
async fn second_api_server(plane: &ControlPlane, node: &Node) -> (Process, Cluster) {
    let (port, first) = (free_port(), fs::read_to_string(plane.directory().join("server")).unwrap());
    let id = plane
        .processes()
        .into_iter()
        .find(|id| fs::read_to_string(format!("/proc/{id}/comm")).unwrap() == "kube-apiserver\n");
    let mut command = Command::new(fs::read_link(format!("/proc/{}/exe", id.unwrap())).unwrap());
    command
        .args(&line_of(plane, "kube-apiserver")[1..])
        .arg(format!("--secure-port={port}"))
        .arg(node.flag(|_| {}));
    command.arg("--audit-log-path=/dev/null").arg("--audit-log-maxsize=0");
    let process = Process::spawn("the second API server", command);
    let kubeconfig = fs::read_to_string(plane.kubeconfig())
        .unwrap()
        .replace(first.trim(), &format!("https://127.0.0.1:{port}"));
    let file = plane.directory().join("second.kubeconfig");
    fs::write(&file, kubeconfig).unwrap();
    let cluster = plane.connect().await.acting_as(&file).await;
    let probe = ["--kubeconfig", file.to_str().unwrap(), "get", "--raw", "/readyz"];
    eventually("it is ready", async || cluster.kubectl(&probe).await).await;
    (process, cluster)
}

/// What etcd holds now for a Secret of the namespace `default`.
async fn stored(plane: &ControlPlane, name: &str) -> String {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let etcd = line_of(plane, "etcd").into_iter().find(|word| word.starts_with("http://")).unwrap();
    let key = BASE64_STANDARD.encode(format!("/registry/secrets/default/{name}"));
    let reply = hsm_harness::http_client()
        .build()
        .unwrap()
        .post(format!("{etcd}/v3/kv/range"))
        .json(&json!({"key": key}))
        .send()
        .await;
    let reply: Value = reply.unwrap().json().await.unwrap();
    String::from_utf8_lossy(&BASE64_STANDARD.decode(reply["kvs"][0]["value"].as_str().unwrap()).unwrap())
        .into()
}

fn holds(directory: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqF", "--", text]).arg(directory).status().unwrap().success()
}

async fn rewrite_secrets(cluster: &Cluster) {
    let all = cluster.kubectl(&["get", "secrets", "--all-namespaces", "-o", "json"]).await.unwrap();
    cluster.kubectl_with_input(&["replace", "-f", "-"], &all).await.unwrap();
}

async fn write(cluster: &Cluster, name: &str) {
    cluster.apply(secret_with("default", name, &[("k", format!("{name}-{CANARY}"))])).await;
}

async fn all_read_back(cluster: &Cluster, names: &[&str]) {
    for name in names {
        let read = cluster
            .kubectl(&[
                "-n",
                "default",
                "get",
                "secret",
                name,
                "-o",
                "go-template={{.data.k | base64decode}}",
            ])
            .await;
        assert_eq!(read.unwrap(), format!("{name}-{CANARY}"));
    }
}

/// On the same TPM as the plugin, with nothing but its type and its PIN.
async fn run_the_operator(plane: &ControlPlane, node: &Node) {
    let mut builder = Fixture::prepare_on(plane, OPERATOR, &[]).await;
    builder.cluster.apply(secret_with(&builder.namespace, "hsm-pin", &[("pin", TPM_PIN)])).await;
    builder.device = Some(json!({
        "deviceType": "TPM",
        "tpm": {"tcti": node.tpm.tcti(), "pagesDir": node.path("pages")},
        "pkcs11": {"pinSecret": {"name": "hsm-pin", "key": "pin"}},
    }));
    let f = builder.start_ready().await;
    store(&f, &own(&f, "db"), &[("password", CANARY)]).await;
    f.hsm_secret(f.tenant(), "db", json!({})).await;
    f.await_secret(f.tenant(), "db", &[("password", CANARY)]).await;
}

#[tokio::test]
async fn etcd_holds_no_secret_and_all_come_back_after_a_restart_a_rotation_and_the_loss_of_every_node() {
    let (plane, [first, second, new]) = (ControlPlane::start(), [(); 3].map(|()| Node::new()));
    let (cluster, etcd) = (plane.connect().await, plane.directory().join("etcd"));
    cluster.apply(secret_with("default", "before", &[("k", "was-in-the-clear")])).await;
    let recovery = new.path("recovery.txt");
    let made = Command::new("age-keygen").arg("-o").arg(&recovery).output().unwrap();
    let recipient = String::from_utf8(made.stderr).unwrap().split_whitespace().last().unwrap().to_owned();
    first.kms(&format!("init --recovery-recipient {recipient}")).await;
    let mut plugin = first.serve();
    restart_with(&plane, &first.flag(|_| {}));
    assert!(stored(&plane, "before").await.contains("was-in-the-clear"));
    rewrite_secrets(&cluster).await;
    let rewritten = stored(&plane, "before").await;
    assert!(rewritten.starts_with(PREFIX) && !rewritten.contains("was-in-the-clear"));
    write(&cluster, "one").await;
    run_the_operator(&plane, &first).await;

    plane.stop_api_server();
    first.tpm.power_on();
    plugin.restart();
    plane.start_api_server();
    all_read_back(&cluster, &["one"]).await;

    first.send_keyring(&second);
    second.kms(&format!("add-member --identity {}", recovery.display())).await;
    second.send_keyring(&first);
    let (second_plugin, old_key) = (second.serve(), first.current_key().await);
    first.kms("rotate").await;
    assert_eq!(first.current_key().await, old_key);
    first.send_keyring(&second);
    second.kms("rotate").await;
    let new_key = second.current_key().await;
    // The first has not yet heard that the new key encrypts.
    let (second_server, other) = second_api_server(&plane, &second).await;
    write(&other, "two").await;
    write(&cluster, "three").await;
    assert!(
        stored(&plane, "two").await.contains(&new_key) && stored(&plane, "three").await.contains(&old_key)
    );
    for server in [&cluster, &other] {
        all_read_back(server, &["one", "two", "three"]).await;
    }
    drop((second_server, second_plugin));
    second.send_keyring(&first);
    eventually("the running API server takes up the new key", async || {
        rewrite_secrets(&cluster).await;
        stored(&plane, "one").await.contains(&new_key)
    })
    .await;

    eventually("etcd has written its database", async || holds(&etcd.join("member/snap"), &new_key)).await;
    assert!(holds(&etcd, "was-in-the-clear"), "the search finds what is there");
    for secret in [CANARY, TPM_PIN, &hex::encode(TPM_PIN)] {
        assert!(!holds(&etcd, secret), "{secret}");
    }
    plane.snapshot_etcd();
    drop((plugin, first, second));
    let snapshot = plane.directory().join("snapshot/member/snap/db");
    new.kms(&format!("recover --identity recovery.txt --snapshot {}", snapshot.display())).await;
    let plugin = new.serve();
    assert!(![old_key, new_key].contains(&new.current_key().await));
    // With `identity` first, as for turning it off.
    fs::write(plane.directory().join("apiserver-flags"), new.flag(|providers| providers.reverse())).unwrap();
    plane.restore_etcd();
    all_read_back(&cluster, &["one", "two", "three"]).await;

    rewrite_secrets(&cluster).await;
    drop(plugin);
    restart_with(&plane, "");
    all_read_back(&cluster, &["one", "two", "three"]).await;
}

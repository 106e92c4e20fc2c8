//! The plugin and the operator take the kubeconfigs and proxies that the real kubectl takes.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_harness::{Fixture, Run, run};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{OPERATOR, support::*};

/// A proxy for CONNECT and SOCKS 5 that wants `user:p@ss`, and leads to the API server whatever it is asked for.
struct Proxy {
    address: String,
    tunnels: Arc<AtomicUsize>,
}

impl Proxy {
    async fn start(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), tunnels: Arc::default() };
        let tunnels = proxy.tunnels.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(BufReader::new(client), server.clone(), tunnels.clone()));
            }
        });
        proxy
    }
}

async fn tunnel(
    mut client: BufReader<TcpStream>,
    server: String,
    tunnels: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    // SOCKS puts its length before each field.
    async fn field(client: &mut BufReader<TcpStream>, skipped: usize) -> std::io::Result<Vec<u8>> {
        client.read_exact(&mut vec![0; skipped]).await?;
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await.map(|_| bytes)
    }
    if client.fill_buf().await?.starts_with(&[5]) {
        field(&mut client, 1).await?;
        client.write_all(&[5, 2]).await?;
        let login = [field(&mut client, 1).await?, field(&mut client, 0).await?];
        client.write_all(&[1, u8::from(login != [b"user", b"p@ss"])]).await?;
        field(&mut client, 4).await?;
        client.read_u16().await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let mut head = String::new();
        while client.read_line(&mut head).await? > 2 {}
        if !head.contains(&BASE64_STANDARD.encode("user:p@ss")) {
            return client.write_all(b"HTTP/1.1 407 Who\r\n\r\n").await;
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    tunnels.fetch_add(1, Ordering::SeqCst);
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}

struct Desk {
    f: Fixture,
    /// The administrator's, as JSON with everything inline.
    kubeconfig: Value,
}

impl Desk {
    fn with(&self, cluster: Value, user: Option<Value>) -> String {
        let mut kubeconfig = self.kubeconfig.clone();
        let fields = kubeconfig["clusters"][0]["cluster"].as_object_mut().unwrap();
        fields.extend(cluster.as_object().unwrap().clone());
        if let Some(user) = user {
            kubeconfig["users"][0]["user"] = user;
        }
        self.f.file(&hsm_harness::unique_name("kubeconfig"), kubeconfig.to_string())
    }

    async fn run(&self, mut command: Command, kubeconfig: &str, variables: &[(&str, &str)]) -> Run {
        for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
            command.env_remove(name);
        }
        command.env("KUBECONFIG", kubeconfig).envs(variables.iter().copied());
        Run::of(command, b"").await
    }

    /// It asks the API server for a token, and the operator who that is.
    async fn plugin(&self, kubeconfig: &str, variables: &[(&str, &str)]) -> Run {
        self.run(self.f.plugin("auth status --service-account kubectl-hsm"), kubeconfig, variables).await
    }

    async fn kubectl(&self, kubeconfig: &str, variables: &[(&str, &str)]) -> Run {
        let mut kubectl = self.f.command("kubectl");
        kubectl.args(["get", "--raw", "/api/v1/namespaces/default"]);
        self.run(kubectl, kubeconfig, variables).await
    }

    async fn both_take(&self, kubeconfig: &str, variables: &[(&str, &str)]) {
        self.kubectl(kubeconfig, variables).await.says("Namespace");
        self.plugin(kubeconfig, variables).await.says(":kubectl-hsm");
    }
}

#[tokio::test]
async fn what_kubectl_takes_is_taken() {
    let f = Fixture::start(OPERATOR).await;
    let kubeconfig = f.kubectl(&["config", "view", "--flatten", "-o", "json"]).await.unwrap();
    let desk = Desk { f, kubeconfig: serde_json::from_str(&kubeconfig).unwrap() };
    files_merge_as_for_kubectl(&desk).await;
    proxies_are_used_and_left_out(&desk).await;
    certificates_of_version_1_log_in(&desk).await;
    tokens_come_from_anywhere(&desk).await;
}

async fn files_merge_as_for_kubectl(desk: &Desk) {
    let (f, whole) = (&desk.f, desk.with(json!({}), None));
    let missing = f.home.path().join("missing").display().to_string();
    let blank = f.file("blank", "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n");
    desk.both_take(&format!("{missing}:{}::{blank}:{whole}", f.file("empty", "")), &[]).await;
    f.hsm(&format!("auth status --kubeconfig {missing}")).await.fails("missing");

    let (cluster, user) = (&desk.kubeconfig["clusters"][0]["cluster"], &desk.kubeconfig["users"][0]["user"]);
    let (start, rest) = cluster["certificate-authority-data"].as_str().unwrap().split_at(64);
    let cluster = json!({"certificate-authority-data": format!("{start}\n{rest}\n"), "proxy-url": ""});
    let user =
        ["token", "tokenFile", "as"].iter().fold(user.clone(), |user, field| with(user, field, json!("")));
    desk.both_take(&desk.with(cluster, Some(user)), &[]).await;

    let broken = f.file("broken", "users:\n- name: a\n  user: {token: canary\n");
    desk.plugin(&broken, &[]).await.fails("at line").hides("canary");
    let dangling =
        json!({"contexts": [{"name": "c", "context": {"cluster": "gone"}}], "current-context": "c"});
    let dangling = f.file("dangling", with(dangling, "clusters", json!([{"name": "other"}])).to_string());
    desk.plugin(&dangling, &[]).await.fails("names the cluster gone, which it lacks");
}

async fn proxies_are_used_and_left_out(desk: &Desk) {
    let server = desk.kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let proxy = Proxy::start(server.trim_start_matches("https://").into()).await;
    let url = |scheme: &str| format!("{scheme}user:p%40ss@{}", proxy.address);
    desk.both_take(&desk.with(json!({}), None), &[("HTTPS_PROXY", &url("http://"))]).await;
    assert_eq!(proxy.tunnels.load(Ordering::SeqCst), 0, "loopback is reached directly");

    // Only the proxy knows this name.
    let far = json!({"server": "https://cluster.invalid", "tls-server-name": "kubernetes.default.svc"});
    let kubeconfig = desk.with(far.clone(), None);
    for scheme in ["http://", "", "socks5://"] {
        desk.both_take(&kubeconfig, &[("https_proxy", &url(scheme)), ("NO_PROXY", "other, ,")]).await;
    }
    let named = desk.with(with(far, "proxy-url", json!(url("socks5://"))), None);
    desk.both_take(&named, &[("NO_PROXY", "*")]).await;
    let wrong = format!("http://user:canary@{}", proxy.address);
    desk.plugin(&kubeconfig, &[("HTTPS_PROXY", &wrong)]).await.fails("of HTTPS_PROXY").hides("canary");

    let mut standalone = Command::new(OPERATOR);
    let home = desk.f.namespace("operator").await;
    standalone.args(["standalone", "--namespace", &home, "--watch-namespaces", &home]);
    standalone
        .env("KUBECONFIG", format!("/missing:{kubeconfig}"))
        .env("HTTPS_PROXY", url("http://"))
        .env("NO_PROXY", "other");
    let _standalone = hsm_harness::Process::spawn("standalone", standalone);
    desk.f.await_ready(&desk.f.hsm_secret(&home, "seen", json!({})).await, Some("DeviceNotFound")).await;
}

async fn certificates_of_version_1_log_in(desk: &Desk) {
    // OpenSSL makes that version by default until 3.1, and only on request since.
    let script = r#"
        request() { openssl req -new -newkey rsa:2048 -nodes -keyout v1.key -subj /O=system:masters/CN=old "$@"; }
        request -x509v1 -CA "$1/ca.crt" -CAkey "$1/ca.key" -out v1.crt ||
            request | openssl x509 -req -CA "$1/ca.crt" -CAkey "$1/ca.key" -set_serial 1 -out v1.crt
        openssl x509 -in v1.crt -noout -text"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, "sh"])
        .arg(desk.f.kubeconfig().parent().unwrap())
        .current_dir(desk.f.home.path());
    assert!(run(shell, b"").await.unwrap().contains("Version: 1 "));
    let user = json!({"client-certificate": "v1.crt", "client-key": "v1.key"});
    desk.both_take(&desk.with(json!({}), Some(user)), &[]).await;
}

async fn tokens_come_from_anywhere(desk: &Desk) {
    let (f, token) = (&desk.f, &desk.f.admin.token);
    let exec = |script: &str| {
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh", "args": ["-c", script]});
        desk.with(json!({}), Some(json!({"exec": exec})))
    };
    let printing = |status: Value| {
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        exec(&format!("echo >> runs; cat {}", f.file("credential", credential.to_string())))
    };
    let as_user = async |kubeconfig: &str| desk.run(f.plugin("auth status"), kubeconfig, &[]).await;
    let renewable = printing(json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}));
    assert_eq!(as_user(&renewable).await.says(":kubectl-hsm").remarks(), "");
    assert_eq!(std::fs::read(f.home.path().join("runs")).unwrap(), b"\n", "the credential plugin runs once");
    as_user(&exec("echo canary; echo log in first >&2; exit 1")).await.fails("log in first").hides("canary");

    let admin = &desk.kubeconfig["users"][0]["user"];
    let pem = |field: &str| {
        String::from_utf8(BASE64_STANDARD.decode(admin[field].as_str().unwrap()).unwrap()).unwrap()
    };
    let certificate = json!({"clientCertificateData": pem("client-certificate-data"), "clientKeyData": pem("client-key-data")});
    desk.plugin(&printing(certificate), &[]).await.says(":kubectl-hsm");

    let in_file = desk.with(json!({}), Some(json!({"tokenFile": f.file("token", format!("{token}\n"))})));
    assert_eq!(as_user(&in_file).await.says(":kubectl-hsm").remarks(), "");

    // As behind Rancher: the cluster takes the kubeconfig, and its API server does not know the token.
    let proxied = desk.with(json!({}), Some(with(admin.clone(), "token", json!("kubeconfig-user-abc:xyz"))));
    desk.kubectl(&proxied, &[]).await.says("Namespace");
    assert!(as_user(&proxied).await.says(":kubectl-hsm").remarks().contains("cannot vouch"));
    as_user(&desk.with(json!({}), Some(json!({"token": "expired"})))).await.fails("log in again");
}

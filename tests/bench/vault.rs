//! Vault as a peer: one Raft node on loopback, with KV version 2, no audit device and no policy to check.

use std::fs;

use hsm_harness::{Process, eventually, free_port, http_client, tool};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Vault {
    pub process: Process,
    http: reqwest::Client,
    base: String,
    root_token: String,
    _directory: TempDir,
}

impl Vault {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [address, cluster] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let (base, file) = (format!("http://{address}"), directory.path().join("vault.json"));
        let configuration = json!({
            "storage": {"raft": {"path": directory.path(), "node_id": "bench"}},
            "listener": {"tcp": {"address": address, "cluster_address": cluster, "tls_disable": true}},
            "api_addr": base,
            "cluster_addr": format!("https://{cluster}"),
            "disable_mlock": true,
        });
        fs::write(&file, configuration.to_string()).unwrap();
        let mut command = tool("vault");
        command.arg("server").arg("-config").arg(file).env("HOME", directory.path());
        let (process, http) = (Process::spawn("Vault", command), http_client().build().unwrap());
        let mut vault = Self { process, http, base, root_token: String::new(), _directory: directory };

        let keys = vault.insist("sys/init", json!({"secret_shares": 1, "secret_threshold": 1})).await;
        vault.insist("sys/unseal", json!({"key": keys["keys"][0]})).await;
        vault.root_token = keys["root_token"].as_str().unwrap().into();
        vault.insist("sys/mounts/kv", json!({"type": "kv", "options": {"version": "2"}})).await;
        vault.insist("kv/config", json!({})).await;
        vault
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{route}", self.base)).bearer_auth(&self.root_token)
    }

    /// Each step of its set-up is refused until the one before has taken effect.
    async fn insist(&self, route: &str, body: Value) -> Value {
        let attempt = async || self.request(Method::PUT, route).json(&body).send().await?.error_for_status();
        eventually(route, attempt).await.json().await.unwrap_or_default()
    }
}

//! An operator with its API and its plugin.

use std::{
    ops::{Deref, DerefMut},
    process::Command,
};

use hsm_harness::{Fixture, FixtureBuilder, eventually, unique_name};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Caller, Run};
use crate::OPERATOR;

pub const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-hsm");
pub const VALUES: &str = "hsmvalues";
pub const EVERY_VERB: &[&str] = &["get", "list", "update", "delete"];

/// An operator that serves its API, and an administrator of it.
pub struct Lab {
    pub fixture: Fixture,
    pub admin: Caller,
    /// The plugin's home directory, and a place for files.
    pub home: TempDir,
}

impl Lab {
    pub async fn start() -> Self {
        Self::of(Fixture::prepare(OPERATOR, &["token-a"]).await).await
    }

    pub async fn of(builder: FixtureBuilder) -> Self {
        let lab = Self::unready(builder).await;
        lab.await_ready(&lab.device(), None).await;
        lab
    }

    pub async fn unready(builder: FixtureBuilder) -> Self {
        let fixture = builder.with_api().start().await;
        let base = format!("http://127.0.0.1:{}", fixture.api_port.unwrap());
        // The name that the plugin falls back to under the administrator's certificate kubeconfig.
        let admin = Caller::new(&fixture, &base, &fixture.namespace, "kubectl-hsm").await;
        admin.grant(&fixture, None, json!({"resources": [VALUES, "hsmadmin"], "verbs": EVERY_VERB})).await;
        Self { fixture, admin, home: tempfile::tempdir().unwrap() }
    }

    /// A new ServiceAccount without rights.
    pub async fn caller(&self, namespace: &str) -> Caller {
        Caller::new(self, &self.admin.base, namespace, &unique_name("user")).await
    }

    pub async fn await_token(&self, serial: &str, state: &str) -> Value {
        eventually(&format!("{serial} is {state}"), async || {
            let devices = self.admin.get("hsm/devices").await.body["data"]["devices"].take();
            let tokens =
                devices.as_array().unwrap().iter().flat_map(|device| device["tokens"].as_array().unwrap());
            tokens
                .clone()
                .find(|token| token["serial"] == serial && token["state"] == state)
                // Discovery can miss a token before its agent does, and until then the store still uses it.
                .filter(|token| state != "Lost" || token["secrets"].is_null())
                .cloned()
                .ok_or(devices.to_string())
        })
        .await
    }

    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.home.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Writes a key file for backups, and returns its public key.
    pub async fn age_key(&self, name: &str) -> String {
        let key = hsm_harness::run(Command::new("age-keygen"), b"").await.unwrap();
        self.file(name, &key);
        key.split_whitespace().find(|word| word.starts_with("age1")).unwrap().to_owned()
    }

    /// `kubectl hsm` under the administrator's kubeconfig. `line` is split at spaces.
    pub fn plugin(&self, line: &str) -> Command {
        let mut command = Command::new(PLUGIN);
        command.args(line.split(' ')).current_dir(self.home.path());
        command
            .env("HOME", self.home.path())
            .env("KUBECONFIG", self.kubeconfig())
            .env("HSM_SERVER", &self.admin.base);
        command
    }

    pub async fn hsm(&self, line: &str) -> Run {
        Run::of(self.plugin(line), b"").await
    }
}

impl Deref for Lab {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Fixture {
        &mut self.fixture
    }
}

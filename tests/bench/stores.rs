//! An operator on a filled store, with no limit on the rate of requests or writes.

use std::time::Instant;

use hsm_harness::{ControlPlane, Fixture, PIN, Swtpm, TPM_PIN, eventually, run, softhsm_module};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    OPERATOR,
    setup::{self, SERIAL},
    tpm::operator,
};

const TPM_SERIAL: &str = "tpm-localhost";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tpm,
    SoftHsm,
    /// One machine has one TPM, so its mirror here is a SoftHSM token.
    TpmAndSoftHsm,
}

pub struct Store {
    pub fixture: Fixture,
    pub import_seconds: f64,
    pub start_seconds: f64,
    _tpm: (Swtpm, TempDir),
}

impl Store {
    /// The first 1,000 secrets are the tenant's.
    pub async fn start(plane: &ControlPlane, kind: Kind, count: usize) -> Self {
        let (tpm, directory) = (Swtpm::start(), tempfile::tempdir().unwrap());
        let serials: &[_] = if kind == Kind::Tpm { &[] } else { &[SERIAL] };
        let builder = Fixture::prepare_on(plane, OPERATOR, serials).await.arg("--api-rate-limit=0");
        let mut builder = builder.device_field("namespaceQuota", json!({"writesPerMinute": 0}));
        let others = (1..count / 1000).flat_map(|number| setup::secrets(&format!("team-{number}"), 1000));
        let secrets = setup::secrets(&builder.tenants[0], 1000).chain(others);

        let (token, mut started) = (builder.tokens.get(SERIAL), Instant::now());
        if kind == Kind::SoftHsm {
            setup::import(&token, &softhsm_module(), PIN, secrets).await;
        } else {
            std::fs::write(directory.path().join("secrets.json"), Value::from_iter(secrets).to_string())
                .unwrap();
            let offline =
                |verb: &str| operator(&tpm, directory.path(), &format!("token {verb} --pages-dir pages"));
            run(offline("init"), b"").await.unwrap();
            started = Instant::now();
            run(offline("import secrets.json"), b"").await.unwrap();
            let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hsm-pin", "namespace": builder.namespace}});
            builder.cluster.patch(&pin, json!({"stringData": {"pin": TPM_PIN}})).await;
            builder = builder
                .device_field("tpm", json!({"tcti": tpm.tcti(), "pagesDir": directory.path().join("pages")}))
                .device_field("serials", json!([&[TPM_SERIAL], serials].concat()));
        }
        let import_seconds = started.elapsed().as_secs_f64();
        if kind == Kind::TpmAndSoftHsm {
            let mut change = std::process::Command::new("pkcs11-tool");
            change.arg("--module").arg(softhsm_module()).env("SOFTHSM2_CONF", token.config());
            change.args(["--change-pin", "--pin", PIN, "--new-pin", TPM_PIN]);
            run(change, b"").await.unwrap();
        }

        let started = Instant::now();
        let fixture = builder.start_ready().await;
        let start_seconds = started.elapsed().as_secs_f64();
        for serial in serials.iter().chain((kind != Kind::SoftHsm).then_some(&TPM_SERIAL)) {
            eventually("the token holds every secret", async || {
                fixture.await_token(serial, "Ready").await["secrets"] == count
            })
            .await;
        }
        Self { fixture, import_seconds, start_seconds, _tpm: (tpm, directory) }
    }

    /// Of the manager, and of its largest agent.
    pub fn peak_memory(&self) -> [f64; 2] {
        [setup::peak_memory(self.fixture.operator.id()), setup::agent_peak(&self.fixture)]
    }
}

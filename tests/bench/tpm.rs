//! On swtpm: the KMS plugin, and a store of 100,000 secrets.

use std::{path::Path, process::Command, time::Instant};

use hsm_harness::{ControlPlane, Fixture, Process, Swtpm, TPM_PIN, eventually, run};
use hsm_kms::wire::{
    DecryptRequest, EncryptRequest, key_management_service_client::KeyManagementServiceClient,
};
use serde_json::json;

use crate::{
    OPERATOR,
    report::{Report, Samples},
    setup,
};

const DECRYPTS: usize = 20_000;

fn operator(tpm: &Swtpm, directory: &Path, line: &str) -> Command {
    let mut command = Command::new(OPERATOR);
    command.args(line.split_whitespace()).args(["--tpm", &tpm.tcti()]).current_dir(directory);
    command.env("HSM_PIN", TPM_PIN).env("XDG_STATE_HOME", directory);
    command
}

pub async fn kms(report: &mut Report) {
    let (tpm, directory) = (Swtpm::start(), tempfile::tempdir().unwrap());
    let kms = |line: &str| operator(&tpm, directory.path(), &format!("kms {line} --keyring keyring.json"));
    let recovery = run(Command::new("age-keygen"), b"").await.unwrap();
    let recipient = recovery.split_whitespace().find(|word| word.starts_with("age1")).unwrap();
    run(kms(&format!("init --recovery-recipient {recipient}")), b"").await.unwrap();
    // A rotation a month, for ten years.
    for _ in 0..120 {
        run(kms("rotate"), b"").await.unwrap();
    }
    let plugin = Process::spawn("the plugin", kms("serve --socket kms.sock"));
    let socket = format!("unix://{}/kms.sock", directory.path().display());
    let mut client = KeyManagementServiceClient::new(
        tonic::transport::Endpoint::from_shared(socket).unwrap().connect_lazy(),
    );
    let seed = || EncryptRequest { plaintext: vec![7; 32], uid: String::new() };
    let sealed = eventually("the plugin serves", async || client.encrypt(seed()).await).await.into_inner();
    let request = DecryptRequest {
        ciphertext: sealed.ciphertext,
        key_id: sealed.key_id,
        annotations: sealed.annotations,
        uid: String::new(),
    };
    let mut times = Samples::default();
    for _ in 0..DECRYPTS {
        let started = Instant::now();
        assert_eq!(client.decrypt(request.clone()).await.unwrap().get_ref().plaintext, [7; 32]);
        times.0.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    let (p99, memory) = (times.percentile(99), setup::peak_memory(plugin.id()));
    report.row(
        "KMS Decrypt, p50; p99",
        format!("{:.3}; {p99:.3} ms", times.median()),
        "p99 under 1 ms",
        p99 < 1.0,
    );
    report.row("Peak RSS of the KMS plugin", format!("{memory:.1} MiB"), "20 MiB", memory < 20.0);
}

pub async fn store(report: &mut Report) {
    let plane = ControlPlane::start();
    for count in [1000, 100_000] {
        let (tpm, directory) = (Swtpm::start(), tempfile::tempdir().unwrap());
        let mut builder = Fixture::prepare_on(&plane, OPERATOR, &[]).await;
        let others = (1..count / 1000).flat_map(|number| setup::secrets(&format!("team-{number}"), 1000));
        let secrets =
            serde_json::Value::Object(setup::secrets(&builder.tenants[0], 1000).chain(others).collect());
        std::fs::write(directory.path().join("secrets.json"), secrets.to_string()).unwrap();
        let token = |verb: &str| operator(&tpm, directory.path(), &format!("token {verb} --pages-dir pages"));
        run(token("init"), b"").await.unwrap();
        let started = Instant::now();
        run(token("import secrets.json"), b"").await.unwrap();
        let imported = started.elapsed().as_secs_f64();

        let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hsm-pin", "namespace": builder.namespace}});
        builder.cluster.patch(&pin, json!({"stringData": {"pin": TPM_PIN}})).await;
        builder.device = Some(json!({
            "deviceType": "TPM",
            "tpm": {"tcti": tpm.tcti(), "pagesDir": directory.path().join("pages")},
            "pkcs11": {"pinSecret": {"name": "hsm-pin", "key": "pin"}},
        }));
        let started = Instant::now();
        let f = builder.start_ready().await;
        assert_eq!(f.get(&f.pool()).await.unwrap()["status"]["secrets"], count);
        let (opened, mut writes) = (started.elapsed().as_secs_f64(), Samples::default());
        for index in 0..101 {
            let started = Instant::now();
            setup::change(&f, &setup::name(index * 9), &"n".repeat(24)).await;
            writes.0.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        let [manager, agent] =
            [f.operator.id(), f.operator.children_with("agent")[0]].map(setup::peak_memory);
        report.figure(
            &format!("A TPM with {count} secrets: import; start; a write; peak RSS of manager and agent"),
            format!("{imported:.1} s; {opened:.1} s; {writes:.1} ms; {manager:.0} and {agent:.0} MiB"),
        );
    }
}

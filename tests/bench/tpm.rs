//! On swtpm: the KMS plugin, and a store of 100,000 secrets.

use std::{path::Path, process::Command, time::Instant};

use hsm_harness::{ControlPlane, Process, Swtpm, TPM_PIN, eventually, run};
use hsm_kms::wire::{
    DecryptRequest, EncryptRequest, key_management_service_client::KeyManagementServiceClient,
};

use crate::{
    OPERATOR, bare_token,
    peer::{Server, Verb, WRITES},
    report::{Report, Samples},
    setup,
    stores::{Kind, Store},
};

const DECRYPTS: usize = 20_000;

pub fn operator(tpm: &Swtpm, directory: &Path, line: &str) -> Command {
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

pub async fn stores(repeats: usize, report: &mut Report) {
    let plane = ControlPlane::start();
    for kind in [Kind::Tpm, Kind::TpmAndSoftHsm] {
        let stores = [Store::start(&plane, kind, 1000).await, Store::start(&plane, kind, 100_000).await];
        let mut medians = [Samples::default(), Samples::default()];
        for _ in 0..repeats {
            for (store, medians) in stores.iter().zip(&mut medians) {
                medians.0.push(Server::Operator(&store.fixture).times(Verb::Write, WRITES).await.median());
            }
        }
        if kind == Kind::TpmAndSoftHsm {
            for (count, store) in [1000, 100_000].into_iter().zip(&stores) {
                let bare = bare_token::writes(&store.fixture.token(setup::SERIAL), TPM_PIN, 51).await;
                report
                    .figure(&format!("SoftHSM's bare calls and flush with {count}"), format!("{bare:.1} ms"));
            }
        }
        let ([few, many], [_, large]) = (medians, stores);
        let result = format!("{} x: {many} ms; with 1000 {few} ms", many.over(&few));
        report.row(
            &format!("A write with 100000, on {kind:?}"),
            result,
            "1.5 x",
            many.over(&few).median() <= 1.5,
        );
        let ([manager, agent], Store { import_seconds, start_seconds, .. }) = (large.peak_memory(), &large);
        report.figure(
            &format!("With 100000, on {kind:?}: offline import; start; peak RSS of the manager and an agent"),
            format!("{import_seconds:.1} s; {start_seconds:.1} s; {manager:.0} and {agent:.0} MiB"),
        );
    }
}

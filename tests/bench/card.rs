//! How long a card takes under the real OpenSC, at the speed of a real one's exchanges.

use std::{
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use hsm_devices::{CARD_PIN, Card, Machine, Model, Readers};
use hsm_harness::{ControlPlane, Fixture, run};
use serde_json::{Value, json};

use crate::{
    OPERATOR,
    report::{Report, Samples},
    setup,
};

/// What one trivial exchange took in a Nitrokey HSM 2's log.
const EXCHANGE: Duration = Duration::from_millis(29);
/// The agent's default.
const PROBE_INTERVAL: f64 = 5.0;
const USB_SERIAL: &str = "BE7C0001";

struct Pico {
    card: Card,
    readers: Readers,
    machine: Arc<Machine>,
}

impl Pico {
    fn new() -> Self {
        let (card, machine) = (Card::new(Model::Pico), Arc::new(Machine::start()));
        let readers = Readers::start(&machine, &[format!("Pol Henarejos Pico Key ({USB_SERIAL})")]);
        readers.plug(0, &card);
        Self { card, readers, machine }
    }

    /// `hsm-operator token`.
    async fn run(&self, arguments: &[&str], input: &Value) -> String {
        let mut command = Command::new(OPERATOR);
        command
            .arg("token")
            .args(arguments)
            .arg("--pkcs11-library")
            .arg(Machine::library("opensc-pkcs11.so"));
        run(self.machine.enter(command.env("HSM_PIN", CARD_PIN)), input.to_string().as_bytes()).await.unwrap()
    }
}

pub async fn measure(repeats: usize, report: &mut Report) {
    open_thirty(repeats, report).await;
    let (plane, pico) = (ControlPlane::start(), Pico::new());
    let builder = Fixture::prepare_on(&plane, OPERATOR, &[]).await;
    // As short as a Pico's 1,800 are, in the batches that leave it the most gaps.
    let secret = |index| {
        (
            format!("ns/{}/{}", builder.tenants[0], setup::name(index)),
            json!({"password": format!("{index:*>43}")}),
        )
    };
    let batch = |first: usize| Value::from_iter((first..first + 100).map(secret));
    for first in (0..1600).step_by(100) {
        pico.run(&["import", "-"], &batch(first)).await;
    }
    let more = batch(1600).to_string();
    let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hsm-pin", "namespace": builder.namespace}});
    builder.cluster.patch(&pin, json!({"stringData": {"pin": CARD_PIN}})).await;
    let builder = builder
        .device_field("discovery", json!({"static": [{"serial": USB_SERIAL, "nodeName": "localhost"}]}))
        .device_field("pkcs11.libraryPath", json!(Machine::library("opensc-pkcs11.so")))
        .device_field("namespaceQuota.bytes", json!(0));
    let mut fixture = builder.start_within(|command| pico.machine.enter(&command)).await;
    let synced = fixture.hsm_secret(fixture.tenant(), &setup::name(0), json!({})).await;
    fixture.await_ready(&synced, None).await;

    pico.card.set_latency(EXCHANGE);
    let mut updates = Samples::default();
    for index in 1..=21 {
        let (path, started) =
            (format!("ns/{}/{}", fixture.tenant(), setup::name(index * 73)), Instant::now());
        fixture.admin.put(&path, json!({"password": "n".repeat(43)})).await.data(201);
        updates.0.push(started.elapsed().as_secs_f64());
    }
    let exchanges = |count: u32| (EXCHANGE * count).as_secs_f64();
    let met = updates.median() <= exchanges(60) && updates.percentile(100) <= exchanges(200);
    report.row(
        "Update on a card of 1600 at 29 ms an exchange",
        format!("{updates} s"),
        "60 exchanges, 200 at worst",
        met,
    );
    let started = Instant::now();
    fixture.hsm(&format!("import {}", fixture.file("more.json", more))).await.says("100 created");
    let seconds = started.elapsed().as_secs_f64();
    report.row(
        "kubectl hsm import of 100 more",
        format!("{seconds:.1} s"),
        "1500 exchanges: 43.5 s",
        seconds <= exchanges(1500),
    );

    pico.card.set_latency(EXCHANGE / 10);
    let mut back = Samples::default();
    for _ in 0..repeats {
        pico.card.pull();
        fixture.await_ready(&synced, Some("TokenUnavailable")).await;
        let (_, ready) = setup::watch_readiness(&fixture, fixture.tenant(), 1).await;
        pico.readers.plug(0, &pico.card);
        let returned = Instant::now();
        back.0.push((ready.await.unwrap() - returned).as_secs_f64());
    }
    assert!(fixture.operator.terminate().await.success());
    let started = Instant::now();
    pico.run(&["list"], &Value::Null).await;
    let limit = PROBE_INTERVAL + 2.0 * started.elapsed().as_secs_f64();
    let target = format!("the probe interval and two cold opens: {limit:.1} s");
    report.row(
        "Card back to sync resumed, at 2.9 ms an exchange",
        format!("{back} s"),
        &target,
        back.median() <= limit,
    );
}

async fn open_thirty(repeats: usize, report: &mut Report) {
    let [go, ours] = [Pico::new(), Pico::new()];
    let data = |name: &str| json!({"host": format!("{name}.example.com"), "username": name, "password": format!("{name:*>24}")});
    for name in (0..30).map(setup::name) {
        let mut objects = data(&name);
        objects["_metadata"] =
            json!(r#"{"labels":{"sync.timestamp":"2026-07-01T10:00:00Z","sync.version":"1"}}"#);
        for (key, value) in objects.as_object().unwrap() {
            go.card.chip().plant(
                &format!("{name}/{key}"),
                "hsm-secrets-operator",
                value.as_str().unwrap().as_bytes(),
            );
        }
    }
    ours.run(&["import", "-"], &(0..30).map(setup::name).map(|name| (name.clone(), data(&name))).collect())
        .await;
    let mut seconds = [Samples::default(), Samples::default()];
    for _ in 0..repeats {
        for (pico, seconds) in [&go, &ours].into_iter().zip(&mut seconds) {
            pico.card.set_latency(EXCHANGE);
            // Opening reads every secret, so the last one stands for all.
            let (last, started) = (setup::name(29), Instant::now());
            assert_eq!(pico.run(&["get", &last, "--key", "username"], &Value::Null).await, last);
            seconds.0.push(started.elapsed().as_secs_f64());
        }
    }
    let [go, ours] = seconds;
    let ratio = go.over(&ours);
    let result = format!("{ratio:.1} x faster: {ours} s; the Go layout {go} s");
    report.row(
        "Open and read 30 three-key secrets at 29 ms an exchange",
        result,
        "5 x",
        ratio.median() >= 5.0,
    );
}

//! What the token is asked to do, on the strict token's Pico.

use std::time::{Duration, Instant};

use hsm_harness::{ControlPlane, Fixture, Tokens};
use serde_json::json;
use strict_token::{Call, Profile, StrictToken};

use crate::{
    OPERATOR,
    report::{Report, Samples},
    setup::{self, SERIAL},
};

const PICO: Profile = Profile::Pico027;
/// What one trivial exchange took in a Nitrokey HSM 2's log.
const EXCHANGE: Duration = Duration::from_millis(29);
/// The agent's default.
const PROBE_INTERVAL: f64 = 5.0;

pub async fn measure(repeats: usize, report: &mut Report) {
    open_thirty(repeats, report).await;
    let plane = ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, OPERATOR, &[]).await;
    let (token, module) = (builder.tokens.get(SERIAL), strict_token::module_path().unwrap());
    let strict = StrictToken::create(token.path(), PICO, "bench").unwrap();
    let before = strict.counts().unwrap();
    setup::import(&token, &module, PICO.pin(), setup::secrets(&builder.tenants[0], 1000)).await;
    let (created, held) =
        (strict.counts().unwrap().since(&before).of(Call::CreateObject), strict.objects().len() as u64);
    report.row(
        "Objects created by importing 1000",
        format!("{created}, and {held} are held"),
        "2 x those held",
        created <= 2 * held,
    );

    let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hsm-pin", "namespace": builder.namespace}});
    builder.cluster.patch(&pin, json!({"stringData": {"pin": PICO.pin()}})).await;
    let builder = builder
        .device_field("pkcs11.libraryPath", json!(module))
        .device_field("namespaceQuota.bytes", json!(0));
    let mut fixture = builder.start().await;
    let name = setup::name(0);
    let synced = fixture.hsm_secret(fixture.tenant(), &name, json!({})).await;
    fixture.await_secret(fixture.tenant(), &name, &setup::data(&name)).await;

    let before = strict.counts().unwrap();
    for index in 0..20 {
        assert!(setup::can_read(&fixture, &setup::name(index)).await);
    }
    let reads = strict.counts().unwrap().since(&before);
    let calls = reads.of(Call::GetAttributeValue) + reads.of(Call::FindObjectsInit);
    report.row("Token calls for a read", calls.to_string(), "0", calls == 0);
    let (mut creates, mut destroys) = (Samples::default(), Samples::default());
    for index in 1..=9 {
        let before = strict.counts().unwrap();
        setup::change(&fixture, &setup::name(index * 100), &"n".repeat(24)).await;
        let calls = strict.counts().unwrap().since(&before);
        creates.0.push(calls.of(Call::CreateObject) as f64);
        destroys.0.push(calls.of(Call::DestroyObject) as f64);
    }
    // The page of the record, and the page of the commit mark.
    let met = creates.percentile(100) <= 2.0 && destroys.percentile(100) <= 2.0;
    report.row(
        "Token calls for an update",
        format!("{creates:.0} creates, {destroys:.0} destroys"),
        "one of each for a page touched",
        met,
    );

    strict.set_faults(|faults| faults.latency_per_exchange = EXCHANGE / 10).unwrap();
    let mut back = Samples::default();
    for _ in 0..repeats {
        strict.set_faults(|faults| faults.removed = true).unwrap();
        fixture.await_ready(&synced, Some("TokenUnavailable")).await;
        let (_, ready) = setup::watch_readiness(&fixture, fixture.tenant(), 1).await;
        strict.replug().unwrap();
        let returned = Instant::now();
        back.0.push((ready.await.unwrap() - returned).as_secs_f64());
    }
    assert!(fixture.operator.terminate().await.success());
    let started = Instant::now();
    setup::token_command(&token, &module, PICO.pin(), &["list"]).await;
    let limit = PROBE_INTERVAL + 2.0 * started.elapsed().as_secs_f64();
    let target = format!("the probe interval and two cold opens: {limit:.1} s");
    report.row(
        "Token back to sync resumed, 1000 secrets at 2.9 ms an exchange",
        format!("{back} s"),
        &target,
        back.median() <= limit,
    );
}

async fn open_thirty(repeats: usize, report: &mut Report) {
    let (tokens, module) = (Tokens::new(OPERATOR), strict_token::module_path().unwrap());
    let [go, ours] =
        ["go", "ours"].map(|serial| StrictToken::create(tokens.get(serial).path(), PICO, serial).unwrap());
    let data = |name: &str| json!({"host": format!("{name}.example.com"), "username": name, "password": format!("{name:*>24}")});
    for name in (0..30).map(setup::name) {
        let mut objects = data(&name);
        objects["_metadata"] =
            json!(r#"{"labels":{"sync.timestamp":"2026-07-01T10:00:00Z","sync.version":"1"}}"#);
        for (key, value) in objects.as_object().unwrap() {
            go.plant(&format!("{name}/{key}"), "hsm-secrets-operator", value.as_str().unwrap().as_bytes())
                .unwrap();
        }
    }
    setup::import(
        &tokens.get("ours"),
        &module,
        PICO.pin(),
        (0..30).map(setup::name).map(|name| (name.clone(), data(&name))),
    )
    .await;
    let mut seconds = [Samples::default(), Samples::default()];
    for _ in 0..repeats {
        for ((serial, token), seconds) in [("go", &go), ("ours", &ours)].into_iter().zip(&mut seconds) {
            token.set_faults(|faults| faults.latency_per_exchange = EXCHANGE).unwrap();
            // Opening reads every secret, so the last one stands for all.
            let (last, started) = (setup::name(29), Instant::now());
            let value = setup::token_command(
                &tokens.get(serial),
                &module,
                PICO.pin(),
                &["get", &last, "--key", "username"],
            )
            .await;
            seconds.0.push(started.elapsed().as_secs_f64());
            assert_eq!(value, last);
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

//! An operator that is in sync: how quickly it follows a change, how quiet it is, and how small.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use hsm_harness::{ControlPlane, Fixture, eventually, resource};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::json;
use strict_token::{Call, StrictToken};

use crate::{
    report::{Report, Samples},
    setup::{self, SERIAL, SecretWatcher},
};

const COUNT: usize = 1000;
const CHANGES: usize = 200;
/// Between changes, so that each finds the system at rest and the API's rate limit is kept.
const PAUSE: Duration = Duration::from_millis(25);
/// Long enough for every coalesced write to have been made.
const SETTLE: Duration = Duration::from_secs(3);
/// The probe asks whether the token answers, is logged in, and lists the objects that it should.
pub const PROBE: [Call; 6] = [
    Call::GenerateRandom,
    Call::GetTokenInfo,
    Call::GetSessionInfo,
    Call::FindObjectsInit,
    Call::FindObjects,
    Call::FindObjectsFinal,
];

async fn in_sync(plane: &ControlPlane, count: usize, counted: bool) -> Fixture {
    let builder = setup::prepare(plane, count, counted).await;
    let (_, all_ready) = setup::watch_readiness(&builder.cluster, &builder.tenants[0], count).await;
    let fixture = builder.start().await;
    all_ready.await.unwrap();
    fixture.await_ready(&fixture.device(), None).await;
    setup::verify(&fixture, fixture.tenant(), count, None).await;
    tokio::time::sleep(SETTLE).await;
    fixture
}

pub async fn measure(repeats: usize, idle_for: Duration, report: &mut Report) {
    let plane = ControlPlane::start();
    let mut fixture = in_sync(&plane, COUNT, true).await;
    idle(&fixture, idle_for, report).await;

    let audit = fixture.operator_audit().from_now();
    assert!(fixture.operator.terminate().await.success());
    fixture.restart().await;
    eventually("the store is back", async || setup::can_read(&fixture, &setup::name(0)).await).await;
    tokio::time::sleep(SETTLE).await;
    let writes = audit.writes().iter().filter(|write| !write.resource.ends_with("reviews")).count();
    report.row(
        "Writes to Secrets and statuses when the manager restarts with 1000",
        writes.to_string(),
        "0",
        writes == 0,
    );

    latency(&fixture, repeats, report).await;
}

async fn idle(fixture: &Fixture, period: Duration, report: &mut Report) {
    let token = StrictToken::open(fixture.token(SERIAL).path());
    let processes = [fixture.operator.id(), fixture.operator.children()[0]];
    let cpu = || processes.map(setup::cpu_seconds).iter().sum::<f64>();
    let (audit, calls, cpu_before) = (fixture.operator_audit().from_now(), token.counts().unwrap(), cpu());
    tokio::time::sleep(period).await;
    let percent = (cpu() - cpu_before) / period.as_secs_f64() * 100.0;
    let requests = audit.events().iter().filter(|request| request.verb != "watch").count();
    let calls = token.counts().unwrap().since(&calls);
    let beyond_probe = calls.total() - PROBE.iter().map(|call| calls.of(*call)).sum::<u64>();
    let probes = calls.of(Call::FindObjectsInit);
    let result = format!(
        "{requests} requests but watch renewals, {beyond_probe} token calls but those of {probes} probes, {percent:.2}% of a core with the agent"
    );
    report.row(
        &format!("Idle for {} s with 1000", period.as_secs()),
        result,
        "0, 0, 0.5%",
        requests == 0 && beyond_probe == 0 && percent < 0.5,
    );
}

async fn latency(fixture: &Fixture, repeats: usize, report: &mut Report) {
    let api = fixture.acting_as(&fixture.account.kubeconfig).await.api::<Secret>(fixture.tenant());
    let mut bare = api.get(&setup::name(0)).await.unwrap();
    bare.metadata = kube::core::ObjectMeta { name: Some("bare".into()), ..Default::default() };
    bare = api.create(&Default::default(), &bare).await.unwrap();
    let mut watcher = SecretWatcher::start(fixture, fixture.tenant(), "").await;
    let (audit, mut rounds) = (fixture.operator_audit().from_now(), Vec::new());
    for round in 0..repeats {
        let (mut own, mut floor) = (Samples::default(), Samples::default());
        for change in 0..CHANGES {
            let password = format!("{:*>24}", format!("{round}-{change}"));
            let acknowledged = setup::change(fixture, &setup::name(change), &password).await;
            own.0.push(
                watcher.sees(&password).await.saturating_duration_since(acknowledged).as_secs_f64() * 1e3,
            );
            tokio::time::sleep(PAUSE).await;

            let password = password.replace('*', "+");
            bare.data.as_mut().unwrap().insert("password".into(), ByteString(password.clone().into()));
            let sent = Instant::now();
            bare = api.replace("bare", &Default::default(), &bare).await.unwrap();
            floor.0.push((watcher.sees(&password).await - sent).as_secs_f64() * 1e3);
            tokio::time::sleep(PAUSE).await;
        }
        rounds.push((own, floor));
    }
    for (percent, limit) in [(50, 2.0), (99, 5.0)] {
        let own: Samples = rounds.iter().map(|(own, _)| own.percentile(percent)).collect();
        let floor: Samples = rounds.iter().map(|(_, floor)| floor.percentile(percent)).collect();
        let ratio = own.over(&floor);
        let result = format!("{ratio} x: {own} ms; a bare update {floor} ms");
        report.row(
            &format!("Write acknowledged to Secret seen, p{percent}"),
            result,
            &format!("{limit} x"),
            ratio.median() <= limit,
        );
    }
    tokio::time::sleep(SETTLE).await;
    // The bare client writes under the operator's name, so that both pass the same authorisation.
    let bare_writes =
        audit.writes().iter().filter(|write| write.name == "bare" && write.verb == "update").count();
    let writes =
        (setup::tenant_writes(&audit, fixture.tenant()) - bare_writes) as f64 / (repeats * CHANGES) as f64;
    report.row("API writes for each change", format!("{writes:.3}"), "2", writes <= 2.0);
}

/// The peak of a new manager, by when it has listed everything.
async fn restarted_memory(fixture: &mut Fixture, repeats: usize) -> Samples {
    let mut peaks = Samples::default();
    for _ in 0..repeats {
        fixture.restart().await;
        let probe = format!("http://127.0.0.1:{}/readyz", fixture.health_port);
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        eventually("the manager is ready", async || {
            http.get(&probe).send().await.unwrap().status().is_success()
        })
        .await;
        tokio::time::sleep(SETTLE).await;
        peaks.0.push(setup::peak_memory(fixture.operator.id()));
    }
    peaks
}

pub async fn memory(repeats: usize, report: &mut Report) {
    let plane = ControlPlane::start();
    let empty = restarted_memory(&mut in_sync(&plane, 0, false).await, repeats).await;
    report.figure("Manager's peak RSS with no HSMSecret", format!("{empty:.1} MiB"));

    let mut fixture = in_sync(&plane, COUNT, false).await;
    let alone = restarted_memory(&mut fixture, repeats).await;
    let others = fixture.namespace("others").await;
    let api = fixture.api::<Secret>(&others);
    let create = async |index: usize| {
        let mut secret = resource("Secret", &others, &format!("large-{index}"));
        secret["apiVersion"] = json!("v1");
        // One in five as `kubectl apply` leaves them.
        let applied = "x".repeat(if index.is_multiple_of(5) { 250_000 } else { 0 });
        secret["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": applied});
        let mut secret: Secret = serde_json::from_value(secret).unwrap();
        secret.data = Some([("blob".into(), ByteString(vec![7; 1 << 20]))].into());
        api.create(&Default::default(), &secret).await.unwrap();
    };
    stream::iter(0..500).for_each_concurrent(4, create).await;
    let while_watching = setup::peak_memory(fixture.operator.id()) - alone.0[repeats - 1];
    let beside = restarted_memory(&mut fixture, repeats).await;
    let at_start: Samples = beside.0.iter().map(|peak| peak - alone.median()).collect();
    let result = format!("{at_start:.1} MiB at start, {while_watching:.1} MiB while they are created");
    report.row(
        "Added by 500 unrelated 1 MiB Secrets",
        result,
        "5 MiB",
        at_start.median().max(while_watching) <= 5.0,
    );
}

//! A SoftHSM store at its stated capacity: opened, mirrored, written to, backed up and restored.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_harness::{ControlPlane, Fixture, PIN, Token, route_of, softhsm_module};
use serde_json::json;

use crate::{
    OPERATOR,
    report::{Report, Samples},
    setup::{self, agent_peak},
};

/// What a store may add to an idle manager. The rest of its limit is for requests, renders and caches.
const MANAGER_SHARE: f64 = 56.0;
const WRITES: usize = 31;
const PATIENCE: Duration = Duration::from_secs(900);

/// The two ways to be full. Each leaves room for 1,000 more short secrets.
#[derive(Debug, Clone, Copy)]
pub enum Filling {
    /// All the bytes, in the largest secrets.
    Large,
    /// All the paths, and nearly all the bytes.
    Many,
}

impl Filling {
    fn count(self) -> usize {
        match self {
            Self::Large => 55,
            Self::Many => 49_000,
        }
    }

    /// The path and the one value of a secret.
    fn secret(self, index: usize) -> (String, String) {
        let bytes = match self {
            Self::Large => 1_000_000,
            Self::Many => 1_000,
        };
        (format!("full/{}", setup::name(index)), format!("{index:010}").repeat(bytes / 10))
    }
}

/// Fills a SoftHSM token that no agent holds. The paths are `full/s00000` and on, with the key `value`.
pub async fn fill(token: &Token, filling: Filling) {
    let secrets = (0..filling.count()).map(|index| filling.secret(index));
    setup::import(
        token,
        &softhsm_module(),
        PIN,
        secrets.map(|(path, value)| (path, json!({"value": value}))),
    )
    .await;
}

pub async fn measure(report: &mut Report) {
    let plane = ControlPlane::start();
    let empty = Fixture::prepare_on(&plane, OPERATOR, &["a", "b"]).await.start_ready().await;
    empty.await_token("b", "Ready").await;
    let writes = small_writes(&empty).await;
    let idle = setup::peak_memory(empty.operator.id());
    let result = format!("{writes:.1} ms; manager {idle:.0} MiB, agent {:.0} MiB", agent_peak(&empty));
    report.figure("Almost empty: a small write to two tokens", result);
    drop(empty);
    for filling in [Filling::Large, Filling::Many] {
        full(&plane, filling, idle, report).await;
    }
}

async fn full(plane: &ControlPlane, filling: Filling, idle: f64, report: &mut Report) {
    let agent_limit = setup::chart_memory_limit("agent") as f64;
    // The peaks are those of the whole run so far.
    let mut row = |step: &str, result: String, fixture: &Fixture| {
        let (manager, agent) = (setup::peak_memory(fixture.operator.id()), agent_peak(fixture));
        report.row(
            &format!("Full with {}: {step}", filling.count()),
            format!("{result}; manager {manager:.0} MiB, agent {agent:.0} MiB"),
            &format!("{MANAGER_SHARE} MiB above idle, {agent_limit} MiB"),
            manager <= idle + MANAGER_SHARE && agent <= agent_limit,
        );
    };
    let since = |started: Instant| format!("{:.1} s", started.elapsed().as_secs_f64());
    let builder = Fixture::prepare_on(plane, OPERATOR, &["a"]).await;
    fill(&builder.tokens.get("a"), filling).await;
    let spare = builder.tokens.create_unplugged("b").await;

    let started = Instant::now();
    let fixture = builder.start().await;
    await_copy(&fixture, "a", filling).await;
    row("open", since(started), &fixture);

    let started = Instant::now();
    spare.plug();
    await_copy(&fixture, "b", filling).await;
    row("mirror to a blank token", since(started), &fixture);

    let (recipient, started) = (fixture.age_key("key.txt").await, Instant::now());
    plugin(&fixture, &format!("backup all.age --recipient {recipient}")).await;
    row("backup", since(started), &fixture);

    row("a small write to two tokens", format!("{:.1} ms", small_writes(&fixture).await), &fixture);

    let started = Instant::now();
    plugin(&fixture, "devices check a").await;
    row("check", since(started), &fixture);

    let blank = Fixture::prepare_on(plane, OPERATOR, &["c"]).await.start_ready().await;
    let (home, started) = (fixture.home.path().display(), Instant::now());
    plugin(&blank, &format!("restore {home}/all.age --identity {home}/key.txt")).await;
    await_copy(&blank, "c", filling).await;
    row("restore to a blank token", since(started), &blank);
}

async fn plugin(fixture: &Fixture, line: &str) {
    hsm_harness::run(fixture.plugin(line), b"").await.unwrap();
}

/// Waits until the token holds every secret, and checks the last one.
async fn await_copy(fixture: &Fixture, serial: &str, filling: Filling) {
    let started = Instant::now();
    loop {
        let devices = fixture.admin.get("hsm/devices").await.body;
        let mut tokens = devices["data"]["devices"][0]["tokens"].as_array().into_iter().flatten();
        if tokens.any(|token| token["serial"] == serial && token["secrets"] == filling.count()) {
            break;
        }
        assert!(started.elapsed() < PATIENCE, "{serial} never held every secret: {devices}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let (path, value) = filling.secret(filling.count() - 1);
    let read = fixture.admin.get(&route_of(&path)).await.data(200);
    assert!(read["data"]["value"] == BASE64_STANDARD.encode(value), "{path} is wrong");
}

/// The milliseconds until each is acknowledged, which is when every token has it.
async fn small_writes(fixture: &Fixture) -> Samples {
    let mut times = Samples::default();
    for index in 0..=WRITES {
        let started = Instant::now();
        fixture.admin.put("small", json!({"password": index.to_string()})).await.data(201);
        // The first write after a start also flushes what it finds on the disk.
        times.0.extend((index > 0).then(|| started.elapsed().as_secs_f64() * 1e3));
    }
    times
}

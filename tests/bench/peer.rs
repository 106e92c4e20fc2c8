//! Reads and writes of 1,000 short secrets over loopback HTTP, in turn with Vault's, by the same client.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use hsm_harness::{ControlPlane, Fixture, PIN, route_of};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    bare_token,
    report::{Report, Samples},
    setup::{self, SERIAL},
    stores::{Kind, Store},
    vault::Vault,
};

const SECRETS: usize = 1000;
/// The first of each secret after a round of writes goes to an agent, and the others do not.
const READS: usize = 3000;
/// Enough for a bundle of history to fill and the next to begin.
pub const WRITES: usize = 300;
const CLIENTS: usize = 16;
const UNDER_LOAD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Server<'a> {
    Operator(&'a Fixture),
    Vault(&'a Vault),
}

#[derive(Clone, Copy)]
pub enum Verb {
    Read,
    Write,
}

impl Server<'_> {
    /// Successive turns take secrets that lie far apart, so that none is asked for twice in a thousand.
    async fn call(self, verb: Verb, turn: usize) {
        let name = setup::name(turn * 387 % SECRETS);
        let (method, username) =
            (if let Verb::Read = verb { Method::GET } else { Method::PUT }, &setup::data(&name)[1].1);
        let (request, expected) = match self {
            Self::Operator(f) => (
                f.admin.request(method, &route_of(&format!("ns/{}/{name}", f.tenant()))),
                BASE64_STANDARD.encode(username),
            ),
            Self::Vault(vault) => (vault.request(method, &format!("kv/data/{name}")), username.clone()),
        };
        let request = match verb {
            Verb::Read => request,
            Verb::Write => request.json(
                &json!({"data": {"password": format!("{:024x}", fastrand::u64(..)), "username": username}}),
            ),
        };
        let reply: Value = request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap();
        match verb {
            Verb::Read => assert_eq!(reply["data"]["data"]["username"], expected),
            Verb::Write => {
                assert!(!reply["data"]["version"].is_null() && reply["data"]["warnings"].is_null())
            }
        }
    }

    /// The milliseconds of each, one after the other.
    pub async fn times(self, verb: Verb, count: usize) -> Samples {
        let mut times = Samples::default();
        for turn in 0..count {
            let started = Instant::now();
            self.call(verb, turn).await;
            times.0.push(started.elapsed().as_secs_f64() * 1e3);
        }
        times
    }

    async fn per_second(self, verb: Verb) -> f64 {
        let (started, turns) = (Instant::now(), Cell::new(0));
        let client = async |_| {
            while started.elapsed() < UNDER_LOAD {
                self.call(verb, turns.replace(turns.get() + 1)).await;
            }
        };
        join_all((0..CLIENTS).map(client)).await;
        turns.get() as f64 / started.elapsed().as_secs_f64()
    }
}

/// One server's figures in one round.
struct Round {
    reads: Samples,
    writes: Samples,
    reads_a_second: f64,
    writes_a_second: f64,
}

type Figure = fn(&Round) -> f64;

impl Round {
    async fn of(server: Server<'_>) -> Self {
        Self {
            reads: server.times(Verb::Read, READS).await,
            writes: server.times(Verb::Write, WRITES).await,
            reads_a_second: server.per_second(Verb::Read).await,
            writes_a_second: server.per_second(Verb::Write).await,
        }
    }
}

pub async fn measure(repeats: usize, report: &mut Report) {
    let (plane, vault) = (ControlPlane::start(), Vault::start().await);
    Server::Vault(&vault).times(Verb::Write, SECRETS).await;
    let on_tpm = Store::start(&plane, Kind::Tpm, SECRETS).await;
    let on_softhsm = Store::start(&plane, Kind::SoftHsm, SECRETS).await;
    let mut first = Vec::new();
    for server in [Server::Operator(&on_softhsm.fixture), Server::Vault(&vault)] {
        first.push(server.times(Verb::Read, SECRETS).await.median());
    }
    let result = format!("{:.2} x: {:.2} ms; Vault {:.2}", first[0] / first[1], first[0], first[1]);
    report.figure("The first read of each secret, which an agent answers, p50", result);
    let (own, peer) = (on_softhsm.peak_memory(), setup::peak_memory(vault.process.id()));
    let [manager, agent] = own;
    let result =
        format!("{:.2} x: {manager:.0} and {agent:.0} MiB; Vault {peer:.0} MiB", (manager + agent) / peer);
    report.figure("Peak RSS of the manager and the agent, with 1000 secrets", result);

    // First, since the rounds under load fill the history.
    let (mut own, mut floor) = (Samples::default(), Samples::default());
    for _ in 0..repeats {
        own.0.push(Server::Operator(&on_softhsm.fixture).times(Verb::Write, WRITES).await.median());
        floor.0.push(bare_token::writes(&on_softhsm.fixture.token(SERIAL), PIN, WRITES).await.median());
    }
    let result = format!("{} x: {own} ms; its bare calls and flush {floor} ms", own.over(&floor));
    report.row("Write with history on SoftHSM", result, "1.3 x", own.over(&floor).median() <= 1.3);

    let mut rounds = Vec::new();
    for _ in 0..repeats {
        let (tpm, softhsm) = (Server::Operator(&on_tpm.fixture), Server::Operator(&on_softhsm.fixture));
        rounds.push([Round::of(Server::Vault(&vault)).await, Round::of(tpm).await, Round::of(softhsm).await]);
    }
    let (tpm, softhsm) = (1, 2);
    let rows: [(&str, usize, &str, Figure); 6] = [
        ("Read, p50", softhsm, "ms", |round| round.reads.median()),
        ("Read, p99", softhsm, "ms", |round| round.reads.percentile(99)),
        ("Write with history on a TPM's store", tpm, "ms", |round| round.writes.median()),
        ("Reads with 16 clients", softhsm, "a second", |round| round.reads_a_second),
        ("Writes with 16 clients, on a TPM's store", tpm, "a second", |round| round.writes_a_second),
        ("Writes with 16 clients, on SoftHSM", softhsm, "a second", |round| round.writes_a_second),
    ];
    for (measure, server, unit, figure) in rows {
        let [own, peer] =
            [server, 0].map(|at| rounds.iter().map(|round| figure(&round[at])).collect::<Samples>());
        let (ratio, digits) = (own.over(&peer), if unit == "ms" { 2 } else { 0 });
        let result = format!("{ratio} x: {own:.digits$} {unit}; Vault {peer:.digits$}");
        match unit {
            "ms" => report.row(measure, result, "at most 1 x", ratio.median() <= 1.0),
            _ => report.row(measure, result, "at least 1 x", ratio.median() >= 1.0),
        }
    }
}

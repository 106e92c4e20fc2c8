//! The fault soak: writers and faults against two managers and four tokens, then a check of all that was seen.
//! `make soak` runs it, and docs/soak.md describes it.

// A helper that cannot do its job fails the run.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod backups;
mod check;
mod faults;
mod history;
mod idle;
mod layout;
mod leaks;
mod managers;
mod observer;
mod proxy;
mod resources;
mod rest;
mod rewind;
mod tokens;
mod usage;
mod world;
mod writers;

use std::{env, fs, path::PathBuf, time::Duration};

use fastrand::Rng;
use futures::future::join;
use hsm_harness::{ControlPlane, eventually};
use hsm_rest::Devices;

use crate::{faults::Weather, history::Event, world::World};

/// The violations that a failed run prints; its directory has them all.
const SHOWN: usize = 25;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

#[tokio::test]
async fn the_promises_hold_under_faults() {
    let seed = variable("SEED")
        .map_or_else(|| fastrand::u64(..1_000_000), |seed| seed.parse().expect("SEED is a number"));
    let duration = hsm_crds::duration::parse(&variable("DURATION").unwrap_or("5m".into()))
        .expect("DURATION is a time, such as 90s or 30m");
    let output = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{seed}"));
    fs::create_dir_all(&output).unwrap();
    println!("SEED={seed} for {duration:?}; the history and the logs go to {}", output.display());

    let world = World::build(variable("OPERATOR").map(PathBuf::from), &output).await;
    let is_complete = tokio::select! {
        settled = soak(&world, Rng::with_seed(seed), duration) => settled.is_some(),
        () = first_violation(&world) => false,
        _ = join(world.managers.keep_running(&world), observer::watch_secrets(&world)) => false,
    };
    world.managers.stop(&world);
    if is_complete {
        backups::dump_all(&world).await;
    }

    let history = world.history.entries();
    let violations: Vec<_> = violations(&world).iter().map(ToString::to_string).collect();
    fs::write(output.join("violations.txt"), violations.join("\n")).unwrap();
    println!("{}", history::summary(&history));
    let shown = violations[..violations.len().min(SHOWN)].join("\n");
    assert!(is_complete && violations.is_empty(), "SEED={seed}: {} violations\n{shown}", violations.len());
}

fn violations(world: &World) -> Vec<check::Violation> {
    let mut violations = check::check(&world.history.entries());
    violations.retain(|violation| violation.at <= world.history.complete_until());
    violations
}

/// Ends a run that has failed, while its logs still end near the cause.
async fn first_violation(world: &World) {
    while violations(world).is_empty() {
        tokio::time::sleep(Duration::from_millis(2000 + world.history.now() / 30)).await;
    }
}

/// `None` if it did not settle. Growth shows only in a process that lives on, so the faults that end a manager come first.
async fn soak(world: &World, mut rng: Rng, duration: Duration) -> Option<()> {
    let mut phase = async |weather: Weather, percent: u32| {
        world.history.record(Event::Phase { name: format!("{weather:?}") });
        writers::during(world, rng.fork(), faults::rage(world, &mut rng, weather, duration * percent / 100))
            .await;
    };
    let settle = async || rest::settle(world).await.then_some(());
    let inspect = async || join(idle::observe(world), leaks::search(world)).await;
    writers::fill(world).await;
    faults::users::seal_all(world).await;
    settle().await?;
    inspect().await;

    phase(Weather::Storm, 55).await;
    settle().await?;
    rewind::with_plane(world, ControlPlane::snapshot_etcd).await;
    phase(Weather::Drizzle, 10).await;
    rewind::restore_etcd(world).await;
    settle().await?;
    usage::measure(world).await;

    // On a busy machine a stall can cost the Lease after all, and then the last phase is repeated.
    for _ in 0..4 {
        phase(Weather::Rain, 35).await;
        settle().await?;
        if usage::measure(world).await {
            inspect().await;
            eventually("the last write is backed up", async || {
                let devices = world.get::<Devices>("hsm/devices").await;
                devices
                    .is_ok_and(|all| all.devices[0].backup.as_ref().is_some_and(|backup| backup.up_to_date))
            })
            .await;
            return Some(());
        }
    }
    let what = "no leader lasted long enough for its growth to be measured".into();
    world.history.record(Event::Crash { what });
    None
}

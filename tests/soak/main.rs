//! The fault soak: writers and faults against two managers and three tokens, then a check of all that was seen.
//! `make soak` runs it, and docs/soak.md describes it.

// A helper that cannot do its job fails the run.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod check;
mod faults;
mod history;
mod layout;
mod managers;
mod observer;
mod proxy;
mod rest;
mod tokens;
mod usage;
mod world;
mod writers;

use std::{env, fs, path::PathBuf, time::Duration};

use fastrand::Rng;
use futures::future::join;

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

    let world = World::build(&output).await;
    tokio::select! {
        () = soak(&world, Rng::with_seed(seed), duration) => {}
        _ = join(world.managers.keep_running(&world), observer::watch_secrets(&world)) => {}
    }
    world.managers.stop(&world);
    for token in &world.tokens.members {
        world.history.record(world.tokens.dump(token).await);
    }

    let history = world.history.entries();
    let violations: Vec<_> = check::check(&history).iter().map(ToString::to_string).collect();
    fs::write(output.join("violations.txt"), violations.join("\n")).unwrap();
    println!("{}", history::summary(&history));
    let shown = violations[..violations.len().min(SHOWN)].join("\n");
    assert!(violations.is_empty(), "SEED={seed}: {} violations\n{shown}", violations.len());
}

/// Growth shows only in a process that lives on, so the faults that end a manager come first.
async fn soak(world: &World, mut rng: Rng, duration: Duration) {
    writers::fill(world).await;
    if !rest::settle(world).await {
        return;
    }
    // On a busy machine a stall can cost the Lease after all, and then the last phase is repeated.
    let last = std::iter::repeat_n((Weather::Rain, 30), 4);
    for (weather, percent) in [(Weather::Storm, 60), (Weather::Rain, 10)].into_iter().chain(last) {
        world.history.record(Event::Phase { name: format!("{weather:?}") });
        let writing = rng.fork();
        writers::during(world, writing, faults::rage(world, &mut rng, weather, duration * percent / 100))
            .await;
        if !rest::settle(world).await || (weather == Weather::Rain && usage::measure(world).await) {
            return;
        }
    }
    world
        .history
        .record(Event::Crash { what: "no leader lasted long enough for its growth to be measured".into() });
}

//! Thousands of seeded histories of the resolver and the plans, checked against what really happened.

mod cases;
mod destroys;
mod world;

use std::collections::BTreeSet;

use fastrand::Rng;
use hsm_proto::{SecretPath, Version};
use world::World;

use crate::{PathState, mirror_plan, resolve::Resolver};

const HISTORIES: u64 = 2000;
const STEPS: usize = 50;
/// Rare histories: three losers that a token kept after missing a purge, and three writes over a damaged page.
const RARE_SEEDS: [u64; 6] = [10_048, 20_069, 36_357, 19_937, 26_042, 30_366];
/// In four, the only purged token loses a page before its mirror was found in sync. One loses an uncounted copy, and
/// two write over a lost page.
const RARE_DAMAGE_SEEDS: [u64; 7] = [3362, 4591, 5936, 11_315, 17_093, 40_833, 54_531];

/// One sorts before the conflict paths, and two after.
fn paths() -> [SecretPath; 3] {
    ["A", "b", "c"].map(|path| path.parse().unwrap())
}

fn act(world: &mut World, random: &mut Rng) {
    let serial = world.tokens.keys().nth(random.usize(..world.tokens.len())).unwrap().clone();
    let path = &paths()[random.usize(..3)];
    world.now += random.u64(..3);
    match random.u8(..100) {
        0..30 => world.write(
            path,
            random.u8(..4) == 0,
            random.bool(),
            if random.u8(..4) == 0 { random.usize(..5) } else { 0 },
        ),
        30..55 => drop(world.mirror(&serial, if random.bool() { usize::MAX } else { random.usize(..3) })),
        55..60 => world.mirror_until_idle(),
        60..80 => world.tokens.get_mut(&serial).unwrap().plugged ^= true,
        80..85 if !world.tokens[&serial].plugged => world.write_offline(&serial, path, random.u8(..4) == 0),
        85..88 => world.now = world.now.saturating_sub(random.u64(..500)),
        88..92 => world.saved_marks = world.marks.clone(),
        92..95 => {
            // A crash loses what was not saved yet. The version on each Secret covers that gap.
            if world.marks != world.saved_marks {
                world.promised.clear();
            }
            world.marks = world.saved_marks.clone();
        }
        95..97 => {
            world.forget(&serial);
            world.add_blank();
        }
        97..99 => purge(world, random),
        99 => damage(world, path),
        _ => {}
    }
}

/// Cut off after any number of tokens.
fn purge(world: &mut World, random: &mut Rng) {
    world.tokens.values_mut().for_each(|token| token.plugged = true);
    world.mirror_until_idle();
    let view = world.view();
    if let Ok((horizon, _)) = mirror_plan::purge_horizon(&view, &[]) {
        view.catalogs.keys().take(random.usize(1..=6)).for_each(|serial| world.purge(serial, &horizon));
        world.promised.retain(|_, version| !world.facts[version].deleted);
        world.promised.retain(|path, _| Resolver::new(&view).best(path).is_some_and(|best| !best.deleted));
    }
}

/// A page of one token goes bad while all have a copy.
fn damage(world: &mut World, path: &SecretPath) {
    world.tokens.values_mut().for_each(|token| token.plugged = true);
    world.mirror_until_idle();
    if world.tokens.values().filter(|token| !token.catalog.damaged).count() > 1 {
        world.tokens.values_mut().next().unwrap().lose_page_of(path);
    }
}

/// Nothing older than what was promised is served, and nothing promised reads as absent.
fn check_no_rollback(world: &mut World) {
    let view = world.view();
    for path in paths() {
        let promised = world.promised.get(&path).copied();
        match Resolver::new(&view).resolve(&path) {
            PathState::Present(served) | PathState::Deleted(served) => {
                let outranked = promised.filter(|promised| served < *promised);
                assert!(outranked.is_none(), "{path} went back from {outranked:?} to {served:?}");
                // A copy can outlive the mark of its write, when that was forgotten or not saved.
                if Resolver::new(&view)
                    .best(&path)
                    .is_some_and(|best| view.marks.high_water().covers(&best.seen))
                {
                    world.promised.insert(path, served);
                }
            }
            PathState::Absent => {
                assert!(promised.is_none_or(|promised| world.facts[&promised].deleted), "{path} vanished")
            }
            PathState::Unknown(_) => {}
        }
    }
    let purged = |path: &SecretPath| {
        view.catalogs
            .values()
            .any(|catalog| !catalog.horizon.is_empty() && !catalog.entries.contains_key(path))
    };
    world.promised.retain(|path, version| !(world.facts[version].deleted && purged(path)));
}

/// Returns how many values ended under conflict paths.
fn check_the_end(world: &mut World) -> usize {
    world.tokens.values_mut().for_each(|token| token.plugged = true);
    world.mirror_until_idle();
    // With its last sound copy destroyed, damage can only be accepted, and the loss with it.
    let lossy = world.tokens.values().any(|token| token.catalog.damaged);
    world.tokens.values_mut().for_each(|token| token.catalog.damaged = false);
    world.mirror_until_idle();

    // A token that missed a purge may have kept a loser that a writer has replaced elsewhere. An administrator deletes it.
    let view = world.view();
    for path in view.catalogs.keys().flat_map(|serial| mirror_plan::plan(&view, serial).unsettled) {
        let held = view.catalogs.values().find_map(|catalog| catalog.entries.get(&path)).unwrap().version;
        let is_replaced = world.facts.values().any(|later| later.replaces.contains(&held));
        assert!(path.is_conflict() && is_replaced, "{path} was left unsettled");
        world.write(&path, true, true, 0);
    }
    world.mirror_until_idle();

    let view = world.view();
    let first = view.catalogs.values().next().unwrap();
    assert_eq!(Resolver::new(&view).outage(), None);
    for (serial, catalog) in &view.catalogs {
        assert_eq!(catalog.entries, first.entries, "{serial} did not converge");
        assert!(mirror_plan::plan(&view, serial).is_in_sync());
    }
    let kept: BTreeSet<Version> = first.entries.values().map(|entry| entry.version).collect();
    let survivors: BTreeSet<Version> =
        world.tokens.values().flat_map(|token| &token.has_held - &token.given_up).collect();
    for (version, fact) in survivors.iter().map(|version| (version, &world.facts[version])).filter(|_| !lossy)
    {
        let replaced = world.facts.values().any(|later| later.replaces.contains(version));
        assert!(fact.deleted || replaced || kept.contains(version), "{version:?} of {} was lost", fact.path);
        let current = first.entries.get(&fact.path).filter(|entry| !entry.deleted).map(|entry| entry.version);
        assert!(
            current.is_none_or(|current| !fact.replaces.contains(&current)),
            "{current:?} of {} came back",
            fact.path
        );
    }
    first.entries.keys().filter(|path| path.is_conflict()).count()
}

/// Names the seed when an assertion fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the history of seed {}", self.0);
        }
    }
}

/// Plays the history of a seed, with `mishap` after each step.
fn play(seed: &Seed, mut mishap: impl FnMut(&mut World, &mut Rng)) -> World {
    let mut random = Rng::with_seed(seed.0);
    let mut world = World::new(random.usize(1..=5));
    for _ in 0..STEPS {
        act(&mut world, &mut random);
        mishap(&mut world, &mut random);
        check_no_rollback(&mut world);
    }
    world
}

#[test]
fn histories_converge_and_lose_nothing_and_revive_nothing() {
    let (mut writes, mut conflicts) = (0, 0);
    for seed in (0..HISTORIES).chain(RARE_SEEDS).map(Seed) {
        let mut world = play(&seed, |_, _| {});
        conflicts += check_the_end(&mut world);
        writes += world.facts.len();
    }
    assert!(
        writes > 15_000 && conflicts > 500,
        "the histories are too tame: {writes} writes, {conflicts} conflicts"
    );
}

/// Here a page goes bad at any moment, whether or not it has a copy.
#[test]
fn damage_heals_only_where_nothing_is_lost() {
    let mut healed = 0;
    for seed in (0..HISTORIES).chain(RARE_DAMAGE_SEEDS).map(Seed) {
        let mut was_damaged = false;
        let mut world = play(&seed, |world, random| {
            if random.u8(..30) == 0 {
                let token = world.tokens.values_mut().next().unwrap();
                token.lose_page_of(&paths()[random.usize(..3)]);
                was_damaged |= token.catalog.damaged;
            }
        });
        world.tokens.values_mut().for_each(|token| token.plugged = true);
        world.mirror_until_idle();
        if was_damaged && !world.tokens.values().any(|token| token.catalog.damaged) {
            check_the_end(&mut world);
            healed += 1;
        }
    }
    assert!(healed > 400, "the histories are too tame: {healed} healed");
}

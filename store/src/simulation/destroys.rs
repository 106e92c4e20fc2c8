//! The same histories, with earlier versions that are kept, evicted and destroyed.

use fastrand::Rng;
use hsm_proto::{Destroyed, SecretPath, Version};

use super::{STEPS, Seed, act, check_the_end, paths, world::World};
use crate::{PathState, Serial, resolve::Resolver};

/// The path's current version, and the history that a user is shown.
fn look(world: &mut World, path: &SecretPath) -> Option<(PathState, Vec<Version>)> {
    let view = world.view();
    let (resolver, state) = (Resolver::new(&view), Resolver::new(&view).resolve(path));
    let holders: Vec<Serial> = resolver.tokens_holding(path, state.version()?).cloned().collect();
    Some((state, world.shown(path, &holders).into_iter().collect()))
}

fn destroy(world: &mut World, path: &SecretPath, random: &mut Rng) {
    let Some((state, shown)) = look(world, path) else { return };
    world.destroying = match random.choice(shown).filter(|_| random.bool()) {
        Some(version) => Destroyed { before: 0, versions: vec![version] },
        None => Destroyed { before: state.version().unwrap().clock + 1, versions: Vec::new() },
    };
    world.write(path, matches!(state, PathState::Deleted(_)), false, 0);
    world.destroying = Destroyed::default();
}

#[test]
fn no_version_shows_under_another_path_and_none_that_was_destroyed_stays_or_returns() {
    let (mut destroys, mut kept) = (0, 0);
    for seed in (0..1000).map(Seed) {
        let mut random = Rng::with_seed(seed.0);
        let mut world = World::new(random.usize(2..=4));
        for _ in 0..STEPS {
            let path = &paths()[random.usize(..3)];
            match random.u8(..12) {
                0 => destroy(&mut world, path, &mut random),
                1 => {
                    _ = world
                        .tokens
                        .values_mut()
                        .next()
                        .and_then(|token| token.history.get_mut(path)?.pop_first())
                }
                _ => act(&mut world, &mut random),
            }
            let Some((state, shown)) = look(&mut world, path) else { continue };
            let order = &world.facts[&state.version().unwrap()].destroyed;
            assert!(
                shown.iter().all(|version| world.facts[version].path == *path && !order.covers(*version))
            );
        }
        check_the_end(&mut world);
        for order in
            world.tokens.values().flat_map(|token| &token.has_held).map(|version| &world.facts[version])
        {
            let held = world.tokens.values().filter_map(|token| token.history.get(&order.path)).flatten();
            // What the destroy could not have known of may be kept as the loser of a conflict.
            let known = held.filter(|version| order.replaces.contains(version));
            assert!(
                known.into_iter().all(|version| !order.destroyed.covers(*version)),
                "{} has one back",
                order.path
            );
            destroys += usize::from(order.destroyed != Destroyed::default());
        }
        kept += world.tokens.values().flat_map(|token| token.history.values().flatten()).count();
    }
    assert!(destroys > 3000 && kept > 3000, "the histories are too tame: {destroys} destroys, {kept} kept");
}

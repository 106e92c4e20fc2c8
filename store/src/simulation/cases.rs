//! Histories worth telling one by one.

use hsm_proto::{MAX_NAMESPACE_PATHS, MAX_PATHS, Record, SecretPath, Summary, Version, VersionVector};

use super::world::World;
use crate::{
    Expected, PathState, Serial, StoreError, Unknown, Write,
    mirror_plan::{self, Step},
    resolve::Resolver,
    write_plan,
};

fn x() -> SecretPath {
    "x".parse().unwrap()
}

fn serial(name: &str) -> Serial {
    name.into()
}

impl World {
    fn only(&mut self, serials: &[&str]) -> &mut Self {
        self.tokens.iter_mut().for_each(|(serial, token)| token.plugged = serials.contains(&&**serial));
        self
    }

    fn put(&mut self, path: &str) -> &mut Self {
        self.write(&path.parse().unwrap(), false, true, 0);
        self.mirror_until_idle();
        self
    }

    fn state(&mut self, path: &str) -> PathState {
        Resolver::new(&self.view()).resolve(&path.parse().unwrap())
    }

    fn plant_old(&mut self, token: &str, path: &str, sync_version: u64) {
        let entry = Summary {
            version: Version::legacy(sync_version),
            seen: VersionVector::default(),
            deleted: false,
            size: 1,
            old_layout: true,
        };
        self.tokens.get_mut(token).unwrap().catalog.entries.insert(path.parse().unwrap(), entry);
    }
}

#[test]
fn a_stale_token_stays_stale_after_a_write_of_its_own() {
    let mut world = World::new(2);
    world.put("x").only(&["t1"]).put("x").only(&["t2"]).put("y");
    assert_eq!(world.state("x"), PathState::Unknown(Unknown::Stale));
    let view = world.view();
    let merge = write_plan::route(&Resolver::new(&view), &Write::new(x(), Expected::Absent, None), 1);
    assert_eq!(merge, Err(StoreError::Unknown(Unknown::Stale)));
    assert!(matches!(world.only(&["t1", "t2"]).state("x"), PathState::Present(_)));
}

#[test]
fn too_few_tokens_refuse_before_anything_is_written() {
    let view = World::new(3).only(&["t1"]).view();
    let route = write_plan::route(&Resolver::new(&view), &Write::new(x(), Expected::Anything, None), 2);
    assert_eq!(route, Err(StoreError::TooFewTokens { reachable: 1, needed: 2 }));
}

#[test]
fn damage_is_not_healed_from_a_stale_copy() {
    let mut world = World::new(2);
    world.put("x").put("y").only(&["t1"]).put("x");
    world.tokens.get_mut("t1").unwrap().lose_page_of(&x());
    world.only(&["t1", "t2"]).mirror_until_idle();
    assert_eq!(world.state("x"), PathState::Unknown(Unknown::Damaged));
    assert_eq!(world.state("never-written"), PathState::Unknown(Unknown::Damaged));
    assert!(matches!(world.state("y"), PathState::Present(_)));
    assert_eq!(world.only(&["t2"]).state("x"), PathState::Unknown(Unknown::Stale));
}

#[test]
fn damage_heals_although_its_token_alone_has_later_writes_unless_their_pages_are_lost_too() {
    // Whether "y" is written before the damage, and whether its page goes too.
    for (is_before, is_lost) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut world = World::new(2);
        let first = world.put("x").state("x");
        world.only(&["t1"]);
        if is_before {
            world.put("y");
        }
        world.tokens.get_mut("t1").unwrap().lose_page_of(&x());
        if !is_before {
            world.put("y");
        }
        if is_lost {
            world.tokens.get_mut("t1").unwrap().lose_page_of(&"y".parse().unwrap());
        }
        world.only(&["t1", "t2"]).mirror_until_idle();
        let expected = if is_lost { PathState::Unknown(Unknown::Damaged) } else { first };
        assert_eq!(
            (world.state("x"), world.tokens["t1"].catalog.damaged),
            (expected, is_lost),
            "{is_before}"
        );
        assert!(is_lost || world.tokens["t1"].catalog.entries == world.tokens["t2"].catalog.entries);
    }
}

#[test]
fn a_copy_that_outlives_its_forgotten_source_is_not_replaced_by_an_older_one() {
    // Whether its token has had the time to count it, and whether its page is lost or the token pulled.
    for (is_counted, is_lost) in [(false, true), (true, true), (true, false)] {
        let mut world = World::new(3);
        world.put("x").put("y").only(&["t1"]).put("x").put("y").only(&["t1", "t2"]).mirror(&serial("t2"), 1);
        world.only(&["t2"]).forget(&serial("t1"));
        if is_counted {
            world.mirror_until_idle();
        }
        if is_lost {
            world.tokens.get_mut("t2").unwrap().lose_page_of(&x());
        }
        let (attached, why) =
            if is_lost { (&["t2", "t3"][..], Unknown::Damaged) } else { (&["t3"][..], Unknown::Stale) };
        world.only(attached).mirror_until_idle();
        assert_eq!(world.state("x"), PathState::Unknown(why), "{is_counted} {is_lost}");
    }
}

#[test]
fn a_forgotten_token_that_left_no_copies_hinders_no_healing() {
    let mut world = World::new(3);
    let held = world.put("x").put("y").state("x");
    world.only(&["t1"]).put("x").only(&["t2"]).forget(&serial("t1"));
    world.mirror_until_idle();
    assert_eq!(world.only(&["t3"]).state("x"), held);
    world.tokens.get_mut("t2").unwrap().lose_page_of(&x());
    world.only(&["t2", "t3"]).mirror_until_idle();
    assert_eq!(world.only(&["t2"]).state("x"), held);
}

#[test]
fn a_token_that_missed_a_purge_is_reported_and_not_copied() {
    let mut world = World::new(2);
    world.put("x").put("y");
    let returning = world.forget(&serial("t2"));
    world.write(&x(), true, true, 0);
    let (horizon, tombstones) = mirror_plan::purge_horizon(&world.view(), &[]).unwrap();
    world.purge(&serial("t1"), &horizon);
    world.tokens.insert(serial("t2"), returning);
    world.mirror_until_idle();
    assert_eq!((tombstones, world.state("x")), (1, PathState::Unknown(Unknown::Purged)));
    assert_eq!(mirror_plan::plan(&world.view(), &serial("t2")).unsettled, [x()]);
    assert!(!world.tokens["t1"].catalog.entries.contains_key(&x()));
    assert_eq!(world.only(&["t2"]).state("x"), PathState::Unknown(Unknown::Stale));
}

#[test]
fn a_loser_that_was_kept_by_a_token_that_missed_a_purge_reaches_the_others() {
    let mut world = World::new(2);
    let loser = world.put("x").state("x").version().unwrap();
    let (horizon, _) = mirror_plan::purge_horizon(&world.view(), &[]).unwrap();
    world.purge(&serial("t1"), &horizon);
    world.add_blank();
    world.only(&["t3"]).put("x").only(&["t2", "t3"]).mirror_until_idle();
    world.only(&["t1", "t2", "t3"]).mirror_until_idle();
    assert_eq!(world.state(&format!("_conflicts/x/{loser}")), PathState::Present(loser));
    let view = world.view();
    assert!(view.catalogs.keys().all(|serial| mirror_plan::plan(&view, serial).is_in_sync()));
}

#[test]
fn damage_heals_from_a_mirror_that_an_interrupted_purge_left_out() {
    let mut world = World::new(2);
    let held = world.put("x").put("y").state("x");
    let (horizon, _) = mirror_plan::purge_horizon(&world.view(), &[]).unwrap();
    world.purge(&serial("t1"), &horizon);
    world.tokens.get_mut("t1").unwrap().lose_page_of(&x());
    world.mirror_until_idle();
    assert_eq!((world.state("x"), world.only(&["t1"]).state("x")), (held, held));
}

#[test]
fn damage_stays_while_a_mirror_has_a_secret_that_may_have_been_lost_or_purged() {
    let mut world = World::new(2);
    world.put("x").put("y");
    let (horizon, _) = mirror_plan::purge_horizon(&world.view(), &[]).unwrap();
    world.purge(&serial("t1"), &horizon);
    world.marks.members.remove("t2");
    world.tokens.get_mut("t1").unwrap().lose_page_of(&x());
    world.mirror_until_idle();
    assert_eq!(world.state("x"), PathState::Unknown(Unknown::Damaged));
    assert_eq!(mirror_plan::plan(&world.view(), &serial("t2")).unsettled, [x()]);
    assert_eq!(world.only(&["t1"]).state("x"), PathState::Unknown(Unknown::Damaged));

    world.only(&["t1", "t2"]).put("x");
    assert!(!world.tokens["t1"].catalog.damaged);
}

#[test]
fn a_spare_that_was_filled_from_a_damaged_token_proves_no_purge_of_what_was_lost() {
    let mut world = World::new(2);
    let held = world.put("x").put("y").state("x");
    let (horizon, _) = mirror_plan::purge_horizon(&world.view(), &[]).unwrap();
    world.purge(&serial("t1"), &horizon);
    world.tokens.get_mut("t1").unwrap().lose_page_of(&x());
    world.add_blank();
    world.only(&["t1", "t3"]).mirror_until_idle();
    world.only(&["t1", "t2", "t3"]).mirror_until_idle();
    assert_eq!(["t1", "t2", "t3"].map(|serial| world.only(&[serial]).state("x")), [held; 3]);
}

#[test]
fn a_purge_needs_every_member() {
    let mut world = World::new(2);
    world.put("x").only(&["t1"]).write(&x(), true, true, 0);
    let refusal = mirror_plan::purge_horizon(&world.view(), &[]).unwrap_err();
    assert!(refusal.to_string().contains("devices forget t2"), "{refusal}");
}

#[test]
fn go_written_tokens_that_differ_are_left_alone() {
    let mut world = World::new(3);
    [("t1", "x", 1), ("t2", "x", 2), ("t1", "only-here", 1)]
        .into_iter()
        .for_each(|(token, path, version)| world.plant_old(token, path, version));
    let mut view = world.view();
    assert_eq!(Resolver::new(&view).resolve(&x()), PathState::Unknown(Unknown::Starting));
    view.comparisons.record(x(), false);
    assert_eq!(Resolver::new(&view).resolve(&x()), PathState::Unknown(Unknown::Disputed));
    let plan = mirror_plan::plan(&view, &serial("t2"));
    assert_eq!((plan.step, plan.unsettled.len()), (Step::Idle, 2));
    let Step::Copy { copies, .. } = mirror_plan::plan(&view, &serial("t3")).step else {
        panic!("the blank spare gets nothing")
    };
    assert_eq!(copies.iter().map(|copy| copy.path.as_str()).collect::<Vec<_>>(), ["only-here"]);
}

#[test]
fn a_blank_stand_in_for_a_go_written_token_says_nothing_is_absent() {
    let mut world = World::new(2);
    world.plant_old("t1", "x", 1);
    world.only(&["t1"]).mirror_until_idle();
    assert_eq!(world.only(&["t2"]).state("x"), PathState::Unknown(Unknown::Stale));
}

#[test]
fn a_copy_weighs_what_it_replaces_too() {
    let mut world = World::new(2);
    world.put("x").only(&["t1"]).put("x").only(&["t1", "t2"]);
    for (token, size) in [("t1", 10), ("t2", 900_000)] {
        world.tokens.get_mut(token).unwrap().catalog.entries.get_mut(&x()).unwrap().size = size;
    }
    let Step::Copy { copies, .. } = mirror_plan::plan(&world.view(), &serial("t2")).step else {
        panic!("the stale token gets nothing")
    };
    assert_eq!(copies.iter().map(|copy| copy.size).collect::<Vec<_>>(), [900_010]);
}

#[test]
fn damage_heals_from_a_mirror_in_a_pool_that_has_lost_its_state() {
    for go_written in [false, true] {
        let mut world = World::new(2);
        if go_written {
            for token in ["t1", "t2"] {
                world.plant_old(token, "x", 1);
                world.tokens.get_mut(token).unwrap().catalog.entries.get_mut(&x()).unwrap().old_layout =
                    false;
            }
        } else {
            world.put("x");
        }
        world.put("y");
        let catalog = &mut world.tokens.get_mut("t1").unwrap().catalog;
        catalog.damaged = catalog.entries.remove(&x()).is_some();
        world.marks.members.clear();
        world.mirror_until_idle();
        assert!(world.tokens["t1"].catalog.entries.contains_key(&x()), "Go-written: {go_written}");
        assert_eq!(world.state("never-written"), PathState::Absent);
    }
}

#[test]
fn a_new_spare_does_not_vouch_for_a_damaged_go_written_token() {
    let mut world = World::new(2);
    world.plant_old("t1", "x", 1);
    world.tokens.get_mut("t1").unwrap().catalog.damaged = true;
    world.put("y");
    assert_eq!(world.state("on-the-lost-page"), PathState::Unknown(Unknown::Damaged));
}

#[test]
fn a_token_gives_up_a_loser_only_in_the_commit_that_keeps_it() {
    let mut world = World::new(3);
    world.only(&["t1", "t2"]).put("x").only(&[]).now += 10;
    world.write_offline(&serial("t3"), &x(), false);
    world.only(&["t1", "t3"]).mirror_until_idle();
    let view = world.only(&["t1", "t2", "t3"]).view();
    let Step::Copy { copies, .. } = mirror_plan::plan(&view, &serial("t2")).step else {
        panic!("the loser's token gets nothing")
    };
    assert_eq!(
        copies.iter().map(|copy| (&copy.path, copy.keep_at.is_some())).collect::<Vec<_>>(),
        [(&x(), true)]
    );
}

#[test]
fn past_the_limits_on_paths_only_a_new_one_is_refused() {
    let mut view = World::new(1).put("x").view();
    let entry = view.entry("t1", &x()).cloned().unwrap();
    let mut refusals = |folder: &str, count| {
        let paths = (0..count).map(|number| format!("{folder}/{number}").parse().unwrap());
        view.catalogs.get_mut("t1").unwrap().entries.extend(paths.map(|path| (path, entry.clone())));
        view.reindex();
        let write = |path: &str| Write::new(path.parse().unwrap(), Expected::Anything, None);
        let restored = Record::new("ns/a/old".parse().unwrap(), entry.version, entry.seen.clone(), None);
        [write("ns/a/new"), write("ns/b/new"), write("ns/a/0"), Write::restore(restored)].map(|write| {
            matches!(write_plan::route(&Resolver::new(&view), &write, 1), Err(StoreError::Full { .. }))
        })
    };
    assert_eq!(refusals("ns/a", MAX_NAMESPACE_PATHS - 1), [false; 4]);
    assert_eq!(refusals("ns/a", MAX_NAMESPACE_PATHS), [true, false, false, false]);
    assert_eq!(refusals("other", MAX_PATHS - MAX_NAMESPACE_PATHS - 1), [true, true, false, false]);
}

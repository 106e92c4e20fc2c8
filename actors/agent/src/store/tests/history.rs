//! What the history keeps, what it gives up first, and what crashes leave of it.

use std::time::Duration;

use hsm_proto::{Destroyed, Retention};

use super::{card::Fault, *};
use crate::store::Replaced;

impl TokenInMemory {
    /// The clocks of the path's versions that have their values, newest first.
    fn kept(&self, path: &str) -> Vec<u64> {
        let whole = |entry: &HistoryEntry| {
            let (clock, content) = (entry.version().clock, entry.content()?);
            assert_eq!(content.data["k"].expose(), value(clock, content.data["k"].len()), "{path} is mixed");
            Some(clock)
        };
        self.store.versions().of(path).filter_map(whole).collect()
    }

    fn kept_on_card(&self, path: &str) -> Vec<u64> {
        self.copy().kept(path)
    }

    /// Gives the clocks of the versions, newest first.
    fn put_many(&mut self, path: &str, count: usize, size: usize) -> Vec<u64> {
        let clocks = Vec::from_iter((0..count).map(|_| self.put(path, size).map(|()| self.clock).unwrap()));
        clocks.into_iter().rev().collect()
    }

    fn put_with(&mut self, path: &str, retention: Retention) {
        let record = self.record(path, Some(10));
        let write = Write { retention: Some(retention), ..self.request(&[record], Precondition::None) };
        self.store.write(&mut self.card, &write).unwrap();
    }

    /// For a card without encryption.
    fn has_bytes_of(&self, clock: u64) -> bool {
        let has = |bytes: &Vec<u8>| bytes.windows(16).any(|window| window == value(clock, 16));
        self.card.objects.iter().filter_map(|object| object.value.as_ref()).any(has)
    }
}

fn unencrypted(objects: Option<u64>) -> TokenInMemory {
    TokenInMemory::new(Settings { encryption: Encryption::None, ..settings(Profile::Pico, objects) })
}

#[test]
fn it_keeps_ten_versions_for_thirty_days_or_what_it_was_last_told() {
    let mut token = unencrypted(None);
    let clocks = token.put_many("a", 14, 40);
    assert_eq!([token.kept("a"), token.kept_on_card("a")], [&clocks[1..11]; 2]);

    token.put_with("b", Retention { versions: 3, ..Retention::default() });
    token.reopen();
    token.put("b", 10).unwrap();
    assert_eq!(token.kept_on_card("a"), clocks[1..4]);
    token.put_with("b", Retention { versions: 0, ..Retention::default() });
    assert_eq!(token.card.labels("hsmop:history"), [""; 0]);

    let (mut token, day) = (unencrypted(None), 86_400_000);
    token.clock = hsm_proto::now_millis() - 40 * day;
    let old = token.put_many("a", 2, 40);
    token.clock += 20 * day;
    token.put_many("a", 1, 40);
    // Its age counts from when it was replaced.
    assert_eq!(token.kept("a"), [old[0]]);
    token.put_with("b", Retention { max_age: Duration::from_secs(86_400), ..Retention::default() });
    assert!(token.kept("a").is_empty() && !token.has_bytes_of(old[0]));
}

#[test]
fn as_many_live_secrets_fit_as_without_it() {
    for (profile, size) in HARDWARE.into_iter().flat_map(|profile| [(profile, 700), (profile, 5000)]) {
        let fitting = |versions| {
            let mut token = TokenInMemory::new(settings(profile, Some(40)));
            token.put_with("first", Retention { versions, ..Retention::default() });
            (0..4).for_each(|number| drop(token.put_many(&format!("old{number}"), 8, 600)));
            (0..).take_while(|number| token.put(&format!("s{number}"), size).is_ok()).count()
        };
        assert_eq!(fitting(10), fitting(0), "{profile:?} {size}");
    }
}

#[test]
fn an_update_creates_one_more_object_at_most() {
    let creates = |versions| {
        let (mut token, mut random) = (unencrypted(None), fastrand::Rng::with_seed(1));
        token.put_with("first", Retention { versions, ..Retention::default() });
        token.fill(300, 300);
        let mut update = || {
            let before = token.card.creates;
            token.put(&format!("s{}", random.usize(..300)), random.usize(200..400)).unwrap();
            token.card.creates - before
        };
        Vec::from_iter((0..600).map(|_| update()))
    };
    assert!(creates(10).into_iter().zip(creates(0)).all(|(with, without)| with <= without + 1));
}

#[test]
fn the_oldest_goes_first_a_last_predecessor_last_and_a_namespace_displaces_its_own() {
    // Each version has a bundle to itself, and about ten fit.
    let (mut token, size) = (unencrypted(Some(22)), 1500);
    let quiet = token.put_many("ns/a/quiet", 3, size);
    let neighbour = token.put_many("ns/b/x", 3, size);
    let busy = token.put_many("ns/a/busy", 30, size);
    let kept = token.kept_on_card("ns/a/busy");
    assert!((2..10).contains(&kept.len()) && kept == busy[1..=kept.len()], "{kept:?}");
    assert_eq!(
        [token.kept_on_card("ns/a/quiet"), token.kept_on_card("ns/b/x")],
        [&quiet[1..2], &neighbour[1..]]
    );
}

#[test]
fn a_write_whose_predecessor_finds_no_room_goes_ahead_and_displaces_nothing() {
    let mut token = unencrypted(Some(30));
    let small = token.put_many("small", 2, 40);
    token.put("large", 18_000).unwrap();
    for (path, size, expected) in [("large", 18_000, 1), ("small", 40, 0), ("new", 40, 0)] {
        let record = token.record(path, Some(size));
        let write = token.request(&[record], Precondition::None);
        let replaced = Replaced::by(&write, token.store.catalog());
        token.store.write(&mut token.card, &write).unwrap();
        assert_eq!(replaced.unkept(token.store.versions()).count(), expected, "{path}");
    }
    assert_eq!(token.kept_on_card("small"), small);
}

#[test]
fn a_card_that_is_smaller_than_its_budget_gives_up_history_before_a_write() {
    let fitting = |versions| {
        let mut token = unencrypted(None);
        token.card.capacity = Some(crate::store::Space { objects: 30, bytes: 1 << 20 });
        token.put_with("first", Retention { versions, ..Retention::default() });
        (0..3).for_each(|number| drop(token.put_many(&format!("old{number}"), 9, 1500)));
        (0..).take_while(|number| token.put(&format!("s{number}"), 1500).is_ok()).count()
    };
    assert!(fitting(10) >= fitting(0), "{} {}", fitting(10), fitting(0));
}

#[test]
fn a_write_that_such_a_card_cannot_hold_at_all_costs_no_history() {
    let mut token = unencrypted(None);
    token.card.capacity = Some(crate::store::Space { objects: 30, bytes: 1 << 20 });
    let clocks = token.put_many("a", 9, 1500);
    assert!(token.put("large", 60_000).is_err());
    assert_eq!([token.kept("a"), token.kept_on_card("a")], [&clocks[1..]; 2]);
}

#[test]
fn a_purge_takes_the_history_of_deleted_secrets_off_the_card() {
    let mut token = unencrypted(None);
    let [gone, live] = ["gone", "live"].map(|path| token.put_many(path, 2, 40));
    token.put("gone", None).unwrap();
    assert_eq!(token.kept("gone"), gone);
    let (token_id, horizon) = (token.store.token_id().unwrap(), token.store.lineage().unwrap().seen.clone());
    for nth in 1..=5 {
        let mut token = token.copy();
        token.card.faults = vec![(token.card.writes() + nth, Fault::DieAfter)];
        token.store.purge(&mut token.card, token_id, &horizon).ok();
        token.reopen();
        token.store.recover(&mut token.card).unwrap();
        assert!(
            token.get("gone").unwrap().is_some() || !gone.iter().any(|clock| token.has_bytes_of(*clock)),
            "{nth}"
        );
        assert_eq!(
            (token.kept_on_card("live"), token.get("gone").unwrap().is_some()),
            (live[1..].into(), nth == 1)
        );
    }
}

/// Runs `records` on copies of `start`, with each fault at each of the write's steps. Gives each card as it is found again.
fn crashes(start: &TokenInMemory, records: &[Record]) -> Vec<TokenInMemory> {
    let mut whole = start.copy();
    whole.write(records).unwrap();
    let steps = start.card.writes() + 1..=whole.card.writes();
    let faults = steps.flat_map(|at| {
        [Fault::DieBefore, Fault::DieMidway, Fault::DieAfter, Fault::Drop].map(|fault| (at, fault))
    });
    let crash = |fault| {
        let mut token = start.copy();
        token.card.faults = vec![fault];
        let is_acknowledged = token.write(records).is_ok();
        token.reopen();
        assert!(!is_acknowledged || token.get(records[0].path().as_str()) == Ok(Some(records[0].clone())));
        token
    };
    faults.map(crash).chain([whole]).collect()
}

#[test]
fn after_any_crash_a_replaced_version_is_current_or_kept() {
    for (objects, size, new_size) in [(None, 40, Some(40)), (None, 4000, None), (Some(20), 1500, Some(1500))]
    {
        let mut start = unencrypted(objects);
        let (other, clocks) = (start.put_many("other", 2, 40), start.put_many("a", 12, size));
        let record = start.record("a", new_size);
        for token in crashes(&start, std::slice::from_ref(&record)) {
            let (current, kept) = (token.get("a").unwrap().unwrap().version().clock, token.kept("a"));
            assert!(current == clocks[0] || kept.first() == Some(&clocks[0]), "{size}: {kept:?}");
            assert!(!token.store.is_damaged() && kept.iter().all(|clock| clocks.contains(clock)));
            // A card that is full gives up a bundle before it writes the next.
            assert!(
                objects.is_some() || (kept.len() >= 9 && token.kept("other") == other[1..]),
                "{size}: {kept:?}"
            );
        }
    }
}

#[test]
fn after_any_crash_a_destroy_has_either_not_happened_or_is_finished_by_the_recovery() {
    for is_single in [false, true] {
        let mut start = unencrypted(None);
        let (other, clocks) = (start.put_many("other", 3, 40), start.put_many("a", 6, 600));
        let (destroyed, gone) = match is_single {
            true => (
                Destroyed { before: 0, versions: vec![Version { clock: clocks[3], write_id: 1 }] },
                &clocks[3..4],
            ),
            false => (Destroyed { before: clocks[0] + 1, versions: Vec::new() }, &clocks[..]),
        };
        let record = start.record("a", Some(10)).destroying(&destroyed);
        for mut token in crashes(&start, std::slice::from_ref(&record)) {
            let has_landed = token.get("a") == Ok(Some(record.clone()));
            assert!(!has_landed || token.kept("a").iter().all(|clock| !gone.contains(clock)));
            token.store.recover(&mut token.card).unwrap();
            assert!(!has_landed || !gone.iter().any(|clock| token.has_bytes_of(*clock)));
            let spared = clocks.iter().skip(1).filter(|clock| !gone.contains(clock));
            assert!(spared.into_iter().all(|clock| token.kept_on_card("a").contains(clock)));
            assert_eq!(token.kept_on_card("other"), other[1..]);
            let writes = token.card.writes();
            token.store.recover(&mut token.card).unwrap();
            assert_eq!(token.card.writes(), writes);
        }
    }
}

#[test]
fn a_damaged_bundle_costs_only_its_own_versions() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    let clocks = token.put_many("a", 4, 1500);
    let label = token.card.labels("hsmop:history").remove(0);
    token.card.value_mut(&label).as_mut().unwrap()[40] ^= 1;
    token.reopen();
    assert!(!token.store.is_damaged() && token.kept("a") == clocks[1..3], "{:?}", token.kept("a"));
    token.put("b", 1).unwrap();
    assert!(!token.card.labels("hsmop:history").contains(&label));
}

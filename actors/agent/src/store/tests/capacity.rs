use std::sync::Arc;

use super::*;
use crate::{
    format::page::{Held, Item},
    store::Space,
};

/// Two keys and 40 bytes of values, under a path and clocks as long as a pool of three would give it.
fn typical(token: &mut TokenInMemory, number: usize) -> Record {
    token.clock += 1;
    let data = ["username", "password"].map(|key| (key.parse().unwrap(), Value::new(value(token.clock, 20))));
    let seen = VersionVector::from([1, 2, 3].map(|origin| (Origin(origin), token.clock)).to_vec());
    let path = format!("ns/production/service-{number:04}").parse().unwrap();
    Record::new(path, Version { clock: token.clock, write_id: u64::MAX }, seen, Some(Content::new(data)))
}

#[test]
fn a_pico_holds_a_thousand_secrets_through_ten_thousand_updates_of_one_page_each() {
    let (mut token, mut random) =
        (TokenInMemory::new(settings(Profile::Pico, None)), fastrand::Rng::with_seed(1));
    let mut update = |token: &mut TokenInMemory, number: Option<usize>| {
        let record = typical(token, number.unwrap_or_else(|| random.usize(..1000)));
        token.write(&[record]).unwrap();
    };
    (0..1000).for_each(|number| update(&mut token, Some(number)));
    let (objects, writes) = (token.card.objects.len(), token.card.writes());
    (0..10_000).for_each(|_| update(&mut token, None));
    // A page and a bundle of history are each created and destroyed.
    assert_eq!((token.card.objects.len(), token.card.writes() - writes), (objects, 40_000));
    let before = token.store.catalog().clone();
    token.reopen();
    assert!(before.len() == 1000 && token.store.catalog().iter().eq(before.iter()));
    update(&mut token, Some(1000));
}

/// The figures of docs/tokens.md.
#[test]
fn each_profile_holds_what_the_manual_says() {
    for (profile, promised) in
        [(Profile::Pico, 1200), (Profile::OpenSc, 300), (Profile::YubiHsm, 550), (Profile::Generic, 2600)]
    {
        let mut token = TokenInMemory::new(settings(profile, None));
        let records: Vec<_> = (0..promised * 11 / 10).map(|number| typical(&mut token, number)).collect();
        let fits = |count: usize| {
            token.store.rehearse(&token.request(&records[..count], Precondition::None).changes).is_ok()
        };
        assert_eq!((fits(promised), fits(records.len())), (true, false), "{profile:?}");
    }
}

/// The same table's figures for a key with its certificates.
#[test]
fn each_profile_holds_as_many_tls_pairs_as_the_manual_says() {
    let held = |profile, size| fill_up(&mut TokenInMemory::new(settings(profile, None)), &[size]).len();
    assert_eq!(
        HARDWARE.map(|profile| [1200, 5000].map(|size| held(profile, size))),
        [[113, 33], [36, 8], [67, 16], [243, 72]]
    );
}

#[test]
fn a_token_that_is_smaller_than_its_budget_can_always_delete() {
    for (seed, sizes) in (0..).zip([&[40][..], &[900, 40], &[5000, 300, 1]].repeat(4)) {
        let (mut token, mut random) =
            (TokenInMemory::new(settings(Profile::YubiHsm, None)), fastrand::Rng::with_seed(seed));
        token.card.capacity = Some(Space { objects: random.u64(18..40), bytes: random.u64(20_000..50_000) });
        let mut held = Vec::new();
        for size in sizes {
            while token.put(&format!("s{}", held.len()), *size).is_ok() {
                held.push(format!("s{}", held.len()));
            }
        }
        // Another program takes the rest.
        let bytes =
            token.card.objects.iter().map(|object| Space::of_object(object.value.as_ref().unwrap().len()));
        token.card.capacity = Some(bytes.sum::<Space>() + Space::of_opaque_objects(2));
        random.shuffle(&mut held);
        held.iter().for_each(|path| assert_eq!(token.put(path, None), Ok(()), "{seed} {path}"));
    }
}

#[test]
fn a_divided_batch_rewrites_each_page_once_and_keeps_a_conflicts_loser_first() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, Some(30)));
    token.fill(130, 200);
    let mut records = Vec::from_iter((0..130).map(|number| token.record(&format!("s{number}"), Some(200))));
    records.push(token.record("_conflicts/a/s0/1", Some(200)));
    let (mut whole, pages) = (token.copy(), token.store.layout.pages.len());
    whole.write(&records).unwrap();
    assert!((pages..=pages + 4).contains(&(whole.card.creates - token.card.creates)));
    for nth in 1..whole.card.writes() - token.card.writes() {
        let mut cut = token.copy();
        cut.card.faults = vec![(cut.card.writes() + nth, card::Fault::DieAfter)];
        assert!(cut.write(&records).is_err());
        cut.reopen();
        let has = |record: &Record| cut.store.get(record.path()).unwrap().as_ref() == Some(record);
        assert!(has(&records[130]) || !records.iter().any(has), "at write {nth}");
    }
}

#[test]
fn a_refusal_never_needs_less_than_it_says_there_is() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, Some(20)));
    token.fill(60, 200);
    let message = token.put("large", 7000).unwrap_err().to_string();
    assert!(message.contains("more must stay free so that its largest secret can be replaced"), "{message}");
}

/// Adds secrets of each size in turn until not even the last fits.
fn fill_up(token: &mut TokenInMemory, sizes: &[usize]) -> Vec<(String, usize)> {
    let mut held = Vec::new();
    for &size in sizes {
        loop {
            let (path, writes) = (format!("s{}", held.len()), token.card.writes());
            match token.put(&path, size) {
                Ok(()) => held.push((path, size)),
                Err(error) => {
                    assert!(matches!(error, StoreError::Full(_)) && token.card.writes() == writes, "{error}");
                    break;
                }
            }
        }
    }
    held
}

#[test]
fn a_full_token_can_update_without_growing_and_delete_and_then_has_room_again() {
    for profile in HARDWARE {
        for sizes in [&[300, 1][..], &[9000, 2500, 850, 200, 1]] {
            let objects = Some(40).filter(|_| profile != Profile::OpenSc);
            let (mut token, mut random) =
                (TokenInMemory::new(settings(profile, objects)), fastrand::Rng::with_seed(2));
            let mut held = fill_up(&mut token, sizes);
            assert!(token.store.usage().free_bytes() < 600, "{profile:?} {:?}", token.store.usage());
            for _ in 0..3 {
                random.shuffle(&mut held);
                held.iter().for_each(|(path, size)| token.put(path, *size).unwrap());
                token.reopen();
            }
            held.iter().for_each(|(path, _)| token.put(path, None).unwrap());
            let horizon = token.store.lineage().unwrap().seen.clone();
            token.store.purge(&mut token.card, token.store.token_id().unwrap(), &horizon).unwrap();
            assert_eq!(token.card.labels("hsmop:page").len(), 1, "{profile:?}");
        }
    }
}

#[test]
fn a_full_token_takes_updates_and_tombstones_from_a_new_mirror() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, Some(20)));
    let held = fill_up(&mut token, &[100, 1]);
    for (number, (path, size)) in held.iter().enumerate().take(30) {
        let record = token.record(path, Some(*size).filter(|_| number % 2 == 0));
        let longer = Record::written(
            record.path().clone(),
            record.version(),
            Origin(2),
            record.seen().clone(),
            record.content().cloned(),
        );
        token.write(&[longer]).unwrap();
    }
}

#[test]
fn gaps_spread_over_many_pages_are_gathered_for_a_large_secret() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, Some(40)));
    let held = fill_up(&mut token, &[200]);
    held.iter().step_by(4).for_each(|(path, _)| token.put(path, None).unwrap());
    let before = token.store.catalog().clone();
    token.put("large", 4000).unwrap();
    token.reopen();
    assert!(before.iter().all(|(path, entry)| token.store.catalog().get(path.as_str()) == Some(entry)));
}

#[test]
fn a_batch_too_large_for_one_commit_goes_in_several_or_not_at_all() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, Some(30)));
    token.fill(120, 200);
    token.fill(120, 200);
    let (records, writes) = (
        Vec::from_iter((0..400).map(|number| token.record(&format!("s{number}"), Some(200)))),
        token.card.writes(),
    );
    let message = token.write(&records).unwrap_err().to_string();
    assert!(message.contains(&format!("room for {}", token.store.usage().free_bytes())), "{message}");
    assert_eq!(token.card.writes(), writes);
}

#[test]
fn a_large_record_is_in_memory_once_also_while_the_token_is_read_again() {
    let mut token = TokenInMemory::new(settings(Profile::SoftHsm, None));
    token.fill(3, 50_000);
    let before = token.store.layout.clone();
    for has_reloaded in [false, true] {
        assert!(token.store.catalog().iter().all(|(_, entry)| matches!(entry.held, Held::Pieces(_))));
        let items = token.store.layout.pages.values().flat_map(|page| &page.items);
        for pair in items.zip(before.pages.values().flat_map(|page| &page.items)) {
            let (Item::Piece(now), Item::Piece(then)) = pair else { panic!("a record was not cut") };
            // The catalog, the page, and after the reload also the earlier page.
            assert!(Arc::ptr_eq(now, then) && Arc::strong_count(now) == 2 + usize::from(has_reloaded));
        }
        token.store.reload(&mut token.card).unwrap();
    }
}

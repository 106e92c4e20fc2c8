use super::*;

/// Two keys and 40 bytes of values, under a path and clocks as long as a pool of three would give it.
fn typical(bench: &mut Bench, number: usize) -> Record {
    bench.clock += 1;
    let data = ["username", "password"].map(|key| (key.parse().unwrap(), Value::new(value(bench.clock, 20))));
    let seen = VersionVector::from([1, 2, 3].map(|origin| (Origin(origin), bench.clock)).to_vec());
    let path = format!("ns/production/service-{number:04}").parse().unwrap();
    Record::new(path, Version { clock: bench.clock, write_id: u64::MAX }, seen, Some(Content::new(data)))
}

#[test]
fn a_pico_holds_a_thousand_secrets_through_ten_thousand_updates_of_one_page_each() {
    let (mut bench, mut random) = (Bench::new(settings(Profile::Pico, None)), fastrand::Rng::with_seed(1));
    let mut update = |bench: &mut Bench, number: Option<usize>| {
        let record = typical(bench, number.unwrap_or_else(|| random.usize(..1000)));
        bench.write(&[record]).unwrap();
    };
    (0..1000).for_each(|number| update(&mut bench, Some(number)));
    let (objects, writes) = (bench.card.objects.len(), bench.card.writes());
    (0..10_000).for_each(|_| update(&mut bench, None));
    assert_eq!((bench.card.objects.len(), bench.card.writes() - writes), (objects, 20_000));
    let before = bench.store.catalog().clone();
    bench.reopen();
    assert!(before.len() == 1000 && *bench.store.catalog() == before);
    update(&mut bench, Some(1000));
}

/// The figures of docs/tokens.md.
#[test]
fn each_profile_holds_what_the_manual_says() {
    for (profile, promised) in
        [(Profile::Pico, 1200), (Profile::OpenSc, 300), (Profile::YubiHsm, 550), (Profile::Generic, 2600)]
    {
        let mut bench = Bench::new(settings(profile, None));
        let records: Vec<_> = (0..promised * 11 / 10).map(|number| typical(&mut bench, number)).collect();
        let fits = |count: usize| {
            bench.store.rehearse(&bench.request(&records[..count], Precondition::None).changes).is_ok()
        };
        assert_eq!((fits(promised), fits(records.len())), (true, false), "{profile:?}");
    }
}

/// Adds secrets of each size in turn until not even the last fits.
fn fill_up(bench: &mut Bench, sizes: &[usize]) -> Vec<(String, usize)> {
    let mut held = Vec::new();
    for &size in sizes {
        loop {
            let (path, writes) = (format!("s{}", held.len()), bench.card.writes());
            match bench.put(&path, size) {
                Ok(()) => held.push((path, size)),
                Err(error) => {
                    assert!(matches!(error, StoreError::Full(_)) && bench.card.writes() == writes, "{error}");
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
            let (mut bench, mut random) =
                (Bench::new(settings(profile, objects)), fastrand::Rng::with_seed(2));
            let mut held = fill_up(&mut bench, sizes);
            assert!(bench.store.usage().free_bytes() < 600, "{profile:?} {:?}", bench.store.usage());
            for _ in 0..3 {
                random.shuffle(&mut held);
                held.iter().for_each(|(path, size)| bench.put(path, *size).unwrap());
                bench.reopen();
            }
            held.iter().for_each(|(path, _)| bench.put(path, None).unwrap());
            let horizon = bench.store.lineage().unwrap().seen.clone();
            bench.store.purge(&mut bench.card, bench.store.token_id().unwrap(), &horizon).unwrap();
            assert_eq!(bench.card.labels("hsmop:page").len(), 1, "{profile:?}");
        }
    }
}

#[test]
fn a_full_token_takes_updates_and_tombstones_from_a_new_mirror() {
    let mut bench = Bench::new(settings(Profile::Pico, Some(20)));
    let held = fill_up(&mut bench, &[100, 1]);
    for (number, (path, size)) in held.iter().enumerate().take(30) {
        let record = bench.record(path, Some(*size).filter(|_| number % 2 == 0));
        let longer = Record::written(
            record.path().clone(),
            record.version(),
            Origin(2),
            record.seen().clone(),
            record.content().cloned(),
        );
        bench.write(&[longer]).unwrap();
    }
}

#[test]
fn gaps_spread_over_many_pages_are_gathered_for_a_large_secret() {
    let mut bench = Bench::new(settings(Profile::Pico, Some(40)));
    let held = fill_up(&mut bench, &[200]);
    held.iter().step_by(4).for_each(|(path, _)| bench.put(path, None).unwrap());
    let before = bench.store.catalog().clone();
    bench.put("large", 4000).unwrap();
    bench.reopen();
    assert!(before.iter().all(|(path, entry)| bench.store.catalog()[path] == *entry));
}

#[test]
fn a_batch_too_large_for_one_commit_goes_in_several_or_not_at_all() {
    let mut bench = Bench::new(settings(Profile::Pico, Some(30)));
    bench.fill(120, 200);
    bench.fill(120, 200);
    let (records, writes) = (
        Vec::from_iter((0..400).map(|number| bench.record(&format!("s{number}"), Some(200)))),
        bench.card.writes(),
    );
    let message = bench.write(&records).unwrap_err().to_string();
    assert!(message.contains(&format!("room for {}", bench.store.usage().free_bytes())), "{message}");
    assert_eq!(bench.card.writes(), writes);
}

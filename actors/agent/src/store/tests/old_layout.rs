use super::{card::Fault, *};
use crate::store::{Migration, MigrationRequest};

const MIGRATE: MigrationRequest = MigrationRequest { dry_run: false, adopt: false, store_id: STORE };

/// `secrets` of three keys each, with their metadata.
fn go_token(secrets: usize, size: usize, settings: Settings) -> Bench {
    let mut card = Card::new(&settings);
    for number in 0..secrets {
        ["a", "b", "c"]
            .into_iter()
            .for_each(|key| card.plant(&format!("go{number}/{key}"), &value(number as u64, size), true));
        card.plant(&format!("go{number}/_metadata"), br#"{"labels":{"sync.version":"7"}}"#, true);
    }
    Bench::on(card, settings)
}

fn records(bench: &Bench) -> Vec<Record> {
    bench.store.catalog().values().map(|entry| entry.record.clone()).collect()
}

fn migrate(bench: &mut Bench, request: MigrationRequest) -> Result<Migration, StoreError> {
    bench.store.migrate(&mut bench.card, request)
}

#[test]
fn a_migration_cut_twice_at_any_write_changes_no_secret() {
    let mut start = go_token(1, 900, settings(Profile::Pico, None));
    start.card.plant("go0/x/bare", b"1", true);
    start.card.plant("go0/x/bare/_metadata", b"{}", true);
    start.reopen();
    let cuts = || (1..14).flat_map(|at| [Fault::DieMidway, Fault::DieAfter].map(|fault| (at, fault)));
    for cuts in cuts().flat_map(|first| cuts().take(12).map(move |second| [first, second])) {
        let mut bench = start.copy();
        for (at, fault) in cuts {
            bench.card.faults = vec![(bench.card.writes() + at, fault)];
            let _ = migrate(&mut bench, MIGRATE);
            bench.reopen();
            assert_eq!(
                (records(&bench), bench.store.usage().doubtful_paths),
                (records(&start), vec![]),
                "{cuts:?}"
            );
        }
        migrate(&mut bench, MIGRATE).unwrap();
        bench.reopen();
        assert_eq!((records(&bench), bench.store.report().old_layout), (records(&start), 0));
        let is_left = |object: &&card::Object| {
            object.by_go_operator && object.value.is_some() && !object.label.ends_with("_metadata")
        };
        assert_eq!(bench.card.objects.iter().filter(is_left).count(), 0, "{cuts:?}");
    }
}

#[test]
fn a_set_up_token_with_one_free_object_migrates_whole() {
    let mut bench = go_token(30, 40, settings(Profile::Pico, Some(126)));
    let mut roomy = Bench::on(Card::new(&settings(Profile::Generic, None)), settings(Profile::Generic, None));
    roomy.store.set_up(&mut roomy.card, STORE).unwrap();
    bench.card.objects.extend(roomy.card.objects);
    bench.card.keys = roomy.card.keys;
    bench.reopen();
    assert_eq!(bench.store.usage().used_objects, 125);
    let before = records(&bench);
    let rehearsed = migrate(&mut bench, MigrationRequest { dry_run: true, ..MIGRATE }).unwrap();
    assert_eq!((rehearsed.migrated.len(), bench.card.writes()), (30, 0));
    assert_eq!(migrate(&mut bench, MIGRATE), Ok(rehearsed));
    bench.reopen();
    assert_eq!((records(&bench), bench.card.labels("go")), (before, vec![]));
}

#[test]
fn a_token_too_full_to_set_up_says_what_to_free_and_that_is_enough() {
    let mut bench = go_token(31, 600, settings(Profile::Pico, None));
    let message = migrate(&mut bench, MIGRATE).unwrap_err().to_string();
    assert!(
        message.contains("free 6 more objects") && bench.card.writes() == 0 && bench.card.keys.is_empty(),
        "{message}"
    );
    bench.card.objects.drain(..6);
    bench.reopen();
    let before = records(&bench);
    assert_eq!(migrate(&mut bench, MIGRATE).unwrap().skipped, Default::default());
    assert_eq!((records(&bench), bench.card.labels("go")), (before, vec![]));
}

#[test]
fn a_write_removes_only_its_own_paths_objects_and_only_the_go_operators() {
    let mut bench = go_token(11, 5, settings(Profile::Pico, None));
    bench.card.plant("go1/foreign", b"1", false);
    bench.card.plant("go1/nested/k", b"1", true);
    bench.reopen();
    bench.put("go1", None).unwrap();
    assert_eq!(bench.card.labels("go1/"), ["go1/foreign", "go1/nested/k"]);
    assert_eq!(bench.card.labels("go10/").len(), 4);

    // The tombstone must go on hiding the foreign object.
    let horizon = bench.store.lineage().unwrap().seen.clone();
    bench.store.purge(&mut bench.card, bench.store.token_id().unwrap(), &horizon).unwrap();
    bench.reopen();
    assert!(bench.get("go1").unwrap().unwrap().is_tombstone());
    assert!(migrate(&mut bench, MIGRATE).unwrap().skipped["go1"].contains("--adopt"));
    migrate(&mut bench, MigrationRequest { adopt: true, ..MIGRATE }).unwrap();
    assert_eq!(bench.card.labels("go"), [""; 0]);
}

#[test]
fn what_the_go_operator_wrote_during_a_roll_back_is_reported_and_kept() {
    let mut bench = Bench::new(settings(Profile::Pico, None));
    bench.put("db", 5).unwrap();
    bench.card.plant("db/k", b"only copy", true);
    bench.card.plant("db/_metadata", br#"{"labels":{"sync.timestamp":"2099-01-01T00:00:00Z"}}"#, true);
    bench.reopen();
    assert!(bench.problems().contains("db: the Go operator wrote"));
    assert!(migrate(&mut bench, MIGRATE).unwrap().skipped.contains_key("db"));
    bench.put("db", 6).unwrap();
    assert_eq!(bench.card.labels("db").len(), 2);
}

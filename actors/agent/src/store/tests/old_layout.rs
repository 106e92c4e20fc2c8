use super::{card::Fault, *};
use crate::store::{Migration, MigrationRequest};

const MIGRATE: MigrationRequest = MigrationRequest { dry_run: false, adopt: false, store_id: STORE };

/// `secrets` of three keys each, with their metadata.
fn go_token(secrets: usize, size: usize, settings: Settings) -> TokenInMemory {
    let mut card = Card::new(&settings);
    for number in 0..secrets {
        ["a", "b", "c"]
            .into_iter()
            .for_each(|key| card.plant(&format!("go{number}/{key}"), &value(number as u64, size), true));
        card.plant(&format!("go{number}/_metadata"), br#"{"labels":{"sync.version":"7"}}"#, true);
    }
    TokenInMemory::on(card, settings)
}

fn records(token: &TokenInMemory) -> Vec<Record> {
    token.store.records().unwrap()
}

fn migrate(token: &mut TokenInMemory, request: MigrationRequest) -> Result<Migration, StoreError> {
    token.store.migrate(&mut token.card, request)
}

#[test]
fn a_migration_cut_twice_at_any_write_changes_no_secret() {
    let mut start = go_token(1, 900, settings(Profile::Pico, None));
    start.card.plant("go0/x/bare", b"1", true);
    start.card.plant("go0/x/bare/_metadata", b"{}", true);
    start.reopen();
    let cuts = || (1..14).flat_map(|at| [Fault::DieMidway, Fault::DieAfter].map(|fault| (at, fault)));
    for cuts in cuts().flat_map(|first| cuts().take(12).map(move |second| [first, second])) {
        let mut token = start.copy();
        for (at, fault) in cuts {
            token.card.faults = vec![(token.card.writes() + at, fault)];
            let _ = migrate(&mut token, MIGRATE);
            token.reopen();
            assert_eq!(
                (records(&token), token.store.usage().doubtful_paths),
                (records(&start), vec![]),
                "{cuts:?}"
            );
        }
        migrate(&mut token, MIGRATE).unwrap();
        token.reopen();
        assert_eq!((records(&token), token.store.report().old_layout), (records(&start), 0));
        let is_left = |object: &&card::Object| {
            object.by_go_operator && object.value.is_some() && !object.label.ends_with("_metadata")
        };
        assert_eq!(token.card.objects.iter().filter(is_left).count(), 0, "{cuts:?}");
    }
}

#[test]
fn a_set_up_token_with_one_free_object_migrates_whole() {
    let mut token = go_token(30, 40, settings(Profile::Generic, Some(126)));
    let mut roomy =
        TokenInMemory::on(Card::new(&settings(Profile::Generic, None)), settings(Profile::Generic, None));
    roomy.store.set_up(&mut roomy.card, STORE).unwrap();
    token.card.objects.extend(roomy.card.objects);
    token.card.keys = roomy.card.keys;
    token.reopen();
    assert_eq!(token.store.usage().used_objects, 125);
    let before = records(&token);
    let rehearsed = migrate(&mut token, MigrationRequest { dry_run: true, ..MIGRATE }).unwrap();
    assert_eq!((rehearsed.migrated.len(), token.card.writes()), (30, 0));
    assert_eq!(migrate(&mut token, MIGRATE), Ok(rehearsed));
    token.reopen();
    assert_eq!((records(&token), token.card.labels("go")), (before, vec![]));
}

#[test]
fn a_token_too_full_to_set_up_says_what_to_free_and_that_is_enough() {
    let mut token = go_token(31, 600, settings(Profile::Pico, None));
    let message = migrate(&mut token, MIGRATE).unwrap_err().to_string();
    assert!(
        message.contains("free 6 more objects") && token.card.writes() == 0 && token.card.keys.is_empty(),
        "{message}"
    );
    token.card.objects.drain(..6);
    token.reopen();
    let before = records(&token);
    assert_eq!(migrate(&mut token, MIGRATE).unwrap().skipped, Default::default());
    assert_eq!((records(&token), token.card.labels("go")), (before, vec![]));
}

#[test]
fn a_write_removes_only_its_own_paths_objects_and_only_the_go_operators() {
    let mut token = go_token(11, 5, settings(Profile::Pico, None));
    token.card.plant("go1/foreign", b"1", false);
    token.card.plant("go1/nested/k", b"1", true);
    token.reopen();
    token.put("go1", None).unwrap();
    assert_eq!(token.card.labels("go1/"), ["go1/foreign", "go1/nested/k"]);
    assert_eq!(token.card.labels("go10/").len(), 4);

    // The tombstone must go on hiding the foreign object.
    let horizon = token.store.lineage().unwrap().seen.clone();
    token.store.purge(&mut token.card, token.store.token_id().unwrap(), &horizon).unwrap();
    token.reopen();
    assert!(token.get("go1").unwrap().unwrap().is_tombstone());
    assert!(migrate(&mut token, MIGRATE).unwrap().skipped["go1"].contains("--adopt"));
    migrate(&mut token, MigrationRequest { adopt: true, ..MIGRATE }).unwrap();
    assert_eq!(token.card.labels("go"), [""; 0]);
}

#[test]
fn what_the_go_operator_wrote_during_a_roll_back_is_reported_and_kept() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    token.put("db", 5).unwrap();
    token.card.plant("db/k", b"only copy", true);
    token.card.plant("db/_metadata", br#"{"labels":{"sync.timestamp":"2099-01-01T00:00:00Z"}}"#, true);
    token.reopen();
    assert!(token.problems().contains("db: the Go operator wrote"));
    assert!(migrate(&mut token, MIGRATE).unwrap().skipped.contains_key("db"));
    token.put("db", 6).unwrap();
    assert_eq!(token.card.labels("db").len(), 2);
}

//! Random histories, with faults, against a plain map.

use std::collections::BTreeMap;

use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

use super::{card::Fault, *};

type Model = BTreeMap<String, Record>;

#[derive(Debug, Clone)]
enum Action {
    /// Sizes by path; none deletes.
    Write(BTreeMap<u8, Option<usize>>),
    Purge,
    Recover,
}

fn action() -> impl Strategy<Value = Action> {
    let size = prop_oneof![6 => 0..200usize, 2 => 1400..1900usize, 1 => 2000..7000usize];
    let write =
        proptest::collection::btree_map(0..14u8, option::weighted(0.8, size), 1..5).prop_map(Action::Write);
    prop_oneof![12 => write, 1 => Just(Action::Purge), 1 => Just(Action::Recover)]
}

/// Each at one of the action's first writes.
fn faults() -> impl Strategy<Value = Vec<(usize, Fault)>> {
    let fault = prop::sample::select(
        &[Fault::DieBefore, Fault::DieMidway, Fault::DieAfter, Fault::Drop, Fault::Drop][..],
    );
    prop_oneof![Just(Vec::new()), vec((1..7usize, fault), 1..3)]
}

fn held(token: &TokenInMemory) -> Model {
    token.store.records().unwrap().into_iter().map(|record| (record.path().to_string(), record)).collect()
}

fn run(objects: u64, history: Vec<(Action, Vec<(usize, Fault)>)>) {
    let settings = settings(Profile::Pico, Some(objects));
    let (mut token, mut model) = (TokenInMemory::on(Card::new(&settings), settings), Model::new());
    let mut committed = Vec::<Record>::new();
    for (action, faults) in history {
        let (mut wanted, before) = (model.clone(), token.card.creates);
        let was_set_up = token.store.token_id().is_some() && token.card.labels("hsmop:header").len() == 2;
        token.card.faults = faults.iter().map(|(at, fault)| (token.card.writes() + at, *fault)).collect();
        let outcome = match (action, token.store.token_id()) {
            (Action::Write(sizes), _) => {
                let records: Vec<_> =
                    sizes.into_iter().map(|(path, size)| token.record(&format!("p{path}"), size)).collect();
                wanted.extend(records.iter().map(|record| (record.path().to_string(), record.clone())));
                token.write(&records)
            }
            (Action::Purge, Some(token_id)) => {
                wanted.retain(|_, record| !record.is_tombstone());
                token.store.purge(&mut token.card, token_id, &vec![(Origin(1), token.clock)].into())
            }
            _ => token.store.recover(&mut token.card),
        };
        let in_memory = held(&token);
        let needs_reset = outcome.as_ref().is_err_and(StoreError::needs_reset);
        token.card.revive();
        let fresh = token.copy();
        let stored = held(&fresh);
        assert!(
            !fresh.store.is_damaged() && fresh.store.usage().doubtful_paths.is_empty(),
            "{}",
            fresh.problems()
        );
        match outcome {
            Ok(()) => assert_eq!(stored, wanted),
            Err(StoreError::Full(_)) => assert!(
                stored == model && (!was_set_up || !faults.is_empty() || token.card.creates - before <= 1)
            ),
            Err(_) => {
                assert!(!faults.is_empty());
                let mut paths = model.keys().chain(wanted.keys()).chain(stored.keys());
                assert!(paths.all(|path| [model.get(path), wanted.get(path)].contains(&stored.get(path))));
                // With room for one commit, a batch is atomic too.
                assert!(objects < 120 || stored == model || stored == wanted);
            }
        }
        if needs_reset {
            token.reopen();
        } else {
            assert_eq!(in_memory, stored);
        }
        committed.extend(stored.values().cloned());
        for path in fresh.store.versions().paths() {
            let with_values = fresh.store.versions().of(path.as_str()).filter(|entry| entry.has_content());
            for entry in with_values.filter(|_| stored.contains_key(path.as_str())) {
                let is_it = |record: &Record| (record.path(), record.version()) == (path, entry.version());
                assert_eq!(
                    committed.iter().find(|record| is_it(record)).and_then(Record::content),
                    entry.content().as_ref()
                );
            }
        }
        model = stored;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_store_is_a_map_whose_interrupted_writes_are_old_or_new(
        objects in prop_oneof![Just(120u64), 12..24u64],
        history in vec((action(), faults()), 1..40),
    ) {
        run(objects, history);
    }
}

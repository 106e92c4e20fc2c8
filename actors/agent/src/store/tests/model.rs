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

fn held(bench: &Bench) -> Model {
    bench.store.catalog().iter().map(|(path, entry)| (path.to_string(), entry.record.clone())).collect()
}

fn run(objects: u64, history: Vec<(Action, Vec<(usize, Fault)>)>) {
    let settings = settings(Profile::Pico, Some(objects));
    let (mut bench, mut model) = (Bench::on(Card::new(&settings), settings), Model::new());
    for (action, faults) in history {
        let (mut wanted, before) = (model.clone(), bench.card.creates);
        let was_set_up = bench.store.token_id().is_some() && bench.card.labels("hsmop:header").len() == 2;
        bench.card.faults = faults.iter().map(|(at, fault)| (bench.card.writes() + at, *fault)).collect();
        let outcome = match (action, bench.store.token_id()) {
            (Action::Write(sizes), _) => {
                let records: Vec<_> =
                    sizes.into_iter().map(|(path, size)| bench.record(&format!("p{path}"), size)).collect();
                wanted.extend(records.iter().map(|record| (record.path().to_string(), record.clone())));
                bench.write(&records)
            }
            (Action::Purge, Some(token_id)) => {
                wanted.retain(|_, record| !record.is_tombstone());
                bench.store.purge(&mut bench.card, token_id, &vec![(Origin(1), bench.clock)].into())
            }
            _ => bench.store.recover(&mut bench.card),
        };
        let in_memory = held(&bench);
        let needs_reset = outcome.as_ref().is_err_and(StoreError::needs_reset);
        bench.card.revive();
        let fresh = bench.copy();
        let stored = held(&fresh);
        assert!(
            !fresh.store.is_damaged() && fresh.store.usage().doubtful_paths.is_empty(),
            "{}",
            fresh.problems()
        );
        match outcome {
            Ok(()) => assert_eq!(stored, wanted),
            Err(StoreError::Full(_)) => assert!(
                stored == model && (!was_set_up || !faults.is_empty() || bench.card.creates - before <= 1)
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
            bench.reopen();
        } else {
            assert_eq!(in_memory, stored);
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

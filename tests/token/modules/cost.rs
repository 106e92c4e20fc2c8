//! What each operation costs a card under the real OpenSC. These counts are exact, so they are tests and no benchmark.

use hsm_devices::Counts;
use hsm_harness::eventually;
use hsm_proto::{Content, Origin, Record, Value, Version, VersionVector};

use super::{Module, Rig};
use crate::{
    offline::{AGE_KEYS, GO},
    served::{EAGER, QUIET, Served},
};

/// A password under a tenant's path. A Pico holds about 1,800 of them.
fn short(number: usize, round: u64) -> Record {
    let content =
        Content::new([("password".parse().unwrap(), Value::new(format!("{round:08}{number:036}")))]);
    let version = Version { clock: 1_800_000_000_000 + round, write_id: u64::MAX };
    let path = format!("ns/prod/service-{number:04}").parse().unwrap();
    Record::written(path, version, Origin(u32::MAX), VersionVector::default(), Some(content))
}

async fn cost(rig: &Rig, agent: &Served, records: &[Record]) -> Counts {
    rig.card().take_counts();
    agent.write(records).await.unwrap();
    rig.card().take_counts()
}

#[tokio::test]
async fn a_write_costs_the_same_on_a_full_card_as_on_an_empty_one() {
    // One import packs its pages tightly, and many leave gaps, which the last must fill.
    for batch in [1600, 100] {
        let rig = Rig::new(Module::Pico);
        let agent = Served::open(&rig, QUIET).await;
        for records in Vec::from_iter((0..1600).map(|number| short(number, 0))).chunks(batch) {
            agent.write(records).await.unwrap();
        }
        let (mut updates, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        for round in 1..=41 {
            updates.push(cost(&rig, &agent, &[short(random.usize(..1600), round)]).await);
        }
        updates.sort_by_key(|counts| counts.exchanges);
        let (median, worst) = (updates[20], updates[40]);
        let before = rig.card().chip().clone();
        let more = Vec::from_iter((1600..1700).map(|number| short(number, 50)));
        let import = cost(&rig, &agent, &more).await;

        // The same from a client that has 16 writes under way at a time.
        drop(agent);
        *rig.card().chip() = before;
        let (agent, mut piecemeal) = (Served::open(&rig, QUIET).await, 0);
        for records in more.chunks(16) {
            piecemeal += cost(&rig, &agent, records).await.exchanges;
        }
        println!(
            "in batches of {batch}: an update {median:?}, at worst {worst:?}; 100 more {import:?}, or {piecemeal} by 16"
        );
        assert!(
            median.exchanges <= 60 && worst.exchanges <= 200 && import.exchanges <= 1500 && piecemeal <= 1500
        );
        // A page takes six writes to create and two to destroy, and an update rewrites one or two.
        assert!(worst.writes <= 16 && worst.logins + import.logins == 0);
    }
}

#[tokio::test]
async fn a_read_costs_nothing_and_a_probe_three_exchanges() {
    let rig = Rig::new(Module::SmartCardHsm);
    let agent = Served::open(&rig, QUIET).await;
    agent.write(&[short(1, 1)]).await.unwrap();
    assert_eq!(cost(&rig, &agent, &[short(1, 2)]).await.logins, 0);
    assert!(agent.read("ns/prod/service-0001").await.unwrap().is_some());
    assert_eq!(rig.card().take_counts(), Counts::default());

    drop(agent);
    let _agent = Served::open(&rig, EAGER).await;
    let (sender, instructions) = std::sync::mpsc::channel();
    rig.card().set_fault(move |command| sender.send(command[..2].to_vec()).ok().and(None));
    let mut seen = Vec::new();
    eventually("five probes", async || {
        seen.extend(instructions.try_iter());
        seen.len() >= 15
    })
    .await;
    assert_eq!(seen[..15].iter().filter(|command| command[1] == hsm_devices::instruction::RANDOM).count(), 5);
    assert_eq!(rig.card().take_counts().writes, 0);
}

#[test]
fn thirty_secrets_open_in_a_fifth_of_the_go_layouts_exchanges() {
    let rig = Rig::new(Module::Pico);
    let empty = rig.card().chip().clone();
    for number in 0..30 {
        for key in ["username", "password", "host"] {
            rig.card().chip().plant(&format!("service-{number}/{key}"), GO, &[b'v'; 20]);
        }
        rig.card().chip().plant(
            &format!("service-{number}/_metadata"),
            GO,
            br#"{"labels":{"sync.version":"1"}}"#,
        );
    }
    let exchanges = || {
        rig.card().take_counts();
        assert_eq!(rig.secrets().len(), 30);
        rig.card().take_counts().exchanges
    };
    let old = exchanges();
    rig.ok(&format!("export -r {} -o old.age", AGE_KEYS.0));
    *rig.card().chip() = empty;
    rig.ok("import old.age -i key.txt");
    let new = exchanges();
    println!("{old} exchanges in the Go layout, {new} in pages");
    assert!(new * 5 <= old);
}

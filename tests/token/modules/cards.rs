//! Cards under the real OpenSC: writes that fail unreported, leftovers, a full table, and several cards.

use hsm_devices::{Card, Effect, Model, instruction::*};
use hsm_harness::stays;
use hsm_proto::wire::agent_v1::TokenState;

use super::{Device, Module, Rig, new_serial};
use crate::{
    offline::{GO, failed, text},
    served::{A_WHILE, EAGER, QUIET, Served, record},
};

const PUT: &str = "put a --from-file k=new";

/// `a` takes two pages, and each page several exchanges.
fn with_two_pages(module: Module) -> Rig {
    let rig = Rig::new(module);
    rig.file("old", [1; 3000]).file("new", [2; 3010]).ok("put a --from-file k=old");
    rig
}

/// How much history there is depends on which writes landed.
fn files_beside_history(card: &Card) -> usize {
    let chip = card.chip();
    chip.files_held() - chip.labels().iter().filter(|label| label.starts_with("hsmop:history:")).count()
}

/// Runs the update once for each of its exchanges with one of `instructions`. Gives how many runs failed or wrote again.
fn sweep(rig: &Rig, instructions: &'static [u8], effect: Effect) -> usize {
    let (card, mut failures) = (rig.card(), 0);
    let start = card.chip().clone();
    card.take_counts();
    rig.ok(PUT);
    let (counts, files) = (card.take_counts(), files_beside_history(card));
    for nth in 1..=if instructions.is_empty() { counts.exchanges } else { counts.writes } {
        *card.chip() = start.clone();
        card.at(instructions, nth, effect);
        card.take_counts();
        let output = rig.run(PUT);
        card.disarm();
        failures += usize::from(!output.status.success() || card.take_counts().writes > counts.writes);
        let value = rig.bytes("get a --key k");
        assert!(
            value == [2; 3010] || (value == [1; 3000] && !output.status.success()),
            "{effect:?} at {nth}: {}",
            text(&output)
        );
        rig.ok("put a --from-file k=new --from-literal l=1");
        assert_eq!(files_beside_history(card), files, "{effect:?} at {nth} left something");
    }
    *card.chip() = start;
    failures
}

#[test]
fn a_write_that_the_card_dropped_refused_or_cut_short_is_never_acknowledged() {
    for module in [Module::Pico, Module::SmartCardHsm] {
        let rig = with_two_pages(module);
        for effect in [Effect::DROP, Effect::REFUSE, Effect::Truncate] {
            // Of the four or five updates for an object, one is harmless if the next makes up for it.
            assert!(sweep(&rig, &[UPDATE], effect) >= 1, "{module:?} {effect:?}");
        }
    }
}

#[test]
fn any_one_exchange_may_fail() {
    assert!(sweep(&with_two_pages(Module::Pico), &[], Effect::FAIL) >= 10);
}

#[test]
fn a_card_that_opensc_keeps_to_itself_is_verified_by_reloading() {
    let rig = with_two_pages(Module::Pico);
    rig.readers().configure_opensc("connect_exclusive = true;");
    // OpenSC then writes the value into another file.
    rig.card().at(&[UPDATE], 1, Effect::REFUSE);
    rig.ok(PUT);
    assert!(rig.bytes("get a --key k") == [2; 3010] && rig.ok("check").contains("0 damaged"));
    rig.ok("put a --from-file k=old");
    for (line, setting) in [(PUT, "connect_exclusive = true;"), ("delete a", "} pkcs11 { lock_login = true;")]
    {
        rig.readers().configure_opensc(setting);
        rig.card().take_counts();
        rig.ok(line);
        assert!(rig.card().take_counts().logins >= 2);
    }
}

#[test]
fn pulls_in_destroys_leave_nothing_on_a_full_card() {
    let rig = Rig::new(Module::Pico);
    let held = rig.fill_up(32, "the token is full");
    let files = rig.card().chip().files_held();
    for number in 0..8 {
        // Only a page's value has gone when its descriptor's turn comes.
        let mut is_after_value = false;
        rig.card().set_fault(move |command| {
            let follows = std::mem::replace(&mut is_after_value, command[1] == DELETE && command[5] == 0xcd);
            (follows && command[1] == DELETE).then_some(Effect::PullBefore)
        });
        rig.fails(&format!("put s{number} --from-literal k={}", "w".repeat(1500)), "pulled");
        rig.card().disarm();
        rig.replug();
    }
    rig.ok("delete s9");
    assert!(rig.card().chip().files_held() <= files && rig.secrets().len() == held - 1);
}

#[test]
fn a_pull_in_set_up_or_in_a_migration_leaves_nothing() {
    for module in [Module::Pico, Module::SmartCardHsm] {
        let rig = Rig::new(module);
        rig.card().chip().plant("db/k", GO, b"1");
        let start = rig.card().chip().clone();
        rig.ok("migrate");
        let files = files_beside_history(rig.card());
        let labelled =
            |command: &[u8]| command.windows(9).any(|part| part == b"hsmop:key") && command[2] == 0;
        let old_descriptor = |command: &[u8]| command[1] == DELETE && command[5..] == [0xc9, 0];
        for is_the_moment in [|command: &[u8]| command[1] == GENERATE_KEY, labelled, old_descriptor] {
            *rig.card().chip() = start.clone();
            rig.card().set_fault(move |command| is_the_moment(command).then_some(Effect::PullBefore));
            assert!(!rig.run("migrate").status.success());
            rig.card().disarm();
            rig.replug();
            rig.ok("migrate");
            assert_eq!(rig.ok("get db --key k"), "1");
            rig.ok("put db --from-literal k=2");
            assert_eq!(files_beside_history(rig.card()), files, "{module:?}");
        }
    }
}

fn plant_strangers(card: &Card, numbers: std::ops::Range<usize>) -> usize {
    numbers.take_while(|number| card.chip().plant(&format!("theirs/{number}"), "other", b"1")).count()
}

#[test]
fn no_budget_fills_openscs_table_and_a_card_that_others_fill_can_still_delete() {
    let mut rig = Rig::new(Module::Pico);
    rig.offline.flags.push("--max-objects=150".into());
    let held = rig.fill_up(32, "the token is full");
    assert!(rig.card().chip().labels().len() + 2 <= 120);
    assert!(plant_strangers(rig.card(), 0..20) < 20 && rig.card().chip().labels().len() + 2 >= 127);
    rig.fails("put new --from-literal k=1", "the token is full");
    (0..4).for_each(|number| _ = rig.ok(&format!("delete s{number}")));
    assert_eq!(rig.ok("list").lines().filter(|path| path.starts_with('s')).count(), held - 4);
}

#[test]
fn a_card_with_no_place_left_for_the_derived_key_is_still_read() {
    let rig = Rig::new(Module::SmartCardHsm);
    rig.ok("put a --from-literal k=1");
    plant_strangers(rig.card(), 0..119);
    assert_eq!(rig.card().chip().labels().len() + 2, 128);
    assert_eq!(rig.ok("get a --key k"), "1");
    rig.ok("delete a");
}

#[test]
fn a_table_that_others_have_overfilled_names_what_to_remove() {
    let rig = Rig::new(Module::SmartCardHsm);
    rig.ok("put a --from-literal k=1");
    let sound = rig.card().chip().clone();
    plant_strangers(rig.card(), 0..125);
    assert_eq!(rig.ok("get a --key k"), "1");
    // What OpenSC hides could be any key of a secret in the old layout.
    rig.fails("get theirs", "cannot be read");
    for line in ["delete a", "check"] {
        let output = rig.run(line);
        failed(
            &output,
            r#"remove at least 5 of these, after saving any that is an only copy: data object "theirs/0""#,
        );
        assert!(!text(&output).contains("restore"));
    }
    (0..5).for_each(|number| rig.card().chip().erase(&format!("theirs/{number}")));
    rig.ok("delete a");

    // Keys come first in the table, and push pages out of it.
    *rig.card().chip() = sound;
    plant_strangers(rig.card(), 0..119);
    rig.card().chip().plant("hsmop:page:0000000000ff", "", b"the last");
    rig.card().chip().plant("hsmop:page:000000000100", "", b"beyond the table");
    rig.fails("list", "remove at least");
}

#[tokio::test]
async fn another_writer_that_leaves_the_card_logged_in_is_noticed_before_a_write() {
    let rig = Rig::new(Module::Pico);
    let agent = Served::open(&rig, QUIET).await;
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    // Two writes leave the card with files of the same numbers.
    let elsewhere = Rig::new(Module::Pico);
    *elsewhere.card().chip() = rig.card().chip().clone();
    elsewhere.ok("put b --from-literal k=1");
    elsewhere.ok("put b --from-literal k=2");
    *rig.card().chip() = elsewhere.card().chip().clone();
    rig.card().chip().log_in();
    rig.card().take_counts();
    assert!(agent.write(&[record("a", 2, Some(b"2"))]).await.is_err());
    assert_eq!(rig.card().take_counts().writes, 0);
    agent.until_state(TokenState::Open).await;
    assert!(agent.read("b").await.unwrap().is_some());
}

/// Their readers' names are alike in all that a slot's description holds.
fn two_picos() -> (Rig, [Card; 2], [String; 2]) {
    let batch = new_serial();
    let serials = ["AAAA", "BBBB"].map(|end| format!("{}{end}", &batch[..12]));
    let names =
        serials.clone().map(|serial| format!("Pol Henarejos Pico Key [Pico Key CCID Interface] ({serial})"));
    let cards = [Card::new(Model::Pico), Card::new(Model::Pico)];
    let rig = Rig::with_readers("opensc-pkcs11.so", &names, cards[0].clone());
    (rig, cards, serials)
}

#[test]
fn a_serial_that_opensc_cuts_short_is_compared_whole() {
    let (rig, cards, [first, second]) = two_picos();
    rig.fails(&format!("list --serial {second}"), "no token");
    rig.fails(&format!("list --serial {}CCCC", &first[..12]), &first);
    rig.readers().plug(1, &cards[1]);
    rig.fails("list", &second);
    assert_eq!(cards.each_ref().map(|card| card.take_counts().logins), [0, 0]);
    rig.ok(&format!("put a --from-literal k=1 --serial {second}"));
    assert_eq!(cards[0].take_counts().exchanges, 0);
    assert!(cards[0].chip().labels().is_empty() && !cards[1].chip().labels().is_empty());
}

#[tokio::test]
async fn two_agents_on_one_pcscd_leave_each_other_alone() {
    let (mut rig, cards, serials) = two_picos();
    rig.readers().plug(1, &cards[1]);
    let first = Served::open(&rig, &format!("{EAGER} --serial {}", serials[0])).await;
    let mut second = Served::open(&rig, &format!("{EAGER} --serial {}", serials[1])).await;
    second.write(&[record("b", 1, Some(b"1"))]).await.unwrap();
    // Nor do an agent whose card is away, and the tool.
    cards[1].pull();
    second.until_state(TokenState::Absent).await;
    let away = Served::start(&rig, &format!("{EAGER} --serial {}", new_serial())).await;
    rig.fails("list", "another process on this machine holds the token");
    drop(away);
    rig.readers().plug(1, &cards[1]);
    second.until_state(TokenState::Open).await;
    second.process.kill();
    assert_eq!(rig.ok(&format!("list --serial {}", serials[1])), "b\n");
    first.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    assert_eq!(first.restarts().await, 0);

    let Device::Card(readers, _) = &mut rig.device else { unreachable!() };
    readers.restart();
    readers.plug(0, &cards[0]);
    crate::reset::await_restart(&first, 0).await;
    first.until_state(TokenState::Open).await;
    first.write(&[record("a", 2, Some(b"2"))]).await.unwrap();
}

#[tokio::test]
async fn a_card_with_another_serial_does_not_get_the_kept_pin() {
    let (rig, other) = (Rig::new(Module::SmartCardHsm), Card::new(Model::SmartCardHsm(2)));
    let agent = Served::open(&rig, EAGER).await;
    rig.card().pull();
    rig.readers().plug(0, &other);
    agent.until("it is known as another", |status| status.reason == "TokenReplaced").await;
    stays(A_WHILE, "it gets no PIN", async || other.take_counts().logins == 0).await;
}

#[tokio::test]
async fn a_slow_exchange_shows_as_a_hung_token() {
    let rig = Rig::new(Module::Pico);
    let agent = Served::open(&rig, &format!("{QUIET} --call-timeout 3s")).await;
    // OpenSC lists before each of the two creates, and the third is ours.
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    rig.card().at(&[LIST], 3, Effect::Hold);
    let release = async {
        agent
            .until("it is reported", |status| {
                status.message.contains("SCardTransmit") && rig.card().is_held()
            })
            .await;
        rig.card().release();
    };
    let secret = [record("a", 2, Some(b"2"))];
    tokio::join!(agent.write(&secret), release).0.unwrap();
}

//! Tokens that show no PIN and are not blank. Nothing may initialise one, or advise it.

use std::{fs, process::Output};

use hsm_devices::{CARD_SO_PIN, Card, Effect, Model, instruction::VERIFY};
use hsm_proto::wire::agent_v1::{ProvisionRequest, TokenState};

use crate::{
    modules::{Module, Rig},
    offline::{OfflineToken, failed, text},
    served::{EAGER, QUIET, Served},
};

fn used(module: Module) -> Rig {
    let rig = Rig::new(module);
    rig.ok("put a --from-literal k=1");
    rig
}

#[track_caller]
fn refused(output: &Output, says: &str) {
    failed(output, says);
    assert!(!text(output).contains(" init") && !text(output).contains("SO PIN"), "{}", text(output));
}

async fn provision(agent: &Served, by_person: bool) -> Result<(), String> {
    let request = ProvisionRequest { pin: "123456".into(), so_pin: CARD_SO_PIN.into(), by_person };
    agent.client().provision(request).await.map(drop).map_err(|status| status.message().into())
}

#[test]
fn a_card_that_opensc_failed_to_read_is_never_initialised() {
    for module in [Module::Pico, Module::PicoBehindProxy] {
        let rig = used(module);
        for (binds, says) in
            [(1, "has a user PIN already"), (2, "it has a PIN"), (usize::MAX, "it has a PIN")]
        {
            for line in ["init", "init --token-label new", "init --profile generic", "init --profile softhsm"]
            {
                rig.card().misread(binds);
                // With the card in plain sight, another label matches nothing.
                rig.fails(line, if binds == 1 && line.contains("label") { "no token has" } else { says });
            }
        }
        refused(&rig.run("get a"), "it has a PIN");
        rig.card().chip().set_tries_left(0);
        refused(&rig.run("init"), "it has a PIN");
        rig.card().chip().set_tries_left(3);
        rig.card().misread(1);
        assert_eq!(rig.ok("get a --key k"), "1");
    }
}

#[test]
fn a_card_that_cannot_be_asked_does_not_count_as_blank() {
    let rig = Rig::blank(Module::Pico);
    rig.card().set_fault(|command| (command[1] == VERIFY).then_some(Effect::FAIL));
    ["init", "list"].iter().for_each(|line| refused(&rig.run(line), "6F00"));
    rig.card().disarm();
    let mut without_tools = rig.operator("token list");
    refused(&without_tools.env("PATH", rig.path("nowhere")).output().unwrap(), "cannot run opensc-tool");
    assert_eq!(rig.card().chip().tries_left(), None);
    rig.fails("list", "token init");
    failed(&rig.run_with_pin("12345", "init"), "6 to 15");
    assert!(text(&rig.run("init --token-label lab")).contains("factory label"));
    rig.ok(&format!("put a --from-literal k=1 --token-label lab --serial {}", rig.serial()));
}

#[test]
fn a_softhsm_token_that_cannot_be_read_is_not_blank() {
    let sound = OfflineToken::softhsm();
    sound.ok("put a --from-literal k=1");
    let whole = fs::read(sound.files().join("token.object")).unwrap();
    type Harm<'a> = &'a dyn Fn(&OfflineToken) -> std::io::Result<()>;
    let harms: [Harm; 7] = [
        &|offline| fs::write(offline.files().join("token.object"), ""),
        &|offline| fs::write(offline.files().join("token.object"), &whole[..whole.len() - 9]),
        &|offline| fs::write(offline.files().join("token.object"), vec![0; whole.len()]),
        &|offline| fs::remove_file(offline.files().join("token.object")),
        // Copied one level too deep, one level too high, or linked to.
        &|offline| {
            fs::rename(offline.directory(), offline.path("a"))?;
            fs::create_dir(offline.directory())?;
            fs::rename(offline.path("a"), offline.directory().join("a"))
        },
        &|offline| {
            fs::rename(offline.files(), offline.path("a"))
                .and_then(|()| fs::rename(offline.path("a"), offline.directory()))
        },
        &|offline| {
            fs::rename(offline.files(), offline.path("a"))?;
            std::os::unix::fs::symlink(offline.path("a"), offline.directory().join("a"))
        },
    ];
    for harm in harms {
        let offline = sound.copy();
        harm(&offline).unwrap();
        let entries = fs::read_dir(offline.directory()).unwrap().count();
        for line in ["get a", "init", "init --token-label new"] {
            refused(&offline.run(line), "SoftHSM shows no token for");
        }
        assert_eq!(fs::read_dir(offline.directory()).unwrap().count(), entries);
    }

    let disk = OfflineToken::empty();
    fs::create_dir_all(disk.directory().join("lost+found/#12")).unwrap();
    disk.ok("init");
}

#[tokio::test]
async fn an_agent_reports_a_misread_card_as_unreadable_and_provisions_it_for_no_one() {
    let rig = used(Module::Pico);
    rig.card().misread(usize::MAX);
    let agent = Served::start(&rig, EAGER).await;
    for by_person in [false, true] {
        assert!(provision(&agent, by_person).await.unwrap_err().contains("it has a PIN"));
    }
    let status = agent.status().await;
    assert_eq!(
        (status.state(), &*status.reason, status.proven_blank),
        (TokenState::Absent, "TokenUnreadable", false)
    );
    assert!(!status.message.contains(" init"), "{}", status.message);
    rig.card().disarm();
    agent.until_state(TokenState::NeedsPin).await;
    agent.unlock(rig.pin).await;
    assert!(agent.read("a").await.unwrap().is_some());
}

#[tokio::test]
async fn a_used_card_that_takes_a_blank_ones_place_is_not_provisioned() {
    let (rig, other) = (Rig::blank(Module::Pico), Card::new(Model::Pico));
    let agent = Served::start(&rig, QUIET).await;
    assert_eq!(agent.status().await.state(), TokenState::Uninitialized);
    other.chip().plant("only/copy", "", b"1");
    other.misread(usize::MAX);
    rig.card().pull();
    rig.readers().plug(0, &other);
    assert!(provision(&agent, false).await.unwrap_err().contains("it has a PIN"));
    assert_eq!(other.chip().labels(), ["only/copy"]);
}

#[tokio::test]
async fn an_agent_that_has_had_its_token_open_provisions_only_for_a_person() {
    let rig = Rig::new(Module::Pico);
    let agent = Served::open(&rig, EAGER).await;
    rig.card().pull();
    rig.readers().plug(0, &Card::blank(Model::Pico));
    agent.until_state(TokenState::Uninitialized).await;
    assert!(provision(&agent, false).await.unwrap_err().contains("only a person"));
    provision(&agent, true).await.unwrap();
}

//! Tokens that show no PIN and are not blank. Nothing may initialise one, or advise it.

use std::{fs, process::Output};

use hsm_proto::wire::agent_v1::{ProvisionRequest, TokenState};
use strict_token::{Call, Profile};

use crate::{
    rig::{Rig, failed, text},
    served::{EAGER, QUIET, Served},
};

const CARDS: [Profile; 3] = [Profile::Pico023, Profile::Pico027, Profile::SmartCardHsm];

fn used(profile: Profile) -> Rig {
    let rig = Rig::strict(profile);
    rig.ok("put a --from-literal k=1");
    rig
}

fn fail_binds(rig: &Rig, count: u32) {
    rig.token.set_faults(|faults| faults.failed_binds = count).unwrap();
}

#[track_caller]
fn refused(output: &Output, says: &str) {
    failed(output, says);
    assert!(!text(output).contains(" init") && !text(output).contains("SO PIN"), "{}", text(output));
}

async fn provision(agent: &Served, by_person: bool) -> Result<(), String> {
    let request = ProvisionRequest { pin: "123456".into(), so_pin: Profile::SO_PIN.into(), by_person };
    agent.client().provision(request).await.map(drop).map_err(|status| status.message().into())
}

#[test]
fn a_card_that_opensc_failed_to_read_is_never_initialised() {
    for profile in CARDS {
        let rig = used(profile);
        for (binds, says) in [(1, "has a user PIN already"), (2, "it has a PIN"), (u32::MAX, "it has a PIN")]
        {
            for line in ["init", "init --token-label new", "init --profile generic", "init --profile softhsm"]
            {
                fail_binds(&rig, binds);
                let output = rig.run(line);
                // With the card in plain sight, another label matches nothing.
                failed(&output, if binds == 1 && line.contains("label") { "no token has" } else { says });
            }
        }
        refused(&rig.run("get a"), "it has a PIN");
        rig.token.set_wrong_pins(3).unwrap();
        refused(&rig.run("init"), "it has a PIN");
        rig.token.set_wrong_pins(0).unwrap();
        fail_binds(&rig, 1);
        assert_eq!(rig.ok("get a --key k"), "1");
    }
}

#[test]
fn a_card_that_cannot_be_asked_does_not_count_as_blank() {
    let rig = Rig::blank(Profile::Pico027);
    rig.token.set_faults(|faults| faults.mute = true).unwrap();
    ["init", "list"].iter().for_each(|line| refused(&rig.run(line), "6F00"));
    rig.token.set_faults(|faults| faults.mute = false).unwrap();
    let mut without_tools = rig.operator("token list");
    refused(&without_tools.env("PATH", rig.path("nowhere")).output().unwrap(), "cannot run opensc-tool");
    assert!(!rig.directory().join("strict.sc-hsm-tool").exists());
    rig.fails("list", "token init");
    rig.ok("init");
}

#[test]
fn a_card_behind_another_module_is_not_taken_at_that_modules_word() {
    let rig = used(Profile::Pico027);
    rig.file("so-pin", Profile::SO_PIN);
    rig.token.set_faults(|faults| (faults.proxied, faults.failed_binds) = (true, u32::MAX)).unwrap();
    let calls = rig.counting(|| {
        refused(&rig.run("init --so-pin-file so-pin"), "vendor's tool");
        refused(&rig.run("list"), "vendor's tool");
        refused(&rig.run("init --profile pico"), "it has a PIN");
    });
    assert_eq!((calls.writes(), calls.of(Call::Login)), (0, 0));
}

#[test]
fn a_softhsm_token_that_cannot_be_read_is_not_blank() {
    let sound = Rig::softhsm();
    sound.ok("put a --from-literal k=1");
    let whole = fs::read(sound.files().join("token.object")).unwrap();
    type Harm<'a> = &'a dyn Fn(&Rig) -> std::io::Result<()>;
    let harms: [Harm; 7] = [
        &|rig| fs::write(rig.files().join("token.object"), ""),
        &|rig| fs::write(rig.files().join("token.object"), &whole[..whole.len() - 9]),
        &|rig| fs::write(rig.files().join("token.object"), vec![0; whole.len()]),
        &|rig| fs::remove_file(rig.files().join("token.object")),
        // Copied one level too deep, one level too high, or linked to.
        &|rig| {
            fs::rename(rig.directory(), rig.path("a"))?;
            fs::create_dir(rig.directory())?;
            fs::rename(rig.path("a"), rig.directory().join("a"))
        },
        &|rig| {
            fs::rename(rig.files(), rig.path("a")).and_then(|()| fs::rename(rig.path("a"), rig.directory()))
        },
        &|rig| {
            fs::rename(rig.files(), rig.path("a"))?;
            std::os::unix::fs::symlink(rig.path("a"), rig.directory().join("a"))
        },
    ];
    for harm in harms {
        let rig = sound.copy();
        harm(&rig).unwrap();
        let entries = fs::read_dir(rig.directory()).unwrap().count();
        for line in ["get a", "init", "init --token-label new"] {
            refused(&rig.run(line), "SoftHSM shows no token for");
        }
        assert_eq!(fs::read_dir(rig.directory()).unwrap().count(), entries);
    }

    let disk = Rig::empty();
    fs::create_dir_all(disk.directory().join("lost+found/#12")).unwrap();
    disk.ok("init");
}

#[tokio::test]
async fn an_agent_reports_a_misread_card_as_unreadable_and_provisions_it_for_no_one() {
    let rig = used(Profile::Pico027);
    fail_binds(&rig, u32::MAX);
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
    fail_binds(&rig, 0);
    agent.until_state(TokenState::NeedsPin).await;
    agent.unlock(rig.profile.pin()).await;
    assert!(agent.read("a").await.unwrap().is_some());
}

#[tokio::test]
async fn a_used_card_that_takes_a_blank_ones_place_is_not_provisioned() {
    let (rig, other) = (Rig::blank(Profile::Pico027), used(Profile::Pico027));
    let agent = Served::start(&rig, QUIET).await;
    assert_eq!(agent.status().await.state(), TokenState::Uninitialized);
    fail_binds(&other, u32::MAX);
    fs::remove_dir_all(rig.directory())
        .and_then(|()| fs::rename(other.directory(), rig.directory()))
        .unwrap();
    assert!(provision(&agent, false).await.unwrap_err().contains("it has a PIN"));
    assert!(!rig.labels("hsmop:page").is_empty());
}

#[tokio::test]
async fn an_agent_that_has_had_its_token_open_provisions_only_for_a_person() {
    let (rig, blank) = (Rig::strict(Profile::Pico027), Rig::blank(Profile::Pico027));
    let agent = Served::open(&rig, EAGER).await;
    crate::reset::swap(&agent, &rig, &blank).await;
    agent.until_state(TokenState::Uninitialized).await;
    assert!(provision(&agent, false).await.unwrap_err().contains("only a person"));
    provision(&agent, true).await.unwrap();
}

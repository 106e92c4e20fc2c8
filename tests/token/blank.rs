//! Tokens that show no PIN and are not blank. Nothing may initialise one, or advise it.

use std::{fs, process::Output};

use hsm_proto::wire::agent_v1::{ProvisionRequest, TokenState};
use strict_token::{Call, Profile};

use crate::{
    offline::{OfflineToken, failed, text},
    served::{EAGER, QUIET, Served},
};

const CARDS: [Profile; 3] = [Profile::Pico023, Profile::Pico027, Profile::SmartCardHsm];

fn used(profile: Profile) -> OfflineToken {
    let offline = OfflineToken::strict(profile);
    offline.ok("put a --from-literal k=1");
    offline
}

fn fail_binds(offline: &OfflineToken, count: u32) {
    offline.token.set_faults(|faults| faults.failed_binds = count).unwrap();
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
        let offline = used(profile);
        for (binds, says) in [(1, "has a user PIN already"), (2, "it has a PIN"), (u32::MAX, "it has a PIN")]
        {
            for line in ["init", "init --token-label new", "init --profile generic", "init --profile softhsm"]
            {
                fail_binds(&offline, binds);
                let output = offline.run(line);
                // With the card in plain sight, another label matches nothing.
                failed(&output, if binds == 1 && line.contains("label") { "no token has" } else { says });
            }
        }
        refused(&offline.run("get a"), "it has a PIN");
        offline.token.set_wrong_pins(3).unwrap();
        refused(&offline.run("init"), "it has a PIN");
        offline.token.set_wrong_pins(0).unwrap();
        fail_binds(&offline, 1);
        assert_eq!(offline.ok("get a --key k"), "1");
    }
}

#[test]
fn a_card_that_cannot_be_asked_does_not_count_as_blank() {
    let offline = OfflineToken::blank(Profile::Pico027);
    offline.token.set_faults(|faults| faults.mute = true).unwrap();
    ["init", "list"].iter().for_each(|line| refused(&offline.run(line), "6F00"));
    offline.token.set_faults(|faults| faults.mute = false).unwrap();
    let mut without_tools = offline.operator("token list");
    refused(&without_tools.env("PATH", offline.path("nowhere")).output().unwrap(), "cannot run opensc-tool");
    assert!(!offline.directory().join("strict.sc-hsm-tool").exists());
    offline.fails("list", "token init");
    offline.ok("init");
}

#[test]
fn a_card_behind_another_module_is_not_taken_at_that_modules_word() {
    let offline = used(Profile::Pico027);
    offline.file("so-pin", Profile::SO_PIN);
    offline.token.set_faults(|faults| (faults.proxied, faults.failed_binds) = (true, u32::MAX)).unwrap();
    let calls = offline.counting(|| {
        refused(&offline.run("init --so-pin-file so-pin"), "vendor's tool");
        refused(&offline.run("list"), "vendor's tool");
        refused(&offline.run("init --profile pico"), "it has a PIN");
    });
    assert_eq!((calls.writes(), calls.of(Call::Login)), (0, 0));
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
    let offline = used(Profile::Pico027);
    fail_binds(&offline, u32::MAX);
    let agent = Served::start(&offline, EAGER).await;
    for by_person in [false, true] {
        assert!(provision(&agent, by_person).await.unwrap_err().contains("it has a PIN"));
    }
    let status = agent.status().await;
    assert_eq!(
        (status.state(), &*status.reason, status.proven_blank),
        (TokenState::Absent, "TokenUnreadable", false)
    );
    assert!(!status.message.contains(" init"), "{}", status.message);
    fail_binds(&offline, 0);
    agent.until_state(TokenState::NeedsPin).await;
    agent.unlock(offline.profile.pin()).await;
    assert!(agent.read("a").await.unwrap().is_some());
}

#[tokio::test]
async fn a_used_card_that_takes_a_blank_ones_place_is_not_provisioned() {
    let (offline, other) = (OfflineToken::blank(Profile::Pico027), used(Profile::Pico027));
    let agent = Served::start(&offline, QUIET).await;
    assert_eq!(agent.status().await.state(), TokenState::Uninitialized);
    fail_binds(&other, u32::MAX);
    fs::remove_dir_all(offline.directory())
        .and_then(|()| fs::rename(other.directory(), offline.directory()))
        .unwrap();
    assert!(provision(&agent, false).await.unwrap_err().contains("it has a PIN"));
    assert!(!offline.labels("hsmop:page").is_empty());
}

#[tokio::test]
async fn an_agent_that_has_had_its_token_open_provisions_only_for_a_person() {
    let (offline, blank) = (OfflineToken::strict(Profile::Pico027), OfflineToken::blank(Profile::Pico027));
    let agent = Served::open(&offline, EAGER).await;
    crate::reset::swap(&agent, &offline, &blank).await;
    agent.until_state(TokenState::Uninitialized).await;
    assert!(provision(&agent, false).await.unwrap_err().contains("only a person"));
    provision(&agent, true).await.unwrap();
}

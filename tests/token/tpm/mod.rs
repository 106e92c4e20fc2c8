//! What only a TPM has: a lockout and a bus that it shares, and pages that lie elsewhere.

mod crash;
mod losses;

use std::{fs, process::Command};

use hsm_devices::wait_until;
use hsm_harness::{Process, TPM_PIN};
use hsm_proto::wire::agent_v1::{PinOutcome, RandomRequest, TokenState};

use crate::{
    offline::{OfflineToken, failed, text},
    served::{EAGER, Served, record},
};

/// Makes a key that does count, as disk encryption may, and keeps it and an NV index where ours would go.
const OTHERS: &str =
    "tpm2_createprimary -Q -C o -G ecc -p theirs -c theirs.ctx; tpm2_evictcontrol -Q -c theirs.ctx 0x81000001
    tpm2_flushcontext -t; tpm2_nvdefine -Q 0x01a8534d -s 6 -p theirs -a 'ownerread|ownerwrite|authread'
    printf theirs | tpm2_nvwrite -C o 0x01a8534d -i -";

#[test]
fn twenty_wrong_pins_and_twenty_power_cuts_count_for_nothing_and_others_keep_what_is_theirs() {
    let offline = OfflineToken::blank_tpm();
    let tpm = offline.chip();
    tpm.tools(OTHERS);
    let theirs = || tpm.tools("tpm2_readpublic -c 0x81000001; tpm2_nvread -C o -s 6 0x01a8534d");
    let before = theirs();
    offline.ok("init");
    for round in 0..20 {
        failed(&offline.run_with_pin(&format!("wrong-{round}"), "list --retry-pin"), "rejected the PIN");
        offline.ok(&format!("put a --from-literal k={round}"));
        tpm.power_on();
        assert_eq!(offline.ok("get a --key k"), round.to_string());
    }
    assert_eq!((tpm.lockout_counter(), theirs()), (0, before));
    assert_eq!(tpm.tools("tpm2_getcap handles-transient; tpm2_getcap handles-loaded-session"), "");

    // The counter does count, and a TPM that others have locked still serves us.
    tpm.tools("for try in 1 2 3 4; do ! tpm2_nvread -P wrong -s 6 0x01a8534d; tpm2_flushcontext -l; done");
    assert_eq!(tpm.lockout_counter(), 3);
    offline.ok("put a --from-literal k=locked");
}

#[tokio::test]
async fn a_weak_pin_is_refused_at_first_and_as_a_change() {
    let offline = OfflineToken::blank_tpm();
    failed(&offline.run_with_pin("648219", "init"), "too weak for a TPM");
    offline.fails("list", "the token is blank");
    offline.ok("init");
    let agent = Served::open(&offline, EAGER).await;
    let reply = agent.change_pin("648219").await.unwrap();
    assert!(reply.outcome() == PinOutcome::Rejected && reply.message.contains("too weak"), "{reply:?}");
    let random = agent.client().random(RandomRequest { length: 1000 }).await.unwrap();
    assert_eq!(std::collections::BTreeSet::from_iter(random.get_ref().bytes.chunks(8)).len(), 125);
    drop(agent);
    offline.ok("check");
}

#[test]
fn passwords_on_the_tpm_and_mistakes_in_the_flags_are_named() {
    let offline = OfflineToken::tpm();
    offline.ok("put a --from-literal k=1");
    offline.chip().tools("tpm2_changeauth -c owner theirs");
    for verb in ["list", "init"] {
        offline.fails(verb, "has an owner password");
    }
    offline.chip().tools("tpm2_changeauth -c owner -p theirs; tpm2_changeauth -c endorsement theirs");
    assert_eq!((offline.ok("list"), offline.chip().lockout_counter()), ("a\n".into(), 0));

    offline.file("not-a-device", "precious");
    let file = offline.path("not-a-device");
    for (flags, cause) in [
        (format!("--tpm {}", offline.chip().tcti()), "--pages-dir"),
        ("--pages-dir x".into(), "--tpm"),
        ("--tpm /dev/tpmrm0".into(), "give device:/dev/tpmrm0"),
        (format!("--tpm device:{} --pages-dir x", offline.path("absent").display()), "cannot reach the TPM"),
        (format!("--tpm device:{} --pages-dir x", file.display()), "not a character device"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hsm-operator"));
        command.args(["token", "list"]).args(flags.split(' '));
        failed(&offline.placed(command).output().unwrap(), cause);
    }
    assert_eq!(fs::read(file).unwrap(), b"precious");
    offline.fails("list --encryption none", "--encryption");
    offline.fails("list --pkcs11-library x.so", "either --tpm or --pkcs11-library");
}

#[test]
fn through_a_character_device_no_password_crosses_the_bus_and_no_value_lies_in_a_file() {
    let offline = OfflineToken::blank_tpm();
    let mut relay = Command::new("socat");
    relay.args(["-r", "bus", "PTY,rawer,link=tpmrm0", &format!("TCP:127.0.0.1:{}", offline.chip().port)]);
    let relay = Process::spawn("socat", offline.placed(relay));
    wait_until("the device is there", || offline.path("tpmrm0").exists());
    let run = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hsm-operator"));
        command
            .arg("token")
            .args(line.split(' '))
            .args(["--pages-dir", "made/for/it"])
            .env("HSM_PIN", TPM_PIN);
        command.arg(format!("--tpm=device:{}", offline.path("tpmrm0").display()));
        text(&offline.placed(command).output().unwrap())
    };
    run("init");
    run("put the-path --from-literal k=the-canary");
    assert_eq!(run("get the-path --key k"), "the-canary");

    let password =
        ring::digest::digest(&ring::digest::SHA256, format!("hsm-operator tpm pin{TPM_PIN}").as_bytes());
    let files = fs::read_dir(offline.path("made/for/it")).unwrap().map(|entry| entry.unwrap().path());
    for file in files.chain([offline.path("bus")]) {
        let bytes = fs::read(&file).unwrap();
        for secret in [TPM_PIN.as_bytes(), password.as_ref(), b"the-canary", b"the-path"] {
            assert!(!bytes.is_empty() && memchr::memmem::find(&bytes, secret).is_none(), "{file:?}");
        }
    }
    // That is the password, so the search was for the right bytes.
    let key: serde_json::Value =
        serde_json::from_slice(&fs::read(offline.path("made/for/it/hsmop.key")).unwrap()).unwrap();
    drop(relay);
    let [public, private] =
        ["public", "private"].map(|part| hex::decode(key["key"][part].as_str().unwrap()).unwrap());
    let policy = ring::digest::digest(&ring::digest::SHA256, b"hsm-operator tpm 1");
    offline
        .file("public", public)
        .file("policy", policy)
        .file("private", [&(private.len() as u16).to_be_bytes()[..], &private].concat());
    offline.chip().tools(&format!(
        "cd {}; tpm2_createprimary -Q -C o -G ecc256:null:aes128cfb -L policy -c parent \
           -a 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|decrypt'
         tpm2_flushcontext -t; tpm2_load -Q -C parent -u public -r private -c key; tpm2_flushcontext -t
         tpm2_ecdhkeygen -Q -c key -u point -o expected; tpm2_flushcontext -t
         tpm2_ecdhzgen -Q -c key -p hex:{} -u point -o shared; cmp expected shared",
        offline.path("").display(),
        hex::encode(password)
    ));
}

#[tokio::test]
async fn the_agent_outlasts_a_power_cut_and_notices_a_clearing() {
    let offline = OfflineToken::tpm();
    let agent = Served::open(&offline, EAGER).await;
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    offline.chip().power_off();
    agent.until("it says why", |status| status.message.contains("cannot reach the TPM")).await;
    offline.chip().power_on();
    agent.until_state(TokenState::Open).await;
    agent.write(&[record("b", 2, Some(b"2"))]).await.unwrap();

    offline.chip().tools("tpm2_clear");
    let status = agent.until_state(TokenState::Uninitialized).await;
    assert!(status.reason == "StoreLost" && status.message.contains("has been cleared"), "{status:?}");
    assert!(agent.read("a").await.is_err());
    assert_eq!(offline.chip().tools("tpm2_getcap handles-nv-index"), "");
}

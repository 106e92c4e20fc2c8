//! What every module must do. The manual's table of what was tested is this suite's list.

use std::{os::unix::process::ExitStatusExt, process::Command};

use hsm_devices::{Effect, instruction::WRITES};
use hsm_proto::wire::agent_v1::{PinOutcome, TokenState};

use super::{Device, Module, Rig};
use crate::{
    offline::{AGE_KEYS, GO, failed, many, text},
    reset::await_restart,
    served::{EAGER, Served, record},
};

fn verbs(module: Module) {
    let rig = Rig::blank(module);
    if ![Module::YubiHsm, Module::SoftHsmBehindServer].contains(&module) {
        rig.fails("list", "token init");
        assert_eq!(rig.init().contains("SO PIN"), module != Module::Tpm);
    }
    rig.fails("init", "has a user PIN already");
    let large = Vec::from_iter((0..9000).map(|index| (index % 251) as u8));
    rig.file("large", &large).file("many.json", many(40));
    rig.ok("put db --from-file k=large --from-literal empty=");
    assert!(text(&rig.run("import many.json --dry-run")).contains("It fits"));
    rig.ok("import many.json");
    assert_eq!((rig.bytes("get db --key k"), rig.ok("list ns/").lines().count()), (large, 40));
    let all = rig.secrets();
    rig.ok(&format!("export -r {} -o backup.age", AGE_KEYS.0));
    rig.ok("delete db");
    rig.fails("get db", "there is no secret at db");
    rig.ok("import backup.age -i key.txt --force");
    assert!(rig.secrets() == all);

    let profile = match module {
        Module::Pico | Module::PicoBehindProxy => "Pico",
        Module::SmartCardHsm => "OpenSC",
        Module::YubiHsm => "YubiHSM",
        Module::OpenCryptoki => "Generic",
        Module::Tpm => "TPM",
        Module::SoftHsm | Module::SoftHsmBehindServer => "SoftHSM",
    };
    let report = rig.ok("check");
    assert!(report.contains(&format!("profile {profile}\n")) && report.contains(", encrypted"), "{report}");
    if [Module::YubiHsm, Module::Tpm].contains(&module) {
        assert_eq!(rig.ok("migrate --adopt"), "nothing to migrate\n");
    } else {
        rig.plant("old/k", GO, b"1");
        assert_eq!(
            (rig.ok("migrate --adopt"), rig.ok("get old --key k")),
            ("old migrated\n".into(), "1".into())
        );
    }
}

#[tokio::main(flavor = "current_thread")]
async fn pins(module: Module) {
    let rig = Rig::new(module);
    let wrong = &format!("{}x", rig.pin);
    failed(&rig.run_with_pin(wrong, "list --serial 99999999"), "no token");
    failed(&rig.run_with_pin(wrong, "list"), "rejected the PIN");
    failed(&rig.run_with_pin(wrong, "list"), "not tried again");
    match &rig.device {
        Device::Card(_, card) => assert_eq!(card.chip().tries_left(), Some(2)),
        Device::YubiHsm(device) => assert_eq!(device.device().logins, 1),
        Device::Software(_) => {}
    }
    rig.ok(&format!("put a --from-literal k=1 --serial={}", rig.serial()));

    let agent = Served::open(&rig, EAGER).await;
    let reply = agent.change_pin(wrong).await.unwrap();
    agent.write(&[record("b", 1, Some(b"1"))]).await.unwrap();
    drop(agent);
    if module == Module::YubiHsm {
        assert!(
            reply.outcome() == PinOutcome::Rejected && reply.message.contains("yubihsm-shell"),
            "{reply:?}"
        );
    } else {
        assert_eq!(rig.run_with_pin(wrong, "list --retry-pin").stdout, b"a\nb\n");
    }
    if let Device::Card(_, card) = &rig.device {
        card.chip().set_tries_left(1);
        card.take_counts();
        rig.fails("list", "--final-try");
        card.chip().set_tries_left(0);
        rig.fails("list --final-try", "SO PIN");
        assert_eq!(card.take_counts().logins, 0);
    }
}

fn full_token(module: Module) {
    let mut rig = Rig::new(module);
    if matches!(rig.device, Device::Software(_)) {
        rig.offline.flags.push("--max-bytes=150000".into());
    }
    rig.file("large", [1; 5000]).file("other", [2; 5000]).ok("put large --from-file k=large");
    let held = rig.fill_up(32, "there is room for");
    rig.fails("import more.json --dry-run", "the token is full");
    rig.ok("put large --from-file k=other");
    rig.ok(&format!("put s0 --from-literal k={}", "w".repeat(1500)));
    rig.ok("delete s1");
    rig.ok("delete s2 --max-objects 10 --page-size 1900");
    rig.ok("put new --from-literal k=1");
    assert_eq!(rig.secrets().len(), held);
}

/// Runs `line` with its `nth` write interrupted, and says whether it had so many.
fn interrupt(rig: &Rig, line: &str, nth: usize) -> bool {
    match &rig.device {
        Device::Card(_, card) => card.at(&WRITES, nth, Effect::PullAfter),
        Device::YubiHsm(device) => device.device().writes_left = Some(nth),
        Device::Software(_) => return kill(rig, line, nth),
    }
    let output = rig.run(line);
    if !output.status.success() {
        failed(&output, "may or may not have landed");
    }
    if let Device::Card(_, card) = &rig.device {
        card.disarm();
    }
    rig.replug();
    !output.status.success()
}

/// A token in software has no plug, so the process is killed as it writes to a file or to the module's server.
fn kill(rig: &Rig, line: &str, nth: usize) -> bool {
    let (operator, mut strace) = (rig.operator(&format!("token {line}")), Command::new("strace"));
    // openCryptoki empties a file before it writes it again, and does not survive a kill in between.
    let calls =
        if rig.library.ends_with("libopencryptoki.so.0") { "flock" } else { "write,writev,rename,unlink" };
    strace
        .args(["-o/dev/null", &format!("-etrace={calls}")])
        .arg(format!("-einject={calls}:signal=KILL:when={nth}"));
    strace
        .arg(operator.get_program())
        .args(operator.get_args())
        .env("HSM_PIN", rig.pin)
        .current_dir(rig.path(""));
    let output =
        strace.envs(operator.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap();
    assert!(output.status.success() || output.status.signal() == Some(9), "{}", text(&output));
    !output.status.success()
}

fn interruptions(module: Module) {
    let rig = Rig::new(module);
    rig.file("k", [0; 1400]).ok("put a --from-file k=k");
    rig.ok("put b --from-literal k=1");
    let (mut held, objects) = (rig.secrets(), rig.ok("check").lines().nth(3).unwrap().to_owned());
    // Most of a software token's writes are of one kind, and follow one another.
    let step = match module {
        Module::OpenCryptoki => 29,
        Module::SoftHsm | Module::SoftHsmBehindServer => 5,
        _ => 1,
    };
    let mut count = 0;
    for nth in (1..).step_by(step) {
        let mut new = held.clone();
        new.get_mut("a").unwrap().insert("k".into(), vec![nth as u8; 1400]);
        rig.file("k", [nth as u8; 1400]);
        let was_interrupted = interrupt(&rig, "put a --from-file k=k", nth);
        let now = rig.secrets();
        assert!(now == new || (was_interrupted && now == held), "at write {nth}");
        let report = rig.ok("check");
        assert!(report.contains(&objects) && report.contains(" 0 undeletable"), "at write {nth}: {report}");
        (held, count) = (now, count + usize::from(was_interrupted));
        if !was_interrupted {
            break;
        }
    }
    assert!(count >= 2);
}

#[tokio::main(flavor = "current_thread")]
async fn agent(module: Module) {
    let rig = Rig::new(module);
    let mut agent = Served::open(&rig, EAGER).await;
    let secrets = [record("a", 1, Some(&[1; 4000])), record("b", 2, Some(b"2")), record("a", 3, None)];
    agent.write(&secrets[..2]).await.unwrap();
    rig.fails("list", "another process on this machine holds the token");
    let restarts = agent.restarts().await;
    match &rig.device {
        // Yubico's module opens a new session by itself, so it has to find the device gone.
        Device::YubiHsm(device) => device.device().writes_left = Some(0),
        Device::Card(_, card) => card.pull(),
        Device::Software(_) => agent.process.restart(),
    }
    if matches!(rig.device, Device::Software(_)) {
        agent.until_state(TokenState::NeedsPin).await;
        agent.unlock(rig.pin).await;
    } else {
        await_restart(&agent, restarts).await;
        rig.replug();
    }
    agent.until_state(TokenState::Open).await;
    assert_eq!(agent.read("a").await.unwrap().as_ref(), Some(&secrets[0]));
    agent.write(&secrets[2..]).await.unwrap();
    assert!(agent.process.terminate().await.success());
    assert_eq!(rig.ok("list"), "b\n");
}

macro_rules! suite {
    ($($name:ident: $module:ident, $software:literal, $token:literal, $interruption:literal;)+) => {
        $(mod $name {
            suite!(@ $module: verbs, pins, full_token, interruptions, agent);
        })+

        const ROWS: &[&str] = &[$(concat!("| ", $software, " | ", $token, " | Pass | Pass | Pass | Pass: ", $interruption, " | Pass |")),+];
    };
    (@ $module:ident: $($part:ident),+) => {$(
        #[test]
        fn $part() {
            super::$part(super::Module::$module);
        }
    )+};
}

suite! {
    pico: Pico, "OpenSC 0.26.1 and pcscd 2.3.3", "Our card, as a Pico HSM", "pulled at each write";
    smartcard_hsm: SmartCardHsm, "OpenSC 0.26.1 and pcscd 2.3.3", "Our card, as a SmartCard-HSM", "pulled at each write";
    pico_behind_proxy: PicoBehindProxy, "p11-kit 0.25.5's proxy, over OpenSC", "Our card, as a Pico HSM", "pulled at each write";
    yubihsm: YubiHsm, "Yubico's module 2.6.0", "Our YubiHSM 2 and connector", "pulled at each write";
    open_cryptoki: OpenCryptoki, "openCryptoki 3.23", "Its software token", "killed between its writes";
    softhsm_behind_server: SoftHsmBehindServer, "`p11-kit server` 0.25.5", "SoftHSM 2.6.1", "the client killed";
    softhsm: SoftHsm, "SoftHSM 2.6.1", "Its own files", "killed in its writes";
    tpm: Tpm, "None: our own TPM commands", "swtpm", "killed at each write";
}

#[test]
fn the_manual_lists_what_this_suite_runs() {
    let manual = std::fs::read_to_string(hsm_harness::repo_path("docs/tokens.md")).unwrap();
    let table = manual.lines().skip_while(|line| !line.starts_with("| Module | Token | Verbs |")).skip(2);
    assert_eq!(Vec::from_iter(table.take_while(|line| !line.is_empty())), ROWS);
}

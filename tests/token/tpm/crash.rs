//! Kills, power cuts and a full disk.

use std::{fs, process::Command};

use hsm_proto::wire::agent_v1::UnlockRequest;

use crate::{
    kills::{killed_at, sweep, sweep_write, tool},
    offline::{OfflineToken, many, text},
    served::{QUIET, Served},
};

fn filled() -> OfflineToken {
    let offline = OfflineToken::tpm();
    offline.file("large", [7; 70_000]).file("other", [8; 70_000]).ok("put large --from-file k=large");
    offline.ok("put a --from-literal k=old");
    offline
}

/// `runner`, with the command and its surroundings.
fn within(mut runner: Command, command: &Command) -> std::process::Output {
    runner
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap());
    runner.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap()
}

#[test]
fn a_kill_in_any_write_leaves_the_old_secrets_or_the_new() {
    assert!(sweep_write(&OfflineToken::tpm(), "put a --from-literal k=new") >= 15);
    let start = filled();
    start.file("many.json", many(300));
    for line in ["put a --from-literal k=new", "put large --from-file k=other", "import many.json"] {
        assert!(sweep_write(&start, line) >= 6, "{line}");
    }
    let gone = |offline: &OfflineToken, when: &str| {
        assert!(["a\n", "a\nlarge\n"].contains(&&*offline.ok("list")), "{when}");
        offline.ok("check");
    };
    assert!(sweep(&start, |offline| tool(offline, "delete large"), gone) >= 6);
}

#[test]
fn a_kill_in_init_leaves_a_token_that_works_or_can_be_initialised() {
    let cleared = filled();
    cleared.chip().tools("tpm2_clear");
    let blank = OfflineToken::blank_tpm();
    blank.fails("list", "is blank");
    for start in [blank, cleared] {
        let examine = |offline: &OfflineToken, when: &str| {
            let again = offline.run("init");
            assert!(again.status.success() || text(&again).contains("has a user PIN already"), "{when}");
            offline.ok("put new --from-literal k=1");
            assert_eq!(offline.ok("list"), "new\n", "{when}");
        };
        assert!(sweep(&start, |offline| tool(offline, "init"), examine) >= 4);
    }
}

#[test]
fn a_kill_between_any_two_commands_leaves_the_tpm_usable() {
    let offline = filled();
    let dies = |nth: &usize| {
        !killed_at(&tool(&offline, "get a"), "sendto", *nth, &[]).output().unwrap().status.success()
    };
    assert!((1..).take_while(dies).count() > 20);
    assert_eq!((offline.ok("get a --key k"), offline.chip().lockout_counter()), ("old".into(), 0));
}

#[tokio::test]
async fn a_kill_in_a_change_of_pin_leaves_one_of_the_two() {
    const NEW_PIN: &str = "another-long-pin-77";
    for (call, pin_afterwards) in [("fdatasync", hsm_harness::TPM_PIN), ("fsync", NEW_PIN)] {
        let offline = filled();
        // The login has flushed the directory once.
        let nth = if call == "fsync" { 2 } else { 1 };
        let agent =
            Served::start_within(&offline, QUIET, |command| killed_at(&command, call, nth, &[])).await;
        let mut unlock = UnlockRequest::default();
        unlock.pin = offline.pin.into();
        agent.client().unlock(unlock).await.unwrap();
        agent.change_pin(NEW_PIN).await.unwrap_err();
        assert_eq!(offline.run_with_pin(pin_afterwards, "get a --key k").stdout, b"old", "{call}");
    }
}

/// A power cut keeps what was flushed, and any part of the rest.
#[test]
fn each_file_is_flushed_before_it_is_named_and_all_before_an_old_one_goes() {
    let offline = filled();
    let mut strace = Command::new("strace");
    strace.args(["--output=trace", "--trace=fdatasync,fsync,?rename,renameat,?unlink,unlinkat"]);
    assert!(within(strace, &tool(&offline, "put large --from-file k=other")).status.success());
    let trace = fs::read_to_string(offline.path("trace")).unwrap();
    let letter = |line: &str| {
        ["fdatasync", "rename", "fsync", "unlink"]
            .iter()
            .zip("FNDU".chars())
            .find_map(|(call, letter)| line.starts_with(call).then_some(letter))
    };
    let calls: String =
        trace.lines().filter(|line| !line.contains("last-writes")).filter_map(letter).collect();
    let (written, removed) = calls.trim_start_matches(['D', 'U']).split_once('D').unwrap();
    assert!(written.len() >= 6 && written.replace("FN", "").is_empty(), "{calls}");
    assert!(!removed.is_empty() && removed.replace('U', "").is_empty(), "{calls}");
}

#[test]
fn a_full_disk_refuses_the_write_and_loses_no_secret_and_no_history() {
    let offline = filled();
    offline.ok("put a --from-literal k=newer");
    // "$@" is the tool, with the token's flags.
    let script = r#"cp -a AAAA1111 saved; mount -t tmpfs -o size=1m tmpfs AAAA1111; cp -a saved/. AAAA1111
        for room in 0 8 40 72; do
            cat /dev/zero >AAAA1111/filler 2>/dev/null || truncate -s -${room}K AAAA1111/filler
            "$@" put large --from-file k=other 2>&1 | grep 'is full. Nothing was written or lost'
            "$@" get large --key k | cmp - large; "$@" check
        done
        rm AAAA1111/filler; "$@" put large --from-file k=other; "$@" rollback a; "$@" get a --key k"#;
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-ec", script, "sh"]);
    let output = within(shell, &tool(&offline, ""));
    assert!(output.status.success() && output.stdout.ends_with(b"old"), "{}", text(&output));
}

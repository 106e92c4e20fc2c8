//! SIGKILL inside SoftHSM's own calls: before each system call that changes a file, and at random moments.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use hsm_proto::wire::agent_v1::{Empty, PinOutcome, UnlockRequest};

use crate::{
    kills::{killed_at, sweep, sweep_write, tool},
    offline::{OfflineToken, Secrets, text},
    served::{QUIET, Served, record},
};

const NEW_PIN: &str = "another-pin";

fn filled() -> OfflineToken {
    let offline = OfflineToken::softhsm();
    // Larger than the buffer through which SoftHSM writes, so that its file takes several writes.
    offline.file("large", [7; 10_000]).ok("put neighbour --from-file k=large");
    offline.ok("put a --from-literal k=old");
    offline
}

fn has_copy_of_key(offline: &OfflineToken) -> bool {
    offline.files().join("token.object.saved").exists()
}

#[test]
fn a_kill_in_a_read_or_in_the_recovery_from_it_loses_nothing() {
    let start = filled();
    let (secrets, torn) = (start.secrets(), std::cell::RefCell::new(None));
    let assert_whole = |offline: &OfflineToken, when: &str| {
        assert!(offline.secrets() == secrets && !has_copy_of_key(offline), "{when}");
        assert!(offline.pkcs11_tool(&["--list-objects"]).contains("hsmop:page"), "{when}");
    };
    for pin in [strict_token::Profile::PIN, "wrong-pin"] {
        let get = |offline: &OfflineToken| {
            let mut get = tool(offline, "get a");
            get.env("HSM_PIN", pin);
            get
        };
        sweep(&start, get, |offline, when| {
            if fs::read(offline.files().join("token.object")).unwrap().is_empty() {
                torn.replace(Some(offline.copy()));
            }
            assert_whole(offline, when);
        });
    }
    let torn = torn.take().expect("no kill fell inside the login");
    assert!(sweep(&torn, |offline| tool(offline, "get a"), assert_whole) > 0);
}

#[test]
fn a_kill_in_an_update_leaves_the_old_secret_or_the_new() {
    assert!(sweep_write(&filled(), "put a --from-literal k=new") > 20);
}

#[test]
fn a_kill_in_the_first_write_and_its_key_generation_leaves_a_token_that_works() {
    assert!(sweep_write(&OfflineToken::softhsm(), "put a --from-literal k=new") > 20);
}

#[test]
fn a_kill_in_init_leaves_a_token_with_its_pin_or_none_and_harms_no_other() {
    let (start, line) = (filled(), "init --token-label second");
    let examine = |offline: &OfflineToken, when: &str| {
        let again = offline.run(line);
        assert!(
            again.status.success() || text(&again).contains("has a user PIN already"),
            "{when}: {}",
            text(&again)
        );
        assert_eq!(offline.ok("list --token-label second"), "", "{when}");
        assert_eq!(offline.ok("get a --key k --token-label lab"), "old", "{when}");
        assert_eq!(fs::read_dir(offline.directory()).unwrap().count(), 2, "{when}");
    };
    assert!(sweep(&start, |offline| tool(offline, line), examine) > 10);
}

#[test]
fn a_token_in_a_renamed_directory_is_guarded_too() {
    let offline = filled();
    fs::rename(offline.files(), offline.directory().join("renamed")).unwrap();
    let own = offline.files().join("token.object");
    killed_at(&tool(&offline, "get a"), "write", 1, &[&own]).output().unwrap();
    assert_eq!((fs::read(&own).unwrap().len(), offline.ok("get a --key k")), (0, "old".into()));
}

#[test]
fn a_pin_that_another_program_set_after_the_kill_stands() {
    let offline = filled();
    killed_at(&tool(&offline, "get a"), "ftruncate", 1, &[&offline.files().join("token.object")])
        .output()
        .unwrap();
    assert!(has_copy_of_key(&offline));
    offline.pkcs11_tool(&["--change-pin", "--new-pin", NEW_PIN]);
    assert_eq!(offline.run_with_pin(NEW_PIN, "get a --key k").stdout, b"old");
    assert!(!has_copy_of_key(&offline));
}

#[test]
fn kills_at_random_moments_leave_each_secret_old_or_new() {
    let (offline, mut random) = (filled(), fastrand::Rng::with_seed(11));
    let began = Instant::now();
    offline.ok("put a --from-literal k=0");
    let (usual, mut held) = (began.elapsed(), offline.secrets());
    for round in 1..=100 {
        let mut put = tool(&offline, &format!("put a --from-literal k={round}"));
        let mut put = put.stdout(Stdio::null()).spawn().unwrap();
        // The moment of the kill is what varies; any moment must do.
        std::thread::sleep(usual.mul_f64(random.f64() * 1.2));
        put.kill().unwrap();
        let was_acknowledged = put.wait().unwrap().success();
        let mut new: Secrets = held.clone();
        new.insert("a".into(), [("k".into(), round.to_string().into())].into());
        let now = offline.secrets();
        assert!(now == new || (now == held && !was_acknowledged), "round {round}");
        held = now;
    }
}

#[tokio::test]
async fn a_kill_in_an_agents_login_or_pin_change_leaves_the_old_pin_or_the_new() {
    let start = filled();
    for call in ["ftruncate", "write", "fsync"] {
        for nth in 1.. {
            let offline = start.copy();
            let files = ["token.object", "token.object.saved"].map(|name| offline.files().join(name));
            let wrap = |command| killed_at(&command, call, nth, &[&files[0], &files[1]]);
            let mut agent = Served::start_within(&offline, QUIET, wrap).await;
            let mut unlock = UnlockRequest::default();
            unlock.pin = offline.pin.into();
            let work = async {
                agent.client().unlock(unlock).await?;
                agent.change_pin(NEW_PIN).await
            };
            let outcome = work.await.map(|reply| reply.outcome()).ok();
            agent.process.kill();

            let next = Served::start(&offline, QUIET).await;
            let is_new = next.unlock(NEW_PIN).await == PinOutcome::Accepted;
            assert!(is_new || next.unlock(offline.pin).await == PinOutcome::Accepted, "{call} {nth}");
            assert!(next.read("a").await.unwrap().is_some() && !has_copy_of_key(&offline), "{call} {nth}");
            if let Some(outcome) = outcome {
                assert!(outcome == PinOutcome::Accepted && is_new && nth > 2, "{call} {nth}");
                break;
            }
        }
    }
}

#[tokio::test]
async fn an_agent_that_is_killed_at_random_moments_keeps_what_it_acknowledged() {
    let (offline, mut random) = (OfflineToken::softhsm(), fastrand::Rng::with_seed(12));
    let version = |clock: u64| record("a", clock, Some(&[clock as u8; 6000]));
    let mut agent = Served::open(&offline, QUIET).await;
    agent.write(&[version(1)]).await.unwrap();
    let mut clock = 1;
    for _ in 0..15 {
        let work = async {
            loop {
                agent.write(&[version(clock + 1)]).await.unwrap();
                clock += 1;
                // This logs in again.
                agent.client().check(Empty {}).await.unwrap();
            }
        };
        let _ = tokio::time::timeout(Duration::from_micros(random.u64(..60_000)), work).await;
        agent.process.kill();
        agent = Served::open(&offline, QUIET).await;
        let held = agent.read("a").await.unwrap().unwrap();
        assert!(held == version(clock) || held == version(clock + 1), "after {clock}");
        clock = held.version().clock;
    }
}

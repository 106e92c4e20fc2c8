//! Tokens that are pulled, reset, logged out, swapped or wedged under a running agent.

use std::fs::rename;

use hsm_harness::{Process, eventually};
use hsm_proto::wire::agent_v1::{Empty, TokenState};
use strict_token::{Call, Effect, Profile, StrictToken};
use tonic::Code;

use crate::{
    offline::OfflineToken,
    served::{EAGER, QUIET, Served, record},
};

/// Exchanges the two rigs' tokens, by way of an empty reader.
pub async fn swap(agent: &Served, offline: &OfflineToken, other: &OfflineToken) {
    rename(offline.directory(), offline.path("aside")).unwrap();
    agent.until("the token is absent", |status| status.reason == "TokenAbsent").await;
    rename(other.directory(), offline.directory()).unwrap();
    rename(offline.path("aside"), other.directory()).unwrap();
}

pub async fn await_restart(agent: &Served, earlier: u32) {
    eventually("the token actor restarts", async || agent.restarts().await > earlier).await;
}

#[tokio::test]
async fn the_token_actor_restarts_and_the_stream_resumes_after_each_kind_of_loss() {
    type Loss = fn(&StrictToken) -> std::io::Result<()>;
    let device_error: Loss = |token| token.at_call(Some(Call::GenerateRandom), 1, Effect::DEVICE_ERROR);
    let losses: [Loss; 3] = [StrictToken::replug, device_error, StrictToken::lose_login];
    for (profile, kinds) in [(Profile::Card, 3), (Profile::Plain, 2)] {
        let offline = OfflineToken::strict(profile);
        let mut agent = Served::open(&offline, EAGER).await;
        let (mut stream, token_id) = (
            agent.client().watch_catalog(Empty {}).await.unwrap().into_inner(),
            agent.status().await.token_id,
        );
        for (clock, lose) in (1..).zip(&losses[..kinds]) {
            let restarts = agent.restarts().await;
            lose(&offline.token).unwrap();
            await_restart(&agent, restarts).await;
            assert_eq!(agent.until_state(TokenState::Open).await.token_id, token_id);
            let revision = agent.write(&[record("a", clock, Some(b"1"))]).await.unwrap();
            while stream.message().await.unwrap().unwrap().revision < revision {}
        }
        assert_eq!((agent.process.exit_status(), offline.counts().rejected_pins()), (None, 0));
    }
}

#[tokio::test]
async fn an_absent_token_fails_only_readiness_and_never_reads_as_empty() {
    let offline = OfflineToken::softhsm();
    let agent = Served::open(&offline, EAGER).await;
    let secret = record("a", 1, Some(b"1"));
    let request = agent.request(std::slice::from_ref(&secret)).await;
    agent.client().write(request.clone()).await.unwrap();
    let mut stream = agent.client().watch_catalog(Empty {}).await.unwrap().into_inner();
    let inner = std::fs::read_dir(offline.directory()).unwrap().next().unwrap().unwrap().path();
    // Without the directory inside, SoftHSM shows a blank token.
    for (moved, state) in [(offline.directory(), TokenState::Absent), (inner, TokenState::Uninitialized)] {
        assert_eq!(agent.probe("/readyz").await, 200);
        rename(&moved, offline.path("away")).unwrap();
        agent.until_state(state).await;
        assert_eq!((agent.probe("/healthz").await, agent.probe("/readyz").await), (200, 503));
        assert_eq!(agent.read("a").await.unwrap_err().code(), Code::Unavailable);
        assert_eq!(agent.client().write(request.clone()).await.unwrap_err().code(), Code::Unavailable);
        rename(offline.path("away"), &moved).unwrap();
        agent.until_state(TokenState::Open).await;
        assert_eq!(agent.read("a").await.unwrap().as_ref(), Some(&secret));
    }
    let revision = agent.write(&[record("z", 2, None)]).await.unwrap();
    while let Some(event) = stream.message().await.unwrap().filter(|event| event.revision < revision) {
        assert!(
            event.removed.is_empty()
                && (event.status.unwrap().state() != TokenState::Open
                    || !event.whole
                    || event.entries.len() == 1)
        );
    }
}

#[tokio::test]
async fn a_loss_at_any_call_of_a_write_leaves_the_old_secret_or_the_new() {
    for (profile, effect) in [(Profile::Card, Effect::Logout), (Profile::Card, Effect::Remove)] {
        let offline = OfflineToken::strict(profile);
        let agent = Served::open(&offline, QUIET).await;
        let version = |clock: u64| record("a", clock, Some(&[clock as u8; 2000]));
        agent.write(&[version(1)]).await.unwrap();
        let (before, mut held) = (offline.counts(), version(2));
        agent.write(std::slice::from_ref(&held)).await.unwrap();
        // Each loss costs a restart's backoff, and neighbouring calls are mostly of one kind.
        for nth in (1..=offline.counts().since(&before).total()).rev().step_by(7) {
            let new = version(1000 - nth);
            offline.token.at_call(None, nth, effect).unwrap();
            let outcome = agent.write(std::slice::from_ref(&new)).await;
            offline.token.disarm().and(offline.token.replug()).unwrap();
            eventually("the token is read afresh", async || {
                let _ = agent
                    .client()
                    .unlock(hsm_proto::wire::agent_v1::UnlockRequest {
                        confirm_only: false,
                        has_worked: false,
                        member_id: Vec::new(),
                        pin: Profile::PIN.into(),
                        by_person: false,
                        final_try: false,
                    })
                    .await;
                agent.client().check(Empty {}).await
            })
            .await;
            let now = agent.read("a").await.unwrap().unwrap();
            assert!(now == new || (outcome.is_err() && now == held), "{profile:?} {effect:?} at call {nth}");
            assert_eq!(agent.status().await.reason, "");
            held = now;
        }
    }
}

#[tokio::test]
async fn another_token_in_the_same_place_is_never_taken_for_the_old_one() {
    // Picos are alike until one logs in.
    let (offline, twin) = (OfflineToken::strict(Profile::Card), OfflineToken::strict(Profile::Card));
    twin.ok("put theirs --from-literal k=1");
    let agent = Served::open(&offline, EAGER).await;
    let request = agent.request(&[record("ours", 1, Some(b"1"))]).await;
    swap(&agent, &offline, &twin).await;
    assert_ne!(agent.until_state(TokenState::Open).await.token_id, request.token_id);
    let writes = offline.counts().writes();
    assert_eq!(agent.client().write(request).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(offline.counts().writes(), writes);
}

#[tokio::test]
async fn a_hung_call_fails_liveness() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, &format!("{EAGER} --call-timeout 1500ms")).await;
    offline.token.set_faults(|faults| faults.hung = true).unwrap();
    agent.until("it is reported", |status| status.reason == "TokenHung").await;
    assert_eq!(
        (agent.probe("/readyz").await, agent.read("a").await.unwrap_err().code()),
        (503, Code::Unavailable)
    );
    eventually("liveness fails", async || agent.probe("/healthz").await == 503).await;
    offline.token.set_faults(|faults| faults.hung = false).unwrap();
    eventually("it recovers", async || {
        (agent.probe("/healthz").await, agent.probe("/readyz").await) == (200, 200)
    })
    .await;
}

#[tokio::test]
async fn an_agent_that_no_one_probes_ends_itself_when_a_call_hangs() {
    let offline = OfflineToken::strict(Profile::Plain);
    offline.token.set_faults(|faults| faults.hung = true).unwrap();
    let mut agent =
        Process::spawn("agent", offline.operator("agent --socket agent.sock --call-timeout 300ms"));
    assert_eq!(agent.exited().await.code(), Some(1));
    assert!(agent.log().contains("has hung"));
}

#[tokio::test]
async fn what_another_program_changes_on_a_softhsm_is_noticed() {
    let offline = OfflineToken::softhsm();
    let agent = Served::open(&offline, EAGER).await;
    offline.plant("by-hand/k", "other", b"1");
    eventually("the object is served", async || agent.read("by-hand").await.ok().flatten()).await;
}

//! We never lock a token.

use hsm_harness::stays;
use hsm_proto::wire::agent_v1::{
    ChangePinRequest, PinOutcome::*, ProvisionRequest, TokenState, TokenStatus, UnlockRequest,
};
use strict_token::{Call, Effect, Profile};
use tonic::Code;

use crate::{
    modules::{Module, Rig},
    offline::{OfflineToken, failed},
    served::{A_WHILE, EAGER, QUIET, Served, record},
};

#[test]
fn the_tool_tries_a_wrong_pin_once_and_leaves_the_final_try_to_a_person() {
    let offline = OfflineToken::strict(Profile::Card);
    failed(&offline.run_with_pin("123", "list"), "no try was spent");
    failed(&offline.run_with_pin("111111", "list"), "rejected the PIN");
    failed(&offline.run_with_pin("111111", "list"), "not tried again");
    assert_eq!(offline.token.wrong_pins(), 1);
    failed(&offline.run_with_pin("111111", "list --retry-pin"), "One try is left");
    for pin in ["222222", offline.pin] {
        failed(&offline.run_with_pin(pin, "list --retry-pin"), "--final-try");
    }
    failed(&offline.run_with_pin("111111", "list --final-try"), "not tried again");
    assert_eq!(offline.token.wrong_pins(), 2);
    offline.file("pin", format!("{}\r\n", offline.pin));
    assert!(
        offline.run_with_pin("ignored", "list --final-try --pin-file pin --token-label lab").status.success()
    );
    assert_eq!(offline.token.wrong_pins(), 0);

    offline.token.set_wrong_pins(3).unwrap();
    assert_eq!(offline.counting(|| offline.fails("list --final-try", "SO PIN")).of(Call::Login), 0);
}

#[tokio::test]
async fn the_agent_tries_a_wrong_pin_once_and_leaves_the_final_try_to_a_person() {
    let offline = OfflineToken::strict(Profile::Card);
    let (agent, right) = (Served::start(&offline, EAGER).await, offline.pin);
    assert_eq!(
        [agent.unlock("123").await, agent.unlock("111111").await, agent.unlock("111111").await],
        [Rejected; 3]
    );
    let status = agent.status().await;
    assert_eq!(
        (status.reason.as_str(), status.pin_count_low, offline.token.wrong_pins()),
        ("PinRejected", true, 1)
    );

    let confirm = UnlockRequest {
        pin: right.into(),
        by_person: true,
        final_try: true,
        confirm_only: true,
        has_worked: true,
        member_id: Vec::new(),
    };
    assert_eq!(agent.client().unlock(confirm).await.unwrap().get_ref().outcome(), NotTried);

    // A reset forgets nothing.
    offline.token.remove().unwrap();
    agent.until_state(TokenState::Absent).await;
    assert_eq!(agent.unlock(right).await, NotTried);
    offline.token.replug().unwrap();
    agent.until_state(TokenState::NeedsPin).await;
    assert_eq!((agent.unlock("111111").await, offline.token.wrong_pins()), (Rejected, 1));

    assert_eq!((agent.unlock_as("111111", true, false).await, offline.token.wrong_pins()), (Rejected, 2));
    for (by_person, final_try) in [(false, false), (true, false), (false, true)] {
        assert_eq!(agent.unlock_as(right, by_person, final_try).await, NotTried);
    }
    assert_eq!((agent.status().await.reason.as_str(), offline.token.wrong_pins()), ("FinalTry", 2));
    assert_eq!(agent.unlock_as(right, true, true).await, Accepted);
    assert_eq!((agent.unlock("333333").await, agent.unlock(right).await), (Rejected, Accepted));
    assert_eq!((agent.status().await.state(), offline.token.wrong_pins()), (TokenState::Open, 0));
    let everything = agent.process.log() + &agent.tree().await;
    assert!(!everything.contains(right) && !everything.contains("111111"));
}

#[tokio::test]
async fn a_kept_pin_is_not_spent_on_the_final_try_after_a_reset() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, EAGER).await;
    offline.token.remove().and(offline.token.set_wrong_pins(2)).unwrap();
    agent.until_state(TokenState::Absent).await;
    let logins = offline.counts().of(Call::Login);
    offline.token.replug().unwrap();
    agent.until("it refuses", |status| status.reason == "FinalTry").await;
    offline.token.set_wrong_pins(3).unwrap();
    agent.until_state(TokenState::Locked).await;
    assert_eq!(
        (agent.unlock_as(offline.pin, true, true).await, offline.counts().of(Call::Login)),
        (NotTried, logins)
    );
    // The SO has unblocked it.
    offline.token.set_wrong_pins(0).unwrap();
    agent.until_state(TokenState::Open).await;
}

#[tokio::test]
async fn a_look_alike_with_another_pin_loses_one_try_and_the_real_token_resumes() {
    let (offline, other) = (OfflineToken::strict(Profile::Card), OfflineToken::strict(Profile::Card));
    other.pkcs11_tool(&["--change-pin", "--new-pin", "999999"]);
    let agent = Served::open(&offline, EAGER).await;
    crate::reset::swap(&agent, &offline, &other).await;
    agent.until("the kept PIN is rejected", |status| status.kept_pin_rejected).await;
    assert_eq!(agent.unlock(offline.pin).await, Rejected);
    stays(A_WHILE, "one try is spent", async || offline.token.wrong_pins() == 1).await;
    crate::reset::swap(&agent, &offline, &other).await;
    // The manager must get to see that this token shows no failed try.
    let waits = |status: &TokenStatus| status.state() == TokenState::NeedsPin && !status.pin_count_low;
    assert!(!agent.until("the real token waits", waits).await.kept_pin_rejected);
    let logins = offline.counts().of(Call::Login);
    stays(A_WHILE, "no PIN is tried unasked", async || offline.counts().of(Call::Login) == logins).await;
    assert_eq!(agent.unlock(offline.pin).await, Accepted);
}

#[tokio::test]
async fn the_pin_that_opened_a_stranger_is_not_tried_unasked() {
    let (offline, other) = (OfflineToken::strict(Profile::Card), OfflineToken::strict(Profile::Card));
    other.pkcs11_tool(&["--change-pin", "--new-pin", "999999"]);
    let agent = Served::open(&offline, EAGER).await;
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    let member_id = agent.status().await.token_id;
    let unlock = async |pin: &str| {
        let mut request = UnlockRequest::default();
        (request.pin, request.member_id, request.has_worked) = (pin.into(), member_id.clone(), true);
        agent.client().unlock(request).await.unwrap().get_ref().outcome()
    };
    crate::reset::swap(&agent, &offline, &other).await;
    agent.until("the kept PIN is rejected", |status| status.kept_pin_rejected).await;
    assert_eq!(unlock("999999").await, Accepted);

    crate::reset::swap(&agent, &offline, &other).await;
    agent.until_state(TokenState::NeedsPin).await;
    stays(A_WHILE, "the member loses no try", async || offline.token.wrong_pins() == 0).await;
    assert_eq!(unlock(offline.pin).await, Accepted);
    // Its own PIN is tried unasked.
    offline.token.remove().unwrap();
    agent.until_state(TokenState::Absent).await;
    offline.token.replug().unwrap();
    agent.until_state(TokenState::Open).await;
}

#[tokio::test]
async fn a_pin_rejected_while_a_write_is_verified_is_not_tried_again() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, EAGER).await;
    offline.pkcs11_tool(&["--change-pin", "--new-pin", "999999"]);
    assert_eq!(agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap_err().code(), Code::Unavailable);
    agent.until("the kept PIN is rejected", |status| status.kept_pin_rejected).await;
    stays(A_WHILE, "one try is spent", async || offline.token.wrong_pins() == 1).await;
    assert_eq!(agent.unlock("999999").await, Accepted);
}

#[tokio::test]
async fn a_changed_pin_is_kept_and_an_interrupted_change_spends_no_try() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, EAGER).await;
    let change = async |pin: &str| agent.change_pin(pin).await.map(|reply| reply.outcome());
    assert_eq!((change("123").await.unwrap(), change("second").await.unwrap()), (Rejected, Accepted));
    // Verifying logs in again.
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();

    offline.token.at_call(Some(Call::SetPin), 1, Effect::RemoveMidway).unwrap();
    let outcome = change("third!").await;
    offline.token.replug().unwrap();
    let wanted = if outcome.is_ok() { TokenState::Open } else { TokenState::NeedsPin };
    crate::reset::await_restart(&agent, 0).await;
    agent.until_state(wanted).await;
    assert_eq!((agent.unlock("third!").await, offline.counts().rejected_pins()), (Accepted, 0));
}

#[tokio::test]
async fn a_change_that_is_meant_for_another_token_is_not_made() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, QUIET).await;
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    for (token_id, outcome, calls) in
        [(vec![7; 16], NotTried, 0), (agent.status().await.token_id, Accepted, 1)]
    {
        let before = offline.counts();
        let request = ChangePinRequest { new_pin: "second".into(), token_id };
        assert_eq!(agent.client().change_pin(request).await.unwrap().get_ref().outcome(), outcome);
        assert_eq!(offline.counts().since(&before).of(Call::SetPin), calls);
    }
}

#[tokio::test]
async fn only_a_blank_token_is_provisioned_and_never_by_c_init_token_unasked() {
    for (module, is_automatic) in [(Module::Pico, true), (Module::SoftHsm, false)] {
        let offline = Rig::blank(module);
        let agent = Served::start(&offline, QUIET).await;
        assert_eq!(
            (agent.status().await.reason.as_str(), agent.unlock(Profile::PIN).await),
            ("Uninitialized", NotTried)
        );
        let provision = async |by_person| {
            let request =
                ProvisionRequest { pin: Profile::PIN.into(), so_pin: Profile::SO_PIN.into(), by_person };
            agent.client().provision(request).await.map(drop).map_err(|status| status.code())
        };
        assert_eq!(provision(false).await.is_ok(), is_automatic);
        assert_eq!(provision(true).await.is_ok(), !is_automatic);
        assert_eq!(agent.unlock(Profile::PIN).await, Accepted);
        assert_eq!(provision(true).await, Err(Code::FailedPrecondition));
    }
}

//! Rotating the PIN of tokens that lock at the third wrong one.

use reqwest::Method;
use strict_token::{Call, Effect};

use super::*;
use crate::support::Reply;

async fn rotate(lab: &Lab, old: &str, new: &str) -> Reply {
    lab.admin.send(Method::POST, "hsm/change-pin", json!({"old_pin": old, "new_pin": new})).await
}

async fn await_outdated(lab: &Lab, outdated: bool) {
    let flagged = |status: &Value| status["conditions"].to_string().contains("PinSecretOutdated");
    lab.await_pool("the PIN Secret's condition", |status| flagged(status) == outdated).await;
}

#[tokio::test]
async fn a_token_that_missed_two_rotations_catches_up_and_no_try_is_spent() {
    let (builder, tokens) = strict(&THREE).await;
    let mut lab = Lab::of(builder).await;
    lab.await_in_sync(&THREE).await;
    lab.write("x", "1").await;
    for _ in 0..3 {
        assert!(rotate(&lab, "guessed", "hijacked").await.status >= 400);
    }
    assert!(rotate(&lab, STRICT.pin(), "short").await.status >= 400, "no token takes five digits");

    let changes_of_c = || tokens[2].counts().unwrap().of(Call::SetPin);
    let before = changes_of_c();
    lab.unplug(&["c"]).await;
    assert!(rotate(&lab, STRICT.pin(), "second-pin").await.status < 300);
    await_outdated(&lab, true).await;
    assert!(rotate(&lab, "second-pin", "third-pin").await.status < 300);

    // As a GitOps tool would.
    set_pin(&lab, &lab.namespace, STRICT.pin()).await;
    lab.restart().await;
    lab.plug(&["c"]).await;
    eventually("c is changed", async || changes_of_c() == before + 1).await;
    assert_eq!(lab.write("x", "2").await, 3);
    set_pin(&lab, &lab.namespace, "third-pin").await;
    await_outdated(&lab, false).await;

    assert!(lab.operator.terminate().await.success());
    for (serial, token) in THREE.iter().zip(&tokens) {
        assert_eq!(offline_strict(&lab.token(serial), "third-pin", "get", &["x", "--key", "k"]).await, "2");
        assert_eq!(token.counts().unwrap().rejected_pins(), 0, "{serial}");
    }
    assert!(!lab.operator.log().contains("third-pin"));
}

#[tokio::test]
async fn a_crash_before_after_or_inside_the_change_leaves_every_token_usable() {
    let (builder, tokens) = strict(&THREE).await;
    let mut lab = Lab::of(builder).await;
    lab.await_in_sync(&THREE).await;
    lab.write("x", "1").await;
    for (token, effect) in tokens.iter().zip([Effect::Kill, Effect::KillAfter, Effect::Hang]) {
        token.at_call(Some(Call::SetPin), 1, effect).unwrap();
    }
    let all_reached = eventually("every change is begun", async || {
        tokens.iter().all(|token| token.counts().unwrap().of(Call::SetPin) > 0)
    });
    tokio::select! {
        () = all_reached => {}
        reply = rotate(&lab, STRICT.pin(), "second-pin") => panic!("one token hangs, and yet: {reply:?}"),
    }
    let hung = lab.agent("c").unwrap();
    lab.operator.kill();
    signal(hung, "KILL");
    tokens[2].set_faults(|faults| faults.hung = false).unwrap();

    lab.restart().await;
    eventually("the rotation is finished", async || {
        rotate(&lab, STRICT.pin(), "second-pin").await.status == 200
    })
    .await;
    assert_eq!(lab.write("x", "2").await, 3);
    assert!(lab.operator.terminate().await.success());
    for (serial, token) in THREE.iter().zip(&tokens) {
        assert_eq!(offline_strict(&lab.token(serial), "second-pin", "get", &["x", "--key", "k"]).await, "2");
        assert!(token.counts().unwrap().rejected_pins() <= 1, "{serial}");
    }
}

#[tokio::test]
async fn a_token_that_cannot_change_its_pin_is_asked_once() {
    const CKR_FUNCTION_NOT_SUPPORTED: u64 = 0x54;
    const CKR_TOKEN_WRITE_PROTECTED: u64 = 0xe2;
    let (builder, tokens) = strict(&["a"]).await;
    let lab = Lab::of(builder).await;
    for (round, code) in (1..).zip([CKR_FUNCTION_NOT_SUPPORTED, CKR_TOKEN_WRITE_PROTECTED]) {
        tokens[0].at_call(Some(Call::SetPin), 1, Effect::Fail(code)).unwrap();
        let refusal =
            rotate(&lab, STRICT.pin(), &format!("new-pin-{round}")).await.refused(409, "pin_change_failed");
        assert!(refusal.contains("cannot change its PIN"), "{refusal}");
        lab.write("x", &round.to_string()).await;
        let counts = tokens[0].counts().unwrap();
        assert_eq!((counts.of(Call::SetPin), counts.rejected_pins()), (round, 0));
    }
}

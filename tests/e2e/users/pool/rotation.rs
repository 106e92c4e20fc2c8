//! Rotating the PIN of tokens that lock at the third wrong one.

use reqwest::Method;
use strict_token::{Call, Effect};

use super::*;
use crate::support::Reply;

async fn rotate(f: &Fixture, old: &str, new: &str) -> Reply {
    f.admin.send(Method::POST, "hsm/change-pin", json!({"old_pin": old, "new_pin": new})).await
}

async fn await_outdated(f: &Fixture, outdated: bool) {
    let flagged = |status: &Value| status["conditions"].to_string().contains("PinSecretOutdated");
    f.await_pool("the PIN Secret's condition", |status| flagged(status) == outdated).await;
}

#[tokio::test]
async fn a_token_that_missed_two_rotations_catches_up_and_no_try_is_spent() {
    let (builder, tokens) = strict(&THREE).await;
    let mut f = builder.start_ready().await;
    f.await_in_sync(&THREE).await;
    f.write("x", "1").await;
    for _ in 0..3 {
        assert!(rotate(&f, "guessed", "hijacked").await.status >= 400);
    }
    assert!(rotate(&f, Profile::PIN, "short").await.status >= 400, "no token takes five digits");

    let changes_of_c = || tokens[2].counts().unwrap().of(Call::SetPin);
    let before = changes_of_c();
    f.unplug(&["c"]).await;
    assert!(rotate(&f, Profile::PIN, "second-pin").await.status < 300);
    await_outdated(&f, true).await;
    assert!(rotate(&f, "second-pin", "third-pin").await.status < 300);

    // As a GitOps tool would.
    set_pin(&f, &f.namespace, Profile::PIN).await;
    f.restart().await;
    f.plug(&["c"]).await;
    eventually("c is changed", async || changes_of_c() == before + 1).await;
    assert_eq!(f.write("x", "2").await, 3);
    set_pin(&f, &f.namespace, "third-pin").await;
    await_outdated(&f, false).await;

    assert!(f.operator.terminate().await.success());
    for (serial, token) in THREE.iter().zip(&tokens) {
        assert_eq!(offline_strict(&f.token(serial), "third-pin", "get", &["x", "--key", "k"]).await, "2");
        assert_eq!(token.counts().unwrap().rejected_pins(), 0, "{serial}");
    }
    assert!(!f.operator.log().contains("third-pin"));
}

#[tokio::test]
async fn a_crash_before_after_or_inside_the_change_leaves_every_token_usable() {
    let (builder, tokens) = strict(&THREE).await;
    let mut f = builder.start_ready().await;
    f.await_in_sync(&THREE).await;
    f.write("x", "1").await;
    for (token, effect) in tokens.iter().zip([Effect::Kill, Effect::KillAfter, Effect::Hang]) {
        token.at_call(Some(Call::SetPin), 1, effect).unwrap();
    }
    let all_reached = eventually("every change is begun", async || {
        tokens.iter().all(|token| token.counts().unwrap().of(Call::SetPin) > 0)
    });
    tokio::select! {
        () = all_reached => {}
        reply = rotate(&f, Profile::PIN, "second-pin") => panic!("one token hangs, and yet: {reply:?}"),
    }
    let hung = f.agent("c").unwrap();
    f.operator.kill();
    signal(hung, "KILL");
    tokens[2].set_faults(|faults| faults.hung = false).unwrap();

    f.restart().await;
    eventually("the rotation is finished", async || {
        rotate(&f, Profile::PIN, "second-pin").await.status == 200
    })
    .await;
    assert_eq!(f.write("x", "2").await, 3);
    assert!(f.operator.terminate().await.success());
    for (serial, token) in THREE.iter().zip(&tokens) {
        assert_eq!(offline_strict(&f.token(serial), "second-pin", "get", &["x", "--key", "k"]).await, "2");
        assert!(token.counts().unwrap().rejected_pins() <= 1, "{serial}");
    }
}

#[tokio::test]
async fn a_token_that_cannot_change_its_pin_is_asked_once() {
    const CKR_FUNCTION_NOT_SUPPORTED: u64 = 0x54;
    const CKR_TOKEN_WRITE_PROTECTED: u64 = 0xe2;
    let (builder, tokens) = strict(&["a"]).await;
    let f = builder.start_ready().await;
    for (round, code) in (1..).zip([CKR_FUNCTION_NOT_SUPPORTED, CKR_TOKEN_WRITE_PROTECTED]) {
        tokens[0].at_call(Some(Call::SetPin), 1, Effect::Fail(code)).unwrap();
        let refusal =
            rotate(&f, Profile::PIN, &format!("new-pin-{round}")).await.refused(409, "pin_change_failed");
        assert!(refusal.contains("cannot change its PIN"), "{refusal}");
        f.write("x", &round.to_string()).await;
        let counts = tokens[0].counts().unwrap();
        assert_eq!((counts.of(Call::SetPin), counts.rejected_pins()), (round, 0));
    }
}

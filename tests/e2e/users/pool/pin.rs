//! No PIN is tried twice and no token is locked, on tokens that lock at the third wrong one.

use super::*;

fn rejected(tokens: &[StrictToken]) -> u64 {
    tokens.iter().map(|token| token.counts().unwrap().rejected_pins()).sum()
}

async fn change_pin(token: &StrictToken, old: &str, new: &str) {
    let mut change = std::process::Command::new("pkcs11-tool");
    change.arg("--module").arg(strict_token::module_path().unwrap());
    change.args(["--change-pin", "--pin", old, "--new-pin", new]);
    change.env("SOFTHSM2_CONF", token.configuration().unwrap());
    run(change, b"").await.unwrap();
}

/// Kills the manager and its agents, and waits until the next ones have had their chance to try a PIN.
async fn restart(f: &mut Fixture) {
    f.restart().await;
    f.admin.get("hsm/secrets").await.refused(503, "no_agents");
}

#[tokio::test]
async fn a_wrong_pin_costs_one_try_on_one_token_whatever_restarts() {
    let (builder, tokens) = strict(&THREE).await;
    set_pin(&builder.cluster, &builder.namespace, "111111").await;
    let mut f = builder.start().await;
    let pool = f.await_ready(&f.pool(), Some("PinRejected")).await;
    let culprit = THREE[tokens.iter().position(|token| token.wrong_pins() == 1).unwrap()];
    assert_mentions(&condition(&pool, "Ready")["message"], &format!("token {culprit}: it rejected the PIN"));

    let agent = f.agent(culprit).unwrap();
    signal(agent, "KILL");
    eventually("a new agent", async || f.agent(culprit).filter(|new| *new != agent)).await;
    restart(&mut f).await;
    // Not even a new HSMDevice forgets.
    let device = f.get(&f.device()).await.unwrap();
    f.delete(&device).await;
    eventually("the agents are gone", async || f.operator.children().is_empty()).await;
    let mut again = f.device();
    again["spec"] = device["spec"].clone();
    f.await_ready(&f.apply(again).await, Some("PinRejected")).await;
    assert_eq!(rejected(&tokens), 1);

    set_pin(&f, &f.namespace, &format!("{}\n", Profile::PIN)).await;
    f.await_in_sync(&THREE).await;
    f.await_saved().await;

    // The last working PIN keeps being used.
    set_pin(&f, &f.namespace, "222222").await;
    f.restart().await;
    assert_eq!(f.write("x", "1").await, 3);
    assert_eq!(rejected(&tokens), 1);
    assert!(!f.operator.log().contains(Profile::PIN) && !f.operator.log().contains("111111"));
}

#[tokio::test]
async fn only_a_person_spends_the_final_try() {
    let (builder, tokens) = strict(&["a"]).await;
    set_pin(&builder.cluster, &builder.namespace, "111111").await;
    let mut f = builder.start().await;
    f.await_state("a", "PinRejected").await;
    set_pin(&f, &f.namespace, "222222").await;
    assert_mentions(&f.await_state("a", "FinalTry").await["message"], "--final-try");

    set_pin(&f, &f.namespace, Profile::PIN).await;
    restart(&mut f).await;
    f.hsm("devices unlock a").await.fails("final-try");
    assert_eq!(tokens[0].wrong_pins(), 2);
    f.hsm("devices unlock a --final-try").await.text();
    f.await_state("a", "Ready").await;
    assert_eq!((tokens[0].wrong_pins(), rejected(&tokens)), (0, 2));
}

#[tokio::test]
async fn a_look_alike_with_another_pin_costs_one_try_and_the_real_token_resumes() {
    let (builder, tokens) = strict(&["a"]).await;
    let f = builder.start_ready().await;
    f.write("x", "1").await;
    f.unplug(&["a"]).await;
    // The harness gives its tokens another PIN.
    let elsewhere = f.tokens.create_unplugged("other").await.in_drawer();
    let look_alike = StrictToken::attach(&elsewhere, STRICT).unwrap();
    std::fs::rename(&elsewhere, f.token("a").path()).unwrap();
    f.await_state("a", "PinRejected").await;
    assert_eq!(tokens[0].wrong_pins(), 1);

    std::fs::rename(f.token("a").path(), &elsewhere).unwrap();
    f.plug(&["a"]).await;
    assert_eq!((f.value("x").await, look_alike.wrong_pins()), ("1".into(), 1));
}

#[tokio::test]
async fn the_pin_that_opened_a_stranger_is_not_tried_on_the_member() {
    let (builder, tokens) = strict(&["a"]).await;
    let f = builder.device_field("serials", json!(["a"])).start_ready().await;
    f.write("x", "1").await;
    f.unplug(&["a"]).await;
    let (elsewhere, agent) = (f.token("other").in_drawer(), f.agent("a"));
    change_pin(&StrictToken::create(&elsewhere, STRICT, "lab").unwrap(), Profile::PIN, "111111").await;
    std::fs::rename(&elsewhere, f.token("a").path()).unwrap();
    f.await_state("a", "PinRejected").await;
    assert_eq!(f.agent("a"), agent, "a new agent could miss the rejection, and try that PIN again");
    set_pin(&f, &f.namespace, "111111").await;
    f.await_state("a", "PendingApproval").await;

    std::fs::rename(f.token("a").path(), &elsewhere).unwrap();
    f.await_state("a", "Lost").await;
    f.plug(&["a"]).await;
    assert_eq!((f.value("x").await, rejected(&tokens)), ("1".into(), 0));
}

/// The agent knows only that the PIN was rejected. That it once worked is in the manager's record.
#[tokio::test]
async fn a_pin_that_worked_under_an_earlier_agent_is_tried_again_once_the_count_is_clean() {
    let (builder, tokens) = strict(&["a"]).await;
    let f = builder.start_ready().await;
    f.write("x", "1").await;
    let change_pin_behind_the_agents_back = async |old: &str, new: &str, then: &str| {
        let agent = f.agent("a").unwrap();
        signal(agent, "STOP");
        change_pin(&tokens[0], old, new).await;
        // SoftHSM learns of another program's change only when it is loaded again.
        tokens[0].remove().unwrap();
        signal(agent, then);
        f.await_state("a", "TokenUnavailable").await;
        tokens[0].replug().unwrap();
    };
    change_pin_behind_the_agents_back(Profile::PIN, "111111", "KILL").await;
    f.await_state("a", "PinRejected").await;
    change_pin_behind_the_agents_back("111111", Profile::PIN, "CONT").await;
    f.await_state("a", "Ready").await;
    assert_eq!((f.value("x").await, rejected(&tokens)), ("1".into(), 1));
}

#[tokio::test]
async fn the_status_says_what_is_missing_and_each_setting_is_picked_up() {
    let (mut builder, _tokens) = strict(&["a"]).await;
    let vault = builder.add_tenant().await;
    let builder = builder
        .device_field("pkcs11.tokenLabel", json!("other"))
        .device_field("pkcs11.pinSecret.namespace", json!(vault));
    let f = builder.start().await;
    assert_mentions(&f.await_state("a", "TokenUnavailable").await["message"], "lab");

    f.patch(&f.device(), json!({"spec": {"pkcs11": {"tokenLabel": "lab"}}})).await;
    assert_mentions(
        &f.await_state("a", "PinUnavailable").await["message"],
        &format!("{vault}/hsm-pin does not exist"),
    );
    set_pin(&f, &vault, Profile::PIN).await;
    let token =
        f.await_member("a", json!({"state": "Ready", "oldLayoutSecrets": 0, "damagedPages": 0})).await;
    f.write("x", "1").await;
    f.write("y", &"y".repeat(5000)).await;
    f.await_pool("the room has shrunk", |status| {
        let (before, after) =
            (|name: &str| token[name].as_u64(), |name: &str| status["tokens"][0][name].as_u64());
        after("usedBytes") > Some(5000)
            && ["freeBytes", "freeObjects"]
                .iter()
                .all(|name| after(name).is_some() && after(name) < before(name))
    })
    .await;

    f.patch(&f.device(), json!({"spec": {"pkcs11": {"slotId": 99, "tokenLabel": null}}})).await;
    assert_mentions(&f.await_state("a", "TokenUnavailable").await["message"], "99");
}

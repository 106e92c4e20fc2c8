//! No PIN is tried twice and no token is locked, on tokens that lock at the third wrong one.

use super::*;

fn rejected(tokens: &[StrictToken]) -> u64 {
    tokens.iter().map(|token| token.counts().unwrap().rejected_pins()).sum()
}

/// Kills the manager and its agents, and waits until the next ones have had their chance to try a PIN.
async fn restart(lab: &mut Lab) {
    lab.restart().await;
    lab.admin.get("hsm/secrets").await.refused(503, "no_agents");
}

#[tokio::test]
async fn a_wrong_pin_costs_one_try_on_one_token_whatever_restarts() {
    let (builder, tokens) = strict(&THREE).await;
    set_pin(&builder.cluster, &builder.namespace, "111111").await;
    let mut lab = Lab::unready(builder).await;
    let pool = lab.await_ready(&lab.pool(), Some("PinRejected")).await;
    let culprit = THREE[tokens.iter().position(|token| token.wrong_pins() == 1).unwrap()];
    assert_mentions(&condition(&pool, "Ready")["message"], &format!("token {culprit}: it rejected the PIN"));

    let agent = lab.agent(culprit).unwrap();
    signal(agent, "KILL");
    eventually("a new agent", async || lab.agent(culprit).filter(|new| *new != agent)).await;
    restart(&mut lab).await;
    // Not even a new HSMDevice forgets.
    let device = lab.get(&lab.device()).await.unwrap();
    lab.delete(&device).await;
    eventually("the agents are gone", async || lab.operator.children().is_empty()).await;
    let mut again = lab.device();
    again["spec"] = device["spec"].clone();
    lab.await_ready(&lab.apply(again).await, Some("PinRejected")).await;
    assert_eq!(rejected(&tokens), 1);

    set_pin(&lab, &lab.namespace, &format!("{}\n", STRICT.pin())).await;
    lab.await_in_sync(&THREE).await;
    lab.await_saved().await;

    // The last working PIN keeps being used.
    set_pin(&lab, &lab.namespace, "222222").await;
    lab.restart().await;
    assert_eq!(lab.write("x", "1").await, 3);
    assert_eq!(rejected(&tokens), 1);
    assert!(!lab.operator.log().contains(STRICT.pin()) && !lab.operator.log().contains("111111"));
}

#[tokio::test]
async fn only_a_person_spends_the_final_try() {
    let (builder, tokens) = strict(&["a"]).await;
    set_pin(&builder.cluster, &builder.namespace, "111111").await;
    let mut lab = Lab::unready(builder).await;
    lab.await_state("a", "PinRejected").await;
    set_pin(&lab, &lab.namespace, "222222").await;
    assert_mentions(&lab.await_state("a", "FinalTry").await["message"], "--final-try");

    set_pin(&lab, &lab.namespace, STRICT.pin()).await;
    restart(&mut lab).await;
    lab.hsm("devices unlock a").await.fails("final-try");
    assert_eq!(tokens[0].wrong_pins(), 2);
    lab.hsm("devices unlock a --final-try").await.text();
    lab.await_state("a", "Ready").await;
    assert_eq!((tokens[0].wrong_pins(), rejected(&tokens)), (0, 2));
}

#[tokio::test]
async fn a_look_alike_with_another_pin_costs_one_try_and_the_real_token_resumes() {
    let (builder, tokens) = strict(&["a"]).await;
    let lab = Lab::of(builder).await;
    lab.write("x", "1").await;
    lab.unplug(&["a"]).await;
    // Made under another profile, it has another PIN.
    let elsewhere = lab.token("other").in_drawer();
    StrictToken::create(&elsewhere, Profile::YubiHsm, "lab").unwrap();
    let look_alike = StrictToken::attach(&elsewhere, STRICT).unwrap();
    std::fs::rename(&elsewhere, lab.token("a").path()).unwrap();
    lab.await_state("a", "PinRejected").await;
    assert_eq!(tokens[0].wrong_pins(), 1);

    std::fs::rename(lab.token("a").path(), &elsewhere).unwrap();
    lab.plug(&["a"]).await;
    assert_eq!((lab.value("x").await, look_alike.wrong_pins()), ("1".into(), 1));
}

/// The agent knows only that the PIN was rejected. That it once worked is in the manager's record.
#[tokio::test]
async fn a_pin_that_worked_under_an_earlier_agent_is_tried_again_once_the_count_is_clean() {
    let (builder, tokens) = strict(&["a"]).await;
    let lab = Lab::of(builder).await;
    lab.write("x", "1").await;
    let change_pin_behind_the_agents_back = async |old: &str, new: &str, then: &str| {
        let agent = lab.agent("a").unwrap();
        signal(agent, "STOP");
        let mut change = std::process::Command::new("pkcs11-tool");
        change.arg("--module").arg(strict_token::module_path().unwrap());
        change.args(["--change-pin", "--pin", old, "--new-pin", new]);
        change.env("SOFTHSM2_CONF", tokens[0].configuration().unwrap());
        run(change, b"").await.unwrap();
        // SoftHSM learns of another program's change only when it is loaded again.
        tokens[0].remove().unwrap();
        signal(agent, then);
        lab.await_state("a", "TokenUnavailable").await;
        tokens[0].replug().unwrap();
    };
    change_pin_behind_the_agents_back(STRICT.pin(), "111111", "KILL").await;
    lab.await_state("a", "PinRejected").await;
    change_pin_behind_the_agents_back("111111", STRICT.pin(), "CONT").await;
    lab.await_state("a", "Ready").await;
    assert_eq!((lab.value("x").await, rejected(&tokens)), ("1".into(), 1));
}

#[tokio::test]
async fn the_status_says_what_is_missing_and_each_setting_is_picked_up() {
    let (mut builder, _tokens) = strict(&["a"]).await;
    let vault = builder.add_tenant().await;
    let builder = builder
        .device_field("pkcs11.tokenLabel", json!("other"))
        .device_field("pkcs11.pinSecret.namespace", json!(vault));
    let lab = Lab::unready(builder).await;
    assert_mentions(&lab.await_state("a", "TokenUnavailable").await["message"], "lab");

    lab.patch(&lab.device(), json!({"spec": {"pkcs11": {"tokenLabel": "lab"}}})).await;
    assert_mentions(
        &lab.await_state("a", "PinUnavailable").await["message"],
        &format!("{vault}/hsm-pin does not exist"),
    );
    set_pin(&lab, &vault, STRICT.pin()).await;
    let token =
        lab.await_member("a", json!({"state": "Ready", "oldLayoutSecrets": 0, "damagedPages": 0})).await;
    lab.write("x", "1").await;
    lab.write("y", &"y".repeat(5000)).await;
    lab.await_pool("the room has shrunk", |status| {
        let (before, after) =
            (|name: &str| token[name].as_u64(), |name: &str| status["tokens"][0][name].as_u64());
        after("usedBytes") > Some(5000)
            && ["freeBytes", "freeObjects"]
                .iter()
                .all(|name| after(name).is_some() && after(name) < before(name))
    })
    .await;

    lab.patch(&lab.device(), json!({"spec": {"pkcs11": {"slotId": 99, "tokenLabel": null}}})).await;
    assert_mentions(&lab.await_state("a", "TokenUnavailable").await["message"], "99");
}

#[tokio::test]
async fn a_blank_token_is_provisioned_only_on_request_and_its_so_pin_is_kept() {
    let (builder, _) = strict(&[]).await;
    let blank = |serial| StrictToken::create_blank(builder.tokens.get(serial).path(), STRICT).unwrap();
    let (admitted, stranger) = (blank("a"), blank("stranger"));
    let path = format!("{}:{}", strict_token::tools_directory().display(), std::env::var("PATH").unwrap());
    let lab = Lab::unready(builder.device_field("serials", json!(["a"])).env("PATH", path)).await;
    assert_mentions(&lab.await_state("a", "Uninitialized").await["message"], "autoProvision");
    assert_eq!(admitted.counts().unwrap().writes(), 0);

    lab.patch(&lab.device(), json!({"spec": {"pkcs11": {"autoProvision": true}}})).await;
    lab.await_state("a", "Ready").await;
    assert_eq!(lab.write("x", "1").await, 1);
    let state = lab.secret_data(&lab.namespace, "lab-pool-state").await.unwrap();
    let so_pins: Vec<_> =
        state.iter().filter(|(key, _)| key.starts_with("so-pin.a")).map(|(_, pin)| pin.len()).collect();
    assert_eq!((so_pins, state.len(), stranger.counts().unwrap().total()), (vec![16], 2, 0));

    // What shows no PIN under a serial that has served may be that token, unreadable, whatever admits it.
    lab.unplug(&["a"]).await;
    std::fs::remove_dir_all(lab.token("stranger").path()).unwrap();
    lab.await_ready(&lab.patch(&lab.device(), json!({"spec": {"serials": ["*"]}})).await, Some("TokenLost"))
        .await;
    let blank = StrictToken::create_blank(lab.token("a").path(), STRICT).unwrap();
    lab.await_state("a", "Uninitialized").await;
    let is_left_alone = async || !lab.token("a").path().join("strict.sc-hsm-tool").exists();
    hsm_harness::stays(crate::support::A_WHILE, "it is not initialised", is_left_alone).await;
    assert_eq!(blank.counts().unwrap().writes(), 0);
}

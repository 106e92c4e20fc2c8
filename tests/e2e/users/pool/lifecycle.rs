//! Tokens and agents that come and go, in `standalone`.

use std::{os::unix::fs::PermissionsExt, path::Path};

use super::*;

#[tokio::test]
async fn the_demo_passes() {
    let mut demo = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/demo.sh"));
    demo.env("HSM_BINARIES", Path::new(OPERATOR).parent().unwrap());
    let output = run(demo, b"").await.unwrap();
    for line in
        ["first-password", "second-password", "never written in between", "third-password", "device/token-a"]
    {
        assert!(output.contains(line), "no {line:?} in {output}");
    }
}

#[tokio::test]
async fn the_operator_waits_for_its_first_token_and_admits_no_second_unasked() {
    let builder = Fixture::prepare(OPERATOR, &[]).await.device_field("serials", json!([]));
    let lab = Lab::unready(builder).await;
    lab.await_ready(&lab.device(), Some("NoToken")).await;
    let pool = lab.await_ready(&lab.pool(), Some("NoToken")).await;
    assert_eq!([&pool["metadata"]["ownerReferences"][0]["name"], &pool["status"]["phase"]], ["lab", "Ready"]);
    let probe = format!("http://127.0.0.1:{}/readyz", lab.health_port);
    assert_eq!(lab.admin.http.get(probe).send().await.unwrap().status(), 200);

    lab.tokens.create("first").await;
    lab.await_ready(&lab.device(), None).await;
    lab.write("x", "1").await;

    lab.tokens.create("second").await;
    assert_mentions(&lab.await_state("second", "PendingApproval").await["message"], "spec.serials");
    lab.await_event("PendingApproval").await;
    eventually("the HSMDevice names it", async || {
        lab.get(&lab.device()).await.unwrap()["status"]["pendingSerials"] == json!(["second"])
    })
    .await;
    assert_eq!((lab.agent("second"), lab.write("x", "2").await), (None, json!(1)));

    lab.patch(&lab.device(), json!({"spec": {"serials": ["second"]}})).await;
    lab.await_in_sync(&["first", "second"]).await;

    // Another token under an admitted serial is a new one.
    lab.unplug(&["second"]).await;
    std::fs::remove_dir_all(lab.token("second").in_drawer()).unwrap();
    lab.tokens.create("second").await;
    assert_mentions(
        &lab.await_state("second", "PendingApproval").await["message"],
        "not the token that was admitted",
    );
    assert_eq!(lab.write("x", "3").await, 1);
    lab.hsm("devices approve second").await.says("serials");
    lab.await_member("second", json!({"inSync": true, "secrets": 1})).await;

    let mut misplaced = lab.device();
    (misplaced["metadata"]["namespace"], misplaced["spec"]) =
        (json!(lab.tenant()), json!({"deviceType": "SoftHSM"}));
    lab.await_ready(&lab.apply(misplaced).await, Some("WrongNamespace")).await;
}

#[tokio::test]
async fn a_killed_agent_is_replaced_and_no_agent_outlives_the_operator() {
    let mut lab = Lab::start().await;
    lab.write("x", "1").await;
    lab.await_ready(&lab.sync("x").await, None).await;
    let (agent, revision) = (lab.agent("token-a").unwrap(), lab.secret_revision("x").await);

    let arguments = std::fs::read_to_string(format!("/proc/{agent}/cmdline")).unwrap();
    let socket = Path::new(arguments.split('\0').find(|argument| argument.ends_with(".sock")).unwrap());
    assert_eq!(socket.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!arguments.contains(PIN));

    signal(agent, "KILL");
    let successor =
        eventually("a new agent", async || lab.agent("token-a").filter(|new| *new != agent)).await;
    eventually("the store is back", async || lab.admin.get(&route_of("x")).await.status == 200).await;
    assert_eq!(lab.secret_revision("x").await, revision);
    lab.write("x", "2").await;
    lab.await_value("x", "2").await;

    assert!(lab.operator.terminate().await.success());
    assert!(!is_running(successor) && !socket.exists());
    lab.restart().await;
    let orphan = eventually("an agent", async || lab.agent("token-a")).await;
    lab.operator.kill();
    eventually("the agent follows its killed parent", async || !is_running(orphan)).await;
}

#[tokio::test]
async fn a_lost_token_keeps_its_agent_for_the_grace_period_and_is_followed_when_it_moves() {
    let builder = Fixture::prepare(OPERATOR, &["a"]).await;
    let root = builder.tokens.directory().parent().unwrap().to_owned();
    let both_places = json!(format!("{}/tokens*/*", root.display()));
    let mut lab = Lab::of(builder.device_field("discovery.devicePath.path", both_places)).await;
    lab.write("x", "1").await;
    let synced = lab.await_ready(&lab.sync("x").await, None).await;
    let (agent, revision) = (lab.agent("a"), lab.secret_revision("x").await);

    lab.unplug(&["a"]).await;
    lab.await_ready(&synced, Some("TokenUnavailable")).await;
    lab.plug(&["a"]).await;
    lab.await_ready(&synced, None).await;
    assert_eq!(lab.agent("a"), agent, "it recovered in its own process");

    std::fs::create_dir(root.join("tokens-elsewhere")).unwrap();
    std::fs::rename(lab.token("a").path(), root.join("tokens-elsewhere/a")).unwrap();
    lab.await_event("TokenMigrated").await;
    lab.await_state("a", "Ready").await;
    assert_ne!(lab.agent("a"), agent);

    std::fs::rename(root.join("tokens-elsewhere/a"), lab.token("a").in_drawer()).unwrap();
    let lost = lab.await_state("a", "Lost").await;
    lab.await_saved().await;
    lab.restart().await;
    lab.patch(&lab.pool(), json!({"spec": {"gracePeriod": "1s"}})).await;
    let removed = lab.await_state("a", "Removed").await;
    assert!(lost["graceDeadline"].is_string() && removed["lostSince"] == lost["lostSince"]);
    lab.plug(&["a"]).await;
    lab.token("a").unplug();
    lab.await_state("a", "Removed").await;
    eventually("the agent is removed", async || lab.agent("a").is_none()).await;
    for reason in ["TokenFound", "TokenLost", "TokenRemoved"] {
        lab.await_event(reason).await;
    }

    lab.plug(&["a"]).await;
    lab.await_ready(&synced, None).await;
    assert_eq!(lab.secret_revision("x").await, revision);
}

#[tokio::test]
async fn a_blank_or_foreign_stand_in_changes_no_secret() {
    let lab = Lab::start().await;
    lab.write("x", "ours").await;
    let synced = lab.await_ready(&lab.sync("x").await, None).await;
    let revision = lab.secret_revision("x").await;
    lab.unplug(&["token-a"]).await;

    lab.tokens.create("blank").await;
    lab.await_ready(&synced, Some("StaleToken")).await;
    let stranger = lab.tokens.create_unplugged("stranger").await;
    stranger.put("x", &[("k", "theirs")]).await;
    stranger.plug();
    assert_mentions(&lab.await_state("stranger", "PendingApproval").await["message"], "another store");

    lab.plug(&["token-a"]).await;
    lab.await_ready(&synced, None).await;
    assert_eq!(lab.secret_revision("x").await, revision);

    // Merged on request, its later value counts and ours is kept.
    lab.hsm("devices approve stranger --merge").await.says("serials");
    lab.await_value("x", "theirs").await;
    let status = lab.await_pool("a conflict", |status| status["conflicts"][0].is_string()).await;
    assert_eq!(lab.value(status["conflicts"][0].as_str().unwrap()).await, "ours");
}

#[tokio::test]
async fn a_restart_writes_nothing_to_the_cluster_or_the_tokens() {
    let (builder, tokens) = strict(&["a", "b"]).await;
    let mut lab = Lab::of(builder).await;
    lab.await_in_sync(&["a", "b"]).await;
    lab.write("x", "1").await;
    lab.await_ready(&lab.sync("x").await, None).await;
    lab.await_member("b", json!({"inSync": true, "secrets": 1})).await;
    lab.await_saved().await;
    let status = lab.get(&lab.pool()).await.unwrap()["status"].take();
    assert!(lab.operator.terminate().await.success());
    let token_writes = || tokens.iter().map(|token| token.counts().unwrap().writes()).collect::<Vec<_>>();
    let (audit, before) = (lab.operator_audit().from_now(), token_writes());

    lab.restart().await;
    assert_eq!(lab.value("x").await, "1");
    let writes = || {
        audit.writes().into_iter().filter(|write| !write.resource.ends_with("reviews")).collect::<Vec<_>>()
    };
    hsm_harness::stays(std::time::Duration::from_secs(2), "silence", async || match writes() {
        writes if writes.is_empty() => Ok(()),
        writes => {
            Err(format!("{writes:?} turned {status} into {}", lab.get(&lab.pool()).await.unwrap()["status"]))
        }
    })
    .await;
    assert_eq!(token_writes(), before);
}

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
    let f = builder.start().await;
    f.await_ready(&f.device(), Some("NoToken")).await;
    let pool = f.await_ready(&f.pool(), Some("NoToken")).await;
    assert_eq!([&pool["metadata"]["ownerReferences"][0]["name"], &pool["status"]["phase"]], ["lab", "Ready"]);
    let probe = format!("http://127.0.0.1:{}/readyz", f.health_port);
    assert_eq!(f.admin.http.get(probe).send().await.unwrap().status(), 200);

    f.tokens.create("first").await;
    f.await_ready(&f.device(), None).await;
    f.write("x", "1").await;

    f.tokens.create("second").await;
    assert_mentions(&f.await_state("second", "PendingApproval").await["message"], "spec.serials");
    f.await_event("PendingApproval").await;
    eventually("the HSMDevice names it", async || {
        f.get(&f.device()).await.unwrap()["status"]["pendingSerials"] == json!(["second"])
    })
    .await;
    assert_eq!((f.agent("second"), f.write("x", "2").await), (None, json!(1)));

    f.patch(&f.device(), json!({"spec": {"serials": ["second"]}})).await;
    f.await_in_sync(&["first", "second"]).await;

    // Another token under an admitted serial is a new one.
    f.unplug(&["second"]).await;
    std::fs::remove_dir_all(f.token("second").in_drawer()).unwrap();
    f.tokens.create("second").await;
    assert_mentions(
        &f.await_state("second", "PendingApproval").await["message"],
        "not the token that was admitted",
    );
    assert_eq!(f.write("x", "3").await, 1);
    f.hsm("devices approve second").await.says("serials");
    f.await_member("second", json!({"inSync": true, "secrets": 1})).await;

    let mut misplaced = f.device();
    (misplaced["metadata"]["namespace"], misplaced["spec"]) =
        (json!(f.tenant()), json!({"deviceType": "SoftHSM"}));
    f.await_ready(&f.apply(misplaced).await, Some("WrongNamespace")).await;
}

#[tokio::test]
async fn a_killed_agent_is_replaced_and_no_agent_outlives_the_operator() {
    let mut f = Fixture::start(crate::OPERATOR).await;
    f.write("x", "1").await;
    f.await_ready(&f.sync("x").await, None).await;
    let (agent, revision) = (f.agent("token-a").unwrap(), f.secret_revision("x").await);

    let arguments = std::fs::read_to_string(format!("/proc/{agent}/cmdline")).unwrap();
    let socket = Path::new(arguments.split('\0').find(|argument| argument.ends_with(".sock")).unwrap());
    assert_eq!(socket.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!arguments.contains(PIN));

    signal(agent, "KILL");
    let successor = eventually("a new agent", async || f.agent("token-a").filter(|new| *new != agent)).await;
    eventually("the store is back", async || f.admin.get(&route_of("x")).await.status == 200).await;
    assert_eq!(f.secret_revision("x").await, revision);
    f.write("x", "2").await;
    f.await_value("x", "2").await;

    assert!(f.operator.terminate().await.success());
    assert!(!is_running(successor) && !socket.exists());
    f.restart().await;
    let orphan = eventually("an agent", async || f.agent("token-a")).await;
    f.operator.kill();
    eventually("the agent follows its killed parent", async || !is_running(orphan)).await;
}

#[tokio::test]
async fn a_lost_token_keeps_its_agent_for_the_grace_period_and_is_followed_when_it_moves() {
    let builder = Fixture::prepare(OPERATOR, &["a"]).await;
    let root = builder.tokens.directory().parent().unwrap().to_owned();
    let both_places = json!(format!("{}/tokens*/*", root.display()));
    let mut f = builder.device_field("discovery.devicePath.path", both_places).start_ready().await;
    f.write("x", "1").await;
    let synced = f.await_ready(&f.sync("x").await, None).await;
    let (agent, revision) = (f.agent("a"), f.secret_revision("x").await);

    f.unplug(&["a"]).await;
    f.await_ready(&synced, Some("TokenUnavailable")).await;
    f.plug(&["a"]).await;
    f.await_ready(&synced, None).await;
    assert_eq!(f.agent("a"), agent, "it recovered in its own process");

    std::fs::create_dir(root.join("tokens-elsewhere")).unwrap();
    std::fs::rename(f.token("a").path(), root.join("tokens-elsewhere/a")).unwrap();
    f.await_event("TokenMigrated").await;
    f.await_state("a", "Ready").await;
    assert_ne!(f.agent("a"), agent);

    std::fs::rename(root.join("tokens-elsewhere/a"), f.token("a").in_drawer()).unwrap();
    let lost = f.await_state("a", "Lost").await;
    f.await_saved().await;
    f.restart().await;
    f.patch(&f.pool(), json!({"spec": {"gracePeriod": "1s"}})).await;
    let removed = f.await_state("a", "Removed").await;
    assert!(lost["graceDeadline"].is_string() && removed["lostSince"] == lost["lostSince"]);
    f.plug(&["a"]).await;
    f.token("a").unplug();
    f.await_state("a", "Removed").await;
    eventually("the agent is removed", async || f.agent("a").is_none()).await;
    for reason in ["TokenFound", "TokenLost", "TokenRemoved"] {
        f.await_event(reason).await;
    }

    f.plug(&["a"]).await;
    f.await_ready(&synced, None).await;
    assert_eq!(f.secret_revision("x").await, revision);
}

#[tokio::test]
async fn a_blank_or_foreign_stand_in_changes_no_secret() {
    let f = Fixture::start(crate::OPERATOR).await;
    f.write("x", "ours").await;
    let synced = f.await_ready(&f.sync("x").await, None).await;
    let revision = f.secret_revision("x").await;
    f.unplug(&["token-a"]).await;

    f.tokens.create("blank").await;
    f.await_ready(&synced, Some("StaleToken")).await;
    let stranger = f.tokens.create_unplugged("stranger").await;
    stranger.put("x", &[("k", "theirs")]).await;
    stranger.plug();
    assert_mentions(&f.await_state("stranger", "PendingApproval").await["message"], "another store");

    f.plug(&["token-a"]).await;
    f.await_ready(&synced, None).await;
    assert_eq!(f.secret_revision("x").await, revision);

    // Merged on request, its later value counts and ours is kept.
    f.hsm("devices approve stranger --merge").await.says("serials");
    f.await_value("x", "theirs").await;
    let status = f.await_pool("a conflict", |status| status["conflicts"][0].is_string()).await;
    assert_eq!(f.value(status["conflicts"][0].as_str().unwrap()).await, "ours");
}

#[tokio::test]
async fn a_restart_writes_nothing_to_the_cluster_or_the_tokens() {
    let (builder, tokens) = strict(&["a", "b"]).await;
    let mut f = builder.start_ready().await;
    f.await_in_sync(&["a", "b"]).await;
    f.write("x", "1").await;
    f.await_ready(&f.sync("x").await, None).await;
    f.await_member("b", json!({"inSync": true, "secrets": 1})).await;
    f.await_saved().await;
    let status = f.get(&f.pool()).await.unwrap()["status"].take();
    assert!(f.operator.terminate().await.success());
    let token_writes = || tokens.iter().map(|token| token.counts().unwrap().writes()).collect::<Vec<_>>();
    let (audit, before) = (f.operator_audit().from_now(), token_writes());

    f.restart().await;
    assert_eq!(f.value("x").await, "1");
    let writes = || {
        audit.writes().into_iter().filter(|write| !write.resource.ends_with("reviews")).collect::<Vec<_>>()
    };
    hsm_harness::stays(std::time::Duration::from_secs(2), "silence", async || match writes() {
        writes if writes.is_empty() => Ok(()),
        writes => {
            Err(format!("{writes:?} turned {status} into {}", f.get(&f.pool()).await.unwrap()["status"]))
        }
    })
    .await;
    assert_eq!(token_writes(), before);
}

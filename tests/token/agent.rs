//! The agent's protocol and process.

use std::process::Stdio;

use hsm_harness::eventually;
use hsm_proto::{
    Origin, VersionVector,
    wire::{
        agent_v1::{self as wire, Empty, TokenState, agent_client::AgentClient, change::Precondition},
        tree_v1::{RestartRequest, tree_client::TreeClient},
    },
};
use strict_token::{Call, Effect, Profile};
use tonic::Code;

use crate::{
    offline::{GO, OfflineToken, failed},
    served::{QUIET, STORE, Served, record},
};

#[tokio::test]
async fn the_stream_gives_the_whole_catalog_and_then_each_change() {
    let offline = OfflineToken::softhsm();
    offline.ok("put offline --from-literal k=1");
    let agent = Served::open(&offline, QUIET).await;
    let mut stream = agent.client().watch_catalog(Empty {}).await.unwrap().into_inner();
    let mut next = async || {
        let event = stream.message().await.unwrap().unwrap();
        let entries = event
            .entries
            .iter()
            .map(|entry| format!("{}{}", entry.path, if entry.deleted { " deleted" } else { "" }));
        (
            event.revision,
            event.whole,
            entries.chain(event.removed.iter().map(|path| format!("{path} removed"))).collect::<Vec<_>>(),
        )
    };
    assert!(matches!(next().await, (_, true, entries) if entries == ["offline"]));

    let largest = record("a", 1, Some(&vec![7; 1 << 20]));
    let revision = agent.write(std::slice::from_ref(&largest)).await.unwrap();
    assert_eq!(next().await, (revision, false, vec!["a".into()]));
    assert!(agent.read("a").await.unwrap() == Some(largest) && agent.read("b").await.unwrap().is_none());
    let revision = agent.write(&[record("a", 2, None)]).await.unwrap();
    assert_eq!(next().await, (revision, false, vec!["a deleted".into()]));

    let (token_id, horizon) =
        (agent.status().await.token_id, VersionVector::from(vec![(Origin(1), 2)]).to_wire());
    let purged =
        agent.client().purge(wire::PurgeRequest { token_id, horizon: horizon.clone() }).await.unwrap();
    assert_eq!(next().await, (purged.get_ref().revision, false, vec!["a removed".into()]));
    let status = agent.status().await;
    assert_eq!((status.purge_horizon, status.store_id, status.seen.len()), (horizon, STORE.into(), 2));
}

#[tokio::test]
async fn each_refusal_has_its_code() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, QUIET).await;
    agent.write(&[record("a", 5, Some(b"1"))]).await.unwrap();
    let (good, writes) = (agent.request(&[record("a", 6, Some(b"2"))]).await, offline.counts().writes());
    let changed = |change: fn(&mut wire::WriteRequest)| {
        let mut request = good.clone();
        change(&mut request);
        request
    };
    for (request, code) in [
        (
            changed(|request| request.changes[0].precondition = Some(Precondition::Absent(Empty {}))),
            Code::Aborted,
        ),
        (changed(|request| request.changes[0].record = vec![0xff]), Code::InvalidArgument),
        (changed(|request| request.store_id.clear()), Code::InvalidArgument),
        (changed(|request| request.token_id[0] ^= 1), Code::FailedPrecondition),
        (agent.request(&[record("a", 4, Some(b"0"))]).await, Code::Aborted),
        (agent.request(&[record("b", 7, Some(&vec![0; 170_000]))]).await, Code::ResourceExhausted),
    ] {
        assert_eq!(agent.client().write(request).await.unwrap_err().code(), code);
    }
    let random = async |length| {
        agent.client().random(wire::RandomRequest { length }).await.map(|reply| reply.get_ref().bytes.len())
    };
    assert_eq!(
        (random(1024).await.unwrap(), random(1025).await.unwrap_err().code()),
        (1024, Code::InvalidArgument)
    );
    assert_eq!((offline.counts().writes(), agent.restarts().await), (writes, 0));
}

#[tokio::test]
async fn a_go_written_token_is_served_untouched_and_then_migrated() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.plant("db/k", GO, b"1");
    let agent = Served::start(&offline, QUIET).await;
    agent.unlock(offline.pin).await;
    let old = agent.read("db").await.unwrap().unwrap();
    let migrate = async |dry_run| {
        agent
            .client()
            .migrate(wire::MigrateRequest { dry_run, adopt: false, store_id: STORE.into() })
            .await
            .unwrap()
            .into_inner()
    };
    let in_old_layout = async || agent.client().check(Empty {}).await.unwrap().get_ref().old_layout;
    assert_eq!((migrate(true).await.migrated, in_old_layout().await), (vec!["db".into()], 1));
    assert_eq!((agent.status().await.token_id, offline.counts().writes()), (vec![], 0));
    assert_eq!((migrate(false).await.migrated, in_old_layout().await), (vec!["db".into()], 0));
    assert_eq!((agent.read("db").await.unwrap(), agent.status().await.store_id), (Some(old), STORE.into()));
}

#[tokio::test]
async fn the_tool_refuses_while_an_agent_holds_the_token() {
    for offline in [OfflineToken::softhsm(), OfflineToken::strict(Profile::Card)] {
        let mut agent = Served::open(&offline, QUIET).await;
        offline.fails("put a --from-literal k=1", "another process on this machine holds the token");
        let second = Served::start(&offline, "--probe-interval 50ms").await;
        assert_eq!(second.status().await.reason, "TokenInUse");
        agent.process.kill();
        second.until_state(TokenState::NeedsPin).await;
        drop(second);
        offline.ok("put a --from-literal k=1");
    }
}

#[tokio::test]
async fn sigterm_lets_the_commit_in_hand_finish() {
    let offline = OfflineToken::strict(Profile::Card);
    let mut agent = Served::open(&offline, QUIET).await;
    let (mut client, request) = (agent.client(), agent.request(&[record("a", 1, Some(b"1"))]).await);
    offline.token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
    let write = tokio::spawn(async move { client.write(request).await });
    eventually("the commit has begun", async || offline.token.faults().hung).await;
    agent.process.signal(rustix::process::Signal::TERM);
    eventually("it is shutting down", async || agent.process.log().contains("shutting down")).await;
    offline.token.set_faults(|faults| faults.hung = false).unwrap();
    assert!(agent.process.exited().await.success());
    drop(write.await);
    assert_eq!((offline.ok("get a --key k"), offline.labels("hsmop:page").len()), ("1".into(), 1));
}

#[tokio::test]
async fn an_admin_can_restart_each_actor() {
    let offline = OfflineToken::softhsm();
    let agent = Served::open(&offline, QUIET).await;
    for path in ["grpc", "health", "token"] {
        TreeClient::new(agent.channel.clone()).restart(RestartRequest { path: path.into() }).await.unwrap();
    }
    crate::reset::await_restart(&agent, 0).await;
    eventually("it is ready again", async || agent.probe("/readyz").await == 200).await;
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
}

#[tokio::test]
async fn on_a_socket_it_is_private_and_ends_with_its_parent() {
    let offline = OfflineToken::softhsm();
    std::fs::create_dir(offline.path("open")).unwrap();
    std::fs::set_permissions(offline.path("open"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    failed(&offline.operator("agent --socket open/agent.sock").output().unwrap(), "other users");

    // The second finds the socket that the first left.
    for _ in 0..2 {
        let mut child = offline
            .operator("agent --socket agent.sock --exit-with-stdin")
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let address = format!("unix://{}", offline.path("agent.sock").display());
        let mut client = eventually("it listens", async || AgentClient::connect(address.clone()).await).await;
        client.get_info(Empty {}).await.unwrap();
        drop(child.stdin.take());
        assert!(child.wait().unwrap().success());
    }
}

#[tokio::test]
async fn it_takes_the_go_operators_flags_and_refuses_half_of_tls() {
    let offline = OfflineToken::softhsm();
    let agent = Served::start(&offline, "--device-name=lab --slot-id -1 --token-label=other").await;
    let status = agent.status().await;
    assert!(status.reason == "NoMatchingToken" && status.message.contains(r#"label "lab""#), "{status:?}");
    failed(
        &offline.operator("--mode=agent -bind-address=127.0.0.1 -tls-cert-file=tls.crt").output().unwrap(),
        "--tls-key-file",
    );
}

#[tokio::test]
async fn without_its_module_it_serves_nothing_and_says_why() {
    let mut offline = OfflineToken::softhsm();
    offline.library = offline.path("none.so");
    let agent = Served::start(&offline, QUIET).await;
    agent.until("it names the library", |status| status.reason == "LibraryUnavailable").await;
    assert!(agent.read("a").await.is_err());
    assert_eq!(agent.probe("/readyz").await, 503);
}

//! A copy of a token has its id. Neither may ever claim a write that only the other has.

use std::{fs, path::Path};

use hsm_proto::{VersionVector, wire::agent_v1::TokenState};

use crate::{
    offline::{OfflineToken, copy_directory},
    served::{EAGER, QUIET, Served},
};

fn written() -> OfflineToken {
    let offline = OfflineToken::softhsm();
    offline.ok("put a --from-literal k=1");
    offline
}

/// What the token claims to hold.
async fn seen(offline: &OfflineToken) -> VersionVector {
    VersionVector::from_wire(&Served::open(offline, QUIET).await.status().await.seen)
}

fn assert_concurrent(one: &VersionVector, other: &VersionVector) {
    assert!(!one.covers(other) && !other.covers(one), "{one:?} {other:?}");
}

/// As a snapshot does it: every file that both have stays the same file.
fn roll_back(files: &Path, to: &Path) {
    for file in fs::read_dir(files).unwrap().map(Result::unwrap) {
        if !to.join(file.file_name()).exists() {
            fs::remove_file(file.path()).unwrap();
        }
    }
    copy_directory(to, files);
}

#[tokio::test]
async fn offline_writes_to_a_token_and_its_copy_do_not_cover_each_other() {
    let original = written();
    let copy = original.copy();
    original.ok("put a --from-literal k=2");
    copy.ok("put b --from-literal k=1");
    assert_concurrent(&seen(&original).await, &seen(&copy).await);
}

#[tokio::test]
async fn a_token_that_was_rolled_back_does_not_claim_the_writes_that_were_undone() {
    let offline = written();
    let snapshot = offline.copy();
    offline.ok("put a --from-literal k=2");
    let undone = seen(&offline).await;
    roll_back(&offline.files(), &snapshot.files());
    offline.ok("put b --from-literal k=1");
    offline.ok("put b --from-literal k=2");
    let now = seen(&offline).await;
    assert_concurrent(&undone, &now);
    assert_eq!(now.iter().count(), 2);
}

#[tokio::test]
async fn a_token_that_is_only_moved_and_written_to_gains_no_origin() {
    let (offline, moved) = (written(), OfflineToken::empty());
    let origin = Served::open(&offline, QUIET).await.status().await.origin;
    offline.ok("put a --from-literal k=2");
    fs::rename(offline.directory(), moved.directory()).unwrap();
    moved.ok("put a --from-literal k=3");
    let status = Served::open(&moved, QUIET).await.status().await;
    assert_eq!((status.origin, status.seen.len()), (origin, 1));
    assert!(origin.is_some_and(|origin| origin != status.seen[0].origin), "the two writers differ");
}

#[tokio::test]
async fn an_agent_takes_another_origin_when_a_copy_takes_its_tokens_place() {
    let offline = written();
    let agent = Served::open(&offline, EAGER).await;
    let (before, copy) = (agent.status().await, offline.copy());
    let exchange = rustix::fs::RenameFlags::EXCHANGE;
    rustix::fs::renameat_with(
        rustix::fs::CWD,
        offline.directory(),
        rustix::fs::CWD,
        copy.directory(),
        exchange,
    )
    .unwrap();
    let is_told_apart = |status: &hsm_proto::wire::agent_v1::TokenStatus| {
        status.state() == TokenState::Open && status.origin != before.origin
    };
    assert_eq!(agent.until("it has another origin", is_told_apart).await.token_id, before.token_id);
}

#[tokio::test]
async fn a_token_that_cannot_list_another_origin_says_so_and_keeps_its_secrets() {
    let offline = written();
    let agent = Served::open(&offline, &format!("{QUIET} --page-size 1024")).await;
    let mut request = agent.request(&[]).await;
    request.seen =
        VersionVector::from(Vec::from_iter((0..100).map(|n| (hsm_proto::Origin(n), 1 << 40)))).to_wire();
    let refusal = agent.client().write(request).await.unwrap_err();
    assert!(refusal.message().contains("101 tokens and copies"), "{refusal}");
    assert!(agent.read("a").await.unwrap().is_some());
}

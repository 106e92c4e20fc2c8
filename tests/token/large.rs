//! Stores and requests that are too large to be handled in one piece.

use futures::future::join_all;
use hsm_proto::wire::agent_v1::{Empty, ReadRequest, TokenState};
use tonic::Code;

use crate::{
    offline::OfflineToken,
    served::{QUIET, Served, record},
};

async fn calls(agent: &Served, function: &str) -> u64 {
    agent.client().get_info(Empty {}).await.unwrap().get_ref().calls.get(function).copied().unwrap_or(0)
}

#[tokio::test]
async fn a_write_to_many_pages_searches_none_unless_someone_else_has_touched_them() {
    let offline = OfflineToken::softhsm();
    let agent = Served::open(&offline, &format!("{QUIET} --page-size 2048")).await;
    let large = |number| record(&format!("large{number}"), 1, Some(&vec![7; 100_000]));
    agent.write(&Vec::from_iter((0..5).map(large))).await.unwrap();
    agent.write(&[record("a", 2, Some(b"1"))]).await.unwrap();
    let before = (calls(&agent, "C_FindObjects").await, calls(&agent, "C_CreateObject").await);
    agent.write(&[record("a", 3, Some(b"2"))]).await.unwrap();
    assert_eq!((calls(&agent, "C_FindObjects").await, calls(&agent, "C_CreateObject").await - 2), before);

    let files = std::fs::read_dir(offline.files()).unwrap().map(|entry| entry.unwrap().path());
    std::fs::remove_file(files.max_by_key(|file| file.metadata().unwrap().len()).unwrap()).unwrap();
    assert_eq!(agent.write(&[record("a", 4, Some(b"3"))]).await.unwrap_err().code(), Code::Unavailable);
    agent
        .until("the loss shows", |status| status.state() == TokenState::Open && status.reason == "Damaged")
        .await;
}

#[tokio::test]
async fn a_long_catalog_comes_in_parts_of_which_none_passes_for_the_whole() {
    let offline = OfflineToken::softhsm();
    let agent = Served::open(&offline, QUIET).await;
    agent
        .write(&Vec::from_iter((0..2500).map(|number| record(&format!("s{number}"), 1, None))))
        .await
        .unwrap();
    let mut stream = agent.client().watch_catalog(Empty {}).await.unwrap().into_inner();
    for expected in [(true, 1024, false), (false, 1024, false), (false, 452, true)] {
        let part = stream.message().await.unwrap().unwrap();
        assert_eq!((part.whole, part.entries.len(), part.status.is_some()), expected);
    }
}

#[tokio::test]
async fn large_reads_take_turns_and_large_writes_past_the_room_are_refused() {
    let offline = OfflineToken::strict(strict_token::Profile::Plain);
    let agent = Served::open(&offline, QUIET).await;
    let large = record("large", 1, Some(&vec![7; 1 << 20]));
    let request = agent.request(std::slice::from_ref(&large)).await;
    agent.client().write(request.clone()).await.unwrap();
    let read = async |count| agent.client().read(ReadRequest { paths: vec!["large".into(); count] }).await;
    for reply in join_all((0..12).map(|_| read(1))).await {
        assert!(reply.unwrap().get_ref().records == [large.encoded().expose()]);
    }
    assert_eq!(read(1000).await.err().unwrap().code(), Code::InvalidArgument);

    // While the token hangs, no write ends and gives its room back.
    offline.token.at_call(None, 1, strict_token::Effect::Hang).unwrap();
    let write = |_| Box::pin(async { agent.client().write(request.clone()).await });
    let (refused, _, _waiting) = futures::future::select_all((0..17).map(write)).await;
    assert!(refused.unwrap_err().message().contains("busy"));
    assert!(agent.read("other").await.unwrap().is_none());
}

//! What each operation costs the token. These counts are exact, so they are tests and no benchmark.

use futures::future::join_all;
use hsm_harness::eventually;
use strict_token::{Call, Effect, Profile};

use crate::{
    offline::{OfflineToken, many},
    served::{EAGER, QUIET, Served, record},
};

#[tokio::test]
async fn a_read_costs_no_call_and_an_update_one_page_and_one_bundle() {
    // Where room is ample, a long bundle is left as it is.
    for (profile, destroys, logins) in [(Profile::Card, 2, 1), (Profile::Plain, 1, 0)] {
        let offline = OfflineToken::strict(profile);
        let agent = Served::open(&offline, QUIET).await;
        let secret = |number, clock| record(&format!("s{number}"), clock, Some(&[1; 40]));
        agent.write(&Vec::from_iter((0..300).map(|number| secret(number, 1)))).await.unwrap();
        let before = offline.counts();
        assert!(agent.read("s7").await.unwrap().is_some());
        assert_eq!(offline.counts().since(&before).total(), 0);

        agent.write(&[secret(7, 2)]).await.unwrap();
        let calls = offline.counts().since(&before);
        assert_eq!(
            [Call::CreateObject, Call::DestroyObject, Call::Login].map(|call| calls.of(call)),
            [2, destroys, logins],
            "{profile:?}"
        );
        agent.write(&[secret(7, 2)]).await.unwrap();
        assert_eq!(offline.counts().since(&before).writes(), 2 + destroys);
    }
}

#[test]
fn importing_a_thousand_creates_each_page_once() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.file("many.json", many(1000)).ok("import many.json");
    let (calls, pages) = (offline.counts(), offline.labels("hsmop:page").len() as u64);
    // Set-up adds the key pair, two headers, the ballast, and the first page and its destruction.
    assert_eq!(calls.writes(), pages + offline.labels("hsmop:history").len() as u64 + 8);
    assert_eq!(offline.ok("list").lines().count(), 1000);
}

#[tokio::test]
async fn writes_that_wait_together_share_one_commit() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, QUIET).await;
    // The first write also creates the ballast.
    agent.write(&[record("first", 1, Some(b"1"))]).await.unwrap();
    let requests = join_all(
        (0..20).map(async |number| agent.request(&[record(&format!("s{number}"), 1, Some(b"1"))]).await),
    )
    .await;
    let before = offline.counts();
    offline.token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
    let writes =
        join_all(requests.into_iter().map(async |request| agent.client().write(request).await.unwrap()));
    let release = async {
        eventually("the first commit has begun", async || offline.token.faults().hung).await;
        // The other requests are ahead of these on the one connection.
        for _ in 0..20 {
            agent.status().await;
        }
        offline.token.set_faults(|faults| faults.hung = false).unwrap();
    };
    tokio::join!(writes, release);
    assert!(offline.counts().since(&before).of(Call::CreateObject) <= 6);
}

#[tokio::test]
async fn an_idle_agent_only_probes_and_a_restart_writes_nothing() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.ok("put a --from-literal k=1");
    let writes = offline.counts().writes();
    let _agent = Served::open(&offline, EAGER).await;
    let before = offline.counts();
    let calls = eventually("five probes", async || {
        Some(offline.counts().since(&before)).filter(|calls| calls.of(Call::GenerateRandom) >= 5)
    })
    .await;
    use Call::*;
    let probe =
        [FindObjectsInit, FindObjects, FindObjectsFinal, GetTokenInfo, GetSessionInfo, GenerateRandom];
    assert!(calls.total().abs_diff(probe.map(|call| calls.of(call)).iter().sum()) <= 1, "{calls:?}");
    assert_eq!(offline.counts().writes(), writes);
}

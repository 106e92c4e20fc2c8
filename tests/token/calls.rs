//! What each operation costs the token. These counts are exact, so they are tests and no benchmark.

use futures::future::join_all;
use hsm_harness::eventually;
use strict_token::{Call, Effect, Profile};

use crate::{
    rig::{GO, Rig, many},
    served::{EAGER, QUIET, Served, record},
};

#[tokio::test]
async fn a_read_costs_no_call_and_an_update_one_create_and_one_destroy() {
    for (profile, logins) in
        [(Profile::Pico027, 1), (Profile::SmartCardHsm, 1), (Profile::YubiHsm, 0), (Profile::Plain, 0)]
    {
        let rig = Rig::strict(profile);
        let agent = Served::open(&rig, QUIET).await;
        let secret = |number, clock| record(&format!("s{number}"), clock, Some(&[1; 40]));
        agent.write(&Vec::from_iter((0..300).map(|number| secret(number, 1)))).await.unwrap();
        let before = rig.counts();
        assert!(agent.read("s7").await.unwrap().is_some());
        assert_eq!(rig.counts().since(&before).total(), 0);

        agent.write(&[secret(7, 2)]).await.unwrap();
        let calls = rig.counts().since(&before);
        assert_eq!(
            [Call::CreateObject, Call::DestroyObject, Call::Login].map(|call| calls.of(call)),
            [1, 1, logins],
            "{profile:?}"
        );
        agent.write(&[secret(7, 2)]).await.unwrap();
        assert_eq!(rig.counts().since(&before).writes(), 2);
    }
}

#[test]
fn importing_a_thousand_creates_each_page_once() {
    let rig = Rig::strict(Profile::Pico023);
    rig.file("many.json", many(1000)).ok("import many.json");
    let (calls, pages) = (rig.counts(), rig.labels("hsmop:page").len() as u64);
    // Set-up adds the key pair, two headers, and the first page and its destruction.
    assert_eq!(calls.writes(), pages + 5);
    assert_eq!(rig.ok("list").lines().count(), 1000);
}

#[tokio::test]
async fn writes_that_wait_together_share_one_commit() {
    let rig = Rig::strict(Profile::Pico027);
    let agent = Served::open(&rig, QUIET).await;
    let requests = join_all(
        (0..20).map(async |number| agent.request(&[record(&format!("s{number}"), 1, Some(b"1"))]).await),
    )
    .await;
    let before = rig.counts();
    rig.token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
    let writes =
        join_all(requests.into_iter().map(async |request| agent.client().write(request).await.unwrap()));
    let release = async {
        eventually("the first commit has begun", async || rig.token.faults().hung).await;
        // The other requests are ahead of these on the one connection.
        for _ in 0..20 {
            agent.status().await;
        }
        rig.token.set_faults(|faults| faults.hung = false).unwrap();
    };
    tokio::join!(writes, release);
    assert!(rig.counts().since(&before).of(Call::CreateObject) <= 3);
}

#[tokio::test]
async fn an_idle_agent_only_probes_and_a_restart_writes_nothing() {
    let rig = Rig::strict(Profile::Pico027);
    rig.ok("put a --from-literal k=1");
    let writes = rig.counts().writes();
    let _agent = Served::open(&rig, EAGER).await;
    let before = rig.counts();
    let calls = eventually("five probes", async || {
        Some(rig.counts().since(&before)).filter(|calls| calls.of(Call::GenerateRandom) >= 5)
    })
    .await;
    use Call::*;
    let probe =
        [FindObjectsInit, FindObjects, FindObjectsFinal, GetTokenInfo, GetSessionInfo, GenerateRandom];
    assert!(calls.total().abs_diff(probe.map(|call| calls.of(call)).iter().sum()) <= 1, "{calls:?}");
    assert_eq!(rig.counts().writes(), writes);
}

#[test]
fn thirty_secrets_open_in_a_fifth_of_the_go_layouts_exchanges() {
    for profile in [Profile::Pico023, Profile::Pico027] {
        let rig = Rig::strict(profile);
        for number in 0..30 {
            ["username", "password", "host"]
                .into_iter()
                .for_each(|key| rig.plant(&format!("service-{number}/{key}"), GO, &[b'v'; 20]));
            rig.plant(&format!("service-{number}/_metadata"), GO, br#"{"labels":{"sync.version":"1"}}"#);
        }
        let exchanges = |rig: &Rig| rig.counting(|| assert_eq!(rig.secrets().len(), 30)).exchanges();
        let (paged, old) = (Rig::strict(profile), exchanges(&rig));
        paged
            .file("old.age", rig.bytes(&format!("export -r {}", crate::rig::AGE_KEYS.0)))
            .file("key.txt", &crate::rig::AGE_KEYS.1)
            .ok("import old.age -i key.txt");
        let new = exchanges(&paged);
        println!("{profile:?}: {old} exchanges in the Go layout, {new} in pages");
        assert!(new * 5 <= old);
    }
}

//! Three tokens and real agents, through the faults that lose data under the Go operator.

use hsm_harness::ControlPlane;
use reqwest::Method;
use strict_token::{Call, Effect};

use super::*;

async fn three() -> Fixture {
    let f = Fixture::prepare(OPERATOR, &THREE).await.start_ready().await;
    f.await_in_sync(&THREE).await;
    f
}

async fn delete(f: &Fixture, route: &str) {
    f.admin.send(Method::DELETE, route, json!({})).await.data(200);
}

#[tokio::test]
async fn a_returning_token_takes_deletions_and_newer_writes_and_gives_nothing_old() {
    let f = three().await;
    let metadata = json!({"description": "kept", "labels": {"team": "orders"}});
    for path in ["deleted", "recreated", "rewritten", "pruned", "framed"] {
        for round in 0..3 {
            let body = json!({"data": {"k": format!("old-{round}"), "a": "bc"}, "metadata": metadata});
            assert_eq!(f.admin.send(Method::PUT, &route_of(path), body).await.data(201)["copies"], 3);
        }
    }

    // The two that are away outnumber the one that is written to.
    f.unplug(&["a", "b"]).await;
    delete(&f, &route_of("deleted")).await;
    delete(&f, &route_of("recreated")).await;
    assert_eq!(f.write("recreated", "new").await, 1);
    f.admin.send(Method::PATCH, &route_of("rewritten"), json!({"data": {"k": "new"}})).await.data(200);
    delete(&f, &format!("{}/a", route_of("pruned"))).await;
    f.admin.put("framed", json!({"k": "old-2", "ab": "c"})).await.data(201);
    f.await_pool("single copies are counted", |status| status["singleCopySecrets"] == 4).await;
    let version = f.admin.get(&route_of("rewritten")).await.data(200)["checksum"].take();
    assert!(version.is_string());

    f.plug(&["a", "b"]).await;
    let status = f.await_pool("all are mirrored", |status| status["singleCopySecrets"] == 0).await;
    assert!(status["conflicts"].is_null() && status["mirroring"]["enabled"] == true);
    f.await_in_sync(&THREE).await;
    f.unplug(&["b", "c"]).await;
    f.admin.get(&route_of("deleted")).await.refused(404, "secret_not_found");
    assert_eq!(f.value("recreated").await, "new");
    let keys = async |path| f.hsm(&format!("get {path} -o json")).await.json();
    let rewritten = keys("rewritten").await;
    assert_eq!(
        [
            &rewritten["data"]["k"],
            &rewritten["metadata"]["description"],
            &rewritten["metadata"]["labels"]["team"]
        ],
        ["new", "kept", "orders"]
    );
    assert_eq!(f.admin.get(&route_of("rewritten")).await.data(200)["checksum"], version);
    assert_eq!(keys("pruned").await["data"], json!({"k": "old-2"}));
    assert_eq!(keys("framed").await["data"], json!({"k": "old-2", "ab": "c"}));
}

#[tokio::test]
async fn a_stale_token_alone_rolls_nothing_back_and_a_concurrent_write_is_kept() {
    let mut f = three().await;
    let path = format!("ns/{}/x", f.tenant());
    let (tenant, name) = (f.tenant().to_owned(), "x");
    f.write(&path, "old").await;
    let synced = f.hsm_secret(&tenant, name, json!({})).await;
    f.unplug(&["c"]).await;
    f.write(&path, "new").await;
    f.await_secret(&tenant, name, &[("k", "new")]).await;

    f.unplug(&["a", "b"]).await;
    f.await_saved().await;
    f.token("c").plug();
    f.restart().await;
    assert_mentions(
        &condition(&f.await_ready(&synced, Some("StaleToken")).await, "Ready")["message"],
        "missed writes",
    );
    f.await_ready(&f.pool(), Some("StaleToken")).await;
    assert_eq!(f.admin.get(&route_of(&path)).await.status, 503);
    assert_eq!(
        f.admin.send(Method::PATCH, &route_of(&path), json!({"data": {"more": "1"}})).await.status,
        503
    );
    f.await_secret(&tenant, name, &[("k", "new")]).await;

    f.unplug(&["c"]).await;
    offline(&f.token("c"), "put", &[&path, "--from-literal", "k=later"]).await;
    f.plug(&THREE).await;
    f.await_secret(&tenant, name, &[("k", "later")]).await;
    f.await_in_sync(&THREE).await;
    let status = f.await_pool("the conflict", |status| status["conflicts"][0].is_string()).await;
    let [conflict] = &status["conflicts"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!(f.value(conflict.as_str().unwrap()).await, "new");
    f.await_event("ConflictingWrites").await;
    f.patch(&f.device(), json!({"spec": {"access": [{"namespaces": ["*"], "paths": ["**"]}]}})).await;
    f.await_ready(&f.hsm_secret(&tenant, "loser", json!({"path": conflict})).await, Some("AccessDenied"))
        .await;
}

#[tokio::test]
async fn concurrent_writers_lose_no_update_while_a_token_catches_up() {
    let f = three().await;
    f.write("x", "0").await;
    f.unplug(&["a"]).await;
    f.write("x", "1").await;
    f.token("a").plug();
    let merge =
        |writer| f.admin.send(Method::PATCH, "hsm/secrets/x", json!({"data": {format!("w{writer}"): "1"}}));
    let replies = futures::future::join_all((0..8).map(merge)).await;
    let versions: std::collections::BTreeSet<_> =
        replies.into_iter().map(|reply| reply.data(200)["version"].to_string()).collect();
    assert_eq!(versions.len(), 8);
    f.await_in_sync(&THREE).await;
    f.hsm("mirror sync").await.text();
    f.unplug(&["b", "c"]).await;
    assert_eq!(f.hsm("get x -o json").await.json()["data"].as_object().unwrap().len(), 9);
    assert_eq!(f.hsm("list -o json").await.json()["count"], 1, "no write was taken for a conflict");
}

#[tokio::test]
async fn a_frozen_or_failing_token_holds_nobody_up_and_min_copies_is_kept() {
    let (builder, tokens) = strict(&THREE).await;
    let f = builder.device_field("mirroring.minCopies", json!(2)).start_ready().await;
    f.await_in_sync(&THREE).await;
    f.write("x", "1").await;

    // The first in line for reads and writes.
    let frozen = f.agent("a").unwrap();
    signal(frozen, "STOP");
    assert_eq!(f.value("x").await, "1");
    assert_eq!(f.write("x", "2").await, 2);
    signal(frozen, "CONT");
    f.hsm("mirror sync").await.text();
    f.await_in_sync(&THREE).await;

    // It answers CKR_OK and stores nothing, which must not count as a copy.
    tokens[2].set_faults(|faults| faults.drop_writes = true).unwrap();
    assert_eq!(f.write("x", "3").await, 2);
    f.await_member("c", json!({"inSync": false})).await;
    f.unplug(&["b", "c"]).await;
    assert_mentions(&f.admin.put("x", json!({"k": "4"})).await.body["error"]["message"], "minCopies");
    assert_eq!(f.value("x").await, "3");

    // A value that no token has room for costs the old one nothing.
    f.plug(&["b"]).await;
    assert_mentions(
        &f.admin.put("x", json!({"k": "x".repeat(500_000)})).await.body["error"]["message"],
        "room",
    );
    f.admin.put("x", json!({})).await.refused(400, "invalid_secret");
    assert_eq!(f.value("x").await, "3");
    assert_eq!(f.hsm("list -o json").await.json()["count"], 1, "no write was taken for a conflict");
}

#[tokio::test]
async fn a_damaged_page_is_no_deletion_and_heals_from_another_copy() {
    let (builder, tokens) = strict(&["a", "b"]).await;
    let f = builder.start_ready().await;
    f.await_in_sync(&["a", "b"]).await;
    // Each fills most of a page.
    let value = |path: &str| path.repeat(1200);
    for path in ["x", "y", "z"] {
        f.write(path, &value(path)).await;
        f.await_ready(&f.sync(path).await, None).await;
    }
    f.unplug(&["b"]).await;
    tokens[0].damage(&tokens[0].full_page().unwrap(), |bytes| bytes[600] ^= 1).unwrap();
    tokens[0].replug().unwrap();
    let damaged = f.await_member("a", json!({"state": "Damaged", "damagedPages": 1, "secrets": 2})).await;
    assert_mentions(&damaged["message"], "another copy");
    let mut statuses = Vec::new();
    for path in ["x", "y", "z"] {
        statuses.push(f.admin.get(&route_of(path)).await.status);
        f.await_value(path, &value(path)).await;
    }
    statuses.sort();
    assert_eq!(statuses, [200, 200, 503]);
    // The other token lacks this, but has all that the damaged page held.
    assert_eq!(f.write("later", "1").await, 1);

    // A read that fails while the other token opens must not be taken for an absence either.
    StrictToken::open(f.token("b").in_drawer())
        .at_call(Some(Call::GetAttributeValue), 9, Effect::Fail(5))
        .unwrap();
    f.token("b").plug();
    f.await_member("a", json!({"state": "Ready", "damagedPages": 0, "secrets": 4})).await;
    f.unplug(&["b"]).await;
    for path in ["x", "y", "z"] {
        assert_eq!(f.value(path).await, value(path));
    }
}

#[tokio::test]
async fn copies_that_outlive_a_forgotten_token_make_a_token_without_them_stale() {
    let (builder, tokens) = strict(&THREE).await;
    let f = builder.start_ready().await;
    f.write("old", "1").await;
    f.await_in_sync(&THREE).await;
    f.unplug(&["b", "c"]).await;
    for path in ["x", "y", "z"] {
        f.write(path, &path.repeat(1200)).await;
    }
    // A damaged token passes on what it can read, and no version vector counts that.
    tokens[0].damage(&tokens[0].full_page().unwrap(), |bytes| bytes[600] ^= 1).unwrap();
    tokens[0].replug().unwrap();
    f.await_state("a", "Damaged").await;
    f.token("b").plug();
    f.await_member("b", json!({"secrets": 3})).await;
    f.unplug(&["a"]).await;
    f.hsm("devices forget a --force").await.text();
    f.await_member("b", json!({"inSync": true})).await;

    f.unplug(&["b"]).await;
    f.token("c").plug();
    f.await_member("c", json!({"secrets": 1})).await;
    for path in ["x", "y", "z"] {
        assert_mentions(&f.admin.get(&route_of(path)).await.body["error"]["message"], "missed writes");
    }
    f.token("b").plug();
    f.await_member("c", json!({"inSync": true, "secrets": 3})).await;
    f.unplug(&["b"]).await;
    assert_eq!(f.hsm("list -o json").await.json()["count"], 3);
}

#[tokio::test]
async fn a_full_spare_has_room_to_count_the_copies_that_outlive_a_forgotten_token() {
    let (builder, _tokens) = strict(&["a", "b"]).await;
    let f = builder.start_ready().await;
    f.await_in_sync(&["a", "b"]).await;
    f.unplug(&["b"]).await;
    for number in 0..40 {
        f.write(&format!("s{number}"), &"x".repeat(2000)).await;
    }
    f.patch(&f.device(), json!({"spec": {"pkcs11": {"maxBytes": 65_536}}})).await;
    f.token("b").plug();
    f.await_pool("the spare is full", |status| {
        status["mirroring"]["syncErrors"].to_string().contains("room")
    })
    .await;
    f.unplug(&["a"]).await;
    f.hsm("devices forget a --force").await.text();
    let kept = f.await_member("b", json!({"inSync": true})).await["secrets"].as_u64().unwrap();
    assert!((1..40).contains(&kept), "{kept}");
}

#[tokio::test]
async fn a_destroyed_token_is_replaced_and_the_replacement_works_in_another_cluster() {
    let f = three().await;
    for (path, value) in [("x", "1"), ("y", "2"), ("gone", "3")] {
        f.write(path, value).await;
    }
    f.await_ready(&f.sync("x").await, None).await;
    delete(&f, &route_of("gone")).await;
    f.unplug(&["a"]).await;
    std::fs::remove_dir_all(f.token("a").in_drawer()).unwrap();
    f.hsm("purge").await.fails("devices forget a");
    f.hsm("devices forget a --force").await.text();
    f.hsm("purge").await.says("1");
    f.tokens.create("spare").await;
    f.await_member("spare", json!({"inSync": true, "secrets": 2})).await;
    let holders = eventually("the HSMSecret lists the spare", async || {
        let holders = f.get(&f.sync("x").await).await.unwrap()["status"]["deviceSyncStatus"].take();
        Some(holders)
            .filter(|holders| holders[2]["deviceName"] == "spare" && holders[2]["status"] == "InSync")
    });
    assert_eq!(holders.await[0]["deviceName"], "b");
    f.unplug(&["spare"]).await;

    let elsewhere = ControlPlane::start();
    let builder = Fixture::prepare_on(&elsewhere, OPERATOR, &[]).await.device_field("serials", json!([]));
    std::fs::rename(f.token("spare").in_drawer(), builder.tokens.get("spare").path()).unwrap();
    let fresh = builder.start().await;
    for (name, value) in [("x", "1"), ("y", "2")] {
        fresh.hsm_secret(&fresh.namespace, name, json!({})).await;
        fresh.await_secret(&fresh.namespace, name, &[("k", value)]).await;
    }
    fresh
        .await_ready(&fresh.hsm_secret(&fresh.namespace, "gone", json!({})).await, Some("PathNotFound"))
        .await;
}

#[tokio::test]
async fn only_disabled_stops_mirroring_and_a_note_says_so() {
    let builder = Fixture::prepare(OPERATOR, &["a", "b"]).await;
    let f = builder.device_field("mirroring", json!({"policy": "Disabled"})).start_ready().await;
    f.await_in_sync(&["a", "b"]).await;
    assert_eq!(f.write("x", "1").await, 1);
    f.await_member("a", json!({"secrets": 1})).await;
    f.hsm("mirror sync").await.fails("Disabled");
    f.await_member("b", json!({"secrets": 0, "usedObjects": 0})).await;

    f.patch(&f.device(), json!({"spec": {"mirroring": {"policy": "None", "autoFailover": true}}})).await;
    f.await_member("b", json!({"secrets": 1})).await;
    let notes = f.await_pool("the notes", |status| status["notes"][1].is_string()).await["notes"].take();
    assert_mentions(&notes[0], "mirrors like Active");
    assert_mentions(&notes[1], "autoFailover");
}

#[tokio::test]
async fn go_written_tokens_that_differ_are_not_written_to_until_migrate_settles_them() {
    let (builder, tokens) = strict(&["a", "b"]).await;
    let plant = |token: &StrictToken, label, value: &str| {
        token.plant(label, "hsm-secrets-operator", value.as_bytes()).unwrap()
    };
    for token in &tokens {
        plant(token, "same/k", "agreed");
    }
    plant(&tokens[0], "split/k", "newer");
    plant(&tokens[0], "split/_metadata", r#"{"labels":{"sync.version":"2"}}"#);
    // The copy without metadata is the one that the Go operator would stamp as the winner.
    plant(&tokens[1], "split/k", "older");
    let f = builder.start_ready().await;
    let split = f.await_ready(&f.sync("split").await, Some("TokensDisagree")).await;
    f.sync("same").await;
    f.await_value("same", "agreed").await;
    f.await_member("b", json!({"oldLayoutSecrets": 2, "inSync": false})).await;
    assert_eq!(tokens.iter().map(|token| token.counts().unwrap().writes()).sum::<u64>(), 0);

    f.hsm("devices migrate a").await.says("split");
    f.hsm("devices migrate b").await.text();
    f.await_ready(&split, None).await;
    f.await_value("split", "newer").await;
    f.await_in_sync(&["a", "b"]).await;
    let status = f.await_pool("the loser", |status| status["conflicts"][0].is_string()).await;
    assert_eq!(f.value(status["conflicts"][0].as_str().unwrap()).await, "older");
    assert_eq!((status["conflicts"].as_array().unwrap().len(), f.write("same", "next").await), (1, json!(2)));
    f.await_member("b", json!({"oldLayoutSecrets": 0})).await;
}

#[tokio::test]
async fn a_damaged_page_heals_in_a_pool_that_has_lost_its_state() {
    let (builder, tokens) = strict(&["a", "b"]).await;
    let mut f = builder.start_ready().await;
    f.await_in_sync(&["a", "b"]).await;
    for path in ["x", "y", "z"] {
        assert_eq!(f.write(path, &path.repeat(1200)).await, 2);
    }
    assert!(f.operator.terminate().await.success());
    f.delete(&crate::support::secret(&f.namespace, "lab-pool-state")).await;
    tokens[0].erase(&tokens[0].full_page().unwrap()).unwrap();

    f.restart().await;
    eventually("it heals", async || {
        let devices = f.admin.get("hsm/devices").await.body["data"]["devices"].take();
        let token = &devices[0]["tokens"][0];
        if token["state"] == "Ready" && token["secrets"] == 3 { Ok(()) } else { Err(devices.to_string()) }
    })
    .await;
    f.unplug(&["b"]).await;
    for path in ["x", "y", "z"] {
        assert_eq!(f.value(path).await, path.repeat(1200));
    }
}

#[tokio::test]
async fn a_token_that_was_written_to_in_the_far_future_is_kept_apart() {
    let f = three().await;
    f.write("x", "1").await;
    f.unplug(&["c"]).await;
    eventually("the agent lets go of the token", async || {
        let put = f.token("c").command("put");
        let mut late = std::process::Command::new("faketime");
        late.arg("+5 years").arg(put.get_program()).args(put.get_args()).args(["y", "--from-literal", "k=1"]);
        late.envs(put.get_envs().filter_map(|(name, value)| Some((name, value?))));
        run(late, b"").await
    })
    .await;
    f.token("c").plug();
    assert_mentions(&f.await_state("c", "Unusable").await["message"], "more than a year ahead");
    let version = f.admin.put("x", json!({"k": "2"})).await.data(201)["version"].take();
    let clock = version.as_str().unwrap().parse::<hsm_proto::Version>().unwrap().clock;
    assert!(clock <= hsm_proto::now_millis() + 1000);
}

//! A sealing key's life, and who can get at it.

use hsm_harness::Token;
use reqwest::Method;

use super::*;
use crate::OPERATOR;

async fn states(f: &Fixture) -> Vec<String> {
    let keys = f.hsm("sealing-key list -o json").await.json()["keys"].take();
    keys.as_array().unwrap().iter().map(|key| key["state"].as_str().unwrap().into()).collect()
}

async fn await_states(f: &Fixture, expected: &[&str]) {
    eventually(&format!("the keys are {expected:?}"), async || {
        Some(states(f).await).filter(|states| states != expected).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
async fn a_key_is_published_by_its_second_copy_and_stays_while_it_is_needed() {
    let f = Fixture::start(OPERATOR).await;
    let (tenant, member, recovery) =
        (f.tenant(), f.caller(f.tenant()).await, f.age_key("recovery.txt").await);
    for _ in 0..2 {
        f.hsm("sealing-key create").await.fails("--accept-single-copy").hides("age1");
    }
    assert_eq!(states(&f).await, ["pending"]);
    member.get("hsm/sealing-recipient").await.refused(404, "no_sealing_key");
    assert_eq!(f.get(&f.device()).await.unwrap()["status"]["sealingRecipient"], Value::Null);
    assert!(f.hsm(&format!("backup first.age -r {recovery}")).await.remarks().contains("is published"));
    let old = member.get("hsm/sealing-recipient").await.data(200)["recipient"].as_str().unwrap().to_owned();
    await_recipient(&f, &old).await;
    f.hsm("sealing-key create").await.says(&old);
    f.hsm("restore first.age -i recovery.txt").await.says("unchanged");
    f.hsm(&format!("sealing-key retire {old}")).await.fails("rotate");

    f.file(
        "db.yaml",
        f.hsm(&format!("seal db --for {tenant} --from-literal k=1 -r {old} -r {recovery}")).await.text(),
    );
    let (before, db) = (read(&f, "db.yaml"), resource("HSMSecret", tenant, "db"));
    apply(&f, &before).await;
    f.await_ready(&db, None).await;

    let directory = tempfile::tempdir().unwrap();
    let backup = json!({"recipients": [recovery], "url": format!("file://{}", directory.path().display())});
    f.patch(&f.device(), json!({"spec": {"backup": backup}})).await;
    drop(f.hsm("sealing-key rotate").await);
    await_states(&f, &["current", "old"]).await;
    f.patch(&f.device(), json!({"spec": {"backup": null}})).await;
    f.delete(&secret(tenant, "db")).await;
    f.await_secret(tenant, "db", &[("k", "1")]).await;

    f.hsm(&format!("sealing-key retire {old}")).await.fails(&format!("HSMSecret {tenant}/db"));
    f.hsm(&format!("sealing-key retire {old} --force")).await.says("retired");
    f.await_ready(&db, Some("SealingKeyUnknown")).await;
    f.await_secret(tenant, "db", &[("k", "1")]).await;
    f.hsm("seal --reseal db.yaml").await.fails("unknown key");
    f.hsm(&format!("sealing-key retire {old} --undo")).await.text();
    f.await_ready(&db, None).await;

    let reseal = format!("seal --reseal db.yaml --token {}", member.token);
    f.hsm(&reseal).await.fails("may not update");
    member.grant(&f, Some(tenant), json!({"resources": [VALUES], "verbs": ["update"]})).await;
    assert!(f.hsm(&reseal).await.remarks().contains("moved 1 value"));
    let after = read(&f, "db.yaml");
    assert!(
        f.hsm(&reseal).await.remarks().contains("already") && read(&f, "db.yaml") == after && after != before
    );
    shell(&f, "sed -n 's/^ *k: //p' db.yaml | base64 -d | age -d -i recovery.txt | tail -n +2")
        .await
        .says("1");
    apply(&f, &after).await;
    f.await_ready(&db, None).await;
    f.hsm(&format!("sealing-key retire {old}")).await.says("retired");
    f.delete(&secret(tenant, "db")).await;
    f.await_secret(tenant, "db", &[("k", "1")]).await;

    f.hsm("sealing-key rotate").await.fails("one token only");
    assert_eq!(states(&f).await, ["pending", "current"]);
    let mirror = f.tokens.create("token-b").await;
    await_states(&f, &["current", "old"]).await;
    nobody_gets_a_private_key(&f, &old, &mirror).await;
}

async fn nobody_gets_a_private_key(f: &Fixture, retired: &str, mirror: &Token) {
    f.patch(
        &f.device(),
        json!({"spec": {"access": [{"namespaces": ["*"], "paths": ["**"], "verbs": ["read", "write"]}]}}),
    )
    .await;
    let current = f.hsm("sealing-key recipient").await.text().trim().to_owned();
    let paths = [&*current, retired].map(|key| format!("_sealing-keys/{key}"));
    for path in paths.iter().cloned().chain([format!("_conflicts/{}/1-1", paths[0])]) {
        let (secret, history) = (route_of(&path), route_of(&path).replace("hsm/secrets", "hsm/history"));
        for (method, route) in [
            (Method::GET, &secret),
            (Method::PUT, &secret),
            (Method::DELETE, &secret),
            (Method::GET, &history),
            (Method::DELETE, &history),
            (Method::POST, &format!("{history}/rollback")),
        ] {
            f.admin.send(method, route, json!({"data": {"k": "v"}})).await.refused(403, "access_denied");
        }
    }
    for namespace in [&f.namespace, f.tenant()] {
        for spec in
            [json!({"path": paths[0]}), json!({"sealed": {"k": "x"}, "sources": [{"path": paths[0]}]})]
        {
            f.await_ready(&f.hsm_secret(namespace, "thief", spec).await, Some("AccessDenied")).await;
        }
        let spec = json!({"destination": {"path": paths[0]}, "push": {"secret": {"secretName": "db"}}, "updatePolicy": "Replace"});
        f.await_ready(
            &f.apply(with(resource("HSMPushSecret", namespace, "thief"), "spec", spec)).await,
            Some("AccessDenied"),
        )
        .await;
    }
    for line in ["list", "list --deleted", "history"] {
        assert!(!f.hsm(line).await.text().contains("sealing"));
    }
    let dump = f.admin.get("hsm/backup").await.data(200);
    assert_eq!([&dump["records"], &dump["history"], &dump["seen"]], [&json!([]); 3]);
    assert!(dump["warnings"].to_string().contains("sealing keys"));

    take_out(mirror).await;
    for verb in ["get", "history", "rollback", "delete", "destroy"] {
        for path in &paths {
            assert!(mirror.run(verb, &[path]).await.unwrap_err().contains("kept for sealing keys"), "{verb}");
        }
    }
    assert!(mirror.run("put", &[&paths[0], "--from-literal", "k=1"]).await.is_err());
    assert!(
        !(mirror.run("list", &[]).await.unwrap() + &mirror.run("history", &[]).await.unwrap())
            .contains("sealing")
    );
    assert_eq!(f.hsm("sealing-key recipient").await.text().trim(), current);
}

#[tokio::test]
async fn keys_that_were_made_apart_are_both_kept() {
    let (here, there) = tokio::join!(Fixture::start(OPERATOR), async {
        Fixture::prepare(OPERATOR, &["token-b"]).await.start_ready().await
    });
    let mut values = Vec::new();
    for (f, key) in [(&here, "a"), (&there, "b")] {
        let recipient = f.hsm("sealing-key create --accept-single-copy").await.text();
        values.push((
            key,
            sealed(&here, "db", &format!("--from-literal {key}={key} -r {}", recipient.trim())).await[key]
                .take(),
        ));
    }
    let db = here.hsm_secret(here.tenant(), "db", json!({"sealed": Value::from_iter(values)})).await;
    here.await_ready(&db, Some("SealingKeyUnknown")).await;
    take_out(&there.token("token-b")).await;
    std::fs::rename(there.token("token-b").in_drawer(), here.token("token-b").path()).unwrap();
    here.await_token("token-b", "PendingApproval").await;
    here.hsm("devices approve token-b --merge").await.text();
    here.await_secret(here.tenant(), "db", &[("a", "a"), ("b", "b")]).await;
    assert_eq!(states(&here).await, ["current", "old"]);
}

//! Whoever may write a secret but not read it cannot confirm a guess at its value.

use reqwest::Method;

use crate::support::*;

async fn write_only(f: &Fixture) -> Caller {
    let caller = f.caller(f.tenant()).await;
    let rule = json!({"resources": [VALUES], "verbs": ["update", "list", "delete"]});
    caller.grant(f, Some(f.tenant()), rule).await;
    caller
}

#[tokio::test]
async fn a_right_guess_is_answered_like_a_wrong_one() {
    let f = Fixture::start(crate::OPERATOR).await;
    let (writer, path) = (write_only(&f).await, own(&f, "db"));
    let stored = json!({"password": "right", "user": "app"});
    for method in [Method::PUT, Method::POST, Method::PATCH] {
        let mut answers = Vec::new();
        for guess in ["right", "wrong"] {
            let before = f.admin.put(&path, stored.clone()).await.data(201)["version"].take();
            let body = json!({"data": {"password": guess, "user": "app"}});
            let mut reply = writer.send(method.clone(), &route_of(&path), body).await;
            assert_ne!(reply.body["data"]["version"].take(), before, "{method} {guess}");
            answers.push((reply.status, reply.body));
        }
        assert_eq!(answers[0], answers[1], "{method}");
    }

    // Swapping two keys compares them.
    f.admin.put(&path, json!({"password": "right", "guess": "right"})).await.data(201);
    let swap = json!({"rename": {"password": "guess", "guess": "password"}});
    assert_eq!(
        writer.send(Method::PATCH, &route_of(&path), swap.clone()).await.data(200)["result"],
        "updated"
    );
    assert_eq!(f.admin.send(Method::PATCH, &route_of(&path), swap).await.data(200)["result"], "unchanged");

    let as_writer = format!("--for {} --token {}", f.tenant(), writer.token);
    f.file("db.env", "password=right\n");
    f.hsm(&format!("import db.env {as_writer}")).await.says("1 updated, 0 unchanged");
    for line in ["import db.env --dry-run", "update db --from-literal password=right --dry-run"] {
        f.hsm(&format!("{line} {as_writer}")).await.fails("may not get");
    }

    // A write that is free would also get past the rate limit.
    f.patch(&f.device(), json!({"spec": {"namespaceQuota": {"writesPerMinute": 1}}})).await;
    let same =
        async || writer.send(Method::PATCH, &route_of(&path), json!({"data": {"password": "right"}})).await;
    eventually("a right guess counts as a write", async || same().await.status == 429).await;
}

/// A push undoes a wrong guess and leaves a right one, which shows in the version.
#[tokio::test]
async fn a_push_is_not_made_to_judge_a_guess() {
    let f = Fixture::start(crate::OPERATOR).await;
    let (writer, path) = (write_only(&f).await, own(&f, "db"));
    f.apply(secret_with(&f.namespace, "source", &[("password", "right")])).await;
    let spec = json!({"destination": {"path": path}, "push": {"secret": {"secretName": "source"}}, "updatePolicy": "Replace"});
    let push = f.apply(with(resource("HSMPushSecret", &f.namespace, "db"), "spec", spec)).await;
    f.await_ready(&push, None).await;
    let patch = async |body: Value| writer.send(Method::PATCH, &route_of(&path), body).await;
    for guess in ["right", "wrong"] {
        let refusal = eventually("the guess is refused", async || {
            Some(patch(json!({"data": {"password": guess}})).await).filter(|reply| reply.status != 200)
        });
        assert!(refusal.await.refused(403, "forbidden").contains("HSMPushSecret"));
    }
    patch(json!({"data": {"guess": "right"}})).await.data(200);
    patch(json!({"rename": {"password": "guess", "guess": "password"}})).await.refused(403, "forbidden");
}

#[tokio::test]
async fn a_restore_compares_only_for_a_caller_who_may_read() {
    let f = Fixture::start(crate::OPERATOR).await;
    let restorer = f.caller(&f.namespace).await;
    let rule = |verb, name| json!({"resources": ["hsmadmin"], "resourceNames": [name], "verbs": [verb]});
    restorer.grant(&f, Some(&f.namespace), rule("update", "restore")).await;
    let mut guesses = Vec::new();
    for value in ["wrong", "right"] {
        f.admin.put("db", json!({"password": value})).await.data(201);
        let dump = f.admin.get("hsm/backup").await.data(200);
        guesses.push(json!({"storeId": dump["storeId"], "records": dump["records"], "dryRun": true}));
    }
    for guess in &guesses {
        restorer.send(Method::POST, "hsm/restore", guess.clone()).await.refused(403, "forbidden");
    }
    restorer.grant(&f, Some(&f.namespace), rule("get", "backup")).await;
    let compared = restorer.send(Method::POST, "hsm/restore", guesses[1].clone()).await.data(200);
    assert!(compared.to_string().contains("unchanged"), "{compared}");
}

//! Generated keys, and the two round trips that the manual shows. These need every namespace watched.

use hsm_harness::{Fixture, SecretData};
use percent_encoding::percent_decode;

use super::pushes::{objects, observe, push};
use crate::support::*;

#[tokio::test]
async fn an_operator_of_the_whole_cluster_generates_and_fans_out() {
    let builder = Fixture::prepare_on(second_plane(), crate::OPERATOR, &["token-a"]).await;
    let mut f = builder.watching_all_namespaces().start().await;
    tokio::join!(
        impossible_settings_are_refused_at_admission(&f),
        a_generated_password_appears_as_a_connection_url(&f),
        a_tls_secret_outlives_its_namespace(&f),
        a_key_rotates_on_request_and_on_schedule(&f),
        a_rotation_can_be_undone(&f),
        key_pairs_are_those_of_the_real_tools(&f),
        super::fan_out::hsm_secrets_follow_the_namespaces(&f),
    );
    super::folders::every_actor_has_its_folder(&f).await;
    super::fan_out::a_restored_resource_knows_its_hsm_secrets(&mut f).await;
    a_key_is_generated_once(&mut f).await;
}

fn generator(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterGenerator", "metadata": {"name": name}, "spec": spec})
}

fn generating(keys: &[(&str, &str)]) -> Value {
    let entry =
        |(key, name): &(&str, &str)| json!({"destinationSecretName": key, "generatorRef": {"name": name}});
    json!({"push": {"generators": keys.iter().map(entry).collect::<Value>()}, "resyncInterval": "1s"})
}

async fn await_key(f: &Fixture, name: &str, key: &str) -> SecretData {
    eventually(&format!("{name} has {key}"), async || {
        f.secret_data(f.tenant(), name).await.filter(|data| data.contains_key(key))
    })
    .await
}

async fn a_rotation_can_be_undone(f: &Fixture) {
    f.apply(generator("undone", json!({"kind": "Password", "generator": {"passwordSpec": {"length": 20}}})))
        .await;
    let object = f.apply(push(f.tenant(), "undone", generating(&[("k", "undone")]))).await;
    observe(f, "undone").await;
    let first = await_key(f, "undone-seen", "k").await["k"].clone();
    f.patch(&object, annotations(json!({"hsm.j5t.io/rotate": "1"}))).await;
    await_key(f, "undone-seen", "k.previous").await;
    f.hsm(&format!("rollback {}", own(f, "undone"))).await.says("Changed: k, k.previous");
    f.await_secret(f.tenant(), "undone-seen", &[("k", &first)]).await;
    let is_first = async || f.secret_data(f.tenant(), "undone-seen").await.unwrap()["k"] == first;
    stays(A_WHILE, "it is not rotated again", is_first).await;
    f.await_ready(&object, None).await;
}

async fn key_pairs_are_those_of_the_real_tools(f: &Fixture) {
    for (name, kind) in [("ssh", "SSHKey"), ("age", "AgeKey")] {
        f.apply(generator(name, json!({"kind": kind}))).await;
    }
    let object = f.apply(push(f.tenant(), "pairs", generating(&[("ssh", "ssh"), ("age", "age")]))).await;
    observe(f, "pairs").await;
    let check = async |data: &SecretData| {
        for (key, script) in [
            (
                "ssh",
                "ssh-keygen -Y sign -f $1 -n test <$1 >$1.sig && ssh-keygen -Y check-novalidate -n test -s $1.sig <$1 >&2 && ssh-keygen -yf $1",
            ),
            ("age", "age-keygen -y $1"),
        ] {
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", &format!("chmod 600 $1 && {script}"), "sh", &f.file(key, &data[key])]);
            assert_eq!(
                hsm_harness::run(shell, b"").await.unwrap().trim().as_bytes(),
                data[&format!("{key}.pub")]
            );
        }
    };
    let first = await_key(f, "pairs-seen", "ssh.pub").await;
    check(&first).await;
    f.patch(&object, annotations(json!({"hsm.j5t.io/rotate": "1"}))).await;
    let second = await_key(f, "pairs-seen", "age.previous").await;
    check(&second).await;
    assert!(second["ssh.previous"] == first["ssh"] && second["age.pub"] != first["age.pub"]);

    // The public key follows a private key that a person stores.
    f.hsm(&format!("update {} --from-file age={}", own(f, "pairs"), f.file("age", &first["age"])))
        .await
        .text();
    eventually("it follows", async || await_key(f, "pairs-seen", "age").await["age.pub"] == first["age.pub"])
        .await;
}

async fn impossible_settings_are_refused_at_admission(f: &Fixture) {
    let password =
        |settings| generator("checked", json!({"kind": "Password", "generator": {"passwordSpec": settings}}));
    for (settings, cause) in [
        (json!({"length": 0}), "greater than or equal to 1"),
        (json!({"length": 8, "digits": 7}), "more than length"),
        (json!({"digits": 11}), "allowRepeat"),
        (json!({"length": 64, "allowRepeat": false}), "allowRepeat"),
        (json!({"symbols": 3, "symbolCharacters": "-_"}), "allowRepeat"),
        (
            json!({"length": 27, "digits": 0, "symbols": 0, "noUpper": true, "allowRepeat": false}),
            "allowRepeat",
        ),
        (json!({"symbolCharacters": "--"}), "each symbol once"),
        (json!({"symbolCharacters": "a"}), "should match"),
    ] {
        let refusal = f.try_apply(&password(settings.clone())).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{settings}: {refusal}");
    }
    assert!(
        f.try_apply(&generator("checked", json!({"kind": "UUID", "generator": {"bytesSpec": {}}})))
            .await
            .is_err()
    );
    for settings in [json!({}), json!({"length": 128}), json!({"digits": 18, "allowRepeat": true})] {
        f.await_ready(&f.apply(password(settings)).await, None).await;
    }
}

async fn a_generated_password_appears_as_a_connection_url(f: &Fixture) {
    apply_example(f, f.tenant(), "generated-password.yaml").await;
    let data = await_key(f, "orders-db", "url").await;
    let escaped =
        data["url"].strip_prefix(b"postgres://orders:").unwrap().strip_suffix(b"@db:5432/orders").unwrap();
    assert!(!escaped.iter().any(|byte| b":/@?#[]".contains(byte)));
    assert_eq!(
        (percent_decode(escaped).collect::<Vec<_>>(), data["password"].len()),
        (data["password"].clone(), 32)
    );
}

async fn a_tls_secret_outlives_its_namespace(f: &Fixture) {
    let name = f.namespace("web").await;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let (certificate, key) = tls_pair(2090);
    let data = [("tls.crt", certificate), ("tls.key", key)];
    f.apply(with(secret_with(&name, "web-tls", &data), "type", json!("kubernetes.io/tls"))).await;
    apply_example(f, &name, "tls-push.yaml").await;
    f.await_ready(&resource("HSMPushSecret", &name, "web-tls"), None).await;
    f.delete(&namespace).await;
    await_gone(f, &namespace).await;
    f.apply(namespace).await;
    apply_example(f, &name, "tls-restore.yaml").await;
    f.await_secret(&name, "web-tls", &data).await;
    assert_eq!(f.get(&secret(&name, "web-tls")).await.unwrap()["type"], "kubernetes.io/tls");
}

async fn a_key_rotates_on_request_and_on_schedule(f: &Fixture) {
    let object = f.apply(push(f.tenant(), "rotated", generating(&[("key", "late")]))).await;
    f.await_ready(&object, Some("GeneratorUnavailable")).await;
    let late = f
        .apply(generator("late", json!({"kind": "Bytes", "generator": {"bytesSpec": {"length": 16}}})))
        .await;
    observe(f, "rotated").await;
    let mut current = await_key(f, "rotated-seen", "key").await["key"].clone();
    assert_eq!(hex::decode(&current).unwrap().len(), 16);
    for (asked, request) in [(&object, "one"), (&late, "all"), (&object, "two")] {
        f.patch(asked, annotations(json!({"hsm.j5t.io/rotate": request}))).await;
        let rotated = eventually("it rotates", async || {
            f.secret_data(f.tenant(), "rotated-seen").await.filter(|data| data["key"] != current)
        })
        .await;
        assert_eq!(rotated["key.previous"], current);
        current = rotated["key"].clone();
    }
    f.patch(&late, json!({"spec": {"rotateEvery": "2s"}})).await;
    for _ in 0..2 {
        let next =
            async || f.secret_data(f.tenant(), "rotated-seen").await.filter(|data| data["key"] != current);
        current = eventually("it rotates by itself", next).await["key"].clone();
    }
    f.patch(&late, json!({"spec": {"rotateEvery": "30d"}})).await;
    assert!(f.await_ready(&object, None).await["status"]["nextRotationTime"].is_string());
}

async fn a_key_is_generated_once(f: &mut Fixture) {
    let (tenant, token) = (f.tenant().to_owned(), f.token("token-a"));
    let id = f.apply(generator("id", json!({"kind": "UUID"}))).await;
    f.apply(secret_with(&tenant, "once", &[("first", "the generator wins")])).await;
    let spec = |keys| with(generating(keys), "push.secret.secretName", json!("once"));
    let object = f.apply(push(&tenant, "once", spec(&[("first", "id")]))).await;
    observe(f, "once").await;
    let first = await_key(f, "once-seen", "first").await["first"].clone();
    assert_eq!(first.len(), 36);
    f.patch(&id, json!({"spec": {"kind": "Bytes"}})).await;
    f.apply(push(&tenant, "once", spec(&[("first", "id"), ("second", "id")]))).await;
    let both = await_key(f, "once-seen", "second").await;
    assert_eq!((&both["first"], both["second"].len(), both.len()), (&first, 64, 2));

    // Recreated while the operator is dead, it has no status: as after a crash between the token and the status.
    f.operator.kill();
    f.delete(&object).await;
    let object = f.apply(push(&tenant, "once", spec(&[("first", "id"), ("second", "id")]))).await;
    f.restart().await;
    assert_eq!(f.await_ready(&object, None).await["status"]["lastPushTime"], Value::Null);

    take_out(&token).await;
    let blank = f.tokens.create("token-blank").await;
    f.await_ready(&object, Some("StaleToken")).await;
    take_out(&blank).await;
    assert_eq!(blank.run("list", &[]).await.unwrap(), "");
    token.plug();
    f.await_ready(&object, None).await;
    await_silence(f).await;
    let before = objects(&token);
    stays(A_WHILE, "resyncs write nothing to the token", async || objects(&token) == before).await;
    assert_eq!(f.secret_data(&tenant, "once-seen").await, Some(both));
}

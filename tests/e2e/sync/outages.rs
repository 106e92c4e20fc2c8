//! A token that fails is not a token that is empty.

use hsm_harness::Fixture;
use strict_token::{Call, Effect, Profile, StrictToken, module_path};

use crate::support::*;

#[tokio::test]
async fn a_failed_listing_or_login_deletes_nothing() {
    let builder = prepare().await;
    let token = StrictToken::attach(builder.tokens.get("token-a").path(), Profile::Card).unwrap();
    // In the Go operator's layout, and without a version that could tell one value from the next.
    for (label, value) in [("db/user", "app"), ("db/password", "old"), ("db-prod/password", "other")] {
        token.plant(label, "hsm-secrets-operator", value.as_bytes()).unwrap();
    }
    let mut f = builder.device_field("pkcs11.libraryPath", json!(module_path().unwrap())).start().await;
    let object =
        f.hsm_secret(&f.namespace, "db", json!({"deletionPolicy": "Delete", "syncInterval": 1})).await;
    f.await_secret(&f.namespace, "db", &[("user", "app"), ("password", "old")]).await;
    f.await_ready(&object, None).await;
    let target = f.get(&secret(&f.namespace, "db")).await.unwrap();

    for (call, nth, effect) in [
        (Call::FindObjects, 1, Effect::Remove),
        (Call::GetAttributeValue, 3, Effect::Remove),
        (Call::Login, 1, Effect::DEVICE_ERROR),
        (Call::FindObjectsInit, 1, Effect::Logout),
    ] {
        token.remove().unwrap();
        f.await_ready(&object, Some("TokenUnavailable")).await;
        let before = token.counts().unwrap().of(call);
        token.at_call(Some(call), nth, effect).unwrap();
        token.replug().unwrap();
        eventually("the fault strikes", async || token.counts().unwrap().of(call) >= before + nth).await;
        if matches!(effect, Effect::Remove) {
            f.await_ready(&object, Some("TokenUnavailable")).await;
            token.replug().unwrap();
        }
        f.await_ready(&object, None).await;
        assert_eq!(f.get(&target).await.as_ref(), Some(&target));
    }

    // The same objects in each other order, and so under other handles.
    let mut objects = [("db/user", "app"), ("db/password", "old"), ("db-prod/password", "other")];
    for round in 0..5 {
        token.remove().unwrap();
        f.await_ready(&object, Some("TokenUnavailable")).await;
        objects.swap(round % 2, round % 2 + 1);
        objects.iter().for_each(|(label, _)| token.erase(label).unwrap());
        for (label, value) in objects {
            token.plant(label, "hsm-secrets-operator", value.as_bytes()).unwrap();
        }
        token.replug().unwrap();
        f.await_ready(&object, None).await;
        assert_eq!(f.get(&target).await.as_ref(), Some(&target));
    }
    assert_eq!(token.counts().unwrap().writes(), 0);

    assert!(f.operator.terminate().await.success());
    token.erase("db/password").unwrap();
    token.plant("db/password", "hsm-secrets-operator", b"new").unwrap();
    f.restart().await;
    f.await_secret(&f.namespace, "db", &[("user", "app"), ("password", "new")]).await;
}

#[tokio::test]
async fn status_shows_each_tokens_copy_while_one_is_away() {
    let f = Fixture::prepare(crate::OPERATOR, &["token-a", "token-b"]).await.start().await;
    let object = synced(&f, "mirrored", json!({})).await;
    for index in 0..2 {
        await_field(&f, &object, &format!("/status/deviceSyncStatus/{index}/status"), json!("InSync")).await;
    }
    f.token("token-a").unplug();
    await_field(&f, &object, "/status/primaryDevice", json!("token-b")).await;
    store(&f, &own(&f, "mirrored"), &[("k", "2")]).await;
    f.await_secret(f.tenant(), "mirrored", &[("k", "2")]).await;
    let written = revision(&f, &secret(f.tenant(), "mirrored")).await;
    let status =
        await_field(&f, &object, "/status/secretRef/resourceVersion", written).await["status"].take();
    let [away, present] = [0, 1].map(|index| &status["deviceSyncStatus"][index]);
    assert_eq!(
        [&away["online"], &away["status"], &status["syncStatus"]],
        [&json!(false), &json!("OutOfSync"), &json!("InSync")]
    );
    assert!(away["checksum"] != status["version"] && present["checksum"] == status["version"]);
    f.token("token-a").plug();
    await_field(&f, &object, "/status/deviceSyncStatus/0/checksum", status["version"].clone()).await;
}

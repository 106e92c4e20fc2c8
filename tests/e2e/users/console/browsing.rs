//! What the views show is known to be so, and is the user's to see.

use hsm_harness::{
    Tokens,
    browser::{BACKSPACE, DOWN, END, ENTER, Engine, LEFT, RIGHT},
    resource,
};
use serde_json::{Value, json};

use super::{Console, proxy::Fault};
use crate::{
    OPERATOR,
    support::{Fixture, VALUES, import, own, store, tls_pair},
};

in_both_browsers!(
    loading_failed_unknown_and_empty_look_different,
    every_path_and_resource_is_found_by_those_who_may
);

async fn loading_failed_unknown_and_empty_look_different(engine: Engine) {
    let f = Fixture::prepare(OPERATOR, &["token-a", "token-b"]).await.start_ready().await;
    f.await_token("token-b", "Ready").await;
    let page = Console::open(engine, &f.admin).await;
    page.sees("main", "2 of 2").await;
    page.proxy.inflict("hsm/devices", Fault::HoldReply);
    assert!(!page.sees("main", "has not answered within").await.contains("Ready"));
    page.proxy.lift();
    page.sees("main", "2 of 2").await;

    page.proxy.inflict("hsm/secrets?", Fault::HoldReply);
    page.click("Secrets").await;
    page.sees("#list", "Loading").await;
    page.proxy.lift();
    page.sees("#list", "No secrets yet").await;
    page.proxy.inflict("hsm/secrets?", Fault::Status(403));
    page.click("Refresh").await;
    page.sees("#list", "Could not load").await;
    page.proxy.lift();
    for path in ["first", "second", "third"] {
        store(&f, path, &[("password", format!("of-{path}"))]).await;
    }
    page.click("Try again").await;

    page.choose("first").await;
    page.click("Copy password").await;
    page.sees("#detail", "Copied").await;
    page.proxy.inflict("second/metadata", Fault::HoldReply);
    page.click("second").await;
    assert_eq!(page.sees("#detail", "Loading").await, "second Loading the secret…");
    page.click("third").await;
    page.proxy.inflict("secrets/third?", Fault::HoldReply);
    page.click("Copy password").await;
    page.click("Reveal password").await;
    page.choose("first").await;
    page.proxy.lift();
    page.proxy.settled("/api/v1/hsm/secrets/").await;
    page.click("Reveal password").await;
    let pane = page.sees("#detail", "of-first").await;
    assert!(!pane.contains("second") && !pane.contains("third"), "{pane}");
    page.click("Search paths").await;
    assert_eq!(page.clipboard().await, "of-first");

    // Only a token that has missed a write is left.
    f.token("token-b").unplug();
    f.await_token("token-b", "Lost").await;
    store(&f, "fourth", &[("k", "1")]).await;
    f.token("token-a").unplug();
    f.await_token("token-a", "Lost").await;
    page.click("Refresh").await;
    page.sees("#list", "Unknown").await;
    page.fill("Search paths", "fourth").await;
    assert!(!page.sees("main", "Unknown").await.contains("0 secrets"));
    f.token("token-b").plug();
    page.click("Tokens").await;
    page.sees("main", "1 of 2 Secrets Unknown").await;
    page.click("Secrets").await;
    page.sees("#list", "Unknown").await;
    f.token("token-a").plug();
    page.sees("#list", "fourth").await;
    page.finish().await;
}

async fn every_path_and_resource_is_found_by_those_who_may(engine: Engine) {
    let builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let paths = (0..10_000).map(|index| (format!("apps/a{:02}/s{index:04}", index / 500), json!({"k": "v"})));
    import(&builder.tokens.get("token-a"), Value::from_iter(paths)).await;
    let f = builder.start_ready().await;
    store(&f, "shop/prod/orders-db", &[("k", "v")]).await;
    store(&f, &own(&f, "tls"), &[("tls.crt", tls_pair(2021).0)]).await;
    let page = Console::open(engine, &f.admin).await;
    tree_and_search(&f, &page).await;
    two_devices(&f, &page).await;

    let reader = f.caller(f.tenant()).await;
    reader.grant(&f, Some(f.tenant()), json!({"resources": [VALUES], "verbs": ["get", "list"]})).await;
    page.click("Sign out").await;
    page.sign_in(&reader).await;
    assert_eq!(page.sees("nav", "Resources").await, "Tokens Secrets Resources");
    page.click("Tokens").await;
    assert!(!page.sees("main", "Last backup").await.contains("Secrets"));
    assert!(!reader.get("hsm/devices").await.data(200).to_string().contains("10002"));
    page.choose(&own(&f, "tls")).await;
    let text = page.sees("main", "Current").await;
    assert!(
        text.contains("1 secret") && !["Edit", "Delete ", "New secret"].iter().any(|it| text.contains(it)),
        "{text}"
    );
    page.click("Resources").await;
    page.sees("main", "2 resources, 2 failing").await;
    page.finish().await;
}

async fn tree_and_search(f: &Fixture, page: &Console) {
    page.click("Secrets").await;
    page.sees("#count", "10,002 secrets").await;
    page.tab_to("Paths").await;
    page.press(&format!("{RIGHT}{DOWN}{RIGHT}{DOWN}{DOWN}{ENTER}")).await;
    page.sees("#detail h2", "apps/a00/s0001").await;
    page.press(&format!("{LEFT}{LEFT}")).await;
    page.no_longer_sees("#paths", "s0001").await;

    page.fill("Search paths", "apps").await;
    page.tab_to("Paths").await;
    page.press(&format!("{END}{ENTER}")).await;
    page.sees("#detail h2", "apps/a19/s9999").await;
    page.sees("#paths", "s9999").await;
    assert!(page.evaluate("document.querySelectorAll('[role=treeitem]').length").await.as_u64() < Some(100));
    page.fill("Search paths", "s1").await;
    page.awaits("document.getElementById('paths').scrollTop", json!(0)).await;
    page.fill("Search paths", "Orders prod").await;
    page.sees("#count", "1 of 10,002").await;
    page.sees("#paths", "shop/prod/ 1 orders-db").await;
    page.fill("Search paths", BACKSPACE).await;
    page.click("Certificates").await;
    page.sees("#paths", "tls Expired 2021-01-01").await;
    page.click(&own(f, "tls")).await;
    page.sees("#detail", "tls.crt Expired 2021-01-01").await;
    page.click("Live").await;

    page.click("Actors").await;
    page.fill("Search actors", "token-a device").await;
    assert!(!page.sees("tbody", "device/token-a").await.contains("lease"));
}

async fn two_devices(f: &Fixture, page: &Console) {
    let tokens = Tokens::new(OPERATOR);
    tokens.create("token-c").await.put("elsewhere", &[("k", "v")]).await;
    let mut other = resource("HSMDevice", &f.namespace, "other");
    other["spec"] = f.get(&f.device()).await.unwrap()["spec"].take();
    other["spec"]["discovery"]["devicePath"]["path"] = json!(tokens.pattern());
    f.await_ready(&f.apply(other).await, None).await;
    f.hsm_secret(f.tenant(), "typo", json!({"deviceRef": "nope"})).await;
    f.hsm_secret(f.tenant(), "vague", json!({})).await;
    page.click("Resources").await;
    page.sees("#resources", "typo DeviceNotFound There is no HSMDevice nope").await;
    page.sees("#resources", "vague DeviceAmbiguous").await;
    page.fill("Search resources", "hsmsecret ambiguous").await;
    assert!(!page.sees("#resources", "vague").await.contains("typo"));

    page.click("Secrets").await;
    page.sees("#count", "10,002").await;
    page.proxy.inflict("device=other", Fault::Status(503));
    page.click("other").await;
    assert!(!page.sees("main", "Unknown").await.contains("apps"));
    page.proxy.lift();
    page.sees("#paths", "elsewhere").await;
    page.click("Tokens").await;
    page.click("Secrets").await;
    page.sees("#paths", "elsewhere").await;
    page.click("lab").await;
}

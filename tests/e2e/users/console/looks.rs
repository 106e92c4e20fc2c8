//! Every view fits a phone and a desk. The screenshots, to look at, go to `target/tmp/console/`.

use std::path::Path;

use hsm_harness::{browser::Engine, resource};
use reqwest::Method;
use serde_json::json;

use super::{Console, patch, use_in_a_workload};
use crate::{
    OPERATOR,
    support::{Fixture, Reply, own, route_of, store, tls_pair, with},
};

const HOSTILE: &str = "Orders <img src=x onerror=\"document.title='owned'\"><b>&amp;";
const LONG_KEY: &str = "SPRING_DATASOURCE_HIKARI_DATA_SOURCE_PROPERTIES_OAUTH_CLIENT_SECRET";

in_both_browsers!(every_view_fits_wide_and_narrow);

async fn look(page: &Console, view: &str) {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("console");
    std::fs::create_dir_all(&directory).unwrap();
    let overflowing =
        "[document.documentElement, ...document.querySelectorAll('textarea, dialog, h1, h2, .row')]
        .filter((it) => it.scrollWidth > it.clientWidth || (it.type && it.scrollHeight > it.clientHeight + 1))
        .map((it) => it.ariaLabel ?? it.innerText)";
    for width in [390, 1280] {
        page.resize(width, 800).await;
        page.awaits(overflowing, json!([])).await;
        for theme in ["dark", "light"] {
            page.evaluate(&format!("document.documentElement.dataset.theme = {theme:?}")).await;
            page.screenshot(&directory.join(format!("{:?}-{view}-{width}-{theme}.png", page.engine))).await;
        }
    }
}

async fn every_view_fits_wide_and_narrow(engine: Engine) {
    let builder = Fixture::prepare(OPERATOR, &["token-a", "token-b"]).await;
    let f = builder.device_field("pkcs11.maxBytes", json!(1 << 20)).start_ready().await;
    f.await_token("token-b", "Ready").await;
    let (path, bucket) = (own(&f, "orders-db"), tempfile::tempdir().unwrap());
    let backup =
        json!({"recipients": [f.age_key("key").await], "url": format!("file://{}", bucket.path().display())});
    let data = json!({"username": "orders", "password": "first", LONG_KEY: "x"});
    let body = json!({"data": data, "metadata": {"description": HOSTILE}});
    f.admin.send(Method::PUT, &route_of(&path), body).await.data(201);
    patch(&f, &path, json!({"password": "pässword-2 \n"})).await;
    store(&f, "shared/wildcard-tls", &[("tls.crt", tls_pair(2090).0)]).await;
    f.patch(&f.device(), json!({"spec": {"backup": backup}})).await;
    use_in_a_workload(&f, "orders-db").await;
    f.hsm_secret(f.tenant(), "typo", json!({"deviceRef": "nope"})).await;
    let source = json!({"namespace": f.tenant(), "name": "absent"});
    f.apply(with(
        resource("SecretReplica", f.tenant(), "copy"),
        "spec",
        json!({"source": source, "target": {"name": "b"}}),
    ))
    .await;

    let home = Reply::to(f.admin.http.get(&f.admin.base)).await;
    assert!(home.status == 302 && home.headers["location"] == "/web/");
    let served = Reply::to(f.admin.http.get(format!("{}/web/", f.admin.base))).await;
    assert!(served.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));

    let page = Console::open(engine, &f.admin).await;
    page.sees("main", "holds every write").await;
    page.sees("article", "iB free").await;
    look(&page, "tokens").await;
    page.click("Secrets").await;
    page.sees("#paths", "orders-db").await;
    look(&page, "paths").await;
    page.choose(&path).await;
    page.sees("#description", HOSTILE).await;
    assert_eq!(page.evaluate("document.querySelectorAll('main img, #description b').length").await, 0);
    page.click("Reveal password").await;
    page.click("Compare with now").await;
    page.sees(".diff", "changed").await;
    look(&page, "secret").await;
    page.click("Delete").await;
    page.sees("dialog", "Deployment/shop").await;
    look(&page, "delete").await;
    page.click("Cancel").await;
    page.click("Edit").await;
    page.fill("Value of password", "new ").await;
    page.click("Remove: username").await;
    look(&page, "editor").await;
    page.click("Save…").await;
    page.sees("#editor", "Deployment/shop").await;
    look(&page, "review").await;
    page.click("Save").await;
    page.sees("#outcome", "Undo").await;
    look(&page, "saved").await;
    page.click("Dismiss").await;
    page.click("Resources").await;
    let rows = page.sees("#resources", "SecretReplica").await;
    assert!(rows.find("DeviceNotFound") < rows.find("orders-db"), "{rows}");
    look(&page, "resources").await;
    page.click("Actors").await;
    page.click("device/token-b").await;
    look(&page, "actors").await;

    let background = async || page.evaluate("getComputedStyle(document.body).backgroundColor").await;
    let light = background().await;
    page.click("Switch between light and dark").await;
    assert_ne!(background().await, light);
    page.click("Sign out").await;
    page.awaits("document.activeElement.id", json!("token")).await;
    look(&page, "sign-in").await;
    page.finish().await;
}

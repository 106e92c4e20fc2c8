//! The web console in a real browser.

use hsm_harness::{Fixture, eventually};
use reqwest::Method;
use serde_json::json;

use super::browser::{Browser, DOWN, ENTER, ESCAPE, LEFT, TAB};
use crate::OPERATOR;
use crate::support::{Reply, route_of};

const HOSTILE: &str = "<img src=x onerror=\"document.title='owned'\"><b>&amp;";

#[tokio::test]
async fn the_console_shows_and_changes_secrets_by_mouse_and_keyboard() {
    let builder = Fixture::prepare(OPERATOR, &["token-a", "token-b"]).await;
    let f = builder.device_field("pkcs11.maxBytes", json!(1 << 20)).start_ready().await;
    f.await_token("token-b", "Ready").await;
    let (api, orders) = (&f.admin, format!("ns/{}/orders-db", f.tenant()));
    let body = json!({"data": {"username": "orders", "password": "pässword-1"}, "metadata": {"description": HOSTILE}});
    api.send(Method::PUT, &route_of(&orders), body).await.data(201);
    api.put("shared/wildcard-tls", json!({"tls.crt": "c".repeat(4000)})).await.data(201);
    f.await_ready(&f.hsm_secret(f.tenant(), "orders-db", json!({})).await, None).await;

    let home = Reply::to(api.http.get(&api.base)).await;
    assert!(home.status == 302 && home.headers["location"] == "/web/");
    let page = Reply::to(api.http.get(format!("{}/web/", api.base))).await;
    assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));

    let browser = Browser::start().await;
    browser.open(&api.base).await;
    browser.sees("main", "Sign in").await;
    browser.press(&format!("x{ENTER}")).await;
    browser.sees("[role=alert]", "does not accept this token").await;
    browser.screenshot("sign-in").await;
    browser.evaluate("document.activeElement.select()").await;
    browser.paste(&api.token).await;
    browser.press(ENTER).await;
    browser.sees("main", "2 of 2").await;
    browser.sees("article", "iB free").await;
    browser.screenshot("tokens").await;
    assert_eq!(
        browser.evaluate("[localStorage.length, sessionStorage.length, document.cookie]").await,
        json!([0, 0, ""])
    );

    browser.click("Secrets").await;
    browser.click("orders-db").await;
    browser.sees("#description", HOSTILE).await;
    browser.sees("#detail", &format!("{}/orders-db", f.tenant())).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length").await, 0);
    let read_by_console =
        || f.operator.log().lines().any(|line| line.contains("method=GET") && line.contains("{path} "));
    assert!(!read_by_console(), "values were fetched before anyone asked");
    browser.click("Reveal password").await;
    browser.sees("#detail", "pässword-1").await;
    assert!(read_by_console());
    browser.screenshot("secrets").await;
    browser.press(ENTER).await;
    browser.await_text("#detail", "pässword-1", false).await;

    // From the description, past the key's name, to its value.
    browser.click("Edit").await;
    browser.press(&format!("{TAB}{TAB}new")).await;
    browser.screenshot("edit").await;
    browser.click("Save").await;
    f.await_secret(f.tenant(), "orders-db", &[("password", "new"), ("username", "orders")]).await;
    browser.await_text("dialog", "Save", false).await;
    browser.await_text("#toast", "Saved", true).await;

    browser.click("New secret").await;
    browser.press(&format!("shared/wildcard-tls{TAB}{TAB}k{TAB}v{TAB}{TAB}{TAB}{TAB}{TAB}{ENTER}")).await;
    browser.sees("dialog [role=alert]", "exists already").await;
    browser.press(&format!("{ESCAPE}{ENTER}typed{TAB}{TAB}k{TAB}v{TAB}{TAB}{TAB}{TAB}{TAB}{ENTER}")).await;
    browser.sees("#detail h2", "typed").await;
    assert_eq!(api.get("hsm/secrets/typed").await.data(200)["data"], json!({"k": "dg=="}));
    browser.click("Delete").await;
    browser.press(&format!("typed{ENTER}")).await;
    browser.sees("main", "2 stored").await;
    api.get("hsm/secrets/typed").await.refused(404, "secret_not_found");
    browser.evaluate("document.querySelector('[type=search]').focus()").await;
    browser.press(&format!("d{TAB}{TAB}{TAB}{DOWN}{ENTER}")).await;
    browser.sees("#detail h2", "shared/wildcard-tls").await;
    browser.evaluate("document.querySelector('[type=search]').focus()").await;
    browser.press("ers").await;
    browser.sees("main", "1 of 2").await;

    let background = async || browser.evaluate("getComputedStyle(document.body).backgroundColor").await;
    let light = background().await;
    browser
        .devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
        )
        .await;
    assert_ne!(background().await, light);
    browser.click("Actors").await;
    browser.sees("tbody", "InSync").await;
    f.token("token-b").unplug();
    browser.click("device/token-b").await;
    browser.sees("#detail", "grace").await;
    browser.screenshot("actors").await;
    browser.click("Unhealthy only").await;
    browser.await_text("tbody", "device/token-a", false).await;
    browser.click("pool/lab-pool").await;
    browser.press(LEFT).await;
    browser.await_text("tbody", "device/token-b", false).await;
    browser.click("Tokens").await;
    browser.sees("main", "1 of 2").await;
    browser.screenshot("tokens-dark").await;
    browser.click("Switch between light and dark").await;
    assert_eq!(background().await, light);

    browser.click("Sign out").await;
    eventually("it is signed out", async || browser.evaluate("document.activeElement.id").await == "token")
        .await;
    assert_eq!(browser.errors().await, [] as [serde_json::Value; 0]);
}

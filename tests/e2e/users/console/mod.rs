//! The web console in real browsers, behind a proxy that delays, fails and loses replies.

/// Makes each `async fn(Engine)` a test in each browser.
macro_rules! in_both_browsers {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use hsm_harness::browser::Engine;

            #[tokio::test]
            async fn chromium() {
                super::$name(Engine::Chromium).await;
            }

            #[tokio::test]
            async fn firefox() {
                super::$name(Engine::Firefox).await;
            }
        }
    )*};
}

mod browsing;
mod editor;
mod looks;
mod proxy;
mod saving;

use std::ops::Deref;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hsm_harness::browser::{Browser, ENTER, Engine};
use reqwest::Method;
use serde_json::{Value, json};

use self::proxy::Proxy;
use crate::support::{Caller, Fixture, route_of};

struct Console {
    browser: Browser,
    proxy: Proxy,
}

impl Deref for Console {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Console {
    async fn open(engine: Engine, caller: &Caller) -> Self {
        let console = Self { browser: Browser::start(engine).await, proxy: Proxy::to(&caller.base).await };
        console.browser.open(&console.proxy.base).await;
        console.sign_in(caller).await;
        console.sees("nav", "Secrets").await;
        console
    }

    async fn sign_in(&self, caller: &Caller) {
        self.click("Token").await;
        let replace = format!(
            "document.activeElement.select(), document.execCommand('insertText', false, {:?})",
            caller.token
        );
        self.evaluate(&format!("({replace})")).await;
        self.press(ENTER).await;
    }

    async fn choose(&self, path: &str) {
        self.click("Secrets").await;
        self.click(path).await;
        self.sees("#detail h2", path).await;
    }

    async fn edit(&self, path: &str) {
        self.choose(path).await;
        self.click("Edit").await;
    }

    /// Reviews and confirms, and returns what the review said.
    async fn save(&self) -> String {
        self.click("Save…").await;
        self.sees("#editor", "This reaches").await;
        self.no_longer_sees("#editor", "Loading").await;
        let review = self.text("#editor").await;
        self.click("Save").await;
        review
    }

    async fn finish(self) {
        assert_eq!(self.errors().await, "");
        let kept = self.evaluate("[localStorage.length, sessionStorage.length, document.cookie]").await;
        assert_eq!(kept, json!([0, 0, ""]));
    }
}

/// A secret's values, as text.
async fn stored(f: &Fixture, path: &str) -> Value {
    let data = f.admin.get(&route_of(path)).await.data(200)["data"].take();
    let text = |value: &Value| String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
    data.as_object().unwrap().iter().map(|(key, value)| (key.clone(), text(value))).collect()
}

async fn patch(f: &Fixture, path: &str, data: Value) {
    f.admin.send(Method::PATCH, &route_of(path), json!({"data": data})).await.data(200);
}

/// An HSMSecret of the tenant, and a Deployment `shop` that restarts for its Secret.
async fn use_in_a_workload(f: &Fixture, name: &str) {
    let container = json!({"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": name}}]});
    let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}});
    f.apply(json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "shop", "namespace": f.tenant(), "annotations": {"hsm.j5t.io/auto-reload": "true"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": pod},
    }))
    .await;
    f.await_ready(&f.hsm_secret(f.tenant(), name, json!({})).await, None).await;
    let route = format!("hsm/reach/ns%2F{}%2F{name}", f.tenant());
    let is_known = async || f.admin.get(&route).await.data(200).to_string().contains("Deployment/shop");
    hsm_harness::eventually("the workload is known", is_known).await;
}

//! Headless Chromium, through the little of WebDriver that the console's tests need.

use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_harness::{Process, eventually, free_port};
use serde_json::{Value, json};

use crate::support::{Reply, http_client};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const LEFT: &str = "\u{e012}";
pub const DOWN: &str = "\u{e015}";

pub struct Browser {
    http: reqwest::Client,
    session: String,
    // Chromium talks to its driver over a pipe, and exits when the driver does.
    _driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile, http) =
            (free_port(), tempfile::tempdir().unwrap(), http_client().build().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path()).env("HOME", profile.path());
        let driver = Process::spawn("chromedriver", command);
        let base = format!("http://127.0.0.1:{port}");
        eventually("chromedriver listens", async || http.get(format!("{base}/status")).send().await).await;
        // Without a sandbox because CI runs as root; without name resolution so that it reaches only the operator.
        let flags = "headless no-sandbox disable-gpu disable-dev-shm-usage remote-debugging-pipe hide-scrollbars no-proxy-server";
        let mut arguments: Vec<_> = flags.split(' ').map(|flag| format!("--{flag}")).collect();
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = Reply::to(
            http.post(format!("{base}/session")).json(&json!({"capabilities": {"alwaysMatch": wanted}})),
        )
        .await;
        let id = started.body["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{}", started.body));
        let browser =
            Self { session: format!("{base}/session/{id}"), http, _driver: driver, _profile: profile };
        let screen = json!({"width": 1280, "height": 680, "deviceScaleFactor": 1, "mobile": false});
        browser.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        browser
    }

    async fn try_command(&self, route: &str, body: Value) -> Result<Value, Value> {
        let mut reply = Reply::to(self.http.post(format!("{}/{route}", self.session)).json(&body)).await;
        if reply.status == 200 {
            Ok(reply.body["value"].take())
        } else {
            Err(reply.body["value"]["message"].take())
        }
    }

    pub async fn devtools(&self, method: &str, parameters: Value) -> Value {
        self.try_command("goog/cdp/execute", json!({"cmd": method, "params": parameters})).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.try_command("url", json!({"url": url})).await.unwrap();
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.try_command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
            .unwrap()
    }

    /// Waits until the element at `selector` shows `text`, or with `shown` false no longer does.
    pub async fn await_text(&self, selector: &str, text: &str, shown: bool) {
        eventually(&format!("{selector} showing {text:?} is {shown}"), async || {
            let found =
                self.evaluate(&format!("document.querySelector({selector:?})?.innerText ?? ''")).await;
            (found.as_str().unwrap().contains(text) == shown).then_some(()).ok_or(found)
        })
        .await;
    }

    pub async fn sees(&self, selector: &str, text: &str) {
        self.await_text(selector, text, true).await;
    }

    /// Clicks the last link, button or label with this text: that of an open dialog, if there is one.
    pub async fn click(&self, text: &str) {
        let path = format!(
            "(//*[self::a or self::button or self::label][contains(., {text:?}) or @aria-label={text:?}])[last()]"
        );
        eventually(&format!("{text} can be clicked"), async || {
            let found = self.try_command("element", json!({"using": "xpath", "value": path})).await?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap().to_owned();
            self.try_command(&format!("element/{id}/click"), json!({})).await
        })
        .await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.try_command("actions", json!({"actions": [keyboard]})).await.unwrap();
    }

    pub async fn paste(&self, text: &str) {
        self.devtools("Input.insertText", json!({"text": text})).await;
    }

    /// Script errors and policy violations; failed requests are the page's to show.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.try_command("se/log", json!({"type": "browser"})).await.unwrap();
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }

    /// Saves `target/tmp/console-NAME.png`, to look at.
    pub async fn screenshot(&self, name: &str) {
        let image = self.devtools("Page.captureScreenshot", json!({})).await;
        let file = format!("{}/console-{name}.png", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(file, STANDARD.decode(image["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}

//! Headless Chromium and Firefox, through the little of WebDriver that the console's tests need.

use std::{fs, path::Path, process::Command};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Process, Reply, eventually, free_port, http_client, tool};

pub const BACKSPACE: &str = "\u{e003}";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const END: &str = "\u{e010}";
pub const LEFT: &str = "\u{e012}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";
const CONTROL: &str = "\u{e009}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Chromium,
    Firefox,
}

pub struct Browser {
    pub engine: Engine,
    http: reqwest::Client,
    session: String,
    _processes: Vec<Process>,
    _profile: tempfile::TempDir,
}

/// Chromium talks to its driver over a pipe, and exits when the driver does.
fn chromium(port: u16, home: &Path) -> (Vec<Process>, Value) {
    let mut driver = Command::new("chromedriver");
    driver.arg(format!("--port={port}")).env("TMPDIR", home).env("HOME", home);
    // Without a sandbox because CI runs as root; without name resolution so that it reaches only the operator.
    let flags = "headless no-sandbox disable-gpu disable-dev-shm-usage remote-debugging-pipe hide-scrollbars no-proxy-server";
    let mut arguments: Vec<_> = flags.split(' ').map(|flag| format!("--{flag}")).collect();
    arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
    (vec![Process::spawn("chromedriver", driver)], json!({"goog:chromeOptions": {"args": arguments}}))
}

/// We start Firefox ourselves, since it would outlive a driver that is killed.
async fn firefox(port: u16, home: &Path) -> (Vec<Process>, Value) {
    let marionette = free_port();
    let preferences = json!({
        "marionette.port": marionette, "network.dns.disabled": true, "network.proxy.type": 0,
        "fission.autostart": false, "dom.ipc.processPrelaunch.enabled": false,
        "toolkit.legacyUserProfileCustomizations.stylesheets": true,
    });
    let lines =
        preferences.as_object().unwrap().iter().map(|(name, it)| format!("user_pref({name:?}, {it});\n"));
    fs::write(home.join("user.js"), lines.collect::<String>()).unwrap();
    // Its own toolbars would keep the window wider than a phone.
    fs::create_dir(home.join("chrome")).unwrap();
    let style = ":root { min-width: 0 !important } #navigator-toolbox { display: none !important }";
    fs::write(home.join("chrome/userChrome.css"), style).unwrap();
    let mut browser = Command::new("firefox-esr");
    browser.args(["--headless", "--marionette", "--no-remote", "--profile"]).arg(home).env("HOME", home);
    let browser = Process::spawn("firefox", browser);
    eventually("Firefox listens", async || home.join("MarionetteActivePort").exists()).await;
    let mut driver = tool("geckodriver");
    driver.args([
        "--connect-existing",
        &format!("--marionette-port={marionette}"),
        &format!("--port={port}"),
    ]);
    (vec![Process::spawn("geckodriver", driver), browser], json!({}))
}

impl Browser {
    pub async fn start(engine: Engine) -> Self {
        let (port, profile, http) =
            (free_port(), tempfile::tempdir().unwrap(), http_client().build().unwrap());
        let (processes, mut wanted) = match engine {
            Engine::Chromium => chromium(port, profile.path()),
            Engine::Firefox => firefox(port, profile.path()).await,
        };
        wanted["timeouts"] = json!({"script": 120_000});
        let base = format!("http://127.0.0.1:{port}");
        eventually("the driver listens", async || http.get(format!("{base}/status")).send().await).await;
        let capabilities = json!({"capabilities": {"alwaysMatch": wanted}});
        let started = Reply::to(http.post(format!("{base}/session")).json(&capabilities)).await;
        let id = started.body["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{}", started.body));
        let session = format!("{base}/session/{id}");
        let browser = Self { engine, session, http, _processes: processes, _profile: profile };
        browser.resize(1280, 800).await;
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

    async fn command(&self, route: &str, body: Value) -> Value {
        self.try_command(route, body).await.unwrap()
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let (route, body) = match self.engine {
            Engine::Chromium => {
                ("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen}))
            }
            Engine::Firefox => ("window/rect", json!({"width": width, "height": height})),
        };
        self.command(route, body).await;
        self.awaits("innerWidth", json!(width)).await;
    }

    /// From then on it collects what [`errors`](Self::errors) returns.
    pub async fn open(&self, url: &str) {
        self.command("url", json!({"url": url})).await;
        let listen = "['error', 'unhandledrejection', 'securitypolicyviolation'].forEach((kind) => addEventListener(kind,
            (event) => document.head.dataset.errors += ` ${event.message ?? event.reason ?? event.violatedDirective}`))";
        self.evaluate(&format!("(document.head.dataset.errors = '', {listen})")).await;
    }

    /// Script errors and policy violations.
    pub async fn errors(&self) -> Value {
        self.evaluate("document.head.dataset.errors").await
    }

    pub async fn back(&self) {
        self.command("back", json!({})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    pub async fn awaits(&self, expression: &str, expected: Value) {
        eventually(&format!("{expression} is {expected}"), async || {
            let found = self.evaluate(expression).await;
            (found == expected).then_some(()).ok_or(found)
        })
        .await;
    }

    /// The text of all that match, with each run of white space as one space.
    pub async fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({selector:?})].map((it) => it.innerText).join(' ')");
        Vec::from_iter(self.evaluate(&all).await.as_str().unwrap().split_whitespace()).join(" ")
    }

    /// Waits for a text, in either case, and returns all that stands with it.
    pub async fn sees(&self, selector: &str, text: &str) -> String {
        eventually(&format!("{selector} shows {text:?}"), async || {
            let found = self.text(selector).await;
            if found.to_lowercase().contains(&text.to_lowercase()) {
                Ok(found)
            } else {
                Err(self.text("body").await)
            }
        })
        .await
    }

    pub async fn no_longer_sees(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} drops {text:?}"), async || !self.text(selector).await.contains(text))
            .await;
    }

    /// The last element with this label, title or whole text: that of an open dialog, if there is one.
    async fn find(&self, name: &str) -> Result<Value, Value> {
        let named = format!("[normalize-space()={name:?} or @aria-label={name:?} or @title={name:?}]");
        let kinds = "[self::a or self::button or self::label or self::input or self::textarea or self::option or @role]";
        self.try_command(
            "element",
            json!({"using": "xpath", "value": format!("(//*{kinds}{named})[last()]")}),
        )
        .await
    }

    async fn on(&self, element: Value, verb: &str, body: Value) -> Result<Value, Value> {
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.try_command(&format!("element/{id}/{verb}"), body).await
    }

    pub async fn click(&self, name: &str) {
        eventually(&format!("{name} can be clicked"), async || {
            let clicked = async { self.on(self.find(name).await?, "click", json!({})).await };
            match clicked.await {
                Ok(_) => Ok(()),
                Err(error) => Err((error, self.text("body").await)),
            }
        })
        .await;
    }

    pub async fn double_click(&self, name: &str) {
        let target = json!({"type": "pointerMove", "origin": self.find(name).await.unwrap(), "x": 0, "y": 0});
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": [target, down, up, down, up]});
        self.command("actions", json!({"actions": [mouse]})).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| (kind, key.to_string())));
        self.strike(strokes).await;
    }

    async fn strike(&self, strokes: impl IntoIterator<Item = (&str, String)>) {
        let strokes =
            Vec::from_iter(strokes.into_iter().map(|(kind, key)| json!({"type": kind, "value": key})));
        self.command("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}))
            .await;
    }

    async fn control(&self, key: &str) {
        let strokes = [("keyDown", CONTROL), ("keyDown", key), ("keyUp", key), ("keyUp", CONTROL)];
        self.strike(strokes.map(|(kind, key)| (kind, key.to_owned()))).await;
    }

    /// Replaces what the field holds.
    pub async fn fill(&self, name: &str, keys: &str) {
        self.click(name).await;
        self.control("a").await;
        self.press(keys).await;
    }

    /// Presses Tab until the element with this label or text has the focus.
    pub async fn tab_to(&self, name: &str) {
        for _ in 0..60 {
            if self.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent").await
                == name
            {
                return;
            }
            self.press(TAB).await;
        }
        panic!("Tab does not reach {name} in: {}", self.text("body").await);
    }

    /// Through the real clipboard.
    pub async fn paste(&self, text: &str) {
        let copy =
            format!("event.clipboardData.setData('text/plain', {}), event.preventDefault()", json!(text));
        self.evaluate(&format!("addEventListener('copy', (event) => ({copy}), {{once: true}})")).await;
        self.control("c").await;
        self.control("v").await;
    }

    /// What a paste gives. The focus must be in a field.
    pub async fn clipboard(&self) -> Value {
        let read = "document.head.dataset.pasted = event.clipboardData.getData('text/plain'), event.preventDefault()";
        self.evaluate(&format!("addEventListener('paste', (event) => ({read}), {{once: true}})")).await;
        self.control("v").await;
        self.evaluate("document.head.dataset.pasted").await
    }

    /// As the file dialog of the input at `selector` would.
    pub async fn pick(&self, selector: &str, file: &str) {
        let input = self.command("element", json!({"using": "css selector", "value": selector})).await;
        self.on(input, "value", json!({"text": file})).await.unwrap();
    }

    pub async fn screenshot(&self, file: &Path) {
        let image = Reply::to(self.http.get(format!("{}/screenshot", self.session))).await;
        fs::write(file, STANDARD.decode(image.body["value"].as_str().unwrap()).unwrap()).unwrap();
    }
}

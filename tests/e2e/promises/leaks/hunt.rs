//! Collects all that someone without the right to read a secret could see.

use std::sync::Arc;

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use strict_token::StrictToken;

use crate::support::*;

const OTHER_KINDS: [(&str, &str); 5] = [
    ("", "Secret"),
    ("", "Event"),
    ("", "Service"),
    ("apps", "Deployment"),
    ("discovery.k8s.io", "EndpointSlice"),
];

/// Each thing seen, after where it was seen.
type Seen = Arc<Mutex<Vec<(String, Vec<u8>)>>>;

pub struct Hunt {
    pub f: Fixture,
    pub token: StrictToken,
    metrics_port: u16,
    seen: Seen,
}

impl Hunt {
    /// From now on it keeps every state of every object, since a status can be overwritten at once.
    pub fn begin(f: Fixture, token: StrictToken, metrics_port: u16) -> Self {
        let seen = Seen::default();
        let ours = hsm_crds::all_crds().into_iter().map(|crd| json!(crd)["spec"].take()).map(|spec| {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            GroupVersionKind::gvk(
                &text(&spec["group"]),
                &text(&spec["versions"][0]["name"]),
                &text(&spec["names"]["kind"]),
            )
        });
        for kind in ours.chain(OTHER_KINDS.map(|(group, kind)| GroupVersionKind::gvk(group, "v1", kind))) {
            let api = Api::<DynamicObject>::all_with(f.client.clone(), &ApiResource::from_gvk(&kind));
            let seen = seen.clone();
            tokio::spawn(watcher(api, Default::default()).touched_objects().for_each(move |object| {
                let mut object = json!(object.unwrap());
                object["data"].take();
                seen.lock().push((kind.kind.clone(), object.to_string().into()));
                async {}
            }));
        }
        Self { f, token, metrics_port, seen }
    }

    pub fn keep(&self, place: &str, bytes: impl Into<Vec<u8>>) {
        self.seen.lock().push((place.into(), bytes.into()));
    }

    /// Sends a request that must fail.
    pub async fn refused(&self, request: RequestBuilder) {
        let reply = Reply::to(request).await;
        assert!(reply.status >= 400, "{reply:?}");
        self.keep("an API error", format!("{reply:?}"));
    }

    /// Runs a command of the plugin that has no business printing a value.
    pub async fn run(&self, line: &str, input: &str) -> Run {
        let run = Run::of(self.f.plugin(line), input.as_bytes()).await;
        self.keep("the plugin's output", [&run.0.stdout[..], &run.0.stderr].concat());
        run
    }

    /// Looks at what leaves no history.
    pub async fn look(&self) {
        let f = &self.f;
        for route in ["debug/actors", "hsm/devices", "hsm/info", "hsm/secrets?details=true", "health"] {
            self.keep(route, format!("{:?}", f.admin.get(route).await));
        }
        let metrics = Reply::to(f.admin.http.get(format!("http://127.0.0.1:{}/metrics", self.metrics_port)));
        self.keep("the metrics", metrics.await.body.to_string());
        for process in f.operator.children().into_iter().chain([f.operator.id()]) {
            for file in ["cmdline", "environ"] {
                self.keep(file, std::fs::read(format!("/proc/{process}/{file}")).unwrap_or_default());
            }
        }
        for object in self.token.objects() {
            let parts = [object.label.into(), object.application.into(), object.value.unwrap_or_default()];
            self.keep("an object on the token", parts.concat());
        }
    }

    /// Where the value was seen.
    pub fn places_of(&self, key: &str, value: &[u8]) -> Vec<String> {
        let spellings = spellings(key, value);
        let mut by_place = std::collections::BTreeMap::<_, Vec<u8>>::new();
        self.seen
            .lock()
            .iter()
            .for_each(|(place, bytes)| by_place.entry(place.clone()).or_default().extend(bytes));
        let leak =
            |(place, bytes): (String, Vec<u8>)| Some(format!("{place}: {}", find_leak(&bytes, &spellings)?));
        by_place.into_iter().filter_map(leak).collect()
    }

    /// Waits until the watches have shown this text, and so all that came before it.
    pub async fn await_seen(&self, place: &str, text: &str) {
        let shows =
            |(own, bytes): &(String, Vec<u8>)| own == place && find_leak(bytes, &[text.into()]).is_some();
        eventually(&format!("{place} shows {text}"), async || self.seen.lock().iter().any(shows)).await;
    }
}

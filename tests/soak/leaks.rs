//! Searches all that is not secret for the values and the PINs.

use std::{fs, process::Command, sync::atomic::Ordering};

use hsm_harness::{Run, eventually, spellings};
use reqwest::Method;
use serde_json::Value;

use crate::{history::Event, layout::CANARY, tokens::pin, world::World};

pub async fn search(world: &World) {
    let generated = world.history.entries().into_iter().filter_map(|entry| match entry.event {
        Event::Generated { value, .. } if !value.is_empty() => Some(value),
        _ => None,
    });
    let pins = (0..=world.tokens.rotations.load(Ordering::Relaxed)).map(|rotations| ("pin", pin(rotations)));
    let secrets = generated.chain([CANARY.into()]).map(|value| ("password", value)).chain(pins);
    let mut patterns = Vec::from_iter(secrets.flat_map(|(key, value)| spellings(key, value.as_bytes())));
    patterns.retain(|pattern| pattern.iter().all(|byte| (b' '..=b'~').contains(byte)));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, patterns.join(&b'\n')).unwrap();

    for (place, text) in public_texts(world).await {
        let mut grep = Command::new("grep");
        grep.args(["--text", "--fixed-strings", "--only-matching", "--file"]).arg(file.path());
        let haystack = tempfile::NamedTempFile::new().unwrap();
        fs::write(&haystack, text).unwrap();
        grep.arg(haystack.path());
        let Run(output) = Run::of(grep, b"").await;
        assert!(matches!(output.status.code(), Some(0 | 1)), "grep failed: {output:?}");
        let found = String::from_utf8_lossy(&output.stdout).lines().take(3).map(String::from).collect();
        world.history.record(Event::Search { place, found });
    }
}

async fn public_texts(world: &World) -> Vec<(String, String)> {
    let list = ["get", "hsm,events,deployments,secrets", "--all-namespaces", "--output=json"];
    let mut objects: Value =
        serde_json::from_str(&eventually("all is listed", async || world.cluster.kubectl(&list).await).await)
            .unwrap();
    objects["items"].as_array_mut().unwrap().iter_mut().for_each(|object| object["data"] = Value::Null);
    let actors: Value = world.insist(Method::GET, "debug/actors", Value::Null).await;
    let mut texts =
        vec![("the objects".into(), objects.to_string()), ("the actors".into(), actors.to_string())];
    for manager in &world.managers.both {
        let metrics = eventually("it has metrics", async || manager.metrics(world).await).await;
        let process = manager.process.lock();
        let lines = process
            .children()
            .into_iter()
            .filter_map(|id| fs::read_to_string(format!("/proc/{id}/cmdline")).ok());
        let own = [("metrics", metrics), ("log", process.log()), ("agents' arguments", lines.collect())];
        texts.extend(own.map(|(what, text)| (format!("the {what} of {}", manager.name), text)));
    }
    texts
}

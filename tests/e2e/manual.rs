//! The manifests that the manual prints. Those of `docs/examples/` are applied by the tests of their kinds.

use std::path::PathBuf;

use hsm_harness::{ControlPlane, repo_path};
use serde_json::Value;

fn pages(directory: PathBuf) -> Vec<PathBuf> {
    let entries = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let all = entries.flat_map(|path| if path.is_dir() { pages(path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// Each runs from its `apiVersion` to the end of its document, block or here-document.
fn manifests(page: &str) -> impl Iterator<Item = String> {
    let starts = page.match_indices("\napiVersion: ").map(|(at, _)| &page[at + 1..]);
    let is_end = |line: &&str| ["```", "---", "YAML", "EOF"].contains(line);
    starts.map(move |rest| rest.lines().take_while(|line| !is_end(line)).collect::<Vec<_>>().join("\n"))
}

#[tokio::test]
async fn the_api_server_accepts_every_manifest_in_the_manual() {
    // Of its own, as the other tests' operators would act on the cluster-wide kinds.
    let plane = ControlPlane::start();
    let (cluster, mut accepted) = (plane.connect().await, 0);
    for page in pages(repo_path("docs")).into_iter().chain([repo_path("README.md")]) {
        for text in manifests(&std::fs::read_to_string(&page).unwrap()) {
            let mut manifest: Value = serde_saphyr::from_str(&text).unwrap();
            // Flux is not installed.
            if manifest["apiVersion"].as_str().unwrap().contains(".fluxcd.io/") {
                continue;
            }
            manifest["metadata"].as_object_mut().unwrap().remove("namespace");
            let namespace = cluster.namespace("manual").await;
            let apply = ["apply", "-n", &namespace, "--validate=strict", "-f", "-"];
            let applied = cluster.kubectl_with_input(&apply, &manifest.to_string()).await;
            applied.unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            accepted += 1;
        }
    }
    assert!(accepted >= 13, "{accepted}");
}

#[test]
fn the_troubleshooting_page_has_every_reason() {
    let [reasons, page] = ["crds/src/reasons.rs", "docs/troubleshooting.md"]
        .map(|file| std::fs::read_to_string(repo_path(file)).unwrap());
    let reasons = reasons.lines().filter_map(|line| line.strip_prefix("pub const ")?.split('"').nth(1));
    let (named, missing): (Vec<_>, Vec<_>) =
        reasons.partition(|reason| page.contains(&format!("`{reason}`")));
    assert!(missing.is_empty() && !named.is_empty(), "{missing:?}");
}

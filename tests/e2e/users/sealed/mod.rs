//! Values that are sealed for Git, and the keys that open them.

mod git;
mod keys;
mod values;

use std::process::Command;

use crate::support::*;

/// Runs a line of the manual in the fixture's home, with `kubectl hsm` and kubectl aimed at its cluster.
async fn shell(f: &Fixture, script: &str) -> Run {
    let (mut shell, kubectl) = (Command::new("bash"), f.command("kubectl"));
    let plugin = f.plugin("version");
    let path = [std::path::Path::new(PLUGIN).parent().unwrap().into(), hsm_harness::cache().join("bin")];
    let path =
        path.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>());
    shell
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(f.home.path())
        .env("PATH", std::env::join_paths(path).unwrap());
    shell.envs(kubectl.get_envs().chain(plugin.get_envs()).map(|(name, value)| (name, value.unwrap())));
    Run::of(shell, b"").await
}

/// The `spec.sealed` of a manifest, for the first tenant.
async fn sealed(f: &Fixture, name: &str, flags: &str) -> Value {
    f.hsm(&format!("seal {name} --for {} {flags} -o json", f.tenant())).await.json()["spec"]["sealed"].take()
}

fn read(f: &Fixture, file: &str) -> String {
    std::fs::read_to_string(f.home.path().join(file)).unwrap()
}

async fn apply(f: &Fixture, manifests: &str) {
    f.kubectl_with_input(&["apply", "-f", "-"], manifests).await.unwrap();
}

async fn await_recipient(f: &Fixture, recipient: &str) {
    await_field(f, &f.device(), "/status/sealingRecipient", json!(recipient)).await;
}

//! Real parts for tests: a control plane, SoftHSM tokens, TPMs in software and operator processes.
//!
//! Most tests start a [`Fixture`]: one `hsm-operator standalone` with namespaces and tokens of its own,
//! on the [`ControlPlane`] that the whole test process shares. Every manager runs under a [`ManagerAccount`],
//! with the chart's RBAC. Nothing started here outlives the process.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod account;
mod audit;
pub mod browser;
mod caller;
mod cluster;
mod control_plane;
mod fixture;
mod helm;
mod process;
mod run;
mod s3;
mod softhsm;
mod spellings;
mod tpm;
mod wait;

use std::path::{Path, PathBuf};

pub use account::ManagerAccount;
pub use audit::{AuditEvent, AuditLog};
pub use caller::{Caller, EVERY_VERB, Reply, VALUES, http_client, route_of};
pub use cluster::{Cluster, SecretData, condition};
pub use control_plane::ControlPlane;
pub use fixture::{Fixture, FixtureBuilder, resource};
pub use helm::Helm;
pub use process::{Process, free_port, run};
pub use run::Run;
pub use s3::S3;
pub use softhsm::{PIN, SO_PIN, Token, Tokens, softhsm_module};
pub use spellings::spellings;
pub use tpm::{Swtpm, TPM_PIN};
pub use wait::{eventually, eventually_within, stays};

/// A path inside the repository.
pub fn repo_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(relative)
}

/// Where `tests/scripts/setup.sh` installs.
pub fn cache() -> PathBuf {
    std::env::var_os("HSM_CACHE").map_or_else(|| repo_path(".cache"), PathBuf::from)
}

/// A command for a tool that `tests/scripts/setup.sh` provides, looked for in the scripts' order.
pub fn tool(name: &str) -> std::process::Command {
    let directories = [Some(cache().join("bin")), std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from)];
    let installed = directories.into_iter().flatten().map(|dir| dir.join(name)).find(|path| path.exists());
    std::process::Command::new(installed.unwrap_or_else(|| name.into()))
}

/// `prefix` and a random suffix, valid as a Kubernetes name.
pub fn unique_name(prefix: &str) -> String {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(6).collect();
    format!("{prefix}-{suffix}")
}

/// It compares two lists of 2^60 items in one step of the engine, so only the sandbox's limits end it.
pub fn endless_template() -> String {
    let doubling = "{% set a = [a, a] %}{% set b = [b, b] %}".repeat(60);
    format!("{{% set a = 1 %}}{{% set b = 1 %}}{doubling}{{{{ a == b }}}}")
}

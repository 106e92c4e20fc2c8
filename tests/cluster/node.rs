//! The cluster's machines.

use std::path::{Path, PathBuf};
use std::process::Command;

use hsm_harness::{repo_path, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(u8);

pub const NODE_1: Node = Node(1);
pub const NODE_2: Node = Node(2);

pub fn cluster_directory() -> PathBuf {
    std::env::var_os("HSM_CLUSTER").expect("these tests need their cluster: run `make test-cluster`").into()
}

/// Where an unplugged token lies.
pub fn drawer(serial: &str) -> PathBuf {
    cluster_directory().join(format!("unplugged-{serial}"))
}

pub fn relocate(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    std::fs::rename(from, to).unwrap();
}

impl Node {
    pub fn name(self) -> String {
        format!("node-{}", self.0)
    }

    /// A path under the node's `/var/lib`, as the test sees it.
    pub fn var_lib(self, relative: &str) -> PathBuf {
        cluster_directory().join(self.name()).join("var/lib").join(relative)
    }

    pub fn token(self, serial: &str) -> PathBuf {
        self.var_lib("hsm-tokens").join(serial)
    }

    /// A verb of `node.sh`.
    pub async fn control(self, verb: &str, args: &[&str]) -> String {
        let mut script = Command::new(repo_path("tests/scripts/cluster/node.sh"));
        script.arg(verb).arg(self.0.to_string()).args(args);
        run(script, b"").await.unwrap()
    }

    pub async fn shell(self, script: &str) -> String {
        self.control("exec", &["sh", "-ec", script]).await
    }
}

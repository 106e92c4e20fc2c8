//! etcd, kube-apiserver and kube-controller-manager, run by `tests/scripts/control-plane.sh`.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, OnceLock};

use crate::{Cluster, repo_path, tool};

/// The script ends, and cleans up, when its input closes: on drop, or however this process ends.
pub struct ControlPlane {
    directory: PathBuf,
    script: Mutex<Script>,
}

struct Script {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl ControlPlane {
    /// The one that all tests of this process share, with our CRDs installed.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Result<ControlPlane, ()>> = OnceLock::new();
        let started = SHARED.get_or_init(|| std::panic::catch_unwind(Self::start).map_err(drop));
        started.as_ref().expect("the shared control plane did not start: see the first failed test")
    }

    /// A private one with our CRDs, for a test that disturbs the API server or needs a second cluster.
    pub fn start() -> Self {
        Self::start_with_service_ranges("")
    }

    /// The same, with these ranges of cluster IPs. Empty gives one of IPv4.
    pub fn start_with_service_ranges(ranges: &str) -> Self {
        let plane = Self::launch(ranges);
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": hsm_crds::all_crds()});
        let file = plane.directory.join("crds.json");
        std::fs::write(&file, list.to_string()).unwrap();
        for verb in [&["create"][..], &["wait", "--for=condition=Established", "--timeout=120s"]] {
            let mut kubectl = tool("kubectl");
            kubectl.arg("--kubeconfig").arg(plane.kubeconfig());
            kubectl.arg("--cache-dir").arg(plane.directory.join("kubectl-cache"));
            let output = kubectl.args(verb).arg("-f").arg(&file).output().expect("cannot run kubectl");
            assert!(output.status.success(), "CRDs: {}", String::from_utf8_lossy(&output.stderr));
        }
        // kubectl would go on believing that there are no such kinds.
        std::fs::remove_dir_all(plane.directory.join("kubectl-cache")).unwrap();
        plane
    }

    pub fn start_without_crds() -> Self {
        Self::launch("")
    }

    fn launch(service_ranges: &str) -> Self {
        let mut child = Command::new(repo_path("tests/scripts/control-plane.sh"))
            .env("SERVICE_RANGES", service_ranges)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("cannot run control-plane.sh");
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut script = Script { child, output };
        Self { directory: script.answer().into(), script: Mutex::new(script) }
    }

    /// Holds the logs and credentials, and is removed with the control plane.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.join("admin.kubeconfig")
    }

    /// An administrator's connection, bound to the calling test's runtime.
    pub async fn connect(&self) -> Cluster {
        Cluster::connect(&self.directory).await
    }

    /// The ids of etcd, the API server and the controller manager.
    pub fn processes(&self) -> Vec<u32> {
        crate::process::children_of(self.script.lock().unwrap().child.id())
    }

    /// Kills the API server. Never call it on the shared control plane.
    pub fn stop_api_server(&self) {
        self.ask("stop-apiserver");
    }

    /// Starts the API server again on the same port, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.ask("start-apiserver");
    }

    pub fn snapshot_etcd(&self) {
        self.ask("snapshot-etcd");
    }

    /// Takes the cluster back to the snapshot, and waits until it is ready. Never call it on the shared control plane.
    pub fn restore_etcd(&self) {
        self.ask("restore-etcd");
    }

    fn ask(&self, command: &str) {
        let mut script = self.script.lock().unwrap();
        writeln!(script.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        script.answer();
    }
}

impl Script {
    fn answer(&mut self) -> String {
        let mut line = String::new();
        if self.output.read_line(&mut line).unwrap() == 0 {
            self.child.stderr.take().unwrap().read_to_string(&mut line).unwrap();
            panic!("the control plane failed:\n{line}");
        }
        line.trim_end().into()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        self.child.wait().ok();
    }
}

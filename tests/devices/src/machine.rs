//! Namespaces in which /usr is Debian 13's, the image's base, and /etc, /run, /var and /dev/shm are the test's own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use hsm_harness::Process;
use tempfile::TempDir;

use crate::wait_until;

/// /usr comes last, since `mount` is in it. vpcd writes a message in two parts, and waits for the first to be acknowledged.
const SET_UP: &str = r#"set -e
for name in etc run var; do mount --rbind "$0/$name" "/$name"; done
mount -t tmpfs tmpfs /dev/shm
mount --rbind "$1/usr" /usr
ip link set lo up
ip route change local 127.0.0.1 dev lo table local quickack 1
echo ready
exec sleep infinity"#;

pub struct Machine {
    /// Keeps the namespaces alive.
    holder: Process,
    root: TempDir,
}

impl Machine {
    pub fn start() -> Self {
        let debian = Self::debian();
        assert!(debian.join("packages").exists(), "run tests/scripts/setup.sh modules");
        let root = tempfile::Builder::new().prefix("hsm-machine.").tempdir().unwrap();
        for name in ["etc", "run/pcscd", "run/lock", "var"] {
            fs::create_dir_all(root.path().join(name)).unwrap();
        }
        fs::write(root.path().join("etc/passwd"), "root:x:0:0::/:/bin/sh\n").unwrap();
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--ipc", "--net", "sh", "-c", SET_UP]);
        command.arg(root.path()).arg(debian).env("PATH", "/usr/sbin:/usr/bin");
        let mut holder = Process::spawn("the namespaces", command);
        wait_until("the namespaces are set up", || {
            assert_eq!(holder.exit_status(), None);
            holder.log().contains("ready")
        });
        Self { holder, root }
    }

    fn debian() -> PathBuf {
        hsm_harness::cache().join("debian-13")
    }

    /// A library's path on the machine.
    pub fn library(name: &str) -> PathBuf {
        format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH).into()
    }

    /// The content of one of Debian's files.
    pub fn packaged(path: &str) -> Vec<u8> {
        fs::read(Self::debian().join(path)).unwrap()
    }

    /// A place that has the same path inside and outside. `etc`, `run` and `var` are the machine's.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }

    /// `command` on the machine, with the test's network, so that it reaches the test's servers.
    pub fn enter(&self, command: &Command) -> Command {
        self.wrap(&[], command)
    }

    /// `command` on the machine, with a network that nothing else can reach.
    pub fn enter_isolated(&self, command: &Command) -> Command {
        self.wrap(&["--net"], command)
    }

    /// A program of the machine, with these arguments.
    pub fn command(&self, words: &[&str]) -> Command {
        self.enter(Command::new(words[0]).args(&words[1..]))
    }

    fn wrap(&self, namespaces: &[&str], command: &Command) -> Command {
        let mut wrapped = Command::new("/usr/bin/nsenter");
        wrapped.arg(format!("--target={}", self.holder.id()));
        wrapped.args(["--user", "--preserve-credentials", "--mount", "--ipc"]).args(namespaces);
        let directory = command.get_current_dir().unwrap_or(Path::new("/"));
        // nsenter's own option would keep the directory of the test's namespace.
        wrapped.args(["/usr/bin/env", "--chdir"]).arg(directory).env("PATH", "/usr/sbin:/usr/bin");
        wrapped.arg(command.get_program()).args(command.get_args());
        wrapped.env("PCSCLITE_CSOCK_NAME", self.path("run/pcscd/pcscd.comm")).env("HOME", self.root.path());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => wrapped.env(name, value),
                None => wrapped.env_remove(name),
            };
        }
        wrapped
    }
}

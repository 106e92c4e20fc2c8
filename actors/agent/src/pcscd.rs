//! Runs pcscd, through which OpenSC reaches its cards, unless one is serving already.

use std::{
    convert::Infallible,
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use hsm_supervisor::{Child, Context, Outcome, Worker};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{fs, net::UnixStream, process::Command, sync::watch};

const SOCKET: &str = "pcscd.comm";
/// Names the socket of a pcscd that is someone else's business.
pub(crate) const OTHER_SOCKET: &str = "PCSCLITE_CSOCK_NAME";
const RECHECK: Duration = Duration::from_secs(5);
const STARTING_POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone)]
pub struct Installation {
    program: PathBuf,
    /// pcscd's own choice; it cannot be told another.
    run_directory: PathBuf,
    lock_directory: PathBuf,
}

impl Installation {
    pub fn of_system() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&path)
            .map(|directory| directory.join("pcscd"))
            .find(|program| program.is_file());
        Self {
            program: program.unwrap_or("/usr/sbin/pcscd".into()),
            run_directory: "/run/pcscd".into(),
            lock_directory: "/var/lock/pcsc".into(),
        }
    }

    async fn is_serving(&self) -> bool {
        UnixStream::connect(self.run_directory.join(SOCKET)).await.is_ok()
    }

    /// Also gives a lock to hold while it runs. `None` while another agent has that, whose pcscd is starting.
    async fn launch(&self) -> io::Result<Option<(tokio::process::Child, File)>> {
        let about = |path: &Path, error: io::Error| {
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        };
        fs::create_dir_all(&self.run_directory).await.map_err(|error| about(&self.run_directory, error))?;
        let lock = File::open(&self.run_directory).map_err(|error| about(&self.run_directory, error))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            outcome => outcome?,
        }
        // Only some builds use this directory, and pcscd says so if it needs what it cannot have.
        let _ = fs::create_dir_all(&self.lock_directory).await;
        // What a killed pcscd leaves makes the next one think that it is still running.
        for stale in [SOCKET, "pcscd.pid"] {
            let _ = fs::remove_file(self.run_directory.join(stale)).await;
        }
        let help = Command::new(&self.program)
            .arg("--help")
            .output()
            .await
            .map_err(|error| about(&self.program, error))?;
        // polkit needs D-Bus, which a pod lacks. Older releases have neither it nor the flag.
        let no_polkit =
            Some("--disable-polkit").filter(|flag| String::from_utf8_lossy(&help.stdout).contains(flag));
        // Never its debug level, which logs the PIN among the commands to the card.
        Command::new(&self.program)
            .arg("--foreground")
            .args(no_polkit)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map(|process| Some((process, lock)))
    }
}

pub fn child(installation: Installation) -> Child<Infallible> {
    Child::new("pcscd", move || Pcscd { installation: installation.clone(), process: None }).budget(None)
}

struct Pcscd {
    installation: Installation,
    /// Tells the task that owns the process to end it, and closes when it has.
    process: Option<watch::Sender<bool>>,
}

impl Worker for Pcscd {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if std::env::var_os(OTHER_SOCKET).is_some() {
            cx.report().healthy("External");
            return Ok(());
        }
        match (self.process.is_some(), self.installation.is_serving().await) {
            (true, true) => cx.report().healthy("Serving"),
            (true, false) => cx.wake_after("socket", STARTING_POLL),
            (false, true) => {
                cx.report().healthy("External");
                cx.wake_after("socket", RECHECK);
            }
            (false, false) => {
                let launched = self
                    .installation
                    .launch()
                    .await
                    .map_err(|error| format!("cannot start pcscd: {error}"))?;
                let Some((mut process, lock)) = launched else {
                    cx.report().healthy("External");
                    cx.wake_after("socket", RECHECK);
                    return Ok(());
                };
                let (stop, mut stopping) = watch::channel(false);
                self.process = Some(stop);
                cx.run(async move {
                    tokio::select! {
                        status = process.wait() => return Err(format!("pcscd ended with {}", status?).into()),
                        _ = stopping.changed() => {}
                    }
                    if let Some(pid) = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                        kill_process(pid, Signal::TERM)?;
                    }
                    process.wait().await?;
                    drop((lock, stopping));
                    Ok(())
                });
                cx.report().healthy("Starting");
                cx.wake_after("socket", STARTING_POLL);
            }
        }
        Ok(())
    }

    async fn stop(&mut self) {
        if let Some(stop) = &self.process {
            stop.send_replace(true);
            stop.closed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use hsm_harness::eventually;
    use hsm_supervisor::{Inspector, Tree};

    use super::*;

    /// The real one can listen only on the machine's own socket, so this stands in for it.
    const STAND_IN: &str = r#"#!/bin/sh
[ "$1" = --help ] && exec echo "  --disable-polkit"
echo "$$ $*" >>"$0.starts"
exec sleep 600
"#;

    struct Parent(Installation);

    impl Worker for Parent {
        type Message = Infallible;

        async fn start(&mut self, cx: &mut Context) -> Outcome {
            cx.spawn(child(self.0.clone())).await;
            Ok(())
        }
    }

    #[tokio::test]
    async fn it_starts_only_when_none_serves_is_restarted_and_ends_with_the_agent() {
        let root = tempfile::tempdir().unwrap();
        let (program, socket) = (root.path().join("pcscd"), root.path().join(SOCKET));
        // Written by another process: a file that one of our threads has open cannot be run.
        let script = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .arg(&program)
                .arg(STAND_IN)
                .status()
                .await
                .unwrap()
                .success()
        );
        let installation = Installation {
            program,
            run_directory: root.path().into(),
            lock_directory: root.path().join("lock"),
        };
        let start = async |nth: usize| {
            let line =
                std::fs::read_to_string(root.path().join("pcscd.starts")).ok()?.lines().nth(nth)?.to_owned();
            Pid::from_raw(line.strip_suffix(" --foreground --disable-polkit")?.parse().ok()?)
        };

        let own = installation.clone();
        let (external, inspector) = (UnixListener::bind(&socket).unwrap(), Inspector::default());
        let tree = Tree::start(Child::new("agent", move || Parent(own.clone())), &inspector).await.unwrap();
        let is_in = |state: &str| inspector.snapshot("pcscd").is_some_and(|pcscd| pcscd.state == state);
        eventually("it leaves the other alone", async || is_in("External")).await;
        assert_eq!(start(0).await, None);

        drop(external);
        let first = eventually("it starts its own", async || start(0).await).await;
        assert!(!socket.exists() && root.path().join("lock").exists());
        // The agent of a second card finds no socket either.
        assert!(installation.launch().await.unwrap().is_none());
        kill_process(first, Signal::KILL).unwrap();
        let second = eventually("it is restarted", async || start(1).await).await;
        let _own = UnixListener::bind(&socket).unwrap();
        eventually("it serves", async || is_in("Serving")).await;

        tree.run_until(async {}).await.unwrap();
        assert!(rustix::process::test_kill_process(second).is_err());
    }
}

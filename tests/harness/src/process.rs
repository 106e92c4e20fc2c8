//! Child processes that cannot outlive their test.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, mpsc};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

/// How much of a log a failed test shows.
const LINES_SHOWN: usize = 150;

/// A running program. Dropping it kills the program, and prints its log if the test is failing.
pub struct Process {
    name: String,
    command: Command,
    log: NamedTempFile,
    child: Child,
    _parent_thread: mpsc::Sender<()>,
}

impl Process {
    /// Starts `command` with its arguments, environment and directory, and captures its output.
    pub fn spawn(name: &str, command: Command) -> Self {
        let log = tempfile::Builder::new().prefix("hsm-log.").append(true).tempfile().unwrap();
        let (child, _parent_thread) = launch(&command, &log);
        Self { name: name.into(), command, log, child, _parent_thread }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and error so far, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// The ids of its direct children.
    pub fn children(&self) -> Vec<u32> {
        children_of(self.id())
    }

    /// Those of them that were given this argument.
    pub fn children_with(&self, argument: &str) -> Vec<u32> {
        let has_it = |id: &u32| {
            let line = std::fs::read_to_string(format!("/proc/{id}/cmdline"));
            line.is_ok_and(|line| line.split('\0').any(|word| word == argument))
        };
        self.children().into_iter().filter(has_it).collect()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{} has already exited", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), async || self.exit_status()).await
    }

    /// Sends SIGKILL, unless it has exited already.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// Kills it if it still runs, and starts the same command again.
    pub fn restart(&mut self) {
        self.kill();
        (self.child, self._parent_thread) = launch(&self.command, &self.log);
    }

    /// The command that the next [`restart`](Self::restart) runs.
    pub fn command_mut(&mut self) -> &mut Command {
        &mut self.command
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
            eprintln!("---- log of {} ----\n{}", self.name, tail.join("\n"));
        }
    }
}

pub(crate) fn children_of(process: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|id| id.parse().unwrap()).collect()
}

/// The kernel kills the child when its parent *thread* ends, so each child gets a thread that lasts
/// as long as the returned sender.
fn launch(command: &Command, log: &NamedTempFile) -> (Child, mpsc::Sender<()>) {
    let mut tied = Command::new("setpriv");
    tied.args(["--pdeathsig", "KILL"]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => tied.env(name, value),
            None => tied.env_remove(name),
        };
    }
    if let Some(directory) = command.get_current_dir() {
        tied.current_dir(directory);
    }
    let output = || log.as_file().try_clone().unwrap();
    tied.stdin(Stdio::null()).stdout(output()).stderr(output());

    let (spawned, child) = mpsc::channel();
    let (keep, released) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        spawned.send(tied.spawn()).ok();
        released.recv().ok();
    });
    (child.recv().unwrap().expect("cannot run setpriv, from util-linux"), keep)
}

/// Runs a command to its end with `input` on standard input. Gives its output, or its errors if it failed.
pub async fn run(mut command: Command, input: &[u8]) -> Result<String, String> {
    let input = input.to_vec();
    let finish = move || {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&input));
        child.wait_with_output().unwrap()
    };
    let output = tokio::task::spawn_blocking(finish).await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// A loopback port that nothing listens on and that this process has not handed out before.
///
/// It lies below the kernel's range for outgoing connections, so it stays free until it is used.
pub fn free_port() -> u16 {
    const FIRST: u16 = 20_000;
    const COUNT: u16 = 12_000;
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..COUNT)));
    std::iter::repeat_with(|| FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

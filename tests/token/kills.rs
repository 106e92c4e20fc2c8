//! SIGKILL before each system call that changes a file.

use std::{
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
};

use crate::offline::{OfflineToken, text};

/// Making a file needs no kill of its own: one of these comes next. A `?` marks what some processors lack.
const CHANGES: [&str; 10] = [
    "ftruncate",
    "write",
    "fsync",
    "fdatasync",
    "?rename",
    "renameat",
    "?unlink",
    "unlinkat",
    "?mkdir",
    "mkdirat",
];

/// Has strace kill the command as a thread enters its `nth` such call, on one of `files` if any are given.
pub fn killed_at(command: &Command, call: &str, nth: usize, files: &[&Path]) -> Command {
    let mut traced = Command::new("strace");
    // The command stays our own child, and strace ends with it.
    traced.args(["--daemonize", "--follow-forks", "--output=/dev/null"]);
    traced.args([format!("--trace={call}"), format!("--inject={call}:signal=KILL:when={nth}")]);
    traced.args(files.iter().map(|file| format!("--trace-path={}", file.display())));
    traced.arg(command.get_program()).args(command.get_args()).stdin(Stdio::null());
    traced.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    traced.current_dir(command.get_current_dir().unwrap());
    traced
}

pub fn tool(offline: &OfflineToken, line: &str) -> Command {
    let mut command = offline.operator(&format!("token {line}"));
    command.env("HSM_PIN", offline.pin);
    command
}

/// Hands `examine` what each kill leaves of a copy of `start`, and gives the number of kills.
pub fn sweep(
    start: &OfflineToken,
    command: impl Fn(&OfflineToken) -> Command,
    examine: impl Fn(&OfflineToken, &str),
) -> usize {
    let kills = |call: &&str| {
        let dies = |nth: &usize| {
            let offline = start.copy();
            let output = killed_at(&command(&offline), call, *nth, &[]).output().expect("cannot run strace");
            let died = output.status.signal() == Some(9);
            assert!(died || matches!(output.status.code(), Some(0 | 1)), "{}", text(&output));
            if died {
                // Shown if the test fails.
                let when = format!("after a kill at {call} {nth}");
                eprintln!("{when}");
                examine(&offline, &when);
            }
            died
        };
        (1..).take_while(dies).count()
    };
    CHANGES.iter().map(kills).sum()
}

/// Each kill leaves the secrets as they were or as `line` makes them. Gives the number of kills.
pub fn sweep_write(start: &OfflineToken, line: &str) -> usize {
    let done = start.copy();
    done.ok(line);
    let (old, new) = (start.secrets(), done.secrets());
    let examine = |offline: &OfflineToken, when: &str| {
        assert!([&old, &new].contains(&&offline.secrets()), "{when}");
        offline.ok(line);
        assert!(offline.secrets() == new, "{when}");
    };
    sweep(start, |offline| tool(offline, line), examine)
}

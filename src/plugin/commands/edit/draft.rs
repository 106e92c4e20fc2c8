//! The file that the editor works on. It is private, in memory where the system offers that, and goes on every exit
//! that a process can notice.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use hsm_proto::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::plugin::error::{Error, Result};

const FILE: &str = "secret.env";

pub struct Draft {
    /// The editor's swap and backup files land here too.
    directory: TempDir,
    signals: Signals,
}

impl Draft {
    pub fn new(text: &[u8]) -> Result<Self> {
        let signals = Signals::catch()?;
        let places = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).into_iter().chain(["/dev/shm".into()]);
        let mut builder = tempfile::Builder::new();
        builder.prefix("kubectl-hsm-");
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let in_memory = places.into_iter().find_map(|place| builder.tempdir_in(place).ok());
        let draft = Self { directory: in_memory.map_or_else(|| builder.tempdir(), Ok)?, signals };
        fs::write(draft.file(), text)?;
        Ok(draft)
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join(FILE)
    }

    /// Runs the editor, and gives what it saved.
    pub async fn edit(&mut self) -> Result<Value> {
        let chosen = ["KUBE_EDITOR", "EDITOR", "VISUAL"]
            .into_iter()
            .find_map(|name| env::var(name).ok().filter(|it| !it.trim().is_empty()));
        let editor = chosen.unwrap_or_else(|| if cfg!(windows) { "notepad" } else { "vi" }.into());
        let mut child = command(&editor, &self.file()).kill_on_drop(true).spawn()?;
        // Ctrl-C is the editor's to answer.
        let status = tokio::select! {
            status = child.wait() => status?,
            () = self.signals.ended() => return Err(interrupted()),
        };
        self.signals = Signals::catch()?;
        if !status.success() {
            return Err(Error::stopped(format!(
                "the editor `{editor}` failed ({status}), so nothing was changed"
            )));
        }
        Ok(hsm_secrets::import::read_file(&self.file())?)
    }

    pub async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            done = work => Ok(done),
            () = self.signals.ended() => Err(interrupted()),
            _ = tokio::signal::ctrl_c() => Err(interrupted()),
        }
    }
}

fn interrupted() -> Error {
    Error::stopped("interrupted; the edit is dropped")
}

/// The variable may hold arguments, as in `code --wait`, so a shell reads it.
fn command(editor: &str, file: &Path) -> Command {
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "sh" });
    if cfg!(windows) {
        command.args(["/C", editor]);
    } else {
        // Vim would keep what is cut or searched for, and the undo history, in the home directory.
        let is_vim = editor.split_whitespace().next().is_some_and(|program| program.ends_with("vim"));
        let flags = if is_vim { "-n -i NONE -c 'set noundofile nobackup'" } else { "" };
        command.args(["-c", &format!("{editor} {flags} \"$@\""), "sh"]);
    }
    command.arg(file);
    command
}

impl Drop for Draft {
    /// Where the directory is on a disk, removing alone would leave the bytes there.
    fn drop(&mut self) {
        let files = fs::read_dir(self.directory.path()).into_iter().flatten().flatten();
        for entry in files.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())) {
            let _ = File::options().write(true).open(entry.path()).and_then(|mut file| {
                io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)?;
                file.sync_all()
            });
        }
    }
}

/// While these are caught, none of them ends the process before the draft is dropped.
#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 4]);

#[cfg(unix)]
impl Signals {
    fn catch() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind as Kind, signal};
        Ok(Self([
            signal(Kind::terminate())?,
            signal(Kind::hangup())?,
            signal(Kind::quit())?,
            signal(Kind::interrupt())?,
        ]))
    }

    /// By any but Ctrl-C.
    async fn ended(&mut self) {
        let [terminate, hangup, quit, _] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = hangup.recv() => {}, _ = quit.recv() => {} }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlClose, tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn catch() -> io::Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_close()?, tokio::signal::windows::ctrl_c()?))
    }

    async fn ended(&mut self) {
        self.0.recv().await;
    }
}

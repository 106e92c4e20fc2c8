//! SoftHSM tokens that can be plugged in and pulled out.
//!
//! A token is a directory that serves as SoftHSM's `directories.tokendir`. Its name is the serial.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::run;

pub const PIN: &str = "pin-648219";
pub const SO_PIN: &str = "3537363231383830";

/// The path of SoftHSM's PKCS#11 module.
pub fn softhsm_module() -> PathBuf {
    let usual = ["lib", "lib64", "local/lib"]
        .into_iter()
        .flat_map(|lib| ["softhsm", "pkcs11"].map(|dir| format!("/usr/{lib}/{dir}/libsofthsm2.so")));
    let mut candidates = std::env::var("SOFTHSM2_MODULE").into_iter().chain(usual).map(PathBuf::from);
    candidates.find(|path| path.exists()).expect("SoftHSM is missing: run tests/scripts/setup.sh token")
}

/// A directory of tokens, and a drawer beside it for those that are unplugged.
pub struct Tokens {
    binary: PathBuf,
    root: TempDir,
}

impl Tokens {
    /// `binary` is `hsm-operator`, which initialises and fills the tokens.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self::inside(binary, &std::env::temp_dir())
    }

    pub fn inside(binary: impl Into<PathBuf>, parent: &Path) -> Self {
        let root = tempfile::Builder::new().prefix("hsm-tokens.").tempdir_in(parent).unwrap();
        for directory in ["tokens", "drawer"] {
            std::fs::create_dir(root.path().join(directory)).unwrap();
        }
        Self { binary: binary.into(), root }
    }

    /// Where the plugged-in tokens are.
    pub fn directory(&self) -> PathBuf {
        self.root.path().join("tokens")
    }

    /// The `devicePath` that finds them.
    pub fn pattern(&self) -> String {
        format!("{}/*", self.directory().display())
    }

    /// The token with that serial, whether or not it exists yet.
    pub fn get(&self, serial: &str) -> Token {
        Token { binary: self.binary.clone(), root: self.root.path().into(), serial: serial.into() }
    }

    /// A new token with [`PIN`], plugged in.
    pub async fn create(&self, serial: &str) -> Token {
        let token = self.create_unplugged(serial).await;
        token.plug();
        token
    }

    /// A new token with [`PIN`], in the drawer.
    pub async fn create_unplugged(&self, serial: &str) -> Token {
        let token = self.get(serial);
        std::fs::create_dir(token.in_drawer()).unwrap();
        let mut init = token.command("init");
        init.env("HSM_SO_PIN", SO_PIN);
        run(init, b"").await.unwrap();
        token
    }
}

#[derive(Clone, Debug)]
pub struct Token {
    binary: PathBuf,
    root: PathBuf,
    pub serial: String,
}

impl Token {
    /// Its directory while it is plugged in.
    pub fn path(&self) -> PathBuf {
        self.root.join("tokens").join(&self.serial)
    }

    /// Its directory while it is unplugged.
    pub fn in_drawer(&self) -> PathBuf {
        self.root.join("drawer").join(&self.serial)
    }

    pub fn unplug(&self) {
        std::fs::rename(self.path(), self.in_drawer()).unwrap();
    }

    pub fn plug(&self) {
        std::fs::rename(self.in_drawer(), self.path()).unwrap();
    }

    /// A file for `SOFTHSM2_CONF` that shows this token alone, wherever it now is.
    pub fn config(&self) -> PathBuf {
        let (place, directory) =
            if self.in_drawer().exists() { ("drawer", self.in_drawer()) } else { ("plugged", self.path()) };
        let config = self.root.join(format!("{}.{place}.conf", self.serial));
        if !config.exists() {
            let text = format!("directories.tokendir = {}\nlog.level = ERROR\n", directory.display());
            std::fs::write(&config, text).unwrap();
        }
        config
    }

    /// `hsm-operator token VERB`, with the module, the token and the PIN given.
    pub fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["token", verb, "--pkcs11-library"]).arg(softhsm_module());
        command.env("SOFTHSM2_CONF", self.config()).env("HSM_PIN", PIN).env("XDG_STATE_HOME", &self.root);
        command
    }

    /// Runs [`command`](Self::command). Gives its output, or its errors if it failed.
    pub async fn run(&self, verb: &str, args: &[&str]) -> Result<String, String> {
        let mut command = self.command(verb);
        command.args(args);
        run(command, b"").await
    }

    pub async fn put(&self, path: &str, data: &[(&str, impl AsRef<[u8]>)]) {
        let files = tempfile::tempdir_in(&self.root).unwrap();
        let mut put = self.command("put");
        put.arg(path);
        for (index, (key, value)) in data.iter().enumerate() {
            let file = files.path().join(index.to_string());
            std::fs::write(&file, value).unwrap();
            put.arg("--from-file").arg(format!("{key}={}", file.display()));
        }
        run(put, b"").await.unwrap();
    }

    pub async fn delete(&self, path: &str) {
        self.run("delete", &[path]).await.unwrap();
    }
}

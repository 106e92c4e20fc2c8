//! A token in a directory of its own, and the offline tool pointed at it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::{Arc, LazyLock},
};

use age::secrecy::ExposeSecret;
use hsm_devices::Machine;
use hsm_harness::{Swtpm, TPM_PIN};
use hsm_secrets::backup::{Backup, Identities};
use strict_token::{Counts, Profile, StrictToken};
use tempfile::TempDir;

/// The strict token shows its directory's name as the reader's USB serial.
pub const SERIAL: &str = "AAAA1111";
pub const GO: &str = "hsm-secrets-operator";

/// Keys and values by path.
pub type Secrets = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// A public key for backups, and its private one.
#[expect(deprecated, reason = "the installed age tool reads only these keys")]
pub static AGE_KEYS: LazyLock<(String, String)> = LazyLock::new(|| {
    let identity = age::x25519::Identity::generate();
    (identity.to_public().to_string(), identity.to_string().expose_secret().into())
});

pub struct OfflineToken {
    root: TempDir,
    pub token: StrictToken,
    pub profile: Profile,
    pub library: PathBuf,
    /// Passed to every command.
    pub flags: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub pin: &'static str,
    /// Where commands run, if not here.
    pub machine: Option<Arc<Machine>>,
    /// In place of the library. The directory then holds its pages.
    pub tpm: Option<Swtpm>,
}

pub fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy_directory(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

/// `count` secrets in the form that `import` takes, each with two keys and 40 bytes of values.
pub fn many(count: usize) -> String {
    let secret = |number| {
        (
            format!("ns/prod/service-{number}"),
            serde_json::json!({"username": format!("{number:u>20}"), "password": format!("{number:p>20}")}),
        )
    };
    serde_json::Value::Object((0..count).map(secret).collect()).to_string()
}

impl OfflineToken {
    /// An empty token directory, with SoftHSM's own module.
    pub fn empty() -> Self {
        // In memory where there is room for that: these tests write and flush a great many files.
        Self::inside(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap())
    }

    /// For one of the modules of a machine of its own.
    pub fn on_machine(library: &str) -> Self {
        let machine = Some(Machine::start().into());
        Self { machine, library: Machine::library(library), ..Self::inside(tempfile::tempdir().unwrap()) }
    }

    fn inside(root: TempDir) -> Self {
        fs::set_permissions(root.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        fs::create_dir(root.path().join(SERIAL)).unwrap();
        let token = StrictToken::open(root.path().join(SERIAL));
        Self {
            root,
            token,
            profile: Profile::Plain,
            library: hsm_harness::softhsm_module(),
            flags: Vec::new(),
            env: Vec::new(),
            pin: Profile::PIN,
            machine: None,
            tpm: None,
        }
    }

    pub fn softhsm() -> Self {
        let offline = Self::empty();
        offline.ok("init --token-label lab");
        offline
    }

    pub fn blank_tpm() -> Self {
        Self { tpm: Some(Swtpm::start()), pin: TPM_PIN, ..Self::empty() }
    }

    pub fn tpm() -> Self {
        let offline = Self::blank_tpm();
        offline.ok("init");
        offline
    }

    pub fn chip(&self) -> &Swtpm {
        self.tpm.as_ref().unwrap()
    }

    pub fn strict(profile: Profile) -> Self {
        let offline = Self { profile, library: strict_token::module_path().unwrap(), ..Self::empty() };
        StrictToken::create(offline.directory(), profile, "lab").unwrap();
        offline
    }

    /// Another token in the same state, with the same files beside it.
    pub fn copy(&self) -> Self {
        let offline = Self {
            profile: self.profile,
            library: self.library.clone(),
            flags: self.flags.clone(),
            pin: self.pin,
            tpm: self.tpm.as_ref().map(Swtpm::copy),
            ..Self::empty()
        };
        copy_directory(self.root.path(), offline.root.path());
        offline
    }

    pub fn directory(&self) -> PathBuf {
        self.path(SERIAL)
    }

    /// The subdirectory in which SoftHSM keeps the token's files.
    pub fn files(&self) -> PathBuf {
        let mut entries = fs::read_dir(self.directory()).unwrap().map(|entry| entry.unwrap().path());
        entries.find(|entry| entry.is_dir()).unwrap()
    }

    /// In the directory that commands run in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// `hsm-operator`, with the words of `line` and this token's flags.
    pub fn operator(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hsm-operator"));
        command.args(line.split_whitespace());
        match &self.tpm {
            Some(tpm) => command.args(["--tpm", &tpm.tcti(), "--pages-dir"]),
            None => command.arg("--pkcs11-library").arg(&self.library).arg("--softhsm-token-dir"),
        };
        command.arg(self.directory()).args(&self.flags);
        self.placed(command)
    }

    /// `command` with this token's surroundings.
    pub fn placed(&self, mut command: Command) -> Command {
        command.current_dir(self.root.path()).env("XDG_STATE_HOME", self.root.path()).envs(self.env.clone());
        let mut command = self.machine.as_ref().map(|machine| machine.enter(&command)).unwrap_or(command);
        command.stdin(Stdio::null());
        command
    }

    pub fn run_with_pin(&self, pin: &str, line: &str) -> Output {
        self.operator(&format!("token {line}")).env("HSM_PIN", pin).output().unwrap()
    }

    /// `hsm-operator token`, with the right PIN.
    pub fn run(&self, line: &str) -> Output {
        self.run_with_pin(self.pin, line)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        String::from_utf8(self.bytes(line)).unwrap()
    }

    #[track_caller]
    pub fn bytes(&self, line: &str) -> Vec<u8> {
        let output = self.run(line);
        assert!(output.status.success(), "{:?}: `{line}` failed: {}", self.library, text(&output));
        output.stdout
    }

    #[track_caller]
    pub fn fails(&self, line: &str, says: &str) {
        failed(&self.run(line), says);
    }

    /// The whole token, through an export, which refuses if anything on it is in doubt.
    #[track_caller]
    pub fn backup(&self) -> Backup {
        let sealed = self.bytes(&format!("export --recipient {}", AGE_KEYS.0));
        self.file("key.txt", &AGE_KEYS.1);
        Backup::open(&sealed, &Identities { identity: vec![self.path("key.txt")] }).unwrap()
    }

    #[track_caller]
    pub fn secrets(&self) -> Secrets {
        secrets_of(&self.backup())
    }

    pub fn counts(&self) -> Counts {
        self.token.counts().unwrap()
    }

    /// The calls that `work` makes.
    pub fn counting<T>(&self, work: impl FnOnce() -> T) -> Counts {
        let before = self.counts();
        work();
        self.counts().since(&before)
    }

    /// The labels of a strict card's objects.
    pub fn labels(&self, prefix: &str) -> Vec<String> {
        let labels = self.token.objects().into_iter().map(|object| object.label);
        std::collections::BTreeSet::from_iter(labels.filter(|label| label.starts_with(prefix)))
            .into_iter()
            .collect()
    }

    /// OpenSC's `pkcs11-tool`, logged in. Of a strict token it sees the SoftHSM beneath.
    pub fn pkcs11_tool(&self, arguments: &[&str]) -> String {
        let mut tool = Command::new("pkcs11-tool");
        let module =
            if self.machine.is_some() { self.library.clone() } else { hsm_harness::softhsm_module() };
        tool.arg("--module").arg(module).args(["--login", "--pin", self.pin]).args(arguments);
        tool.env("SOFTHSM2_CONF", self.token.configuration().unwrap());
        let output = self.placed(tool).output().unwrap();
        assert!(output.status.success(), "{}", text(&output));
        text(&output)
    }

    /// Stores an object as another program would.
    pub fn plant(&self, label: &str, application: &str, value: &[u8]) {
        if self.profile != Profile::Plain {
            return self.token.plant(label, application, value).unwrap();
        }
        self.file("planted", value);
        self.pkcs11_tool(&[
            "--write-object",
            "planted",
            "--type",
            "data",
            "--private",
            "--label",
            label,
            "--application-label",
            application,
        ]);
    }
}

pub fn secrets_of(backup: &Backup) -> Secrets {
    let secret = |record: &hsm_proto::Record| {
        let data =
            record.content()?.data.iter().map(|(key, value)| (key.to_string(), value.expose().to_vec()));
        Some((record.path().to_string(), data.collect()))
    };
    backup.records.iter().filter_map(secret).collect()
}

pub fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

#[track_caller]
pub fn failed(output: &Output, says: &str) {
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && text(output).contains(says),
        "wanted {says:?}, got {}: {}",
        output.status,
        text(output)
    );
}

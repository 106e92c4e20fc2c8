//! Three strict tokens that behave as Pico HSMs, a TPM, and the strangers that take the Picos' places.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    time::Duration,
};

use hsm_harness::{Swtpm, eventually, run};
use serde_json::{Value, json};
use strict_token::{Profile, StrictToken};
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    history::Event,
    layout::{Item, PICOS, TPM},
};

const OTHER_PIN: &str = "111111";
/// The last Pico has this secret before it is merged in, as its path, key and value.
pub const BROUGHT: [&str; 3] = ["apart/brought", "value", "from another store"];

/// The PIN after so many rotations. A TPM takes no shorter one, and a card no longer one.
pub fn pin(rotations: u32) -> String {
    format!("Wm4t-8Qzk-{rotations:05}")
}

/// A token, wherever it is.
pub struct Pico {
    pub name: String,
    is_member: bool,
    place: parking_lot::Mutex<PathBuf>,
    /// Held by the fault that is using it.
    pub turn: Mutex<()>,
}

impl Pico {
    fn in_drawer(root: &Path, name: &str) -> Self {
        let place = root.join("drawer").join(name).into();
        Self { name: name.into(), is_member: PICOS.contains(&name), place, turn: Mutex::default() }
    }

    pub fn strict(&self) -> StrictToken {
        StrictToken::open(&*self.place.lock())
    }

    fn move_to(&self, to: PathBuf) {
        let mut place = self.place.lock();
        fs::rename(&*place, &to).unwrap();
        *place = to;
    }

    pub fn pins(&self) -> Event {
        let strict = self.strict();
        Event::Pins {
            token: self.name.clone(),
            is_member: self.is_member,
            wrong_in_a_row: strict.wrong_pins(),
            rejected_ever: strict.counts().unwrap().rejected_pins(),
        }
    }
}

pub struct Tokens {
    pub members: Vec<Pico>,
    /// Fresh from the factory.
    pub blank: Pico,
    /// Has another PIN.
    pub look_alike: Pico,
    /// Has the same PIN, and another store's secrets at the same paths.
    pub foreign: Pico,
    pub tpm: Swtpm,
    pub tpm_turn: Mutex<()>,
    /// Held while the members' PINs may differ, so that none gets another's.
    pub pin_turn: Mutex<()>,
    pub rotations: AtomicU32,
    /// The last Pico has been plugged in.
    pub is_merged: AtomicBool,
    root: PathBuf,
    binary: PathBuf,
    module: PathBuf,
}

impl Tokens {
    pub async fn create(root: &Path, binary: &Path, module: &Path) -> Self {
        fs::create_dir(root.join("plugged")).unwrap();
        fs::create_dir_all(root.join("drawer/blank")).unwrap();
        let tokens = Self {
            members: PICOS.map(|name| Pico::in_drawer(root, name)).into(),
            blank: Pico::in_drawer(root, "blank"),
            look_alike: Pico::in_drawer(root, "look-alike"),
            foreign: Pico::in_drawer(root, "foreign"),
            tpm: Swtpm::start(),
            tpm_turn: Mutex::default(),
            pin_turn: Mutex::default(),
            rotations: 0.into(),
            is_merged: false.into(),
            root: root.into(),
            binary: binary.into(),
            module: module.into(),
        };
        for token in tokens.members.iter().chain([&tokens.foreign]) {
            tokens.initialise(token, &pin(0)).await;
        }
        tokens.initialise(&tokens.look_alike, OTHER_PIN).await;
        let foreign = Item::all().take(30).map(|item| (item.path(), json!({"id": "foreign"}))).collect();
        let [path, key, value] = BROUGHT;
        for (token, secrets) in
            [(&tokens.foreign, foreign), (&tokens.members[2], json!({path: {key: value}}))]
        {
            run(tokens.offline(Some(token), "import -"), Value::to_string(&secrets).as_bytes())
                .await
                .unwrap();
        }
        tokens.members[..2].iter().for_each(|member| tokens.plug(member, &member.name));
        tokens
    }

    async fn initialise(&self, token: &Pico, pin: &str) {
        let place = token.place.lock().clone();
        StrictToken::create(place, Profile::Card, "soak").unwrap();
        self.change_pin(token, Profile::PIN, pin).await;
    }

    /// A new token with the pool's PIN, which is never plugged in.
    pub async fn spare(&self) -> Pico {
        let spare = Pico::in_drawer(&self.root, "spare");
        self.initialise(&spare, &self.pin()).await;
        spare
    }

    pub async fn change_pin(&self, token: &Pico, old: &str, new: &str) {
        let mut change = Command::new("pkcs11-tool");
        change.arg("--module").arg(&self.module).args(["--change-pin", "--pin", old, "--new-pin", new]);
        change.env("SOFTHSM2_CONF", token.strict().configuration().unwrap());
        run(change, b"").await.unwrap();
    }

    pub fn pin(&self) -> String {
        pin(self.rotations.load(Ordering::Relaxed))
    }

    /// Of the members so far.
    pub fn serials(&self) -> Vec<&'static str> {
        [&PICOS[..2 + usize::from(self.is_merged.load(Ordering::Relaxed))], &[TPM]].concat()
    }

    /// Keeps every fault of a token away.
    pub async fn all_turns(&self) -> Vec<MutexGuard<'_, ()>> {
        let mut turns = Vec::new();
        for turn in self.members.iter().map(|member| &member.turn).chain([&self.tpm_turn]) {
            turns.push(turn.lock().await);
        }
        turns
    }

    pub fn pins(&self) -> Vec<Event> {
        let count = self.tpm.lockout_counter();
        let tpm = Event::Pins {
            token: TPM.into(),
            is_member: true,
            wrong_in_a_row: count,
            rejected_ever: count.into(),
        };
        self.members.iter().map(Pico::pins).chain([tpm]).collect()
    }

    /// The `devicePath` that finds what is plugged in.
    pub fn pattern(&self) -> String {
        format!("{}/plugged/*", self.root.display())
    }

    pub fn tpm_pages(&self) -> PathBuf {
        self.root.join("tpm-pages")
    }

    pub fn plug(&self, token: &Pico, serial: &str) {
        token.move_to(self.root.join("plugged").join(serial));
        token.strict().replug().unwrap();
    }

    pub async fn unplug(&self, token: &Pico) {
        token.strict().remove().unwrap();
        // The module's files must stay where they are for the call that it is in.
        tokio::time::sleep(Duration::from_millis(300)).await;
        token.move_to(self.root.join("drawer").join(&token.name));
    }

    /// `hsm-operator token` on a Pico, or else on the TPM. `line` is split at spaces.
    pub fn offline(&self, token: Option<&Pico>, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .arg("token")
            .args(line.split(' '))
            .env("HSM_PIN", self.pin())
            .env("XDG_STATE_HOME", &self.root);
        match token {
            Some(token) => command
                .arg("--pkcs11-library")
                .arg(&self.module)
                .env("SOFTHSM2_CONF", token.strict().configuration().unwrap()),
            None => command.args(["--tpm", &self.tpm.tcti(), "--pages-dir"]).arg(self.tpm_pages()),
        };
        command
    }

    /// A backup of the token, once no agent holds it.
    pub async fn export(&self, token: Option<&Pico>, recipient: &str) -> Vec<u8> {
        let line = format!("export --armor --recipient {recipient}");
        eventually("a token is exported", async || run(self.offline(token, &line), b"").await).await.into()
    }
}

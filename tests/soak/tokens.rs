//! Three strict tokens that behave as Pico HSMs, and the strangers that take their places.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use age::secrecy::ExposeSecret;
use hsm_harness::{eventually, run};
use hsm_secrets::backup::{Backup, Identities};
use serde_json::{Value, json};
use strict_token::{Profile, StrictToken};
use tokio::sync::Mutex;

use crate::{
    history::{Event, Held},
    layout::{Item, SERIALS, text_data},
};

pub const PIN: &str = "648219";
const OTHER_PIN: &str = "111111";

/// A token, wherever it is.
pub struct Pico {
    pub name: String,
    is_member: bool,
    place: parking_lot::Mutex<PathBuf>,
    /// Held by the fault that is using it.
    pub turn: Mutex<()>,
}

impl Pico {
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

pub struct Picos {
    pub members: Vec<Pico>,
    /// Fresh from the factory.
    pub blank: Pico,
    /// Has another PIN.
    pub look_alike: Pico,
    /// Has the same PIN, and another store's secrets at the same paths.
    pub foreign: Pico,
    root: PathBuf,
    binary: PathBuf,
    module: PathBuf,
}

impl Picos {
    pub async fn create(root: &Path, binary: &Path, module: &Path) -> Self {
        fs::create_dir(root.join("plugged")).unwrap();
        let drawer = |name: &str| root.join("drawer").join(name);
        let token = |name: &str| Pico {
            name: name.into(),
            is_member: SERIALS.contains(&name),
            place: drawer(name).into(),
            turn: Mutex::default(),
        };
        for name in SERIALS.into_iter().chain(["look-alike", "foreign"]) {
            StrictToken::create(drawer(name), Profile::Card, "soak").unwrap();
        }
        fs::create_dir(drawer("blank")).unwrap();
        let tokens = Self {
            members: SERIALS.map(token).into(),
            blank: token("blank"),
            look_alike: token("look-alike"),
            foreign: token("foreign"),
            root: root.into(),
            binary: binary.into(),
            module: module.into(),
        };

        let mut change = Command::new("pkcs11-tool");
        change.arg("--module").arg(module).args(["--change-pin", "--pin", PIN, "--new-pin", OTHER_PIN]);
        change.env("SOFTHSM2_CONF", tokens.look_alike.strict().configuration().unwrap());
        run(change, b"").await.unwrap();
        let secrets: Value =
            Item::all().take(30).map(|item| (item.path(), json!({"id": "foreign"}))).collect();
        tokens.offline(&tokens.foreign, &["import", "-"], secrets.to_string().as_bytes()).await;
        tokens.members.iter().for_each(|member| tokens.plug(member, &member.name));
        tokens
    }

    /// The `devicePath` that finds what is plugged in.
    pub fn pattern(&self) -> String {
        format!("{}/plugged/*", self.root.display())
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

    /// Runs `hsm-operator token`, once no agent holds the token.
    async fn offline(&self, token: &Pico, args: &[&str], input: &[u8]) {
        eventually(&format!("token {} on {}", args[0], token.name), async || {
            let mut command = Command::new(&self.binary);
            command.arg("token").args(args).arg("--pkcs11-library").arg(&self.module);
            command.env("SOFTHSM2_CONF", token.strict().configuration().unwrap()).env("HSM_PIN", PIN);
            run(command, input).await
        })
        .await;
    }

    pub async fn dump(&self, token: &Pico) -> Event {
        let (key, file) = (self.root.join("age.key"), self.root.join(format!("{}.age", token.name)));
        let identity = age::pq::Identity::generate();
        fs::write(&key, identity.to_string().expose_secret()).unwrap();
        let recipient = identity.to_public().to_string();
        self.offline(token, &["export", "--recipient", &recipient, "--output", file.to_str().unwrap()], b"")
            .await;
        let backup = Backup::open(&fs::read(file).unwrap(), &Identities { identity: vec![key] }).unwrap();
        let secrets = backup.records.iter().filter_map(|record| {
            let data = text_data(record.content()?.data.iter().map(|(key, value)| (key, value.expose())));
            Some((Item::named(record.path().as_str())?, Held { version: record.version(), data }))
        });
        Event::Dump { serial: token.name.clone(), secrets: secrets.collect() }
    }
}

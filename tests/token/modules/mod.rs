//! Real PKCS#11 modules, in the image's versions, on devices in software; and swtpm.

mod cards;
mod conformance;
mod cost;
mod others;
mod yubihsm;

use std::{ops::Deref, process::Command, sync::Arc};

use hsm_devices::{Card, Machine, Model, Readers, YUBIHSM_PIN, YubiHsm, wait_until};
use hsm_harness::Process;

use crate::offline::OfflineToken;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Module {
    Pico,
    SmartCardHsm,
    PicoBehindProxy,
    YubiHsm,
    OpenCryptoki,
    SoftHsmBehindServer,
    SoftHsm,
    Tpm,
}

enum Device {
    Card(Box<Readers>, Card),
    YubiHsm(YubiHsm),
    /// With the daemon that the module needs.
    Software(#[expect(dead_code, reason = "dropping it ends the daemon")] Option<Box<Process>>),
}

/// A token behind a real module, and the offline tool pointed at it.
pub struct Rig {
    device: Device,
    pub offline: OfflineToken,
}

impl Deref for Rig {
    type Target = OfflineToken;

    fn deref(&self) -> &OfflineToken {
        &self.offline
    }
}

/// Tests run side by side, and a serial has one owner on a machine.
pub fn new_serial() -> String {
    format!("{:016X}", fastrand::u64(..))
}

impl Rig {
    /// With a PIN, and nothing else.
    pub fn new(module: Module) -> Self {
        let rig = Self::start(module, Card::new);
        if matches!(module, Module::SoftHsm | Module::OpenCryptoki | Module::Tpm) {
            rig.init();
        }
        rig
    }

    pub fn init(&self) -> String {
        self.ok(&if self.tpm.is_some() {
            "init".into()
        } else {
            format!("init --token-label {}", new_serial())
        })
    }

    /// As it leaves the factory.
    pub fn blank(module: Module) -> Self {
        Self::start(module, Card::blank)
    }

    fn start(module: Module, make_card: fn(Model) -> Card) -> Self {
        match module {
            Module::Pico | Module::PicoBehindProxy => {
                let library = if module == Module::Pico { "opensc-pkcs11.so" } else { "p11-kit-proxy.so" };
                Self::with_readers(
                    library,
                    &[format!("Pol Henarejos Pico Key ({})", new_serial())],
                    make_card(Model::Pico),
                )
            }
            Module::SmartCardHsm => {
                let reader = format!("Nitrokey Nitrokey HSM ({})", new_serial());
                Self::with_readers("opensc-pkcs11.so", &[reader], make_card(Model::SmartCardHsm(1)))
            }
            Module::YubiHsm => {
                let (mut offline, device) =
                    (OfflineToken::on_machine("pkcs11/yubihsm_pkcs11.so"), YubiHsm::start());
                offline.file("yubihsm.conf", device.configuration());
                offline.env.push(("YUBIHSM_PKCS11_CONF", "yubihsm.conf".into()));
                offline.pin = YUBIHSM_PIN;
                Self { offline, device: Device::YubiHsm(device) }
            }
            Module::Tpm => Self { offline: OfflineToken::blank_tpm(), device: Device::Software(None) },
            Module::OpenCryptoki => Self::open_cryptoki(),
            Module::SoftHsmBehindServer => Self::behind_server(),
            Module::SoftHsm => Self {
                offline: OfflineToken::on_machine("softhsm/libsofthsm2.so"),
                device: Device::Software(None),
            },
        }
    }

    /// `card` is in the first reader.
    pub fn with_readers(library: &str, names: &[String], card: Card) -> Self {
        let offline = OfflineToken::on_machine(library);
        let machine = offline.machine.as_ref().unwrap();
        // The proxy is to load OpenSC alone.
        for other in ["softhsm2", "p11-kit-trust", "yubihsm_pkcs11"] {
            machine.write(&format!("etc/pkcs11/modules/{other}.module"), "module:\n");
        }
        let readers = Readers::start(machine, names);
        readers.plug(0, &card);
        Self { offline, device: Device::Card(readers.into(), card) }
    }

    fn open_cryptoki() -> Self {
        let offline = OfflineToken::on_machine("opencryptoki/libopencryptoki.so.0");
        let machine = offline.machine.as_ref().unwrap();
        let slot = "version opencryptoki-3.23\nslot 0\n{\nstdll = libpkcs11_sw.so\ntokversion = 3.12\n}\n";
        machine.write("etc/opencryptoki/opencryptoki.conf", slot);
        machine.write("etc/opencryptoki/strength.conf", Machine::packaged("etc/opencryptoki/strength.conf"));
        machine.write("etc/group", "pkcs11:x:0:\n");
        // The namespace has one user. The daemon must not take it for root, or it would change its groups, and its
        // clients must take it for the daemon's.
        let prepare = "set -e; chmod 640 /etc/opencryptoki/strength.conf; ln -s /run/lock /var/lock
            for place in run run/lock var/log var/lib; do mkdir -p -m 770 /$place/opencryptoki; done
            mkdir -m 770 /var/lib/opencryptoki/swtok /var/lib/opencryptoki/swtok/TOK_OBJ
            echo pkcsslotd:x:1:0::/:/bin/sh >/etc/passwd; unshare --map-user=1 --map-group=0 pkcsslotd
            echo pkcsslotd:x:0:0::/:/bin/sh >/etc/passwd; exec sleep infinity";
        // It always detaches, so it gets a PID namespace that ends with the test.
        let daemon = Process::spawn(
            "pkcsslotd",
            machine.command(&["unshare", "--pid", "--kill-child", "sh", "-c", prepare]),
        );
        wait_until("pkcsslotd serves", || {
            machine.command(&["pkcsconf", "-t"]).output().unwrap().status.success()
        });
        Self { offline, device: Device::Software(Some(daemon.into())) }
    }

    fn behind_server() -> Self {
        let mut offline = OfflineToken::on_machine("softhsm/libsofthsm2.so");
        // Only with SoftHSM itself can a token be proven blank.
        offline.ok("init");
        offline.library = Machine::library("pkcs11/p11-kit-client.so");
        let socket = offline.path("p11-kit.sock");
        let mut server = Command::new("p11-kit");
        server.args(["server", "--foreground", "--provider"]).arg(Machine::library("softhsm/libsofthsm2.so"));
        server
            .arg("--name")
            .arg(&socket)
            .arg("pkcs11:")
            .env("SOFTHSM2_CONF", offline.token.configuration().unwrap());
        let server = Process::spawn("p11-kit server", offline.placed(server));
        wait_until("p11-kit serves", || server.log().contains("P11_KIT_SERVER_PID"));
        offline.env.push(("P11_KIT_SERVER_ADDRESS", format!("unix:path={}", socket.display())));
        Self { offline, device: Device::Software(Some(server.into())) }
    }

    pub fn machine(&self) -> &Arc<Machine> {
        self.offline.machine.as_ref().unwrap()
    }

    pub fn card(&self) -> &Card {
        let Device::Card(_, card) = &self.device else { panic!("it is no card") };
        card
    }

    pub fn readers(&self) -> &Readers {
        let Device::Card(readers, _) = &self.device else { panic!("it is no card") };
        readers
    }

    pub fn yubihsm(&self) -> &YubiHsm {
        let Device::YubiHsm(device) = &self.device else { panic!("it is no YubiHSM") };
        device
    }

    /// As `check` shows it.
    pub fn serial(&self) -> String {
        self.ok("check").split('"').nth(3).unwrap().into()
    }

    /// Pulls a device if it is in, and plugs it in.
    pub fn replug(&self) {
        match &self.device {
            Device::Card(readers, card) => {
                card.pull();
                readers.plug(0, card);
            }
            Device::YubiHsm(device) => device.device().replug(),
            Device::Software(_) => {}
        }
    }

    /// Imports secrets of each size in turn, until not even one of the last fits. Gives how many did.
    pub fn fill_up(&self, batch: usize, refusal: &str) -> usize {
        let mut held = 0;
        for (count, size) in [(batch, 1500), (batch / 4, 1500), (1, 1500), (1, 400)] {
            loop {
                let secrets = (held..held + count)
                    .map(|number| (format!("s{number}"), serde_json::json!({"k": "v".repeat(size)})));
                let output = self
                    .file("more.json", serde_json::Value::Object(secrets.collect()).to_string())
                    .run("import more.json");
                if !output.status.success() {
                    crate::offline::failed(&output, refusal);
                    break;
                }
                held += count;
            }
        }
        held
    }
}

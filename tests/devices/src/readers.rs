//! The real pcscd, with a vpcd reader for each card.

use std::{
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
    sync::Arc,
};

use hsm_harness::Process;

use crate::{Card, Machine, wait_until};

/// Each reader listens on two ports, in the machine's own network.
const FIRST_PORT: usize = 30_000;
/// vpcd does not announce extended APDUs, as a token's own reader does.
const OPENSC_CONF: &str =
    "app default { reader_driver pcsc { max_send_size = 65535; max_recv_size = 65536; MORE } }\n";

pub struct Readers {
    pcscd: Process,
    names: Vec<String>,
    machine: Arc<Machine>,
}

impl Readers {
    /// pcscd adds numbers to each name. A USB token's reader has its serial in brackets: `Maker Model (SERIAL)`.
    pub fn start(machine: &Arc<Machine>, names: &[String]) -> Self {
        let driver = Machine::packaged("usr/lib/pcsc/drivers/serial/libifdvpcd.so.0.8");
        for (index, name) in names.iter().enumerate() {
            // vpcd keeps a reader's state in globals, so each needs a copy of it.
            let (copy, port) = (format!("vpcd-{index}.so"), FIRST_PORT + 2 * index);
            machine.write(&copy, &driver);
            let copy = machine.path(&copy).display().to_string();
            machine.write(
                &format!("readers/{index}"),
                format!(
                    "FRIENDLYNAME \"{name}\"\nDEVICENAME /dev/null:{port}\nLIBPATH {copy}\nCHANNELID {port}\n"
                ),
            );
        }
        let mut pcscd = Command::new("pcscd");
        pcscd
            .args(["--foreground", "--critical", "--disable-polkit", "--config"])
            .arg(machine.path("readers"));
        let pcscd = Process::spawn("pcscd", machine.enter_isolated(&pcscd));
        let readers = Self { pcscd, names: names.into(), machine: machine.clone() };
        readers.configure_opensc("");
        readers.await_empty();
        readers
    }

    /// Adds settings for OpenSC's PC/SC driver.
    pub fn configure_opensc(&self, settings: &str) {
        self.machine.write("etc/opensc/opensc.conf", OPENSC_CONF.replace("MORE", settings));
    }

    fn await_empty(&self) {
        (0..self.names.len()).for_each(|index| self.await_shown(index, "No"));
    }

    /// Listing the readers sends nothing to a card.
    fn await_shown(&self, index: usize, has_card: &str) {
        let name = &self.names[index];
        wait_until(&format!("{name} shows {has_card}"), || {
            let listing = self.machine.command(&["opensc-tool", "--list-readers"]).output().unwrap().stdout;
            let listing = String::from_utf8_lossy(&listing);
            let line = listing.lines().find(|line| line.contains(name));
            line.is_some_and(|line| line.split_whitespace().nth(1) == Some(has_card))
        });
    }

    /// Returns once pcscd has seen the card come. The reader must be empty, or its card pulled.
    pub fn plug(&self, index: usize, card: &Card) {
        self.await_shown(index, "No");
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut socat = Command::new("socat");
        socat.args(["-t0", "STDIO", &format!("TCP:127.0.0.1:{},nodelay", FIRST_PORT + 2 * index)]);
        let mut socat = self.machine.enter_isolated(&socat);
        socat.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
        let mut relay = socat.spawn().unwrap();
        drop(socat);
        // It ends when either side closes, so also with the test.
        std::thread::spawn(move || relay.wait());
        card.attach(ours);
        self.await_shown(index, "Yes");
    }

    /// Kills pcscd and starts another, whose readers are empty.
    pub fn restart(&mut self) {
        self.pcscd.kill();
        for stale in ["pcscd.comm", "pcscd.pid"] {
            std::fs::remove_file(self.machine.path("run/pcscd").join(stale)).unwrap();
        }
        self.pcscd.restart();
        self.await_empty();
    }
}

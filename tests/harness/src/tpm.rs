//! A TPM in software, on loopback.

use std::net::TcpStream;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{Process, free_port};

pub const TPM_PIN: &str = "Wm4t-8Qzk-27Lx-pin9";

pub struct Swtpm {
    process: Mutex<Process>,
    state: TempDir,
    pub port: u16,
}

impl Swtpm {
    pub fn start() -> Self {
        Self::on(tempfile::tempdir().unwrap())
    }

    fn on(state: TempDir) -> Self {
        // tpm2-tools look for the control channel on the next port.
        let (port, control) = std::iter::repeat_with(|| (free_port(), free_port()))
            .find(|(port, next)| port + 1 == *next)
            .unwrap();
        let mut command = Command::new("swtpm");
        command.args(["socket", "--tpm2", "--flags", "not-need-init,startup-clear"]);
        command.args(["--tpmstate", &format!("dir={}", state.path().display())]);
        for (flag, port) in [("--server", port), ("--ctrl", control)] {
            command.args([flag, &format!("type=tcp,bindaddr=127.0.0.1,port={port}")]);
        }
        let tpm = Self { process: Process::spawn("swtpm", command).into(), state, port };
        tpm.await_port();
        tpm
    }

    fn await_port(&self) {
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert!(started.elapsed() < Duration::from_secs(60), "swtpm does not listen");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Another one with the same seeds and memory, as no real TPM can have.
    pub fn copy(&self) -> Self {
        let (state, name) = (tempfile::tempdir().unwrap(), "tpm2-00.permall");
        std::fs::copy(self.state.path().join(name), state.path().join(name)).unwrap();
        Self::on(state)
    }

    pub fn tcti(&self) -> String {
        format!("swtpm:host=127.0.0.1,port={}", self.port)
    }

    /// With no shutdown, as in a power cut.
    pub fn power_off(&self) {
        self.process.lock().unwrap().kill();
    }

    /// Cuts the power first, if it is on.
    pub fn power_on(&self) {
        self.process.lock().unwrap().restart();
        self.await_port();
    }

    /// Runs a script of tpm2-tools in the directory of its state.
    pub fn tools(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", script])
            .env("TPM2TOOLS_TCTI", self.tcti())
            .current_dir(&self.state)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn lockout_counter(&self) -> u32 {
        let line = self.tools("tpm2_getcap properties-variable | grep TPM2_PT_LOCKOUT_COUNTER");
        u32::from_str_radix(line.trim().split_once("0x").unwrap().1, 16).unwrap()
    }
}

//! An agent and a discovery process with their ports, as they run on a node.

use std::{fs, process::Command};

use hsm_harness::{Process, Token, eventually, free_port, run, softhsm_module};
use tempfile::TempDir;

use super::cap::Cap;
use crate::OPERATOR;

pub struct Served {
    pub name: &'static str,
    pub process: Process,
    pub cap: Cap,
    pub grpc_port: u16,
    pub health_port: u16,
}

pub struct Node {
    pub servers: [Served; 2],
    _directory: TempDir,
}

impl Node {
    /// Discovery sees ten USB devices whose strings cannot be read, and fails its probes if a scan hangs on one.
    pub async fn start(token: &Token) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name).display().to_string();
        let mut openssl = Command::new("openssl");
        openssl.args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hsm-agent".split(' '),
        );
        openssl.args(["-keyout", &path("tls.key"), "-out", &path("tls.crt")]);
        run(openssl, b"").await.unwrap();
        for number in 1..=10 {
            let device = directory.path().join(format!("sys/bus/usb/devices/1-{number}"));
            fs::create_dir_all(&device).unwrap();
            for (name, text) in
                [("idVendor", "046d"), ("idProduct", "c31c"), ("busnum", "1"), ("devnum", "2")]
            {
                fs::write(device.join(name), text).unwrap();
            }
            let mut mkfifo = Command::new("mkfifo");
            mkfifo.args(["serial", "product", "manufacturer"].map(|name| device.join(name)));
            run(mkfifo, b"").await.unwrap();
        }

        let start = async |name: &'static str, flags: Vec<String>| {
            let (cap, grpc_port, health_port) = (Cap::of_chart(name), free_port(), free_port());
            let mut command = Command::new(OPERATOR);
            command.args([name, "--bind-address=127.0.0.1"]).args(flags).env("SOFTHSM2_CONF", token.config());
            command.args([format!("--port={grpc_port}"), format!("--health-port={health_port}")]);
            for (flag, file) in [("cert", "tls.crt"), ("key", "tls.key"), ("client-ca", "tls.crt")] {
                command.arg(format!("--tls-{flag}-file={}", path(file)));
            }
            let process = Process::spawn(name, cap.around(&command));
            eventually("it is alive", async || super::probe(health_port).await).await;
            Served { name, process, cap, grpc_port, health_port }
        };
        let discovery = [
            "--node-name=n --device-name=lab --namespace=n".into(),
            r#"--selectors={"usb":[{"vendorId":"2e8a","productId":"10fd"}]}"#.into(),
            format!("--sysfs-root={} --device-plugin-dir={}", path("sys"), path("")),
        ];
        let servers = [
            start("agent", vec![format!("--pkcs11-library={}", softhsm_module().display())]).await,
            start("discovery", discovery.join(" ").split(' ').map(String::from).collect()).await,
        ];
        Self { servers, _directory: directory }
    }
}

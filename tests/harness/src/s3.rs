//! A real S3 server on loopback: SeaweedFS, with one bucket and one pair of keys.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Process, eventually, free_port, run, tool};

const BUCKET: &str = "backups";
/// The name of each port's flag, and of the socket that the server makes for it in /tmp.
const SERVERS: [&str; 4] = ["s3", "master", "volume", "filer"];

pub struct S3 {
    pub process: Process,
    port: u16,
    grpc_ports: [u16; 4],
    _directory: TempDir,
}

impl S3 {
    /// As the environment of a client, or the data of its Secret.
    pub const KEYS: [(&str, &str); 2] =
        [("AWS_ACCESS_KEY_ID", "operator"), ("AWS_SECRET_ACCESS_KEY", "key-to-the-bucket")];

    pub async fn start() -> Self {
        let (directory, mut command) = (tempfile::tempdir().unwrap(), tool("weed"));
        let credentials = json!({"accessKey": Self::KEYS[0].1, "secretKey": Self::KEYS[1].1});
        let identity = json!({"name": "operator", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]});
        std::fs::write(directory.path().join("s3.json"), json!({"identities": [identity]}).to_string())
            .unwrap();
        let flags = "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json -s3.port.iceberg=0 \
                     -s3.localSocket=s3.sock -filer.localSocket=filer.sock -master.peers=none -master.telemetry=false \
                     -master.volumeSizeLimitMB=64 -volume.max=40 -volume.minFreeSpace=0";
        command.current_dir(directory.path()).args(flags.split_whitespace());
        let (ports, grpc_ports) = (SERVERS.map(|_| free_port()), SERVERS.map(|_| free_port()));
        for (index, server) in SERVERS.iter().enumerate() {
            command
                .arg(format!("-{server}.port={}", ports[index]))
                .arg(format!("-{server}.port.grpc={}", grpc_ports[index]));
        }
        let s3 = Self {
            process: Process::spawn("the S3 server", command),
            port: ports[0],
            grpc_ports,
            _directory: directory,
        };
        eventually("the bucket is made", async || s3.request("PUT", "").await).await;
        s3
    }

    /// For `spec.backup.url`. `path` is a folder, and may go on with a backup's name.
    pub fn url(&self, path: &str) -> String {
        format!("s3://{BUCKET}/{path}?endpoint=http://127.0.0.1:{}", self.port)
    }

    /// Through another client than ours. `target` follows the bucket's name.
    pub async fn request(&self, method: &str, target: &str) -> Result<String, String> {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-X", method]);
        curl.arg("--user").arg(format!("{}:{}", Self::KEYS[0].1, Self::KEYS[1].1));
        curl.arg(format!("http://127.0.0.1:{}/{BUCKET}{target}", self.port));
        run(curl, b"").await
    }

    pub async fn keys(&self) -> Vec<String> {
        let listing = self.request("GET", "").await.unwrap();
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        for (server, port) in SERVERS.iter().zip(self.grpc_ports) {
            std::fs::remove_file(format!("/tmp/seaweedfs-{server}-grpc-{port}.sock")).ok();
        }
    }
}

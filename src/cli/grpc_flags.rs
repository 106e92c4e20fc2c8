//! The flags of the ports and of mutual TLS, which `agent` and `discovery` share.

use std::{net::IpAddr, path::PathBuf};

use hsm_proto::tls::TlsFiles;
use hsm_supervisor::Outcome;

#[derive(clap::Args)]
#[group(id = "grpc")]
pub struct Flags {
    /// The gRPC port
    #[arg(long, default_value_t = 9090)]
    pub port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, default_value_t = 8093)]
    pub health_port: u16,
    /// The server's certificate, read anew for each connection
    #[arg(long, value_name = "FILE", requires_all = ["tls_key_file", "tls_client_ca_file"])]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// The CA of the manager's certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_client_ca_file: Option<PathBuf>,
    /// Serve without TLS beyond loopback: whoever reaches the port can act as the manager
    #[arg(long)]
    allow_plaintext: bool,
}

impl Flags {
    /// `None` for plaintext.
    pub fn tls(&self, address: IpAddr) -> Outcome<Option<TlsFiles>> {
        let files =
            self.tls_cert_file.clone().zip(self.tls_key_file.clone()).zip(self.tls_client_ca_file.clone());
        if files.is_none() && !address.is_loopback() && !self.allow_plaintext {
            return Err("without TLS, whoever reaches the port could act as the manager; give --tls-cert-file, \
                        --tls-key-file and --tls-client-ca-file, or --bind-address 127.0.0.1, or --allow-plaintext"
                .into());
        }
        Ok(files.map(|((cert, key), client_ca)| TlsFiles { cert, key, client_ca }))
    }
}

//! The flags of the REST API and the metrics, and starting their listeners.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use clap::ArgAction;
use hsm_manager::tree::{Manager, certificates::Certificates, lease::Leadership};
use hsm_proto::Value;
use hsm_supervisor::Outcome;

use super::operator::{listen, parse_address};
use hsm_manager::tree::api::{Api, Certificate, CertificateSource, Leader, Listener, Replicas};

/// What `manager` and `standalone` share.
#[derive(clap::Args)]
#[group(id = "serving")]
pub struct Args {
    /// The most API requests a second from one caller, with a burst of five times as many; 0 means no limit
    #[arg(long, value_name = "N", default_value_t = 200)]
    api_rate_limit: u32,
    /// Serve /metrics here; 0 means nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "0", value_parser = optional_address)]
    metrics_bind_address: OptionalAddress,
    /// Serve /metrics over TLS, to callers that may get it [default: wherever there is a certificate]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    metrics_secure: Option<bool>,
    /// A directory with the certificate for /metrics [default: the API's certificate]
    #[arg(long, value_name = "DIRECTORY")]
    metrics_cert_path: Option<String>,
    /// The certificate's file in that directory
    #[arg(long, value_name = "FILE", default_value = "tls.crt")]
    metrics_cert_name: PathBuf,
    /// The key's file in that directory
    #[arg(long, value_name = "FILE", default_value = "tls.key")]
    metrics_cert_key: PathBuf,
    /// Offer HTTP/2 over TLS
    #[arg(long, default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    enable_http2: bool,
}

#[derive(Clone, Copy)]
struct OptionalAddress(Option<SocketAddr>);

fn optional_address(text: &str) -> Result<OptionalAddress, String> {
    (text != "0").then(|| parse_address(text)).transpose().map(OptionalAddress)
}

/// Where the API listens.
pub struct Ports {
    plain: Vec<SocketAddr>,
    tls: Option<SocketAddr>,
}

impl Ports {
    pub fn on_loopback(port: Option<u16>) -> Self {
        Self { plain: port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).into_iter().collect(), tls: None }
    }
}

impl Args {
    pub async fn start(self, manager: &Manager, ports: Ports, replicas: Option<Replicas>) -> Outcome {
        let certificate = replicas.as_ref().map(|replicas| replicas.certificate.clone());
        let api = Api::new(manager.clone(), replicas, self.api_rate_limit);
        let plain = ports.plain.into_iter().map(|address| (address, None));
        for (address, tls) in plain.chain(ports.tls.map(|address| (address, certificate.clone()))) {
            Listener { routes: api.routes(), tls, http2: self.enable_http2 }.spawn(listen(address).await?);
        }
        self.start_metrics(&api, certificate).await
    }

    async fn start_metrics(self, api: &Arc<Api>, managed: Option<CertificateSource>) -> Outcome {
        let OptionalAddress(Some(address)) = self.metrics_bind_address else { return Ok(()) };
        let files =
            self.metrics_cert_path.filter(|path| !path.is_empty()).map(PathBuf::from).map(|directory| {
                CertificateSource::Files {
                    chain: directory.join(self.metrics_cert_name),
                    key: directory.join(self.metrics_cert_key),
                }
            });
        if let Some(files) = &files {
            files.current()?.server(self.enable_http2)?;
        }
        let tls = match (self.metrics_secure, files.or(managed)) {
            (Some(true), None) => {
                return Err("--metrics-secure needs a certificate here; give --metrics-cert-path".into());
            }
            (Some(false), _) => None,
            (_, source) => source,
        };
        Listener { routes: api.metrics_routes(tls.is_some()), tls, http2: self.enable_http2 }
            .spawn(listen(address).await?);
        Ok(())
    }
}

/// What `manager` adds.
#[derive(clap::Args)]
#[command(next_help_heading = "REST API and metrics")]
pub struct InCluster {
    /// Serve the REST API and the console
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    enable_api: bool,
    /// The port of plain HTTP on 127.0.0.1, which a port-forward reaches
    #[arg(long, value_name = "PORT", default_value_t = hsm_rest::PORT)]
    api_port: u16,
    /// Serve plain HTTP on the pod's address too
    #[arg(long, default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    api_plain_http: bool,
    /// The port of TLS on the pod's address; the same on every replica
    #[arg(long, value_name = "PORT", default_value_t = 8444)]
    api_tls_port: u16,
    #[command(flatten)]
    common: Args,
}

impl InCluster {
    pub async fn start(
        self,
        manager: &Manager,
        pod_ip: Option<IpAddr>,
        leadership: Leadership,
        certificates: &Certificates,
    ) -> Outcome {
        let issued = certificates.api();
        let certificate = CertificateSource::Managed(Arc::new(move || {
            let pem = issued.borrow().clone()?;
            Some(Certificate {
                chain: pem.certificate.clone().into(),
                key: Value::new(pem.key.as_str()),
                authority: pem.ca.clone().into(),
            })
        }));
        let leader = Box::new(move || match leadership.leader_address() {
            _ if leadership.is_leader() => Leader::ThisReplica,
            address => address.map_or(Leader::Unknown, Leader::At),
        });
        let mut ports = Ports::on_loopback(self.enable_api.then_some(self.api_port));
        if self.enable_api {
            // Without a pod's address this is no pod, and nothing says that others should reach it.
            let own = pod_ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
            ports.plain.extend(self.api_plain_http.then_some(SocketAddr::new(own, self.api_port)));
            ports.plain.dedup();
            ports.tls = Some(SocketAddr::new(own, self.api_tls_port));
        }
        self.common
            .start(manager, ports, Some(Replicas { leader, certificate, tls_port: self.api_tls_port }))
            .await
    }
}

//! The flags of the REST API and the metrics, and binding the ports of all servers.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::ArgAction;
use hsm_listener::{Http, Limits, Port};
use hsm_manager::{
    shared::listener::{Certificate, CertificateSource},
    tree::{
        Manager,
        api::{self, Api, Forwarding, Leader},
        certificates::{Certificates, metrics_certificate},
        lease::Leadership,
        metrics, probes,
    },
};
use hsm_proto::Value;
use hsm_supervisor::{Child, Outcome};

use super::operator::parse_address;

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
    /// Without effect: every server speaks HTTP/1.1, which clients of HTTP/2 fall back to
    #[arg(long = "enable-http2", hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    _enable_http2: Option<bool>,
}

#[derive(Clone, Copy)]
struct OptionalAddress(Option<SocketAddr>);

fn optional_address(text: &str) -> Result<OptionalAddress, String> {
    (text != "0").then(|| parse_address(text)).transpose().map(OptionalAddress)
}

/// The ports of the API and the probes.
pub struct Ports {
    plain: Vec<SocketAddr>,
    tls: Vec<SocketAddr>,
    probes: Option<SocketAddr>,
}

impl Ports {
    pub fn new(api_on_loopback: Option<u16>, probes: Option<SocketAddr>) -> Self {
        let plain = api_on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into());
        Self { plain: plain.into_iter().collect(), tls: Vec::new(), probes }
    }
}

/// One port of the API, on each of its addresses.
fn bind_api(addresses: &[SocketAddr], tls: Option<CertificateSource>) -> Outcome<Vec<Http>> {
    let Some((first, others)) = addresses.split_first() else { return Ok(Vec::new()) };
    let first = Port::bind(*first, Limits::API)?;
    let others: Vec<_> = others.iter().map(|address| first.also_on(address.ip())).collect::<Outcome<_>>()?;
    Ok([first].into_iter().chain(others).map(|port| http(port, tls.clone())).collect())
}

fn http(port: Port, tls: Option<CertificateSource>) -> Http {
    match tls {
        Some(source) => Http::over_tls(port, move || source.current()?.server()),
        None => Http::plain(port),
    }
}

/// The servers that the flags ask for, with their ports bound.
pub type Servers = Vec<Child<Infallible>>;

impl Args {
    pub async fn bind(
        self,
        manager: &Manager,
        ports: Ports,
        forwarding: Option<Forwarding>,
    ) -> Outcome<Servers> {
        let certificate = forwarding.as_ref().map(|forwarding| forwarding.certificate.clone());
        let api = Api::new(manager.clone(), forwarding, self.api_rate_limit);
        let listeners = [bind_api(&ports.plain, None)?, bind_api(&ports.tls, certificate.clone())?].concat();
        let mut servers = Vec::new();
        if !listeners.is_empty() {
            servers.push(api::child(api.clone(), listeners));
        }
        let supplied = self.metrics_file(&self.metrics_cert_name);
        if let Some(listener) = self.bind_metrics(certificate)? {
            let supplied = supplied.filter(|_| listener.is_tls());
            servers.extend(supplied.map(|file| metrics_certificate(file, manager.expiries.clone())));
            servers.push(metrics::child(manager.clone(), api, listener));
        }
        if let Some(address) = ports.probes {
            servers.push(probes::child(manager.clone(), Http::plain(Port::bind(address, Limits::PROBES)?)));
        }
        Ok(servers)
    }

    fn metrics_file(&self, name: &Path) -> Option<PathBuf> {
        self.metrics_cert_path.as_ref().filter(|path| !path.is_empty()).map(|path| Path::new(path).join(name))
    }

    fn bind_metrics(self, managed: Option<CertificateSource>) -> Outcome<Option<Http>> {
        let OptionalAddress(Some(address)) = self.metrics_bind_address else { return Ok(None) };
        let files = self.metrics_file(&self.metrics_cert_name).zip(self.metrics_file(&self.metrics_cert_key));
        let files = files.map(|(chain, key)| CertificateSource::Files { chain, key });
        if let Some(files) = &files {
            files.current()?.server()?;
        }
        let tls = match (self.metrics_secure, files.or(managed)) {
            (Some(true), None) => {
                return Err("--metrics-secure needs a certificate here; give --metrics-cert-path".into());
            }
            (Some(false), _) => None,
            (_, source) => source,
        };
        Ok(Some(http(Port::bind(address, Limits::METRICS)?, tls)))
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
    /// The port of TLS on the pod's address; the same on every manager pod
    #[arg(long, value_name = "PORT", default_value_t = 8444)]
    api_tls_port: u16,
    /// The pod's addresses of both IP families, on which those ports are served too
    #[arg(long, env = "POD_IPS", value_delimiter = ',', value_name = "IPS")]
    pod_ips: Vec<IpAddr>,
    #[command(flatten)]
    common: Args,
}

impl InCluster {
    pub async fn bind(
        self,
        manager: &Manager,
        pod_ip: Option<IpAddr>,
        leadership: Leadership,
        certificates: &Certificates,
        probes: SocketAddr,
    ) -> Outcome<Servers> {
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
            _ if leadership.is_leader() => Leader::ThisPod,
            address => address.map_or(Leader::Unknown, Leader::At),
        });
        let mut ports = Ports::new(self.enable_api.then_some(self.api_port), Some(probes));
        if self.enable_api {
            // Outside a pod there is no --pod-ip, and loopback is the safe default.
            let own = pod_ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
            for address in BTreeSet::from_iter(self.pod_ips.into_iter().chain([own])) {
                let is_new = self.api_plain_http && address != Ipv4Addr::LOCALHOST;
                ports.plain.extend(is_new.then_some(SocketAddr::new(address, self.api_port)));
                ports.tls.push(SocketAddr::new(address, self.api_tls_port));
            }
        }
        self.common
            .bind(manager, ports, Some(Forwarding { leader, certificate, tls_port: self.api_tls_port }))
            .await
    }
}

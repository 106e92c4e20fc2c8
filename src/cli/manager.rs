//! `hsm-operator manager`.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use clap::ArgAction;
use hsm_crds::duration::parse as parse_duration;
use hsm_manager::tree::{
    certificates::{Certificates, Leaf, Side, TlsSettings},
    lease::Candidate,
    workloads::{Manifests, Platform, PodOptions, Workloads},
};
use hsm_supervisor::{Failure, Outcome};

use super::{discovery::parse_interval, election, logging, operator, parse_json, process, serving};

#[derive(clap::Args)]
pub struct Args {
    /// The operator's namespace [default: that of the ServiceAccount or the kubeconfig]
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: Option<String>,
    #[command(flatten)]
    scope: operator::Scope,
    /// Serve /healthz and /readyz here
    #[arg(long, value_name = "ADDRESS", default_value = ":8081", value_parser = operator::parse_address)]
    health_probe_bind_address: SocketAddr,
    /// Act only while holding the Lease
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    leader_elect: bool,
    /// This pod's name in the Lease [default: a random one]
    #[arg(long, env = "POD_NAME")]
    pod_name: Option<String>,
    /// Where a standby can reach this pod
    #[arg(long, env = "POD_IP")]
    pod_ip: Option<IpAddr>,
    /// When to remove an agent that no token accounts for [default: twice the grace period]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    device_absence_timeout: Option<Duration>,
    #[command(flatten)]
    api: serving::InCluster,
    #[command(flatten)]
    pods: PodArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    _ignored: IgnoredArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Agents and discovery")]
struct PodArgs {
    /// The image of agents [default: that of discovery]
    #[arg(long, value_name = "IMAGE")]
    agent_image: Option<String>,
    /// The image of discovery [default: that of agents]
    #[arg(long, value_name = "IMAGE", required_unless_present = "agent_image")]
    discovery_image: Option<String>,
    /// Additions to agents' pods, as JSON in the shape of the chart's `agent` values
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_json::<PodOptions>)]
    agent_pod: PodOptions,
    /// The same for discovery's pods
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_json::<PodOptions>)]
    discovery_pod: PodOptions,
    /// The time between a node's scans
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_interval)]
    discovery_interval: Duration,
    /// Where sysfs is on the nodes
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs_root: String,
    /// Where kubelet.sock is on the nodes
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/device-plugins")]
    device_plugin_dir: String,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
struct TlsArgs {
    /// Use mutual TLS towards agents and discovery
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    agent_tls_enabled: bool,
    /// Leave the two certificates for that to cert-manager, or another issuer
    #[arg(long, default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    agent_tls_cert_manager: bool,
    /// The Secret of the CA
    #[arg(long, value_name = "NAME", default_value = "hsm-mtls-ca")]
    agent_tls_ca_secret: String,
    /// The Secret of the certificate of agents and discovery
    #[arg(long, value_name = "NAME", default_value = "hsm-agent-server-tls")]
    agent_tls_server_secret: String,
    /// The Secret of the manager's certificate towards them
    #[arg(long, value_name = "NAME", default_value = "hsm-manager-client-tls")]
    agent_tls_client_secret: String,
    /// How long a certificate lasts
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = parse_duration)]
    agent_tls_leaf_validity: Duration,
    /// How long before its end a certificate is renewed
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = parse_duration)]
    agent_tls_renew_before: Duration,
    /// The Secret of the certificate of the REST API and the metrics
    #[arg(long, value_name = "NAME", default_value = "hsm-api-tls")]
    api_tls_secret: String,
    /// The DNS names on that certificate
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "localhost")]
    api_tls_names: Vec<String>,
}

/// The Go operator's flags that have nothing to act on: it had no webhooks either, and mirroring is not periodic.
#[derive(clap::Args)]
struct IgnoredArgs {
    #[arg(long, hide = true)]
    webhook_cert_path: Option<String>,
    #[arg(long, hide = true)]
    webhook_cert_name: Option<String>,
    #[arg(long, hide = true)]
    webhook_cert_key: Option<String>,
    #[arg(long, hide = true)]
    mirror_periodic_interval: Option<String>,
    #[arg(long, hide = true)]
    mirror_debounce_window: Option<String>,
}

impl TlsArgs {
    fn certificates(self) -> Result<Arc<Certificates>, Failure> {
        let leaf_validity = self.agent_tls_leaf_validity;
        let renew_before = self.agent_tls_renew_before;
        if renew_before.is_zero()
            || renew_before >= leaf_validity
            || leaf_validity > TlsSettings::LONGEST_VALIDITY
        {
            return Err("--agent-tls-renew-before must be above zero and below --agent-tls-leaf-validity, which may be up to five years".into());
        }
        let mut leaves = Vec::new();
        if self.agent_tls_enabled {
            let external = self.agent_tls_cert_manager;
            leaves.push(Leaf { side: Side::Server, secret: self.agent_tls_server_secret, external });
            leaves.push(Leaf { side: Side::Client, secret: self.agent_tls_client_secret, external });
        } else {
            tracing::warn!("--agent-tls-enabled=false: PINs and secrets cross the pod network in clear");
        }
        leaves.push(Leaf {
            side: Side::Api(self.api_tls_names),
            secret: self.api_tls_secret,
            external: false,
        });
        Ok(Certificates::new(TlsSettings {
            ca_secret: self.agent_tls_ca_secret,
            leaves,
            leaf_validity,
            renew_before,
        }))
    }
}

impl PodArgs {
    fn manifests(self, certificates: &Certificates, logging: &logging::Args) -> Manifests {
        Manifests {
            agent_image: self.agent_image.clone().or(self.discovery_image.clone()).unwrap_or_default(),
            agent: self.agent_pod,
            discovery_image: self.discovery_image.or(self.agent_image).unwrap_or_default(),
            discovery: self.discovery_pod,
            scan_interval: self.discovery_interval,
            sysfs_root: self.sysfs_root,
            device_plugin_dir: self.device_plugin_dir,
            tls_secret: certificates.server_secret().map(Into::into),
            log_flags: logging.to_flags(),
        }
    }
}

pub fn run(args: Args, logging: &logging::Args) -> Outcome {
    let certificates = args.tls.certificates()?;
    let manifests = args.pods.manifests(&certificates, logging);

    process::serve(|shutdown| async move {
        let cluster = operator::connect().await?;
        let namespace = args.namespace.unwrap_or_else(|| cluster.config.default_namespace.clone());
        let candidate = if args.leader_elect {
            Some(Candidate::new(election::retrying(cluster.client()?), args.pod_name, args.pod_ip)?)
        } else {
            None
        };
        let workloads = Workloads::new(manifests, certificates.clone(), args.device_absence_timeout);
        let platform = Platform::Pods(workloads.into());
        let (manager, leadership) =
            election::manager(args.scope.settings(namespace), &cluster, platform, candidate)?;
        let probes = args.health_probe_bind_address;
        let servers = args.api.bind(&manager, args.pod_ip, leadership.clone(), &certificates, probes).await?;
        election::run(manager, servers, leadership, shutdown).await
    })
}

//! `hsm-operator standalone`.

use std::net::SocketAddr;

use hsm_discovery::{Host, Scanner};
use hsm_manager::tree::{
    lease::Candidate,
    workloads::{Local, Platform},
};
use hsm_supervisor::Outcome;

use super::{election, logging, operator, process, seat::Seat, serving};

#[derive(clap::Args)]
pub struct Args {
    /// The operator's namespace: where its HSMDevices are, and where it keeps its state
    #[arg(long)]
    namespace: String,
    #[command(flatten)]
    scope: operator::Scope,
    /// What to call this machine in statuses and in discovery.static
    #[arg(long, default_value = "localhost")]
    node_name: String,
    /// End whenever the Lease cannot be renewed, for a supervisor to restart. =false takes no Lease [default: take the Lease, wait out an outage, and end only once another has led]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    leader_elect: Option<bool>,
    /// This process's name in the Lease, which no other may share. Restarted under it, a leader leads again at once [default: one that is free on this machine]
    #[arg(long, value_name = "NAME")]
    replica_name: Option<String>,
    /// Serve the REST API and the console on this port of 127.0.0.1
    #[arg(long, value_name = "PORT")]
    api_port: Option<u16>,
    #[command(flatten)]
    serving: serving::Args,
    /// Serve /healthz and /readyz here
    #[arg(long, value_name = "ADDRESS", value_parser = operator::parse_address)]
    health_probe_bind_address: Option<SocketAddr>,
}

pub fn run(args: Args, logging: &logging::Args) -> Outcome {
    let flags = logging.to_flags();
    process::serve(|shutdown| async move {
        let cluster = operator::connect().await?;
        let seat = Seat::take(&args.namespace);
        let name = args.replica_name.or_else(|| Some(seat.as_ref()?.name.clone()));
        let candidate = Candidate::new(election::retrying(cluster.client()?), name, None)?;
        let candidate = match args.leader_elect {
            None => Some(candidate.outlasting_outages()),
            Some(wanted) => wanted.then_some(candidate),
        };
        let local = Local {
            node: args.node_name,
            scanner: |selectors, node| {
                let mut scanner = Scanner::new(selectors, Host::local(node));
                Box::new(move || scanner.scan())
            },
            program: std::env::current_exe()?,
            flags,
        };
        let platform = Platform::Processes(local.into());
        let (manager, leadership) =
            election::manager(args.scope.settings(args.namespace), &cluster, platform, candidate)?;
        let ports = serving::Ports::new(args.api_port, args.health_probe_bind_address);
        let servers = args.serving.bind(&manager, ports, None).await?;
        election::run(manager, servers, leadership, shutdown).await
    })
}

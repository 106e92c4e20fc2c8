//! `hsm-operator standalone`.

use std::net::SocketAddr;

use hsm_discovery::{Host, Scanner};
use hsm_manager::{Manager, platform::local::Local};
use hsm_supervisor::Outcome;

use super::{
    logging,
    operator::{self, StartError},
    process, serving,
};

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
    let platform = Local {
        node: args.node_name,
        scanner: |selectors, node| {
            let mut scanner = Scanner::new(selectors, Host::local(node));
            Box::new(move || scanner.scan())
        },
        program: std::env::current_exe()?,
        flags: logging.to_flags(),
    };
    process::serve(|shutdown| async move {
        let client = kube::Client::try_default().await.map_err(StartError::from)?;
        let manager = Manager::new(args.scope.settings(args.namespace), client, platform);
        let ports = serving::Ports::on_loopback(args.api_port);
        args.serving.start(&manager, ports, None).await?;
        operator::run(manager, args.health_probe_bind_address, shutdown).await
    })
}

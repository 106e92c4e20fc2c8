//! What `manager` and `standalone` have in common: their scope, their cluster and their tree.

use std::net::SocketAddr;

use hsm_manager::{shared::Settings, tree::Manager};
use hsm_supervisor::{Outcome, Tree};

use super::{process::Shutdown, serving::Servers};
use crate::kubeconfig::{Connection, Target};

#[derive(clap::Args)]
#[group(id = "scope")]
pub struct Scope {
    /// Serve only these namespaces, besides the operator's own [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMESPACES")]
    watch_namespaces: Vec<String>,
    /// The name by which a parentRef picks this instance
    #[arg(long, env = "OPERATOR_NAME", default_value = "hsm-secrets-operator-controller-manager")]
    instance_name: String,
    /// Also serve resources that have no parentRef; let only one instance do so for a namespace
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    default_instance: bool,
    /// The memory to stay within, in MiB [default: the container's limit, if it has one]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    memory_limit: Option<u32>,
    #[command(flatten)]
    capabilities: super::capabilities::Args,
}

impl Scope {
    pub fn settings(self, namespace: String) -> Settings {
        let watch_namespaces = self.watch_namespaces.into_iter().filter(|name| !name.is_empty()).collect();
        Settings {
            namespace,
            instance: self.instance_name,
            default_instance: self.default_instance,
            watch_namespaces,
            capabilities: self.capabilities.into(),
            memory_limit: self
                .memory_limit
                .map(|limit| (limit as usize) << 20)
                .or_else(super::cgroup::memory_limit),
        }
    }
}

/// An address, where Go's `:8081` means every interface, of both IP families.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.starts_with(':') {
        format!("[::]{text}")
    } else {
        text.replacen("localhost:", "127.0.0.1:", 1)
    };
    whole.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:8081".into())
}

pub async fn connect() -> Outcome<Connection> {
    Ok(Target::find(None, None).await?.log_in()?)
}

/// Runs the manager's tree until it fails or the process is told to stop.
pub async fn run(manager: Manager, servers: Servers, shutdown: Shutdown) -> Outcome {
    let root = hsm_manager::tree::root(&manager, move || servers.clone());
    let tree = Tree::start(root, &manager.inspector).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace = manager.settings.namespace, "started");
    Ok(tree.run_until(shutdown).await?)
}

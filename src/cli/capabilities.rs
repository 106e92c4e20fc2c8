//! The flags for what reaches consumers: restarts, fan-out, replicas and Services.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::ArgAction;
use hsm_crds::duration;
use hsm_manager::shared::{Capabilities, HubServer, IpNet, ReloadSettings};

#[derive(clap::Args)]
#[group(id = "capabilities")]
pub struct Args {
    /// Restart opted-in workloads when their Secrets change
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    enable_reload: bool,
    /// Let reloader.stakater.com/auto opt a workload in too
    #[arg(long, default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    reload_reloader_annotation: bool,
    /// How long a workload's Secrets must stay unchanged before it is restarted
    #[arg(long, default_value = "3s", value_name = "DURATION", value_parser = duration::parse)]
    reload_debounce: Duration,
    /// The most restarts in progress at once
    #[arg(long, default_value = "5", value_name = "COUNT")]
    reload_max_rollouts: NonZeroUsize,
    /// How long a stuck rollout holds up the others
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration::parse)]
    reload_rollout_timeout: Duration,
    /// Serve ClusterHSMSecrets, unless --watch-namespaces is given
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    enable_fan_out: bool,
    /// Serve SecretReplicas
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    enable_replicas: bool,
    /// The servers that a SecretReplica's kubeconfig may name, such as https://hub.example:6443 [default: none]
    #[arg(long, value_delimiter = ',', value_name = "URLS", value_parser = parse_hub)]
    allowed_hub_servers: Vec<HubServer>,
    /// Serve SecretServices
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    enable_secret_services: bool,
    /// The addresses that a SecretService may point at, such as 10.0.0.0/8 [default: any]
    #[arg(long, value_delimiter = ',', value_name = "CIDRS")]
    allowed_service_ranges: Vec<IpNet>,
}

fn parse_hub(text: &str) -> Result<HubServer, &'static str> {
    text.parse().map_err(|_| "give an https:// URL, as in the kubeconfig's server field")
}

impl From<Args> for Capabilities {
    fn from(args: Args) -> Self {
        Self {
            reload: args.enable_reload.then(|| ReloadSettings {
                reloader_annotation: args.reload_reloader_annotation,
                debounce: args.reload_debounce,
                max_rollouts: args.reload_max_rollouts.get(),
                rollout_timeout: args.reload_rollout_timeout,
            }),
            fan_out: args.enable_fan_out,
            replicas: args.enable_replicas,
            allowed_hubs: args.allowed_hub_servers,
            services: args.enable_secret_services,
            allowed_ranges: args.allowed_service_ranges,
        }
    }
}

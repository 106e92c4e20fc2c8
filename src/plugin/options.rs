//! The flags that every command takes.

use std::{path::PathBuf, time::Duration};

use hsm_proto::SecretPath;

use super::{error::Result, output::Format};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
#[group(id = "common")]
pub struct Options {
    /// The OPERATOR's namespace [default: where its Service is]
    #[arg(short, long, global = true, env = "HSM_OPERATOR_NAMESPACE")]
    pub namespace: Option<String>,
    /// Work under ns/NAMESPACE/, the paths that belong to a namespace
    #[arg(long = "for", global = true, value_name = "NAMESPACE")]
    pub tenant: Option<String>,
    /// The HSMDevice to use [default: the only one, else the one annotated as default]
    #[arg(long, global = true, env = "HSM_DEVICE")]
    pub device: Option<String>,
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value = "text")]
    pub output: Format,
    /// Report each step on standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// Act as this ServiceAccount [default: you; without a bearer token in the kubeconfig, the chart's account]
    #[arg(long, global = true, value_name = "[NAMESPACE/]NAME")]
    pub service_account: Option<String>,
    /// A Kubernetes bearer token to use instead of the kubeconfig's
    #[arg(long, global = true, env = "HSM_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The URL of the operator's API, such as that of `standalone` [default: a port-forward]
    #[arg(long, global = true, env = "HSM_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// The CA certificate of an https --server
    #[arg(long, global = true, value_name = "FILE")]
    pub certificate_authority: Option<PathBuf>,
    /// Allow an http --server on another machine, which sends your token and values unencrypted
    #[arg(long, global = true)]
    pub insecure_http: bool,
    /// How long to wait for one request
    #[arg(long, global = true, value_name = "DURATION", default_value = "2m", value_parser = hsm_crds::duration::parse)]
    pub request_timeout: Duration,
}

impl Options {
    /// `ns/NAMESPACE/` with `--for`, else nothing.
    pub fn prefix(&self) -> String {
        self.tenant.as_ref().map(|namespace| format!("ns/{namespace}/")).unwrap_or_default()
    }

    /// Takes what `list` prints too, which has the prefix already.
    pub fn path(&self, name: &str) -> Result<SecretPath> {
        let prefix = self.prefix();
        Ok(format!("{prefix}{}", name.strip_prefix(&prefix).unwrap_or(name)).parse()?)
    }

    pub fn trace(&self, step: impl AsRef<str>) {
        if self.verbose {
            super::output::note(step);
        }
    }
}

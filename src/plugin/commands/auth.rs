//! `auth`.

use serde_json::json;

use crate::plugin::{
    client::Client,
    cluster::Cluster,
    error::Result,
    login::Saved,
    options::Options,
    output::{row, table},
};
use hsm_rest::Info;

#[derive(clap::Subcommand)]
pub enum Auth {
    /// Show whom the operator takes you for
    Status,
    /// Remember --service-account (in -n, if given) for this cluster; without it, show what is remembered
    Config,
    /// Forget what `auth config` remembered, and the token that the Go plugin cached
    Clear,
}

impl Auth {
    pub async fn run(self, options: &Options) -> Result {
        match self {
            Self::Status => {
                let client = Client::connect(options).await?;
                let info: Info = client.get(&["info"]).await?;
                options
                    .output
                    .print(&info, || table([row!["User:", info.user], row!["Operator:", info.release]]))
            }
            Self::Config => {
                let cluster = Saved::key(&Cluster::connect(options).await?);
                let mut saved = Saved::load();
                if let Some(account) = &options.service_account {
                    let namespace = options.namespace.as_ref().filter(|_| !account.contains('/'));
                    let account = namespace
                        .map_or_else(|| account.clone(), |namespace| format!("{namespace}/{account}"));
                    saved.0.insert(cluster.clone(), account);
                    saved.store()?;
                }
                let account = saved.0.get(&cluster);
                options.output.print(
                    &json!({"cluster": cluster, "serviceAccount": account}),
                    || match account {
                        Some(account) => format!("On {cluster} the plugin acts as ServiceAccount {account}."),
                        None => format!("No ServiceAccount is remembered for {cluster}."),
                    },
                )
            }
            Self::Clear => {
                Saved::clear()?;
                options.output.print(&json!({"cleared": true}), || "Cleared.".to_owned())
            }
        }
    }
}

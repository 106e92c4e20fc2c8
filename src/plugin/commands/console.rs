//! `console`.

use serde_json::json;

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output,
};

pub async fn run(client: &Client<'_>) -> Result {
    client.health().await?;
    let url = client.base.join("web/").map_err(Error::stopped)?;
    client.options.output.print(&json!({"url": url.as_str()}), || format!("The console is at {url}"))?;
    let install = client.install().await?;
    let account = install.plugin_account.as_deref().unwrap_or("ACCOUNT");
    output::note(format!(
        "Sign in with the output of: kubectl -n {} create token {account}",
        install.namespace
    ));
    if client.options.server.is_none() {
        output::note("Press Ctrl-C to stop.");
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

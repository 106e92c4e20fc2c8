//! `devices` and `health`.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use serde_json::json;

use crate::plugin::{
    client::Client,
    error::Result,
    output::{self, or_dash, row, table},
};
use hsm_rest as rest;

#[derive(clap::Args)]
pub struct Devices {
    /// Add each token's HSMDevice, node, firmware and capacity
    #[arg(long)]
    detailed: bool,
    #[command(subcommand)]
    verb: Option<super::tokens::Verb>,
}

impl Devices {
    pub async fn run(self, client: &Client<'_>) -> Result {
        if let Some(verb) = self.verb {
            return verb.run(client).await;
        }
        let all: rest::Devices = client.get(&["hsm", "devices"]).await?;
        let describe = |token: &rest::Token| {
            let info = token.info.as_ref()?;
            let info = json!({
                "manufacturer": info.manufacturer,
                "model": info.model,
                "serialNumber": info.serial_number,
                "tokenPresent": token.connected,
            });
            Some((token.serial.clone(), info))
        };
        let mut data = json!(all.connections());
        data["deviceInfos"] = json!(all.tokens().filter_map(describe).collect::<BTreeMap<_, _>>());
        data["hsmDevices"] = json!(all.devices);
        client.options.output.print(&data, || tokens(&all, self.detailed))
    }
}

fn tokens(all: &rest::Devices, detailed: bool) -> String {
    let mut rows = vec![row![
        "NAME",
        "STATUS",
        "MANUFACTURER",
        "MODEL",
        "SERIAL",
        "HSMDEVICE",
        "NODE",
        "FIRMWARE",
        "SECRETS",
        "USED",
        "FREE"
    ]];
    let mut problems = String::new();
    let size = |bytes: Option<i64>| or_dash(bytes.map(|bytes| HumanBytes(bytes.unsigned_abs())));
    for device in &all.devices {
        if device.tokens.is_empty() {
            problems += &format!("\nHSMDevice {}: {}", device.name, device.message);
        }
        for token in &device.tokens {
            let info = token.info.clone().unwrap_or_default();
            let [maker, model, firmware] =
                [info.manufacturer, info.model, info.firmware_version].map(|text| or_dash(Some(text)));
            let node = or_dash(token.node.as_ref());
            let secrets = or_dash(token.secrets);
            let used = size(token.used_bytes);
            let free = size(token.free_bytes);
            rows.push(row![
                token.serial,
                token.state,
                maker,
                model,
                // Not the token's own, which no command takes, and which all Picos share.
                token.serial,
                device.name,
                node,
                firmware,
                secrets,
                used,
                free
            ]);
            problems.extend(token.message.iter().map(|message| format!("\n{}: {message}", token.serial)));
        }
    }
    if !detailed {
        rows.iter_mut().for_each(|row| row.truncate(5));
    }
    let listing = if rows.len() > 1 { table(rows) } else { "No tokens found.\n".to_owned() };
    listing + &problems
}

/// Exits with 0 when degraded, as the Go plugin did; `doctor` is the one that fails.
pub async fn health(client: &Client<'_>) -> Result {
    let health = client.health().await?;
    let devices = client.get::<rest::Devices>(&["hsm", "devices"]).await;
    let devices =
        devices.inspect_err(|error| output::note(format!("Warning: no token details: {error}"))).ok();
    let mut data = json!({"health": health});
    if let Some(devices) = &devices {
        data["deviceStatus"] = json!(devices.connections());
        data["deviceInfo"] = json!(devices.infos());
    }
    client.options.output.print(&data, || {
        let summary = table([
            row!["Status:", health.status],
            row!["Tokens serving:", health.active_nodes],
            row!["Mirroring:", if health.replication_enabled { "yes" } else { "no" }],
        ]);
        format!("{summary}\n{}", devices.map(|devices| tokens(&devices, false)).unwrap_or_default())
    })
}

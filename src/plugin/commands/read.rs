//! `get` and `list`.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdout},
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::write::readers;
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output::{self, Format, counted, or_dash, row, table},
};
use hsm_rest::{
    Base64, Devices, ListQuery, Metadata, Secret, SecretDescription, SecretItem, SecretList, Text,
};

#[derive(clap::Args)]
#[command(after_help = "Values are printed only with --key, -o json or -o yaml.")]
pub struct Get {
    /// The secret's path
    name: String,
    /// Print this key's value: its exact bytes, and a newline only on a terminal
    #[arg(long)]
    key: Option<String>,
    /// An earlier version, as `history` lists it
    #[arg(long)]
    version: Option<hsm_proto::Version>,
}

/// Values as text where they are text, in the shape that a write takes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Decoded {
    path: String,
    data: BTreeMap<String, Text>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    data_base64: BTreeMap<String, Base64>,
    checksum: String,
    device_count: usize,
    metadata: Metadata,
}

impl Get {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let path = client.options.path(&self.name)?;
        let format = client.options.output;
        let missing = || Error::stopped(format!("there is no secret {path}"));
        if self.key.is_none() && self.version.is_none() && format == Format::Text {
            return match client.get::<SecretDescription>(&["hsm", "secrets", path.as_str(), "metadata"]).await
            {
                Err(error) if error.has_code("metadata_not_found") => Err(missing()),
                Ok(deleted) if deleted.keys.is_empty() => Err(Error::stopped(format!(
                    "{}: it was deleted; `kubectl hsm rollback {path}` brings it back",
                    missing()
                ))),
                other => other.and_then(|secret| format.print(&secret, || describe(&secret))),
            };
        }
        let Secret { path, data, checksum, device_count, metadata } = match self.version {
            Some(version) => client.read_version(&path, version).await?,
            None => client.read(&path).await?.ok_or_else(missing)?,
        };
        let keys = data.keys().cloned().collect::<Vec<_>>().join(", ");
        let is_text = |value: &Base64| str::from_utf8(value.0.expose()).is_ok();
        let Some(key) = self.key else {
            let (text, data_base64): (BTreeMap<_, _>, _) =
                data.into_iter().partition(|(_, value)| is_text(value));
            let data = text.into_iter().map(|(key, value)| (key, Text(value.0))).collect();
            let description = or_dash(metadata.description.as_ref());
            let text = table([
                row!["Name:", path],
                row!["Version:", checksum],
                row!["Description:", description],
                row!["Keys:", keys],
            ]);
            return format
                .print(&Decoded { path, data, data_base64, checksum, device_count, metadata }, || text);
        };
        let value = data
            .get(&key)
            .ok_or_else(|| Error::stopped(format!("{path} has no key {key}; it has {keys}")))?;
        match format {
            Format::Text => {
                let newline = stdout().is_terminal() && !value.0.expose().ends_with(b"\n");
                output::write(value.0.expose())
                    .and_then(|()| output::write(if newline { b"\n" } else { b"" }))
            }
            _ if is_text(value) => format.print(&BTreeMap::from([(key, Text(value.0.clone()))]), String::new),
            _ => Err(Error::stopped(
                "the value is binary; leave out -o for its bytes, or --key for dataBase64",
            )),
        }
    }
}

fn describe(secret: &SecretDescription) -> String {
    let SecretDescription { item, metadata, keys, .. } = secret;
    let labels = metadata.labels.iter().flatten().filter(|(name, _)| !name.starts_with("sync."));
    let labels = labels.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ");
    table([
        row!["Name:", item.path],
        row!["Namespace:", or_dash(namespace_of(&item.path))],
        row!["Description:", or_dash(metadata.description.as_ref())],
        row!["Labels:", or_dash(Some(labels))],
        row!["Modified:", or_dash(item.modified.map(|at| format!("{at:.0}")))],
        row!["Checksum:", item.version],
        row!["Device Count:", item.copies],
        row!["Replication:", replication(item)],
        row!["Readable by:", readers(&secret.readers)],
        row!["Used by:", or_dash(Some(item.used_by.join(", ")))],
        row!["Keys:", keys.join(", ")],
    ])
}

fn namespace_of(path: &str) -> Option<String> {
    path.parse::<hsm_proto::SecretPath>().ok()?.namespace().map(str::to_owned)
}

fn replication(item: &SecretItem) -> &'static str {
    match item.copies {
        0 => "unavailable",
        1 => "single",
        _ => "synced",
    }
}

#[derive(clap::Args)]
pub struct List {
    /// Only paths that start with this text
    prefix: Option<String>,
    /// Add a column with the namespace that each path belongs to
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Add how many tokens hold each secret
    #[arg(long)]
    show_devices: bool,
    /// List the deleted secrets instead; `rollback` brings one back
    #[arg(long)]
    deleted: bool,
}

impl List {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let prefix = client.options.prefix() + self.prefix.as_deref().unwrap_or_default();
        let query = ListQuery {
            prefix: Some(prefix),
            details: Some(true),
            deleted: self.deleted.then_some(true),
            ..ListQuery::default()
        };
        let list: SecretList = client.query(&["hsm", "secrets"], &query).await?;
        output::warn(&list.warnings);
        let mut data = json!({"count": list.count, "secrets": list.secrets, "items": list.items});
        if self.show_devices && client.options.output != Format::Text {
            data["deviceStatus"] = json!(client.get::<Devices>(&["hsm", "devices"]).await?.connections());
        }
        let shown = [self.all_namespaces, true, self.show_devices, self.show_devices, true, true];
        let columns = |row: Vec<String>| {
            row.into_iter().zip(shown).filter(|(_, shown)| *shown).map(|(cell, _)| cell).collect()
        };
        let rows = list.items.iter().map(|item| {
            let modified = or_dash(item.modified.map(|at| output::span(at, Timestamp::now())));
            let namespace = or_dash(namespace_of(&item.path));
            let users = or_dash(Some(item.used_by.join(",")));
            row![namespace, item.path, item.copies, replication(item), modified, users]
        });
        let rows =
            [row!["NAMESPACE", "NAME", "DEVICES", "STATUS", "MODIFIED", "USED BY"]].into_iter().chain(rows);
        client.options.output.print(&data, || match list.count {
            0 => "No secrets found.".to_owned(),
            count => format!("{}\nTotal: {}", table(rows.map(columns)), counted(count, "secret")),
        })
    }
}

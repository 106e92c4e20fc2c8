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
#[command(after_help = "Values are printed only with --key, or with -o json, yaml or env.")]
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
    /// Also when empty: by this, `import` tells that `data` is text, where the API's reply has base64.
    data_base64: BTreeMap<String, Base64>,
    checksum: String,
    device_count: usize,
    metadata: Metadata,
}

impl Get {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let path = client.options.path(&self.name)?;
        let format = client.options.output;
        if self.key.is_none() && self.version.is_none() && format == Format::Text {
            let secret = client.describe(&path).await?;
            return format.print(&secret, || describe(&secret));
        }
        let Secret { path, data, checksum, device_count, metadata } = match self.version {
            Some(version) => client.read_version(&path, version).await?,
            None => client.read(&path).await?.ok_or_else(|| Error::no_secret(&path))?,
        };
        let keys = data.keys().cloned().collect::<Vec<_>>().join(", ");
        let is_text = |value: &Base64| str::from_utf8(value.0.expose()).is_ok();
        let Some(key) = self.key else {
            if format == Format::Env {
                return print_env(data.iter());
            }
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
            Format::Env => print_env([(&key, value)].into_iter()),
            _ if is_text(value) => format.print(&BTreeMap::from([(key, Text(value.0.clone()))]), String::new),
            _ => Err(Error::stopped(
                "the value is binary; leave out -o for its bytes, or --key for dataBase64",
            )),
        }
    }
}

/// All or nothing, since a script would not notice a missing line.
fn print_env<'a>(data: impl Iterator<Item = (&'a String, &'a Base64)>) -> Result {
    let line = |(key, value): (&String, &Base64)| {
        let binary =
            || Error::stopped(format!("the value of {key} is binary; use -o json, or --key for another key"));
        hsm_secrets::import::print_env(&key.parse()?, &value.0).ok_or_else(binary)
    };
    data.map(line).collect::<Result<Vec<_>>>()?.iter().try_for_each(|line| output::write(line.as_bytes()))
}

fn expiry(key: &str, at: Timestamp) -> String {
    match Timestamp::now() {
        now if now < at => format!("{key} expires {at:.0}, in {}", output::span(now, at)),
        now => format!("{key} EXPIRED {at:.0}, {} ago", output::span(at, now)),
    }
}

fn describe(secret: &SecretDescription) -> String {
    let SecretDescription { item, metadata, keys, .. } = secret;
    let labels = metadata.labels.iter().flatten().filter(|(name, _)| !name.starts_with("sync."));
    let labels = labels.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ");
    let certificates = item.expires.iter().map(|(key, at)| row!["Certificate:", expiry(key, *at)]);
    let owners =
        secret.owners.iter().map(|(key, push)| row!["Owner:", format!("{key} is of HSMPushSecret {push}")]);
    let rows = [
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
    ];
    table(rows.into_iter().chain(certificates).chain(owners))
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
    /// Only secrets with this label; repeatable
    #[arg(long, short, value_name = "NAME[=VALUE]", conflicts_with = "deleted")]
    label: Vec<String>,
    /// Only secrets with a certificate that has expired, or does within this time, such as 30d
    #[arg(long, value_name = "DURATION", conflicts_with = "deleted")]
    expiring: Option<String>,
}

impl List {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let prefix = client.options.prefix() + self.prefix.as_deref().unwrap_or_default();
        let query = ListQuery {
            prefix: Some(prefix),
            details: Some(true),
            deleted: self.deleted.then_some(true),
            label: Some(self.label.join(",")).filter(|labels| !labels.is_empty()),
            expiring: self.expiring.clone(),
            ..ListQuery::default()
        };
        let list: SecretList = client.query(&["hsm", "secrets"], &query).await?;
        output::warn(&list.warnings);
        let mut data = json!({"count": list.count, "secrets": list.secrets, "items": list.items});
        if self.show_devices && client.options.output != Format::Text {
            data["deviceStatus"] = json!(client.get::<Devices>(&["hsm", "devices"]).await?.connections());
        }
        let shown = [
            self.all_namespaces,
            true,
            self.show_devices,
            self.show_devices,
            true,
            true,
            self.expiring.is_some(),
        ];
        let columns = |row: Vec<String>| {
            row.into_iter().zip(shown).filter(|(_, shown)| *shown).map(|(cell, _)| cell).collect()
        };
        let rows = list.items.iter().map(|item| {
            let modified = or_dash(item.modified.map(|at| output::span(at, Timestamp::now())));
            let namespace = or_dash(namespace_of(&item.path));
            let users = or_dash(Some(item.used_by.join(",")));
            let expiries = Vec::from_iter(item.expires.iter().map(|(key, at)| expiry(key, *at))).join("; ");
            row![namespace, item.path, item.copies, replication(item), modified, users, expiries]
        });
        let rows = [row!["NAMESPACE", "NAME", "DEVICES", "STATUS", "MODIFIED", "USED BY", "CERTIFICATES"]]
            .into_iter()
            .chain(rows);
        client.options.output.print(&data, || match list.count {
            0 => "No secrets found.".to_owned(),
            count => format!("{}\nTotal: {}", table(rows.map(columns)), counted(count, "secret")),
        })
    }
}

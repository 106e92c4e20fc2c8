//! `create`, `update`, `delete` and `rename-key`. The server does every merge, so each is atomic.

use std::collections::BTreeMap;

use hsm_proto::{Content, KeyName, SecretPath, Value};
use http::{Method, header};
use serde::Serialize;

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
    prompt,
};
use hsm_rest::{Base64, Deleted, Metadata, Secret, SecretWrite, WriteResult, Written};
use hsm_secrets::import::ValueSources;

#[derive(clap::Args)]
pub struct Write {
    /// The secret's path
    name: String,
    #[command(flatten)]
    sources: ValueSources,
    /// Ask for keys and values; values are not shown as you type
    #[arg(long)]
    interactive: bool,
    /// What the secret is for
    #[arg(long)]
    description: Option<String>,
    /// Remove the keys that are not given (create only)
    #[arg(long)]
    replace: bool,
    /// Show which keys would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Show which keys change, then write
    #[arg(long)]
    diff: bool,
    /// Print values too in a dry run or diff
    #[arg(long)]
    show_values: bool,
}

impl Write {
    pub async fn run(self, options: &Options, must_exist: bool) -> Result {
        if must_exist && self.replace {
            return Err(Error::stopped("update only merges; to replace every key, use `create --replace`"));
        }
        if self.show_values && !(self.diff || (self.dry_run && options.output == output::Format::Text)) {
            return Err(Error::stopped("--show-values is for --diff, or for --dry-run with -o text"));
        }
        let (path, data) = (options.path(&self.name)?, self.values()?);
        let client = Client::connect(options).await?;
        let mut precondition = must_exist.then(|| (header::IF_MATCH, "*".to_owned()));
        let missing = || Error::stopped(format!("there is no secret {path}; `create` makes one"));
        let mut body = body(
            &data,
            self.description.map(|text| Metadata { description: Some(text), ..Default::default() }),
        );
        if self.dry_run || self.diff || (self.replace && body.metadata.is_some()) {
            let stored = client.read(&path).await?;
            if must_exist && stored.is_none() {
                return Err(missing());
            }
            let changes = Changes::new(&path, stored.as_ref(), &data, self.replace);
            let text = || changes.describe(self.show_values.then_some((stored.as_ref(), &data)));
            if self.dry_run {
                return options.output.print(&changes, || text() + "Dry run: nothing was written.");
            } else if self.diff {
                output::note(text().trim_end());
            }
            // A PUT replaces all metadata, and only the description was given.
            if let (Some(given), Some(stored)) = (&mut body.metadata, &stored) {
                *given = Metadata { description: given.description.take(), ..stored.metadata.clone() };
            }
            // What was shown is what is changed, or nothing is.
            precondition = Some(match stored {
                Some(stored) => (header::IF_MATCH, format!("\"{}\"", stored.checksum)),
                None => (header::IF_NONE_MATCH, "*".to_owned()),
            });
        }
        let mut request =
            client.secret(if self.replace { Method::PUT } else { Method::PATCH }, &path).json(&body);
        if let Some((name, value)) = precondition {
            request = request.header(name, value);
        }
        match client.send(request).await {
            Err(error) if error.has_code("precondition_failed") && must_exist && !self.diff => Err(missing()),
            other => report(options, &other?),
        }
    }

    fn values(&self) -> Result<BTreeMap<KeyName, Value>> {
        if self.sources.is_empty() && !self.interactive && (self.description.is_none() || self.replace) {
            return Err(Error::stopped(
                "give values with --from-literal, --from-file, --from-env-file or --interactive",
            ));
        }
        let mut values = self.sources.read()?;
        output::warn(&values.notes);
        if self.interactive {
            ask_for_values(&mut values.data)?;
        }
        let content = Content::new(values.data);
        if self.description.is_none() || !content.data.is_empty() {
            content.check()?;
        }
        Ok(content.data)
    }
}

fn ask_for_values(data: &mut BTreeMap<KeyName, Value>) -> Result {
    loop {
        let key: KeyName = match prompt::line("Key (empty to finish): ")?.trim() {
            "" => return Ok(()),
            key => key.parse()?,
        };
        let value = prompt::hidden(&format!("Value of {key}: "))?;
        data.insert(key, value);
    }
}

pub fn body(data: &BTreeMap<KeyName, Value>, metadata: Option<Metadata>) -> SecretWrite {
    let data = data.iter().map(|(key, value)| (key.to_string(), Base64(value.clone())));
    SecretWrite { data_base64: Some(data.collect()), metadata, ..SecretWrite::default() }
}

fn report(options: &Options, written: &Written) -> Result {
    output::warn(&written.warnings);
    options.output.print(written, || {
        let verb = match written.result {
            WriteResult::Created => "created",
            WriteResult::Updated => "updated",
            WriteResult::Unchanged => "unchanged",
        };
        let (keys, tokens) = (counted(written.keys, "key"), counted(written.copies, "token"));
        let hint = match written.readers.as_slice() {
            [only] if only != "*" && !written.path.starts_with("ns/") => {
                "\nFor another namespace, store it with --for NAMESPACE or add a rule to the HSMDevice's spec.access."
            }
            _ => "",
        };
        format!("Secret {} {verb}: {keys}, on {tokens}.\nReadable by: {}{hint}", written.path, readers(&written.readers))
    })
}

pub fn readers(namespaces: &[String]) -> String {
    if namespaces.iter().any(|name| name == "*") {
        "every namespace".to_owned()
    } else {
        namespaces.join(", ")
    }
}

/// What a write would do, by key.
#[derive(Serialize)]
pub struct Changes {
    pub path: String,
    pub result: WriteResult,
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
}

impl Changes {
    pub fn new(
        path: &SecretPath,
        stored: Option<&Secret>,
        data: &BTreeMap<KeyName, Value>,
        replace: bool,
    ) -> Self {
        let old =
            |key: &KeyName| stored.and_then(|stored| stored.data.get(key.as_str())).map(|value| &value.0);
        let differing = data.iter().filter(|(key, value)| old(key) != Some(value)).map(|(key, _)| key);
        let (added, changed): (Vec<_>, Vec<_>) = differing.partition(|key| old(key).is_none());
        let stored_keys = stored.into_iter().flat_map(|stored| stored.data.keys());
        let removed: Vec<_> =
            stored_keys.filter(|key| replace && !data.contains_key(key.as_str())).cloned().collect();
        let result = match stored {
            None => WriteResult::Created,
            Some(_) if added.is_empty() && changed.is_empty() && removed.is_empty() => WriteResult::Unchanged,
            Some(_) => WriteResult::Updated,
        };
        let names = |keys: Vec<&KeyName>| keys.into_iter().map(KeyName::to_string).collect();
        Self { path: path.to_string(), result, added: names(added), changed: names(changed), removed }
    }

    pub fn describe(&self, values: Option<(Option<&Secret>, &BTreeMap<KeyName, Value>)>) -> String {
        let verb = match self.result {
            WriteResult::Created => "create",
            WriteResult::Updated => "update",
            WriteResult::Unchanged => "keep",
        };
        let mut text = format!("{verb} {}\n", self.path);
        for (sign, keys) in [('+', &self.added), ('~', &self.changed), ('-', &self.removed)] {
            for key in keys {
                let shown = values.map(|(stored, data)| {
                    let old = stored.and_then(|stored| stored.data.get(key)).map(|value| &value.0);
                    let sides = old.into_iter().chain(data.get(key.as_str()));
                    let sides: Vec<_> =
                        sides.map(|value| format!("\"{}\"", value.expose().escape_ascii())).collect();
                    format!(": {}", sides.join(" -> "))
                });
                text += &format!("  {sign} {key}{}\n", shown.unwrap_or_default());
            }
        }
        text
    }
}

#[derive(clap::Args)]
pub struct Delete {
    /// The secret's path
    name: String,
    /// Delete only this key
    #[arg(long)]
    key: Option<KeyName>,
    /// Do not ask
    #[arg(long)]
    force: bool,
}

impl Delete {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let path = client.options.path(&self.name)?;
        let what =
            self.key.as_ref().map_or_else(|| format!("secret {path}"), |key| format!("key {key} of {path}"));
        if !self.force {
            prompt::confirm_by_name(
                &format!("This deletes the {what} from every token, for good."),
                &self.name,
            )?;
        }
        let route =
            ["hsm", "secrets", path.as_str()].into_iter().chain(self.key.as_ref().map(KeyName::as_str));
        let deleted: Deleted =
            client.send(client.request(Method::DELETE, &route.collect::<Vec<_>>())).await?;
        output::warn(&deleted.warnings);
        client.options.output.print(&deleted, || match deleted.existed {
            true => format!("Deleted the {what}, on {}.", counted(deleted.devices, "token")),
            false => format!("There is no {what}; nothing was deleted."),
        })
    }
}

#[derive(clap::Args)]
pub struct RenameKey {
    /// The secret's path
    name: String,
    /// The key's name now
    old: KeyName,
    /// Its new name
    new: KeyName,
}

impl RenameKey {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let rename = Some([(self.old.to_string(), self.new.to_string())].into());
        let request = client.secret(Method::PATCH, &client.options.path(&self.name)?);
        let written: Written =
            client.send(request.json(&SecretWrite { rename, ..SecretWrite::default() })).await?;
        output::warn(&written.warnings);
        client
            .options
            .output
            .print(&written, || format!("Renamed {} to {} in {}.", self.old, self.new, written.path))
    }
}

//! `create`, `update`, `delete` and `rename-key`. The server does every merge, so each is atomic.

use std::collections::BTreeMap;

use hsm_proto::{Content, KeyName, Record, SecretPath, Value, VersionVector};
use http::{Method, header};
use serde::Serialize;

use super::changes::{KeyChanges, content_of};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
    prompt,
};
use hsm_rest::{Base64, Deleted, SecretWrite, WriteResult, Written};
use hsm_secrets::{
    edit::{Body, Edit, KeyEdit, MetadataFields},
    import::{ValueSources, Values},
};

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
    /// A label to set, or with NAME- to remove; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label)]
    label: Vec<(String, Option<String>)>,
    /// Write a key although an HSMPushSecret will change it back
    #[arg(long)]
    force: bool,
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
        let path = options.path(&self.name)?;
        let edit = self.edit()?;
        let client = Client::connect(options).await?;
        let mut precondition = must_exist.then(|| (header::IF_MATCH, "*".to_owned()));
        let missing = || Error::stopped(format!("there is no secret {path}; `create` makes one"));
        if self.dry_run || self.diff {
            let stored = read_record(&client, &path).await?;
            if must_exist && stored.is_none() {
                return Err(missing());
            }
            let preview = Preview::new(&path, stored.as_ref(), &edit)?;
            let text = || preview.describe(self.show_values.then_some((stored.as_ref(), &edit.set)));
            if self.dry_run {
                return options.output.print(&preview, || text() + "Dry run: nothing was written.");
            }
            output::note(text().trim_end());
            // The write fails if the secret is no longer the one that the diff was made from.
            precondition = Some(match stored {
                Some(stored) => (header::IF_MATCH, format!("\"{}\"", stored.version())),
                None => (header::IF_NONE_MATCH, "*".to_owned()),
            });
        }
        let (allow_ciphertext, spare_pushed_keys) = (self.sources.allow_ciphertext, !self.force);
        let body = SecretWrite { allow_ciphertext, spare_pushed_keys, ..body(&edit) };
        let mut request = client.secret(method(&edit), &path).json(&body);
        if let Some((name, value)) = precondition {
            request = request.header(name, value);
        }
        match client.send(request).await {
            Err(error) if error.has_code("precondition_failed") && must_exist && !self.diff => Err(missing()),
            other => report(options, &other?),
        }
    }

    fn edit(&self) -> Result<KeyEdit> {
        let describes = self.description.is_some() || !self.label.is_empty();
        if self.sources.is_empty() && !self.interactive && (!describes || self.replace) {
            return Err(Error::stopped(
                "give values with --from-literal, --from-file, --from-env-file or --interactive",
            ));
        }
        let mut values = self.sources.read()?;
        output::warn(&values.notes);
        if self.interactive {
            ask_for_values(&mut values)?;
        }
        let content = Content::new(values.data);
        if !describes || !content.data.is_empty() {
            content.check()?;
        }
        let metadata = MetadataFields { description: self.description.clone(), ..MetadataFields::default() };
        let labels = self.label.iter().cloned().collect();
        Ok(KeyEdit { metadata, labels, ..KeyEdit::given(content, values.nulls, self.replace) })
    }
}

fn parse_label(text: &str) -> std::result::Result<(String, Option<String>), &'static str> {
    match (text.split_once('='), text.strip_suffix('-')) {
        _ if text.starts_with("sync.") => {
            Err("labels that start with sync. are the operator's; choose another name")
        }
        (Some((name, value)), _) if !name.is_empty() => Ok((name.into(), Some(value.into()))),
        (None, Some(name)) if !name.is_empty() => Ok((name.into(), None)),
        _ => Err("write NAME=VALUE, or NAME- to remove it"),
    }
}

fn ask_for_values(values: &mut Values) -> Result {
    loop {
        let key: KeyName = match prompt::line("Key (empty to finish): ")?.trim() {
            "" => return Ok(()),
            key => key.parse()?,
        };
        let value = prompt::hidden(&format!("Value of {key}: "))?;
        values.nulls.remove(&key);
        values.data.insert(key, value);
    }
}

pub fn method(edit: &KeyEdit) -> Method {
    if edit.replace { Method::PUT } else { Method::PATCH }
}

/// What makes the server apply `edit`.
pub fn body(edit: &KeyEdit) -> SecretWrite {
    let data = edit.set.iter().map(|(key, value)| (key.to_string(), Base64(value.clone())));
    SecretWrite {
        data: (!edit.remove.is_empty())
            .then(|| edit.remove.iter().map(|key| (key.to_string(), None)).collect()),
        data_base64: Some(data.collect()),
        metadata: (edit.metadata != MetadataFields::default()).then(|| edit.metadata.clone()),
        merge_metadata: edit.replace,
        labels: edit.labels.clone(),
        if_absent: edit.if_absent.iter().map(KeyName::to_string).collect(),
        ..SecretWrite::default()
    }
}

/// As much of the stored record as the API shows, which is enough for a dry run.
pub async fn read_record(client: &Client<'_>, path: &SecretPath) -> Result<Option<Record>> {
    let Some(secret) = client.read(path).await? else { return Ok(None) };
    let version = secret.checksum.parse().map_err(Error::stopped)?;
    Ok(Some(Record::new(path.clone(), version, VersionVector::default(), Some(content_of(secret)?))))
}

pub fn report(options: &Options, written: &Written) -> Result {
    output::warn(&written.warnings);
    options.output.print(written, || {
        let verb = written.result.as_str();
        let keys = counted(written.keys, "key");
        let tokens = counted(written.copies, "token");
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

/// The manager gives the version and the origin, so these are as long as they get.
fn record_size(path: &SecretPath, stored: Option<&Record>, body: &Body) -> u32 {
    let version = hsm_proto::Version { clock: hsm_proto::now_millis(), write_id: u64::MAX };
    let seen = stored.map(Record::seen).filter(|seen| !seen.is_empty()).cloned();
    let seen = seen.unwrap_or_else(|| vec![(hsm_proto::Origin(u32::MAX), version.clock)].into());
    Record::new(path.clone(), version, seen, body.content().cloned())
        .encoded()
        .len()
        .try_into()
        .unwrap_or(u32::MAX)
}

/// What a write would do, by key.
#[derive(Serialize)]
pub struct Preview {
    pub path: String,
    pub result: WriteResult,
    #[serde(flatten)]
    keys: KeyChanges,
    /// Of the record that would be written.
    #[serde(skip)]
    pub size: Option<u32>,
}

impl Preview {
    pub fn new(path: &SecretPath, stored: Option<&Record>, edit: &KeyEdit) -> Result<Self> {
        // The server moves a secret out of the old layout even if it stays the same.
        let renew = stored.is_some_and(|record| record.version().is_legacy());
        let plan = Edit::Keys(edit.clone()).plan(stored.into(), renew);
        let plan = plan.map_err(|error| Error::stopped(format!("{path}: {error}")))?;
        let nothing = Content::default();
        let old = stored.and_then(Record::content).unwrap_or(&nothing);
        let new = plan.body.as_ref().and_then(Body::content).unwrap_or(old);
        Ok(Self {
            path: path.to_string(),
            result: WriteResult::of(plan.existed, plan.body.is_some()),
            keys: KeyChanges::between(old, new),
            size: plan.body.as_ref().map(|body| record_size(path, stored, body)),
        })
    }

    pub fn unchanged(path: &SecretPath) -> Self {
        Self {
            path: path.to_string(),
            result: WriteResult::Unchanged,
            keys: KeyChanges::default(),
            size: None,
        }
    }

    pub fn describe(&self, values: Option<(Option<&Record>, &BTreeMap<KeyName, Value>)>) -> String {
        let verb = match self.result {
            WriteResult::Created => "create",
            WriteResult::Updated => "update",
            WriteResult::Unchanged => "keep",
        };
        let nothing = Content::default();
        let values =
            values.map(|(stored, data)| (stored.and_then(Record::content).unwrap_or(&nothing), data));
        format!("{verb} {}\n{}", self.path, self.keys.describe(values))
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
                &format!(
                    "This deletes the {what} from every token. `kubectl hsm rollback` undoes that while its history is kept."
                ),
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
        let written: Written = client
            .send(request.json(&SecretWrite { rename, spare_pushed_keys: true, ..SecretWrite::default() }))
            .await?;
        output::warn(&written.warnings);
        client
            .options
            .output
            .print(&written, || format!("Renamed {} to {} in {}.", self.old, self.new, written.path))
    }
}

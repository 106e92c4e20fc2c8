//! `history`, `diff`, `rollback` and `destroy`.

use hsm_proto::{Content, KeyName, SecretPath, Version};
use hsm_rest::{ChangesQuery, RollbackRequest, RolledBack, VersionQuery, VersionState, Written};
use http::Method;
use serde_json::json;

use super::changes::{KeyChanges, content_of};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output::{self, Format, counted, history_table},
    prompt,
};

async fn history_of(client: &Client<'_>, path: &SecretPath) -> Result<hsm_rest::History> {
    client.get(&["hsm", "history", path.as_str()]).await
}

#[derive(clap::Args)]
pub struct History {
    /// The secret's path [default: every secret that you may read]
    name: Option<String>,
    /// Without a path: how many changes to show [default: 50]
    #[arg(long, conflicts_with = "name")]
    limit: Option<usize>,
}

impl History {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let options = client.options;
        let history = match &self.name {
            Some(name) => history_of(client, &options.path(name)?).await?,
            None => {
                client
                    .query(
                        &["hsm", "history"],
                        &ChangesQuery { prefix: Some(options.prefix()), limit: self.limit },
                    )
                    .await?
            }
        };
        output::warn(&history.warnings);
        options.output.print(&history, || match history.versions.as_slice() {
            [] => "No changes found.".to_owned(),
            versions => history_table(versions, self.name.is_none()),
        })
    }
}

#[derive(clap::Args)]
pub struct Diff {
    /// The secret's path
    name: String,
    /// The older version [default: the one before the current]
    from: Option<Version>,
    /// The newer version [default: the current one]
    to: Option<Version>,
    /// Print the values too
    #[arg(long)]
    show_values: bool,
}

impl Diff {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let (path, format) = (client.options.path(&self.name)?, client.options.output);
        if self.show_values && format != Format::Text {
            return Err(Error::stopped(
                "--show-values is for -o text; `get --version` prints values as JSON or YAML",
            ));
        }
        let versions = history_of(client, &path).await?.versions;
        let listed =
            versions.iter().skip(1).find(|it| it.state != VersionState::Conflict).map(|it| it.version);
        let from = self.from.or(versions.first().and_then(|current| current.replaces)).or(listed);
        let (from, to) = (from.zip(self.to.or(versions.first().map(|current| current.version))))
            .ok_or_else(|| Error::stopped(format!("{path} has no earlier version to compare with")))?;
        let read = async |version| match versions.iter().find(|it| it.version == version) {
            Some(revision) if revision.state == VersionState::Deleted => Ok(Content::default()),
            _ => content_of(client.read_version(&path, version).await?),
        };
        let (old, new) = (read(from).await?, read(to).await?);
        let (changes, metadata_differs) = (KeyChanges::between(&old, &new), old.metadata != new.metadata);
        let data = json!({"path": path, "from": from, "to": to, "keys": changes, "metadataDiffers": metadata_differs});
        format.print(&data, || {
            let keys = changes.describe(self.show_values.then_some((&old, &new.data)));
            let rest = match (metadata_differs, keys.is_empty()) {
                (true, _) => "The description or labels differ.",
                (false, true) => "They hold the same.",
                (false, false) => "",
            };
            format!("{path}, from {from} to {to}\n{keys}{rest}")
        })
    }
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The secret's path
    name: String,
    /// The version to go back to [default: the last one that differs]
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Roll back only this key
    #[arg(long)]
    key: Option<KeyName>,
}

impl Rollback {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let path = client.options.path(&self.name)?;
        let request =
            RollbackRequest { to: self.to.map(String::from), key: self.key.map(|key| key.to_string()) };
        let done: RolledBack = client.post(&["hsm", "history", path.as_str(), "rollback"], &request).await?;
        output::warn(&done.written.warnings);
        client.options.output.print(&done, || {
            let RolledBack { to, changed, written } = &done;
            if written.result == hsm_rest::WriteResult::Unchanged {
                return format!("Secret {path} holds the values of {to} already; nothing was written.");
            }
            let changed = if changed.is_empty() { "no key".to_owned() } else { changed.join(", ") };
            let tokens = counted(written.copies, "token");
            format!(
                "Rolled {path} back to {to}, as version {}, on {tokens}.\nChanged: {changed}",
                written.version
            )
        })
    }
}

#[derive(clap::Args)]
pub struct Destroy {
    /// The secret's path
    name: String,
    /// Only this version [default: all but the current one]
    #[arg(long)]
    version: Option<Version>,
    /// Do not ask
    #[arg(long)]
    force: bool,
}

impl Destroy {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let path = client.options.path(&self.name)?;
        let what = self.version.map_or("the history".to_owned(), |version| format!("version {version}"));
        if !self.force {
            prompt::confirm_by_name(
                &format!("This removes {what} of {path} from every token, for good."),
                &self.name,
            )?;
        }
        let request = client.request(Method::DELETE, &["hsm", "history", path.as_str()]);
        let written: Written =
            client.send(request.query(&VersionQuery { version: self.version.map(String::from) })).await?;
        output::warn(&written.warnings);
        client.options.output.print(&written, || {
            format!(
                "Destroyed {what} of {path}, on {}. Earlier backups are not changed.",
                counted(written.copies, "token")
            )
        })
    }
}

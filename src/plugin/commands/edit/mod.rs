//! `edit`. Only the keys that the user changed are written, and only over the values that the user saw.

mod draft;

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdin},
    path::Path,
};

use hsm_proto::{KeyName, SecretPath, Value};
use hsm_rest::{SecretWrite, Written};
use hsm_secrets::{ciphertext, edit::KeyEdit, import};
use http::{Method, header};

use self::draft::Draft;
use super::{changes::content_of, write};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output, prompt,
};

/// Of the write, while other keys keep changing.
const ATTEMPTS: usize = 8;

type Data = BTreeMap<KeyName, Value>;

#[derive(clap::Args)]
#[command(after_help = "The editor is that of KUBE_EDITOR, EDITOR or VISUAL, else vi.")]
pub struct Edit {
    /// The secret's path
    name: String,
    /// Store values that SOPS, age, PGP or Vault has encrypted as they are
    #[arg(long)]
    allow_ciphertext: bool,
}

impl Edit {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let path = client.options.path(&self.name)?;
        let (_, mut seen) = read(client, &path).await?;
        let (text, shown) = to_text(&path, &seen);
        let mut draft = Draft::new(text.expose())?;
        loop {
            let edited = draft.edit().await?;
            let saved = async {
                let edit = self.changes(&shown, edited.expose())?;
                if edit.set.is_empty() && edit.remove.is_empty() {
                    return Ok(None);
                }
                save(client, &path, &edit, &mut seen).await.map(Some)
            };
            match draft.unless_interrupted(saved).await? {
                Ok(Some(written)) => return write::report(client.options, &written),
                Ok(None) => {
                    output::note("Nothing was changed.");
                    return Ok(());
                }
                Err(error) if stdin().is_terminal() => {
                    output::note(format!("Error: {error}"));
                    let asking = tokio::task::spawn_blocking(|| {
                        prompt::line("Edit again? Otherwise your changes are dropped. [Y/n] ")
                    });
                    let answer = draft.unless_interrupted(asking).await?.map_err(Error::stopped)??;
                    if answer.trim().to_lowercase().starts_with('n') {
                        return Err(Error::stopped("the edit was not saved"));
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn changes(&self, shown: &Data, edited: &[u8]) -> Result<KeyEdit> {
        let import::Values { mut data, notes, .. } = import::parse_env(Path::new("your edit"), edited)?;
        // An emptied file is how one leaves most such editors without saving.
        if data.is_empty() {
            return Ok(KeyEdit::default());
        }
        output::warn(&notes);
        let remove = shown.keys().filter(|key| !data.contains_key(*key)).cloned().collect();
        data.retain(|key, value| shown.get(key) != Some(value));
        ciphertext::check(data.iter().filter(|_| !self.allow_ciphertext)).map_err(|found| {
            Error::stopped(format!("{found}, or store it as it is with --allow-ciphertext"))
        })?;
        Ok(KeyEdit { set: data, remove, ..KeyEdit::default() })
    }
}

/// The version and the values.
async fn read(client: &Client<'_>, path: &SecretPath) -> Result<(String, Data)> {
    let secret = client.read(path).await?.ok_or_else(|| Error::no_secret(path))?;
    Ok((secret.checksum.clone(), content_of(secret)?.data))
}

/// The file to edit, and the values that are in it.
fn to_text(path: &SecretPath, data: &Data) -> (Value, Data) {
    let mut lines = vec![
        format!("# {path}. Remove a line to remove its key; empty the file to change nothing.\n").into(),
    ];
    let mut shown = Data::new();
    for (key, value) in data {
        let line = import::print_env(key, value);
        shown.extend(line.is_some().then(|| (key.clone(), value.clone())));
        lines.push(line.unwrap_or_else(|| format!("# {key} is binary, and stays as it is.\n").into()));
    }
    (Value::new(Vec::from_iter(lines.iter().map(|line| line.as_bytes())).concat()), shown)
}

/// A clash is reported once: it goes into `seen`, so that saving again replaces the other value knowingly.
async fn save(client: &Client<'_>, path: &SecretPath, edit: &KeyEdit, seen: &mut Data) -> Result<Written> {
    for _ in 0..ATTEMPTS {
        let (version, now) = read(client, path).await?;
        let clashes = |key: &&KeyName| now.get(*key) != seen.get(*key) && now.get(*key) != edit.set.get(*key);
        let keys = Vec::from_iter(edit.set.keys().chain(&edit.remove).filter(clashes).cloned());
        if !keys.is_empty() {
            seen.retain(|key, _| !keys.contains(key));
            seen.extend(now.into_iter().filter(|(key, _)| keys.contains(key)));
            return Err(Error::stopped(format!(
                "someone else has changed {} meanwhile, so nothing was written; `kubectl hsm history {path}` says \
                 who, and another edit replaces their value",
                Vec::from_iter(keys.iter().map(KeyName::as_str)).join(", ")
            )));
        }
        let body = SecretWrite { allow_ciphertext: true, spare_pushed_keys: true, ..write::body(edit) };
        let request = client.secret(Method::PATCH, path).header(header::IF_MATCH, format!("\"{version}\""));
        match client.send(request.json(&body)).await {
            Err(error) if error.has_code("precondition_failed") => {}
            other => return other,
        }
    }
    Err(Error::stopped("the secret keeps changing, so nothing was written; try again"))
}

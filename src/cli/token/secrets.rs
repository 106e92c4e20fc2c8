//! The verbs for single secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_proto::{Content, KeyName, SecretPath, Version};
use hsm_supervisor::{Failure, Outcome};
use zeroize::Zeroizing;

use super::{
    print, print_lines,
    session::{Access, Session, Update},
};
use hsm_secrets::{
    edit::{Body, Edit, KeyEdit, Stored},
    import::ValueSources,
};

pub(super) fn no_secret(path: &SecretPath) -> Failure {
    format!("there is no secret at {path}; `token list` shows the paths").into()
}

fn names<'a>(keys: impl Iterator<Item = &'a KeyName>) -> String {
    keys.map(KeyName::as_str).collect::<Vec<_>>().join(", ")
}

fn note_old_objects(session: &Session, path: &SecretPath) {
    if session.store.has_old_objects(path) {
        eprintln!(
            "Note: old, unencrypted objects of {path} are still on the token; `token migrate --dry-run` says why"
        );
    }
}

#[derive(clap::Args)]
pub struct List {
    /// Only the paths under this one
    prefix: Option<String>,
    /// The deleted secrets instead of the others
    #[arg(long)]
    deleted: bool,
}

impl List {
    pub fn run(self, access: &Access) -> Outcome {
        let session = access.open()?;
        let prefix = self
            .prefix
            .as_deref()
            .map(|prefix| prefix.trim_end_matches('/'))
            .filter(|prefix| !prefix.is_empty());
        let present = session
            .store
            .catalog()
            .iter()
            .filter(|(path, entry)| entry.summary().deleted == self.deleted && !path.is_sealing_key());
        print_lines(
            present.map(|(path, _)| path).filter(|path| prefix.is_none_or(|prefix| path.is_under(prefix))),
        )?;
        session.warn_if_incomplete();
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Get {
    /// Such as ns/prod/orders-db
    path: SecretPath,
    /// Print this key's value alone, with nothing added
    #[arg(long)]
    key: Option<String>,
    /// An earlier version, as `token history` lists it
    #[arg(long)]
    version: Option<Version>,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl Get {
    pub fn run(self, access: &Access) -> Outcome {
        let session = access.open()?;
        let content = match self.version {
            Some(version) => Some(session.earlier(&session.timeline(&self.path)?, version)?),
            None => session.read(&self.path)?.and_then(|record| record.decode_content()),
        };
        let data = content.ok_or_else(|| no_secret(&self.path))?.data;
        if let Some(key) = self.key {
            let missing = || format!("{} has no key {key:?}; its keys are {}", self.path, names(data.keys()));
            return Ok(print(data.get(key.as_str()).ok_or_else(missing)?.expose())?);
        }
        let shown = data.iter().map(|(key, value)| {
            let binary = |_| Shown::Binary { base64: BASE64_STANDARD.encode(value.expose()) };
            (key, str::from_utf8(value.expose()).map_or_else(binary, Shown::Text))
        });
        let mut json = Zeroizing::new(serde_json::to_vec_pretty(&shown.collect::<BTreeMap<_, _>>())?);
        json.push(b'\n');
        Ok(print(&json)?)
    }
}

#[derive(clap::Args)]
pub struct Put {
    /// Such as ns/prod/orders-db
    path: SecretPath,
    #[command(flatten)]
    values: ValueSources,
    /// Keep the secret's other keys
    #[arg(long)]
    merge: bool,
    /// Also remove the path's old-layout objects that the Go operator did not write
    #[arg(long)]
    adopt: bool,
}

impl Put {
    pub fn run(self, access: &Access) -> Outcome {
        if self.values.is_empty() {
            return Err("give the values with --from-literal, --from-file or --from-env-file".into());
        }
        let path = &self.path;
        let values = self.values.read()?;
        values.notes.iter().for_each(|note| eprintln!("Note: {note}"));
        let given = Content::new(values.data);
        given.check()?;
        let edit = Edit::Keys(KeyEdit::given(given, values.nulls, !self.merge));

        let mut session = access.open()?;
        let reading = session.stored(path, &edit)?;
        let stored = reading.as_stored();
        let body = edit.plan(stored, session.store.has_old_objects(path))?.body;
        let is_dropped = |key: &&KeyName| {
            body.as_ref().and_then(Body::content).is_some_and(|new| !new.data.contains_key(*key))
        };
        let dropped = names(stored.content().iter().flat_map(|old| old.data.keys()).filter(is_dropped));
        let update = body.map(|body| Update::of(path, &edit, stored, body));
        session.write(update.as_slice(), None, self.adopt)?;
        if !dropped.is_empty() {
            eprintln!("Note: the keys {dropped} were removed; --merge keeps a secret's other keys");
        }
        note_old_objects(&session, path);
        Ok(print_lines([format!("{path} {}", if update.is_none() { "unchanged" } else { "stored" })])?)
    }
}

#[derive(clap::Args)]
pub struct Delete {
    /// Such as ns/prod/orders-db
    path: SecretPath,
    /// Also remove the path's old-layout objects that the Go operator did not write
    #[arg(long)]
    adopt: bool,
}

impl Delete {
    pub fn run(self, access: &Access) -> Outcome {
        let path = &self.path;
        let mut session = access.open()?;
        let reading = session.stored(path, &Edit::Delete)?;
        let stored = reading.as_stored();
        // A mistyped path fails. A tombstone does not, so that the command can be run again after a crash.
        if matches!(stored, Stored::Nothing) {
            return Err(no_secret(path));
        }
        let update = Edit::Delete
            .plan(stored, self.adopt)?
            .body
            .map(|body| Update::of(path, &Edit::Delete, stored, body));
        session.write(update.as_slice(), None, self.adopt)?;
        if update.is_some() {
            note_old_objects(&session, path);
        }
        Ok(print_lines([format!("{path} deleted")])?)
    }
}

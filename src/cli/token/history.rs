//! The verbs for earlier versions.

use std::cmp::Reverse;

use hsm_agent::store::Entry;
use hsm_proto::{Content, HistoryEntry, KeyName, Record, SecretPath, Version};
use hsm_secrets::{
    edit::{self, Edit, Stored, held_pushes},
    history::{HistoryError, Timeline},
};
use hsm_supervisor::Outcome;

use super::{
    print, print_lines,
    secrets::no_secret,
    session::{Access, Session, Update},
};
use crate::plugin::output::{history_table, printable};

/// Of the whole token.
const CHANGES_LISTED: usize = 50;

impl Session {
    fn current(&self, path: &SecretPath) -> Outcome<Record> {
        self.read(path)?.ok_or_else(|| no_secret(path))
    }

    /// The values that lost to a concurrent write of the path, and where each is kept.
    fn losers_of(&self, path: &SecretPath) -> Vec<(Version, SecretPath)> {
        let loser = |(place, entry): (&SecretPath, &Entry)| {
            let held = entry.summary();
            (!held.deleted && place.keeps_loser_of(path, held.version)).then(|| (held.version, place.clone()))
        };
        self.store.catalog().iter().filter(|(place, _)| place.is_conflict()).filter_map(loser).collect()
    }

    pub fn timeline(&self, path: &SecretPath) -> Outcome<Timeline> {
        let (current, entries) = (self.current(path)?, self.store.versions().of(path.as_str()));
        let losers = Vec::from_iter(self.losers_of(path).into_iter().map(|(version, _)| version));
        Ok(Timeline::new(path, (current.version(), current.is_tombstone()), entries, &losers))
    }

    pub fn earlier(&self, timeline: &Timeline, version: Version) -> Outcome<Content> {
        let path = &timeline.with_values(version)?.path;
        let mut places = self.losers_of(path).into_iter().map(|(_, place)| place).chain([path.clone()]);
        let live =
            places.find_map(|place| self.store.get(&place).ok()?.filter(|held| held.version() == version));
        let kept = || self.store.versions().of(path.as_str()).find(|entry| entry.version() == version);
        let content =
            live.map_or_else(|| kept().and_then(HistoryEntry::content), |record| record.decode_content());
        Ok(content.ok_or_else(|| HistoryError::NotKept(path.clone(), version))?)
    }

    /// Gives what the path holds afterwards, if that has changed.
    fn edit(&mut self, path: &SecretPath, edit: &Edit) -> Outcome<Option<Update>> {
        let current = self.current(path)?;
        let stored = Stored::Record(&current);
        let update = edit.plan(stored, false)?.body.map(|body| Update::of(path, edit, stored, body));
        self.write(update.as_slice(), None, false)?;
        Ok(update)
    }
}

#[derive(clap::Args)]
pub struct History {
    /// Such as ns/prod/orders-db [default: the token's latest changes]
    path: Option<SecretPath>,
}

impl History {
    pub fn run(self, access: &Access) -> Outcome {
        let session = access.open()?;
        let revisions = match &self.path {
            Some(path) => session.timeline(path)?.into_revisions(),
            None => {
                let mut latest =
                    Vec::from_iter(session.store.catalog().iter().filter(|(path, _)| !path.is_sealing_key()));
                latest.sort_by_cached_key(|(_, entry)| Reverse(entry.summary().version));
                let mut revisions = Vec::new();
                for (path, _) in latest.into_iter().take(CHANGES_LISTED) {
                    revisions.extend(session.timeline(path)?.into_revisions());
                }
                revisions.sort_by_key(|revision| Reverse(revision.version));
                revisions.truncate(CHANGES_LISTED);
                revisions
            }
        };
        Ok(print(printable(&history_table(&revisions, self.path.is_none())))?)
    }
}

#[derive(clap::Args)]
pub struct Rollback {
    /// Such as ns/prod/orders-db
    path: SecretPath,
    /// The version to go back to [default: the last one that differs]
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Roll back only this key
    #[arg(long)]
    key: Option<KeyName>,
}

impl Rollback {
    pub fn run(self, access: &Access) -> Outcome {
        let (path, mut session) = (&self.path, access.open()?);
        let (timeline, current) = (session.timeline(path)?, session.current(path)?);
        let mut to = current.version();
        let rollback = loop {
            to = self.to.map_or_else(|| timeline.before(to), Ok)?;
            let rollback = edit::Rollback { earlier: session.earlier(&timeline, to)?, key: self.key.clone() };
            if self.to.is_some() || rollback.changes(current.content()) {
                break rollback;
            }
        };
        let Some(update) = session.edit(path, &Edit::Rollback(rollback))? else {
            return Ok(print_lines([format!("{path} unchanged")])?);
        };
        update
            .body
            .content()
            .into_iter()
            .flat_map(held_pushes)
            .for_each(|note| eprintln!("Note: {}", printable(&note)));
        Ok(print_lines([format!("{path} rolled back to {to}")])?)
    }
}

#[derive(clap::Args)]
pub struct Destroy {
    /// Such as ns/prod/orders-db
    path: SecretPath,
    /// Only this version [default: all but the current one]
    #[arg(long)]
    version: Option<Version>,
}

impl Destroy {
    pub fn run(self, access: &Access) -> Outcome {
        let (path, mut session) = (&self.path, access.open()?);
        let timeline = session.timeline(path)?;
        self.version.map(|version| timeline.find(version)).transpose()?;
        for (version, place) in session.losers_of(path) {
            if self.version.is_none_or(|only| only == version) {
                session.edit(&place, &Edit::DeleteAndDestroy)?;
            }
        }
        session.edit(path, &Edit::Destroy(self.version))?;
        let what = self.version.map_or("history".into(), |version| format!("version {version}"));
        Ok(print_lines([format!("{what} of {path} destroyed")])?)
    }
}

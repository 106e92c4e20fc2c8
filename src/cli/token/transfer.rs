//! The verbs that move many secrets at once. Each checks all of its input before it writes.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdout},
    path::PathBuf,
};

use hsm_agent::{StoreError, store::Write};
use hsm_proto::{SecretPath, now_millis, travelling};
use hsm_rest::WriteResult;
use hsm_supervisor::Outcome;

use super::{
    print, print_lines,
    session::{AUTHOR, Access, Session, Update, refuse_sealing_key},
};
use crate::plugin::output::counted;
use hsm_secrets::{
    backup::{self, Backup, Destination, Identities, Recipients},
    edit::{Edit, Stored},
    import,
};

#[derive(clap::Args)]
pub struct Import {
    /// The file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    options: import::Options,
    /// Say what would change and whether it fits, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Drop the keys of an existing secret that the file lacks [default: keep them]
    #[arg(long, conflicts_with = "skip_existing")]
    replace: bool,
    /// Leave existing secrets as they are
    #[arg(long)]
    skip_existing: bool,
    #[command(flatten)]
    identities: Identities,
    /// For a backup: also replace newer versions, and bring back what was deleted since
    #[arg(long, conflicts_with = "skip_existing")]
    force: bool,
}

impl Import {
    pub fn run(self, access: &Access) -> Outcome {
        let file = backup::read_file(&self.file)?;
        if Backup::recognises(file.expose()) {
            let import::Options { format, path, prefix, .. } = &self.options;
            if self.replace || self.skip_existing || format.is_some() || path.is_some() || prefix.is_some() {
                return Err(
                    "a backup is restored as it is: only --identity, --force and --dry-run apply to one"
                        .into(),
                );
            }
            return self.restore(&Backup::open(file.expose(), &self.identities)?, access);
        }
        if self.force || !self.identities.identity.is_empty() {
            return Err(format!(
                "{} is not a backup, and --identity and --force apply only to one",
                self.file.display()
            )
            .into());
        }
        let parsed = import::parse(&self.file, file.expose(), &self.options)?;
        let traits = parsed.manifests.values().filter_map(import::Manifest::what_is_not_stored);
        parsed.notes.iter().cloned().chain(traits).for_each(|note| eprintln!("Note: {note}"));
        self.store(parsed, access)
    }

    fn store(&self, parsed: import::Import, access: &Access) -> Outcome {
        let mut session = access.open()?;
        let mut updates = Vec::new();
        let mut lines = Vec::new();
        let would = if self.dry_run { "would be " } else { "" };
        for (path, keys) in parsed.into_edits(self.replace) {
            refuse_sealing_key(&path)?;
            let edit = Edit::Keys(keys);
            let stored = session
                .stored(&path, &edit)
                .map_err(|error| format!("{error}. Nothing was imported; --replace writes it regardless"))?;
            let plan = edit.plan(stored.as_stored(), false).map_err(|error| format!("{path}: {error}"))?;
            match plan.body {
                None => lines.push(format!("{path} unchanged")),
                Some(_) if plan.existed && self.skip_existing => {
                    lines.push(format!("{path} skipped: it exists"))
                }
                Some(body) => {
                    lines.push(format!("{path} {would}{}", WriteResult::of(plan.existed, true).as_str()));
                    updates.push(Update::of(&path, &edit, stored.as_stored(), body));
                }
            }
        }
        if self.dry_run { session.foretell(&updates) } else { session.write(&updates, None, false) }?;
        Ok(print_lines(lines)?)
    }

    fn restore(&self, backup: &Backup, access: &Access) -> Outcome {
        let now = now_millis();
        backup.check_clocks(now, self.force)?;
        let mut session = access.open()?;
        let store = &session.store;
        let held: BTreeMap<_, _> =
            backup.records.iter().map(|record| (record.path(), store.get(record.path()))).collect();
        let stored = |path: &SecretPath| match held.get(path) {
            Some(Ok(Some(record))) => Stored::Record(record),
            Some(Err(StoreError::Doubtful { .. })) => Stored::Unreadable,
            _ => Stored::Nothing,
        };
        let purge_horizon = store.lineage().map(|lineage| lineage.purge_horizon.clone()).unwrap_or_default();
        let destination = Destination {
            store_id: store.store_id(),
            purge_horizon,
            force: self.force,
            now,
            ..Destination::default()
        };
        let plan = backup.plan(&destination, stored);
        let mut updates = Vec::new();
        let mut lines = Vec::new();
        for (record, action) in &plan {
            let path = record.path();
            lines.extend(action.describe(record, stored(path), self.dry_run));
            if let Some(body) = action.body(record) {
                body.check().map_err(|error| format!("{path}: {error}. Nothing was restored"))?;
                let provenance = backup.provenance(AUTHOR, path, stored(path), &body);
                updates.push(Update { path: path.clone(), body, provenance });
            }
        }
        if self.dry_run {
            session.foretell(&updates)?;
        } else if backup.is_far_ahead(now) {
            session.write(&updates, None, false)?;
        } else {
            session.write(&updates, backup.store_id, false)?;
            catch_up(&mut session, backup)?;
        }
        print_lines(lines)?;
        match plan.iter().filter(|(record, action)| action.needs_decision(record)).count() {
            0 => Ok(()),
            count => Err(backup::undecided(count).into()),
        }
    }
}

/// Gives a token that now equals the backup the version vector of its source, so that a pool finds it up to date.
fn catch_up(Session { token, store }: &mut Session, backup: &Backup) -> Result<(), StoreError> {
    let Some((token_id, store_id)) = store.token_id().zip(store.store_id()) else { return Ok(()) };
    if store.is_damaged() || !backup.is_all_of(store_id, store.records()?.iter()) {
        return Ok(());
    }
    if !backup.purge_horizon.is_empty() {
        store.purge(&mut **token, token_id, &backup.purge_horizon)?;
    }
    store.write(
        &mut **token,
        &Write {
            token_id,
            store_id,
            changes: Vec::new(),
            seen: backup.seen.clone(),
            adopt: false,
            retention: None,
        },
    )
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    recipients: Recipients,
    /// A new file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Save what can be read of a damaged token
    #[arg(long)]
    allow_incomplete: bool,
}

impl Export {
    pub fn run(self, access: &Access) -> Outcome {
        self.recipients.check()?;
        let output = self.output.filter(|path| path.as_os_str() != "-");
        if output.is_none() && !self.recipients.armor && stdout().is_terminal() {
            return Err("a backup is binary; give --output FILE, redirect it, or pass --armor".into());
        }
        let session = access.open()?;
        let is_incomplete = session.warn_if_incomplete();
        if is_incomplete && !self.allow_incomplete {
            return Err(
                "the backup would lack secrets, so none was written; --allow-incomplete saves the rest"
                    .into(),
            );
        }
        let lineage = session.store.lineage();
        let backup = Backup {
            created_at: jiff::Timestamp::now(),
            store_id: session.store.store_id(),
            seen: lineage.filter(|_| !is_incomplete).map(|lineage| lineage.seen.clone()).unwrap_or_default(),
            purge_horizon: lineage.map(|lineage| lineage.purge_horizon.clone()).unwrap_or_default(),
            records: session.store.records()?,
            history: BTreeMap::new(),
        };
        let (versions, paths) = (session.store.versions(), session.store.catalog().iter());
        let backup =
            backup.with_history(paths.flat_map(|(path, _)| travelling(versions.of(path.as_str()))).cloned());
        let sealed = backup.seal(&self.recipients)?;
        match output {
            Some(path) => backup::save(&path, &sealed)?,
            None => std::io::Write::write_all(&mut stdout(), &sealed).and_then(|()| print([]))?,
        }
        eprintln!("Exported {}", counted(backup.secrets(), "secret"));
        Ok(())
    }
}

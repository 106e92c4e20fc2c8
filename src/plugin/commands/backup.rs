//! `backup` and `restore`. Encryption happens here, so no backup key reaches the cluster.

use std::{
    io::{IsTerminal, stdout},
    path::PathBuf,
};

use hsm_proto::{Record, now_millis};
use serde_json::json;

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
};
use hsm_rest::{Base64, Dump, DumpQuery, RestoreRequest, Restored, RestoredPath};
use hsm_secrets::backup::{self, Identities, Recipients, read_file};

/// A larger record goes alone.
const BATCH_BYTES: usize = 1 << 20;
/// A few commits, so that a request ends within its timeout on a slow token.
const BATCH_RECORDS: usize = 250;

#[derive(clap::Args)]
pub struct Backup {
    /// A new file to write [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    recipients: Recipients,
    /// Save what can be read of a damaged store
    #[arg(long)]
    allow_incomplete: bool,
}

fn whole_store(options: &Options) -> Result {
    match options.tenant {
        Some(_) => Err(Error::stopped("a backup is of the whole store; leave out --for")),
        None => Ok(()),
    }
}

impl Backup {
    pub async fn run(self, options: &Options) -> Result {
        whole_store(options)?;
        self.recipients.check()?;
        let file = self.file.filter(|file| file.as_os_str() != "-");
        if file.is_none() && !self.recipients.armor && stdout().is_terminal() {
            return Err(Error::stopped("a backup is binary; name a file, redirect it, or pass --armor"));
        }
        let client = Client::connect(options).await?;
        let query = DumpQuery { allow_incomplete: Some(self.allow_incomplete) };
        let dump: Dump = client.query(&["hsm", "backup"], &query).await.map_err(|error| match error {
            Error::Unreachable(cause) => Error::Unreachable(format!(
                "{cause}. No backup was made; if a token was lost meanwhile, the operator's log says so"
            )),
            other => other,
        })?;
        output::warn(&dump.warnings);
        let records =
            dump.records.into_iter().map(|record| Record::decode(record.0.expose()).map_err(Error::stopped));
        let backup = backup::Backup {
            created_at: jiff::Timestamp::now(),
            store_id: Some(dump.store_id),
            records: records.collect::<Result<_>>()?,
            seen: dump.seen,
            purge_horizon: dump.purge_horizon,
        };
        let sealed = backup.seal(&self.recipients)?;
        let saved = format!("Saved {}", counted(backup.secrets(), "secret"));
        let Some(file) = file else {
            // Here a closed pipe is a backup that was not made.
            output::write(&sealed)
                .map_err(|error| Error::stopped(format!("cannot write the backup: {error}")))?;
            output::note(format!("{saved}."));
            return Ok(());
        };
        backup::save(&file, &sealed)?;
        let name = file.display().to_string();
        options
            .output
            .print(&json!({"file": name, "secrets": backup.secrets()}), || format!("{saved} in {name}."))
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    identities: Identities,
    /// Also replace newer versions, and bring back what was deleted since
    #[arg(long)]
    force: bool,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Restore {
    pub async fn run(self, options: &Options) -> Result {
        whole_store(options)?;
        let backup = backup::Backup::open(read_file(&self.file)?.expose(), &self.identities)?;
        let now = now_millis();
        backup.check_clocks(now, self.force)?;
        let client = Client::connect(options).await?;
        // A store that continues such a history could never catch up with its Secrets.
        let store_id = if backup.is_far_ahead(now) { None } else { backup.store_id };
        let mut all = Restored::default();
        let progress = output::progress(backup.records.len());
        let mut records = backup.records.iter().map(Record::encoded).peekable();
        while records.peek().is_some() {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while let Some(record) = records.next_if(|next| {
                batch.is_empty() || (bytes + next.len() <= BATCH_BYTES && batch.len() < BATCH_RECORDS)
            }) {
                bytes += record.len();
                batch.push(Base64(record.clone()));
            }
            let request =
                RestoreRequest { store_id, records: batch, force: self.force, dry_run: self.dry_run };
            let restored = client.post::<Restored>(&["hsm", "restore"], &request).await?;
            all.paths.extend(restored.paths);
            all.awaited_tokens = restored.awaited_tokens;
            progress.set_position(all.paths.len() as u64);
        }
        progress.finish_and_clear();
        options.output.print(&all, || {
            let lines = all.paths.iter().filter_map(|outcome| {
                outcome
                    .summary
                    .clone()
                    .or_else(|| Some(format!("{} failed: {}", outcome.path, outcome.error.as_ref()?)))
            });
            let changed =
                all.paths.iter().filter(|outcome| outcome.written && outcome.summary.is_some()).count();
            let total = format!(
                "{} {}changed.",
                counted(changed, "secret"),
                if self.dry_run { "would be " } else { "" }
            );
            lines.chain([total]).collect::<Vec<_>>().join("\n")
        })?;
        output::warn(&next_steps(&all));
        let count = |is: fn(&RestoredPath) -> bool| all.paths.iter().filter(|outcome| is(outcome)).count();
        match (count(|outcome| outcome.error.is_some()), count(|outcome| outcome.undecided)) {
            (0, 0) => Ok(()),
            (0, undecided) => Err(Error::stopped(backup::undecided(undecided))),
            (left, _) => Err(Error::stopped(format!(
                "{left} not restored; fix the cause and run the same command again"
            ))),
        }
    }
}

fn next_steps(restored: &Restored) -> Vec<String> {
    let outdated = restored.paths.iter().filter(|outcome| outcome.outdated).map(|RestoredPath { path, .. }| {
        format!(
            "a Secret holds a later version of {path} than the backup, and keeps it; write the live value of \
             every key back, or go back to the backup's with --force"
        )
    });
    let awaited = restored.awaited_tokens.iter().map(|serial| {
        format!("the pool still waits for token {serial}; if it is lost, run `kubectl hsm devices forget {serial}`")
    });
    outdated.chain(awaited).collect()
}

//! `backup` and `restore`. Decryption happens here, so no backup's private key reaches the cluster.

use std::{
    io::{IsTerminal, stdout},
    path::PathBuf,
};

use hsm_archive::{Archive, Holdings};
use hsm_proto::{Record, SecretPath, Value, now_millis};
use serde_json::json;

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
};
use hsm_rest::{
    BackupRequest, Base64, EncryptedBackup, RestoreRequest, Restored, RestoredPath, SealingRecipient,
};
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
        let request = BackupRequest {
            recipients: self.recipients.lines()?,
            armor: self.recipients.armor,
            allow_incomplete: self.allow_incomplete,
        };
        let backup: EncryptedBackup =
            client.post(&["hsm", "backup"], &request).await.map_err(|error| match error {
                Error::Unreachable(cause) => Error::Unreachable(format!(
                    "{cause}. No backup was made; if a token was lost meanwhile, the operator's log says so"
                )),
                other => other,
            })?;
        output::warn(&backup.warnings);
        let sealed = Vec::from_iter(backup.parts.into_iter().flat_map(|part| part.0.expose().to_vec()));
        let saved = format!("Saved {}", counted(backup.secrets, "secret"));
        match &file {
            Some(file) => backup::save(file, &sealed)?,
            // Here a closed pipe is a backup that was not made.
            None => output::write(&sealed)
                .map_err(|error| Error::stopped(format!("cannot write the backup: {error}")))?,
        }
        for key in &backup.pending_keys {
            match client.post::<SealingRecipient>(&["hsm", "sealing-keys", key, "publish"], &()).await {
                Ok(_) => {
                    output::note(format!("The sealing key {key} has a second copy now, and is published."))
                }
                Err(error) => output::warn(&[format!(
                    "the sealing key {key} is in the backup, but not published: {error}"
                )]),
            }
        }
        let Some(name) = file.map(|file| file.display().to_string()) else {
            output::note(format!("{saved}."));
            return Ok(());
        };
        options
            .output
            .print(&json!({"file": name, "secrets": backup.secrets}), || format!("{saved} in {name}."))
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup; - for standard input; or an s3:// or file:// URL, for the newest backup there
    #[arg(value_name = "FILE|URL")]
    file: PathBuf,
    /// Only the secret at this path, and those under it
    #[arg(long, value_name = "PREFIX")]
    path: Option<String>,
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
        let mut backup = match self.file.to_str().filter(|name| name.contains("://")) {
            Some(url) => newest_at(url, &self.identities).await?,
            None => backup::Backup::open(read_file(&self.file)?.expose(), &self.identities)?,
        };
        if let Some(prefix) = &self.path {
            let prefix: SecretPath = prefix.trim_end_matches('/').parse()?;
            backup.records.retain(|record| record.path().is_under(prefix.as_str()));
            if backup.records.is_empty() {
                return Err(Error::stopped(format!(
                    "the backup has nothing at or under {prefix}; --dry-run without --path lists what it has"
                )));
            }
        }
        let now = now_millis();
        backup.check_clocks(now, self.force)?;
        let client = Client::connect(options).await?;
        // A store that continues such a history could never catch up with its Secrets.
        let store_id = if backup.is_far_ahead(now) { None } else { backup.store_id };
        let mut all = Restored::default();
        let progress = output::progress(backup.records.len());
        let size = |record: &Record| {
            let history = backup.history_of(record.path()).iter().map(|entry| entry.encoded().len());
            record.encoded().len() + history.sum::<usize>()
        };
        let mut records = backup.records.iter().peekable();
        while records.peek().is_some() {
            let (mut batch, mut history, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(record) = records.next_if(|next| {
                batch.is_empty() || (bytes + size(next) <= BATCH_BYTES && batch.len() < BATCH_RECORDS)
            }) {
                bytes += size(record);
                batch.push(Base64(record.encoded().clone()));
                history.extend(
                    backup.history_of(record.path()).iter().map(|entry| Base64(Value::new(entry.encoded()))),
                );
            }
            let request = RestoreRequest {
                store_id,
                records: batch,
                history,
                force: self.force,
                dry_run: self.dry_run,
            };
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

/// It takes the keys to a bucket from the environment, as other S3 clients do.
async fn newest_at(url: &str, identities: &Identities) -> Result<backup::Backup> {
    let setting = |name: &str| match (name, std::env::var_os(name)) {
        (hsm_archive::CA_BUNDLE, Some(file)) => Ok(Some(hsm_secrets::import::read_file(file.as_ref())?)),
        (_, text) => Ok::<_, Error>(text.map(|text| Value::new(text.into_encoded_bytes()))),
    };
    let settings = hsm_archive::SETTINGS
        .into_iter()
        .filter_map(|name| Some(setting(name).transpose()?.map(|value| (name.to_owned(), value))));
    let (archive, named) =
        Archive::with_name(url, &settings.collect::<Result<_>>()?).map_err(Error::stopped)?;
    let (name, others) = match named {
        Some(name) => (name, Vec::new()),
        None => {
            let listed = archive.list().await.map_err(Error::stopped)?;
            (hsm_archive::newest(&listed).map_err(Error::stopped)?.clone(), listed)
        }
    };
    output::note(format!(
        "Reading {name}, which has {} as of {:.0}.",
        counted(name.secrets, "secret"),
        name.time
    ));
    let mut file = Vec::new();
    archive.fetch(&name, &mut file).await.map_err(Error::stopped)?;
    let backup = backup::Backup::open(&file, identities)?;
    let mut holdings = Holdings::new(name.store, backup.purge_horizon.clone());
    backup.records.iter().for_each(|record| holdings.add(&record.summary()));
    if let Some(other) = others.iter().filter(|other| !holdings.supersede(other)).max() {
        let advice =
            "it has writes that this one lacks; restore it too, by adding its name to the URL's path";
        output::warn(&[format!("{other} is older, but {advice}")]);
    }
    Ok(backup)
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

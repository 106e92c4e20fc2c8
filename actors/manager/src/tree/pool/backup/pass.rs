//! One look at the destination, and the backup that it lacks.

use std::{
    fs::File,
    io::{self, Seek, Write},
};

use hsm_archive::{Archive, ArchiveError, Checksummed, Holdings, Name, Settings};
use hsm_crds::{BackupSettings, reasons};
use hsm_proto::Value;
use hsm_secrets::{
    backup::{Backup, BackupError, Recipients, Writer},
    sealed::SealingKey,
};
use hsm_store::{Export, Store, StoreError};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::{BackupReport, plan};
use crate::{
    kube::request,
    shared::{Cluster, problem::Problem},
};

type Result<T = ()> = std::result::Result<T, Problem>;

fn of_archive(error: ArchiveError) -> Problem {
    match error {
        ArchiveError::Invalid(why) => Problem::new(reasons::INVALID_SPEC, format!("spec.backup: {why}")),
        other => Problem::new(reasons::DESTINATION_UNAVAILABLE, other),
    }
}

fn incomplete(why: impl ToString) -> Problem {
    let kept = "so the last backup stays as it is; `kubectl hsm backup --allow-incomplete` saves the rest";
    Problem::new(
        reasons::STORE_INCOMPLETE,
        format!("the store cannot be read whole ({}), {kept}", why.to_string()),
    )
}

fn of_draft(error: impl ToString) -> Problem {
    let message =
        format!("cannot draft the backup in {}: {}", std::env::temp_dir().display(), error.to_string());
    Problem::new(reasons::DESTINATION_UNAVAILABLE, message)
}

/// A backup that only a key inside it opens would be lost with the tokens.
pub fn check_recipients(store: &Store, recipients: &Recipients) -> std::result::Result<(), String> {
    recipients.check().map_err(|error| error.to_string())?;
    let is_own = |key: &String| {
        SealingKey::path_of(key.trim()).is_ok_and(|path| store.lookup(&path).version().is_some())
    };
    match recipients.recipient.iter().all(is_own) {
        true => {
            Err("only the store's own sealing key could open the backup; give a key that you keep elsewhere"
                .into())
        }
        false => Ok(()),
    }
}

pub struct Pass<'a> {
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    pub settings: &'a BackupSettings,
    pub report: &'a mut BackupReport,
    /// Whether it has written a backup.
    pub wrote: bool,
}

impl Pass<'_> {
    pub async fn run(&mut self) -> Result {
        let recipients = Recipients { recipient: self.settings.recipients.clone(), ..Recipients::default() };
        check_recipients(self.store, &recipients)
            .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("spec.backup: {error}")))?;
        let archive = Archive::at(&self.settings.url, &self.credentials().await?).map_err(of_archive)?;
        let (store_id, mut listed) = (self.store.id(), archive.list().await.map_err(of_archive)?);
        listed.retain(|name| name.store == store_id);
        if !self.report.last.as_ref().is_some_and(|last| listed.contains(last)) {
            self.report.last = newest_sound(&archive, &mut listed).await?;
        }
        self.report.has_looked = true;

        // Taken before the paths, so that it claims no write that they lack.
        let lineage = self.store.lineage();
        let export = self.store.export().await.map_err(incomplete)?;
        if let Some((path, why)) = export.unreadable.first() {
            return Err(incomplete(format!("{path}: {why}")));
        }
        if !lineage.is_whole || !self.store.lineage().is_whole || self.store.id() != store_id {
            return Err(incomplete("a token is damaged or away"));
        }
        let mut holdings = Holdings::new(store_id, lineage.purge_horizon.clone());
        let mut state = Checksummed::new(io::sink());
        for (path, summary) in export.contents() {
            holdings.add(summary);
            writeln!(state, "{path} {}", summary.version).map_err(of_draft)?;
        }
        write!(state, "{}", self.settings.recipients.join("\n")).map_err(of_draft)?;
        let state = state.finish().1;
        self.report.ahead = listed.iter().filter(|name| !holdings.supersede(name)).cloned().collect();

        let keys = export.contents().iter().filter(|(path, held)| path.is_sealing_key() && !held.deleted);
        let sealing_keys = keys.map(|(path, _)| path.clone()).collect();
        let same = listed.iter().rev().find(|name| name.state == state);
        let current = match same {
            Some(same) if self.report.last.as_ref() == Some(same) || is_sound(&archive, same).await? => {
                same.clone()
            }
            // There is nothing to lose, and nothing to say of a store that is blank.
            _ if holdings.is_empty() && self.report.last.is_none() => return Ok(()),
            _ => {
                let created_at = Timestamp::now();
                let (seen, purge_horizon) = (lineage.seen, lineage.purge_horizon);
                let head =
                    Backup { created_at, store_id: Some(store_id), seen, purge_horizon, ..Backup::default() };
                let (file, checksum) = draft(export, &head, &recipients).await?;
                let name = holdings.name(created_at, state, checksum);
                archive.put(&name, file.into()).await.map_err(of_archive)?;
                tracing::info!(target: "audit", %name, secrets = name.secrets, "backup");
                self.wrote = true;
                name
            }
        };
        (self.report.last, self.report.is_up_to_date) = (Some(current.clone()), true);
        self.report.sealing_keys = sealing_keys;
        for name in plan::outdated(&listed, &current, &holdings, self.settings.kept()) {
            archive.delete(name).await.map_err(of_archive)?;
        }
        Ok(())
    }

    async fn credentials(&self) -> Result<Settings> {
        let Some(reference) = &self.settings.credentials_secret else { return Ok(Settings::new()) };
        let (namespace, name) = (&self.cluster.settings.namespace, &reference.name);
        let secrets = Api::<Secret>::namespaced(self.cluster.client.clone(), namespace);
        let unreadable = |error| {
            Problem::new(reasons::API_ERROR, format!("cannot read Secret {namespace}/{name}: {error}"))
        };
        let missing = || {
            let fix = "create it with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            Problem::new(
                reasons::INVALID_SPEC,
                format!("spec.backup: there is no Secret {namespace}/{name}; {fix}"),
            )
        };
        let secret = request(secrets.get_opt(name)).await.map_err(unreadable)?.ok_or_else(missing)?;
        Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, Value::new(value.0))).collect())
    }
}

async fn is_sound(archive: &Archive, name: &Name) -> Result<bool> {
    match archive.fetch(name, io::sink()).await {
        Err(ArchiveError::Differs(_)) => Ok(false),
        other => other.map(|()| true).map_err(of_archive),
    }
}

/// An upload may have been cut off before it was read back. Those that differ are taken off `listed`, so that they
/// do not count as kept.
async fn newest_sound(archive: &Archive, listed: &mut Vec<Name>) -> Result<Option<Name>> {
    while let Some(newest) = listed.last() {
        if is_sound(archive, newest).await? {
            return Ok(Some(newest.clone()));
        }
        tracing::warn!("the backup {newest} is damaged");
        listed.pop();
    }
    Ok(None)
}

/// Encrypts the store into a file without a name, a batch at a time. Also gives its checksum.
async fn draft(mut export: Export, head: &Backup, recipients: &Recipients) -> Result<(File, u64)> {
    type Draft = Writer<Checksummed<File>>;
    async fn add(
        mut draft: Draft,
        step: impl FnOnce(&mut Draft) -> std::result::Result<(), BackupError> + Send + 'static,
    ) -> Result<Draft> {
        tokio::task::spawn_blocking(move || step(&mut draft).map(|()| draft))
            .await
            .map_err(of_draft)?
            .map_err(of_draft)
    }
    let lost = |error: StoreError| incomplete(error);
    let mut draft =
        Writer::begin(head, recipients, Checksummed::new(tempfile::tempfile().map_err(of_draft)?))
            .map_err(of_draft)?;
    while let Some(records) =
        Some(export.next_records().await.map_err(lost)?).filter(|batch| !batch.is_empty())
    {
        draft = add(draft, move |draft| draft.add_records(&records)).await?;
    }
    while let Some(entries) =
        Some(export.next_history().await.map_err(lost)?).filter(|batch| !batch.is_empty())
    {
        draft = add(draft, move |draft| draft.add_history(&entries)).await?;
    }
    let (mut file, checksum) = draft.finish().map_err(of_draft)?.finish();
    file.rewind().map_err(of_draft)?;
    Ok((file, checksum))
}

//! `import`. The whole input is checked before the first write, and importing it again changes nothing.

mod live;
mod manifests;
mod takeover;

use std::{
    cell::Cell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt, stream};
use hsm_proto::SecretPath;
use http::{StatusCode, header};
use indicatif::ProgressBar;
use serde::Serialize;

use self::manifests::Manifests;
use super::write::{Preview, body, method, read_record};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
};
use hsm_rest::{Fit, FitRequest, SecretWrite, WriteResult, Written};
use hsm_secrets::{edit::KeyEdit, import};

/// Writes that arrive together share a commit, and a commit is slow on a real token.
const CONCURRENT_WRITES: usize = 16;

#[derive(clap::Args)]
pub struct Import {
    /// The file, or - for standard input
    #[arg(required_unless_present_any = ["from_secret", "from_namespace"])]
    file: Option<PathBuf>,
    /// A Secret in the cluster [default namespace: that of --for, else the context's]
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with_all = ["file", "format"])]
    from_secret: Option<String>,
    /// The Secrets of a namespace, but for those that belong to the cluster, Helm, cert-manager or this operator
    #[arg(long, value_name = "NAMESPACE", conflicts_with_all = ["file", "format", "path", "from_secret"])]
    from_namespace: Option<String>,
    /// Only those with these labels, as in kubectl
    #[arg(long, short = 'l', requires = "from_namespace", conflicts_with_all = ["file", "from_secret"])]
    selector: Option<String>,
    /// Write an HSMSecret for each Secret here, which takes it over as it is. Implies --replace
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "skip_existing")]
    manifests: Option<PathBuf>,
    #[command(flatten)]
    reading: import::Options,
    /// In secrets that exist, remove the keys that the input lacks
    #[arg(long)]
    replace: bool,
    /// Leave secrets that exist as they are
    #[arg(long, conflicts_with = "replace")]
    skip_existing: bool,
    /// Show which secrets and keys would change and whether they fit, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Default, Serialize)]
struct Tally {
    created: Vec<String>,
    updated: Vec<String>,
    unchanged: Vec<String>,
    failed: Vec<String>,
}

impl Import {
    pub async fn run(mut self, options: &Options) -> Result {
        if options.tenant.is_some() {
            self.reading.prefix = Some(options.prefix() + self.reading.prefix.as_deref().unwrap_or_default());
        }
        let mut found = self.read(options).await?;
        let manifests = match &self.manifests {
            Some(directory) => Some(Manifests::plan(directory, &mut found, options.device.as_deref())?),
            None => {
                found.notes.extend(found.manifests.values().filter_map(import::Manifest::what_is_not_stored));
                None
            }
        };
        output::warn(&found.notes);
        let client = Client::connect(options).await?;
        client.authorization().await?;
        if self.from_namespace.is_some()
            && self.selector.is_none()
            && self.from_namespace == Some(client.health().await?.namespace)
        {
            return Err(Error::stopped(
                "that is the operator's namespace, which holds the tokens' PIN; choose Secrets with -l",
            ));
        }
        let edits = found.into_edits(self.replace || manifests.is_some());
        let progress = output::progress(edits.len());
        if self.dry_run {
            return self.preview(&client, &edits, &progress).await;
        }
        let tally = self.write_all(&client, &edits, &progress).await;
        let stored =
            BTreeSet::from_iter([&tally.created, &tally.updated, &tally.unchanged].into_iter().flatten());
        manifests
            .iter()
            .try_for_each(|manifests| manifests.write(|path| stored.contains(&path.to_string())))?;
        let [created, updated, unchanged] = [&tally.created, &tally.updated, &tally.unchanged].map(Vec::len);
        options.output.print(&tally, || {
            let done = counted(stored.len(), "secret");
            format!("Imported {done}: {created} created, {updated} updated, {unchanged} unchanged.")
        })?;
        match edits.len() - stored.len() {
            0 => Ok(()),
            left => Err(Error::stopped(format!(
                "{left} not imported; fix the cause and run the same command again"
            ))),
        }
    }

    async fn read(&self, options: &Options) -> Result<import::Import> {
        if let Some(namespace) = &self.from_namespace {
            return live::namespace(options, namespace, self.selector.as_deref(), &self.reading).await;
        }
        if let Some(name) = &self.from_secret {
            return live::secret(options, name, &self.reading).await;
        }
        let file = self.file.as_deref().unwrap_or(Path::new("-"));
        let bytes = import::read_file(file)?;
        if hsm_secrets::backup::Backup::recognises(bytes.expose()) {
            return Err(Error::stopped(
                "this is a backup, or another file that age has encrypted; use `kubectl hsm restore`, or pipe it \
                 through `age --decrypt`",
            ));
        }
        Ok(import::parse(file, bytes.expose(), &self.reading)?)
    }

    async fn preview(
        &self,
        client: &Client<'_>,
        secrets: &[(SecretPath, KeyEdit)],
        progress: &ProgressBar,
    ) -> Result {
        let compare = async |(path, edit): &(SecretPath, KeyEdit)| {
            let stored = read_record(client, path).await?;
            progress.inc(1);
            if self.skip_existing && stored.is_some() {
                return Ok(Preview::unchanged(path));
            }
            Preview::new(path, stored.as_ref(), edit)
        };
        let previews =
            stream::iter(secrets).map(compare).buffered(CONCURRENT_WRITES).try_collect::<Vec<_>>().await;
        progress.finish_and_clear();
        let previews = previews?;
        client.options.output.print(&previews, || {
            previews.iter().map(|preview| preview.describe(None)).collect::<String>()
                + "Dry run: nothing was written."
        })?;
        check_fit(client, &previews).await
    }

    async fn write_all(
        &self,
        client: &Client<'_>,
        secrets: &[(SecretPath, KeyEdit)],
        progress: &ProgressBar,
    ) -> Tally {
        let mut tally = Tally::default();
        let gave_up = Cell::new(false);
        let pending = secrets.iter().take_while(|_| !gave_up.get());
        let writes =
            pending.map(async |(path, edit)| (path.to_string(), self.write(client, path, edit).await));
        let mut results = std::pin::pin!(stream::iter(writes).buffered(CONCURRENT_WRITES));
        let (mut last_error, mut warned) = (String::new(), BTreeSet::new());
        while let Some((path, result)) = results.next().await {
            progress.inc(1);
            let warnings = result.iter().flat_map(|(_, warnings)| warnings);
            for warning in warnings.filter(|warning| warned.insert(warning.to_string())) {
                progress.suspend(|| output::note(format!("Warning: {path}: {warning}")));
            }
            match result.map(|(result, _)| result) {
                Ok(WriteResult::Created) => tally.created.push(path),
                Ok(WriteResult::Updated) => tally.updated.push(path),
                Ok(WriteResult::Unchanged) => tally.unchanged.push(path),
                Err(error) => {
                    gave_up.set(gave_up.get() || !concerns_one_secret(&error));
                    if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                        progress.suspend(|| output::note(format!("{path}: {error}")));
                    }
                    tally.failed.push(path);
                }
            }
        }
        progress.finish_and_clear();
        tally
    }

    /// Also gives the server's warnings.
    async fn write(
        &self,
        client: &Client<'_>,
        path: &SecretPath,
        edit: &KeyEdit,
    ) -> Result<(WriteResult, Vec<String>)> {
        let body = SecretWrite { allow_ciphertext: self.reading.allow_ciphertext, ..body(edit) };
        let mut request = client.secret(method(edit), path).json(&body);
        if self.skip_existing {
            request = request.header(header::IF_NONE_MATCH, "*");
        }
        match client.send::<Written>(request).await {
            Err(error) if error.has_code("precondition_failed") => Ok((WriteResult::Unchanged, Vec::new())),
            other => other.map(|written| (written.result, written.warnings)),
        }
    }
}

async fn check_fit(client: &Client<'_>, previews: &[Preview]) -> Result {
    let sizes = previews.iter().filter_map(|preview| Some((preview.path.clone(), preview.size?)));
    let request = FitRequest { sizes: sizes.collect() };
    if request.sizes.is_empty() {
        return Ok(());
    }
    match client.post::<Fit>(&["hsm", "fit"], &request).await {
        Ok(fit) if fit.fits => output::note("It fits the tokens and the quotas."),
        Ok(fit) => return Err(Error::stopped(format!("it does not fit: {}", fit.obstacles.join("; ")))),
        Err(error) => output::note(format!("Whether it fits is not known: {error}")),
    }
    Ok(())
}

fn concerns_one_secret(error: &Error) -> bool {
    matches!(error, Error::Refused { status, .. } if status.is_client_error() && *status != StatusCode::UNAUTHORIZED)
}

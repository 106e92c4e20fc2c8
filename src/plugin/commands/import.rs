//! `import`. The whole input is checked before the first write, and importing it again changes nothing.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt, stream};
use hsm_proto::{SecretPath, Value};
use http::{StatusCode, header};
use indicatif::ProgressBar;
use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;

use super::write::{Preview, read_record, request};
use crate::plugin::{
    client::Client,
    cluster::Cluster,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
};
use hsm_rest::{Fit, FitRequest, WriteResult, Written};
use hsm_secrets::{edit::KeyEdit, import};

/// Writes that arrive together share a commit, and a commit is slow on a real token.
const CONCURRENT_WRITES: usize = 16;

#[derive(clap::Args)]
pub struct Import {
    /// The file, or - for standard input
    #[arg(required_unless_present = "from_secret")]
    file: Option<PathBuf>,
    /// A Secret in the cluster [default namespace: that of --for, else the context's]
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with_all = ["file", "format"])]
    from_secret: Option<String>,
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
        let found = match (&self.from_secret, &self.file) {
            (Some(name), _) => {
                let as_json = import::Options { format: Some(import::Format::Json), ..self.reading.clone() };
                import::parse(Path::new(name), live_secret(options, name).await?.expose(), &as_json)?
            }
            (None, file) => {
                let file = file.as_deref().unwrap_or(Path::new("-"));
                let bytes = import::read_file(file)?;
                if hsm_secrets::backup::Backup::recognises(bytes.expose()) {
                    return Err(Error::stopped("this is a backup; use `kubectl hsm restore`"));
                }
                import::parse(file, bytes.expose(), &self.reading)?
            }
        };
        output::warn(&found.notes);
        let client = Client::connect(options).await?;
        client.authorization().await?;
        let edits = found.into_edits(self.replace);
        let progress = output::progress(edits.len());
        if self.dry_run {
            self.preview(&client, &edits, &progress).await
        } else {
            self.write_all(&client, &edits, &progress).await
        }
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
    ) -> Result {
        let mut tally = Tally::default();
        let gave_up = Cell::new(false);
        let pending = secrets.iter().take_while(|_| !gave_up.get());
        let writes =
            pending.map(async |(path, edit)| (path.to_string(), self.write(client, path, edit).await));
        let mut results = std::pin::pin!(stream::iter(writes).buffered(CONCURRENT_WRITES));
        let mut last_error = String::new();
        while let Some((path, result)) = results.next().await {
            progress.inc(1);
            match result {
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
        let [created, updated, unchanged] = [&tally.created, &tally.updated, &tally.unchanged].map(Vec::len);
        let done = created + updated + unchanged;
        client.options.output.print(&tally, || {
            format!(
                "Imported {}: {created} created, {updated} updated, {unchanged} unchanged.",
                counted(done, "secret")
            )
        })?;
        match secrets.len() - done {
            0 => Ok(()),
            left => Err(Error::stopped(format!(
                "{left} not imported; fix the cause and run the same command again"
            ))),
        }
    }

    async fn write(&self, client: &Client<'_>, path: &SecretPath, edit: &KeyEdit) -> Result<WriteResult> {
        let mut request = request(client, path, edit);
        if self.skip_existing {
            request = request.header(header::IF_NONE_MATCH, "*");
        }
        match client.send::<Written>(request).await {
            Err(error) if error.has_code("precondition_failed") => Ok(WriteResult::Unchanged),
            other => other.map(|written| written.result),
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

/// As a manifest, so that it is read exactly as one in a file would be.
async fn live_secret(options: &Options, name: &str) -> Result<Value> {
    let cluster = Cluster::connect(options).await?;
    let (namespace, name) = cluster.qualify(name, options);
    let secret = kube::Api::<Secret>::namespaced(cluster.client.clone(), namespace).get(name).await;
    let secret = secret.map_err(Error::kubernetes(format!("read Secret {namespace}/{name}")))?;
    serde_json::to_vec(&secret).map(Value::new).map_err(Error::stopped)
}

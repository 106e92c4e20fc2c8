//! `import`. The whole input is checked before the first write, and importing it again changes nothing.

mod live;
mod manifests;
mod send;
mod takeover;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt, stream};
use hsm_proto::SecretPath;
use indicatif::ProgressBar;

use self::manifests::Manifests;
use super::write::{Preview, read_record};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, counted},
};
use hsm_rest::{Fit, FitRequest};
use hsm_secrets::{edit::KeyEdit, import};

const CONCURRENT_REQUESTS: usize = 16;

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
            stream::iter(secrets).map(compare).buffered(CONCURRENT_REQUESTS).try_collect::<Vec<_>>().await;
        progress.finish_and_clear();
        let previews = previews?;
        client.options.output.print(&previews, || {
            previews.iter().map(|preview| preview.describe(None)).collect::<String>()
                + "Dry run: nothing was written."
        })?;
        check_fit(client, &previews).await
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

//! `seal` and `unseal`. Values are encrypted here, so none reaches the cluster before its manifest does.

mod file;
mod reseal;
mod unseal;

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdin},
    path::{Path, PathBuf},
};

use hsm_crds::{ClusterHSMSecretSpec, HSMSecretSpec, SecretTemplate};
use hsm_proto::Content;
use hsm_secrets::{
    backup::Recipients,
    import::{self, Manifest, ValueSources, read_file},
    sealed::{Holder, SealedValue},
};
use serde::Serialize;

use self::file::ManifestFile;
pub use self::unseal::Unseal;
use super::{
    resource::{Resource, template_of},
    sealing_key,
};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::{self, Format, counted},
};

/// etcd takes 1.5 MiB for an object by default.
const MAX_SEALED_BYTES: usize = 1_450_000;
/// Without `--server-side`, `kubectl apply` copies the object into an annotation of at most 256 KiB.
const MAX_APPLIED_BYTES: usize = 250_000;

#[derive(clap::Args)]
pub struct Seal {
    /// The HSMSecret's name [default: that of the Secret on standard input, or of the only one in --merge-into]
    name: Option<String>,
    #[command(flatten)]
    sources: ValueSources,
    /// An age public key to seal to; repeatable. With one, no cluster is needed [default: the store's]
    #[arg(long, short, value_name = "AGE_KEY")]
    recipient: Vec<String>,
    /// A file of such keys, one a line; repeatable
    #[arg(long, short = 'R', value_name = "FILE")]
    recipients_file: Vec<PathBuf>,
    /// The Secret's type
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "merge_into")]
    type_: Option<String>,
    /// Print a ClusterHSMSecret for these namespaces. Its values are bound to its name alone, so the list may change
    #[arg(long, value_delimiter = ',', value_name = "NAMESPACES", conflicts_with_all = ["tenant", "merge_into"])]
    namespaces: Vec<String>,
    /// Set the given keys in this manifest, and leave its other lines as they are
    #[arg(long, value_name = "FILE")]
    merge_into: Option<PathBuf>,
    /// Move the values of these manifests to the store's current key. Other recipients stay
    #[arg(long, value_name = "FILE", num_args = 1..,
        conflicts_with_all = ["name", "value-sources", "recipient", "recipients_file", "type_", "namespaces", "merge_into"])]
    reseal: Vec<PathBuf>,
}

/// A value that is bound to a name that Kubernetes refuses could never be opened.
fn holder(namespace: Option<String>, name: &str) -> Result<Holder> {
    let is_valid = |name: &str, most: usize, inner: &str| {
        let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        name.len() <= most
            && name.starts_with(is_end)
            && name.ends_with(is_end)
            && name.chars().all(|c| is_end(c) || inner.contains(c))
    };
    if is_valid(name, 253, "-.") && namespace.as_ref().is_none_or(|namespace| is_valid(namespace, 63, "-")) {
        return Ok(Holder { namespace, name: name.into() });
    }
    Err(Error::stopped(
        "a resource's name and namespace take lower-case letters, digits and '-'; give the namespace with --for",
    ))
}

fn print_all(options: &Options, documents: &[impl Serialize]) -> Result {
    let format = if options.output == Format::Json { Format::Json } else { Format::Yaml };
    for (index, document) in documents.iter().enumerate() {
        if index > 0 && format == Format::Yaml {
            output::write(b"---\n")?;
        }
        format.print(document, String::new)?;
    }
    Ok(())
}

fn seal_all(
    content: &Content,
    holder: &Holder,
    recipients: &Recipients,
) -> Result<BTreeMap<String, SealedValue>> {
    let (keys, mut sealed, mut bytes) = (recipients.keys()?, BTreeMap::new(), 0);
    for (key, value) in &content.data {
        let value = SealedValue::seal(value, holder, key.as_str(), &keys);
        let value = value.map_err(|error| Error::stopped(format!("the sealed value of {key} {error}")))?;
        bytes += key.as_str().len() + value.to_string().len();
        if bytes > MAX_SEALED_BYTES {
            return Err(Error::stopped(format!("{holder} would be larger than Kubernetes stores; split it")));
        }
        sealed.insert(key.to_string(), value);
    }
    if bytes > MAX_APPLIED_BYTES {
        output::warn(&[format!("{holder} is large; apply it with --server-side")]);
    }
    Ok(sealed)
}

impl Seal {
    pub async fn run(self, options: &Options) -> Result {
        if !self.reseal.is_empty() {
            let client = Client::connect(options).await?;
            for file in &self.reseal {
                reseal::run(&client, file).await?;
            }
            return Ok(());
        }
        let secrets = self.secrets()?;
        match (&self.merge_into, &secrets[..]) {
            (Some(file), [(secret, content)]) => self.merge(options, file, secret, content).await,
            (None, _) if secrets.len() == 1 || self.name.is_none() => self.print(options, &secrets).await,
            _ => {
                Err(Error::stopped("standard input has several Secrets; leave out the name and --merge-into"))
            }
        }
    }

    fn secrets(&self) -> Result<Vec<(Manifest, Content)>> {
        if !self.sources.is_empty() {
            let values = self.sources.read()?;
            values.notes.iter().for_each(|note| output::note(format!("Note: {note}")));
            let content = Content::new(values.data);
            content.check()?;
            return Ok(vec![(Manifest::default(), content)]);
        }
        let no_values = || {
            Error::stopped(
                "give the values with --from-literal, --from-file or --from-env-file, or a Secret's manifest on standard input",
            )
        };
        let input = Path::new("-");
        let bytes = if stdin().is_terminal() { Err(no_values()) } else { Ok(read_file(input)?) }?;
        if !import::decode_text(bytes.expose())?.contains("Secret") {
            return Err(no_values());
        }
        let options =
            import::Options { allow_ciphertext: self.sources.allow_ciphertext, ..Default::default() };
        let mut found = import::parse(input, bytes.expose(), &options)?;
        found.notes.iter().for_each(|note| output::note(format!("Note: {note}")));
        let secrets =
            found.secrets.into_iter().map(|(path, content)| Some((found.manifests.remove(&path)?, content)));
        secrets.collect::<Option<_>>().ok_or_else(no_values)
    }

    fn names_recipients(&self) -> bool {
        !(self.recipient.is_empty() && self.recipients_file.is_empty())
    }

    async fn recipients(&self, options: &Options) -> Result<Recipients> {
        let given = Recipients {
            recipient: self.recipient.clone(),
            recipients_file: self.recipients_file.clone(),
            armor: false,
        };
        let mut recipient = match self.names_recipients() {
            true => given.lines()?,
            false => vec![sealing_key::recipient(&Client::connect(options).await?).await?.recipient],
        };
        let mut seen = std::collections::BTreeSet::new();
        recipient.retain(|key| seen.insert(key.clone()));
        Ok(Recipients { recipient, ..Recipients::default() })
    }

    async fn print(&self, options: &Options, secrets: &[(Manifest, Content)]) -> Result {
        let mut holders = Vec::new();
        for (secret, _) in secrets {
            let name = self.name.as_ref().or(Some(&secret.name).filter(|name| !name.is_empty()));
            let name = name.ok_or_else(|| Error::stopped("give the HSMSecret's name"))?;
            let namespace =
                options.tenant.clone().or(secret.namespace.clone()).filter(|_| self.namespaces.is_empty());
            if namespace.is_none() && self.namespaces.is_empty() {
                return Err(Error::stopped("a value is sealed for one namespace; give --for NAMESPACE"));
            }
            holders.push(holder(namespace, name)?);
        }
        let (recipients, mut resources) = (self.recipients(options).await?, Vec::new());
        for ((secret, content), holder) in secrets.iter().zip(&holders) {
            let (template, left_out) = template_of(secret, content);
            if !left_out.is_empty() {
                output::note(format!(
                    "Note: the manifest of {} leaves out {}",
                    holder.name,
                    left_out.join(", ")
                ));
            }
            let spec = HSMSecretSpec {
                device_ref: options.device.clone(),
                secret_type: self.type_.clone().or(secret.type_.clone()),
                immutable: secret.immutable.then_some(true),
                template: Some(template).filter(|template| *template != SecretTemplate::default()),
                sealed: seal_all(content, holder, &recipients)?
                    .into_iter()
                    .map(|(key, value)| (key, value.to_string()))
                    .collect(),
                ..HSMSecretSpec::default()
            };
            let (kind, spec) = match holder.namespace {
                Some(_) => ("HSMSecret", Spec::Own(spec)),
                None => {
                    let namespaces = self.namespaces.clone();
                    (
                        "ClusterHSMSecret",
                        Spec::Cluster(ClusterHSMSecretSpec {
                            namespaces,
                            namespace_selector: None,
                            hsm_secret_spec: spec,
                        }),
                    )
                }
            };
            resources.push(Resource::new(kind, holder.namespace.as_deref(), &holder.name, spec));
        }
        print_all(options, &resources)
    }

    async fn merge(&self, options: &Options, path: &Path, secret: &Manifest, content: &Content) -> Result {
        let file = ManifestFile::read(path)?;
        let name = self.name.as_deref().or(Some(&*secret.name).filter(|name| !name.is_empty()));
        let found = file.resources(name, options, |_| true)?;
        let (resource, holder) = match &found[..] {
            [only] => only,
            [] => {
                return Err(file.error("it has no HSMSecret or ClusterHSMSecret of that name and namespace"));
            }
            _ => {
                return Err(
                    file.error("it has several resources; give the name of one, and --for if need be")
                );
            }
        };
        let has_path = ["path", "hsmPath"].iter().any(|field| resource.spec[field].is_string());
        if !has_path && resource.spec.get("sealed").is_none() {
            return Err(file.error(format!(
                "{holder} reads its default path, and with sealed values would stop; set its path first, or add `sealed: {{}}` if that is meant"
            )));
        }
        let before = resource
            .sealed()
            .filter_map(|(_, text)| text.parse::<SealedValue>().ok())
            .map(|it| it.recipients())
            .max();
        let recipients = self.recipients(options).await?;
        if let Some(before) = before.filter(|before| *before > recipients.recipient.len()) {
            let fewer = format!(
                "its values are sealed to {before} recipients, and these would be to {}",
                recipients.recipient.len()
            );
            match self.names_recipients() {
                true => output::warn(&[format!("{}: {fewer}", path.display())]),
                false => return Err(file.error(format!("{fewer}; give each with --recipient"))),
            }
        }
        file.save(&[(resource, seal_all(content, holder, &recipients)?)])?;
        output::note(format!("Sealed {} into {}.", counted(content.data.len(), "key"), path.display()));
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Spec {
    Own(HSMSecretSpec),
    Cluster(ClusterHSMSecretSpec),
}

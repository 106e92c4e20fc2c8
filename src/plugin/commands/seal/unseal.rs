//! `unseal`: opens a manifest's sealed values with a recovery key.

use std::{collections::BTreeMap, path::PathBuf};

use hsm_rest::Base64;
use hsm_secrets::{
    backup::Identities,
    sealed::{SealError, SealedValue},
};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{file::ManifestFile, print_all};
use crate::plugin::{
    error::{Error, Result},
    options::Options,
    output,
};

#[derive(clap::Args)]
pub struct Unseal {
    /// The manifest, or - for standard input
    file: PathBuf,
    /// Only the resource of this name
    name: Option<String>,
    #[command(flatten)]
    identities: Identities,
    /// Print this key's value alone, with nothing added [default: a Secret with every sealed key]
    #[arg(long)]
    key: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Secret {
    api_version: &'static str,
    kind: &'static str,
    metadata: Json,
    #[serde(rename = "type")]
    type_: String,
    data: BTreeMap<String, Base64>,
}

impl Unseal {
    pub fn run(self, options: &Options) -> Result {
        let identities = self.identities.keys()?;
        if identities.is_empty() {
            return Err(Error::stopped(
                "give the private key of a recipient with --identity FILE; the store's own never leaves it",
            ));
        }
        let identities = Vec::from_iter(identities.iter().map(|identity| &**identity as _));
        let file = ManifestFile::read(&self.file)?;
        let is_wanted = |key: &String| self.key.as_ref().is_none_or(|wanted| wanted == key);
        let mut secrets = Vec::new();
        for (resource, holder) in
            file.resources(self.name.as_deref(), options, |it| it.sealed().any(|(key, _)| is_wanted(key)))?
        {
            let mut data = BTreeMap::new();
            for (key, text) in resource.sealed().filter(|(key, _)| is_wanted(key)) {
                let opened = text
                    .parse()
                    .and_then(|it: SealedValue| it.open(&identities, std::slice::from_ref(&holder), key));
                data.insert(
                    key.clone(),
                    Base64(opened.map_err(|error| {
                        file.error(match error {
                            SealError::UnknownKey => format!(
                                "{holder}: the value of {key} was not sealed to this identity; give another"
                            ),
                            error => format!("{holder}: the sealed value of {key} {error}"),
                        })
                    })?),
                );
            }
            let mut metadata = json!({"name": holder.name});
            holder.namespace.into_iter().for_each(|namespace| metadata["namespace"] = namespace.into());
            let type_ = resource.spec["secretType"].as_str().unwrap_or("Opaque").into();
            secrets.push(Secret { api_version: "v1", kind: "Secret", metadata, type_, data });
        }
        match (&self.key, &secrets[..]) {
            (_, []) => Err(file.error("it has no such sealed value")),
            (Some(_), [only]) => only.data.values().try_for_each(|value| output::write(value.0.expose())),
            (Some(_), _) => Err(file.error("several resources have that key; give the name of one")),
            (None, _) => print_all(options, &secrets),
        }
    }
}

//! `seal --reseal`. The manager changes the files' headers, so no value reaches this machine.

use std::{collections::BTreeMap, path::Path};

use hsm_rest::{ResealRequest, Resealed};
use hsm_secrets::sealed::{Holder, SealedResource};

use super::file::ManifestFile;
use crate::plugin::{
    client::Client,
    error::Result,
    output::{self, counted},
};

pub async fn run(client: &Client<'_>, path: &Path) -> Result {
    let file = ManifestFile::read(path)?;
    let resources =
        file.resources(None, client.options, |resource: &SealedResource| resource.sealed().next().is_some())?;
    let mut changes = Vec::new();
    for (resource, holder) in &resources {
        let Holder { namespace, name } = holder.clone();
        let sealed = resource.sealed().map(|(key, text)| (key.clone(), text.to_owned())).collect();
        let failed =
            |cause: &dyn std::fmt::Display| file.error(format!("{holder}: {cause}. The file is as it was"));
        let resealed: Resealed = client
            .post(&["hsm", "reseal"], &ResealRequest { namespace, name, sealed })
            .await
            .map_err(|error| failed(&error))?;
        let values = resealed
            .sealed
            .into_iter()
            .map(|(key, text)| Ok((key, text.parse().map_err(|error| failed(&error))?)));
        changes.push((resource, values.collect::<Result<BTreeMap<_, _>>>()?));
    }
    file.save(&changes)?;
    output::note(match changes.iter().map(|(_, values)| values.len()).sum() {
        0 if resources.is_empty() => format!("{} has no sealed value.", path.display()),
        0 => format!("{} is sealed to the current key already.", path.display()),
        count => format!("{}: moved {} to the current key.", path.display(), counted(count, "value")),
    });
    Ok(())
}

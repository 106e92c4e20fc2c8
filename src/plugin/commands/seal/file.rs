//! A manifest on disk, and the resources in it that a command means.

use std::{collections::BTreeMap, fs, io::Write, path::Path};

use hsm_secrets::{
    import::read_file,
    sealed::{Holder, SealedManifest, SealedResource, SealedValue},
};

use crate::plugin::{
    error::{Error, Result},
    options::Options,
};

pub struct ManifestFile<'a> {
    path: &'a Path,
    manifest: SealedManifest,
}

impl<'a> ManifestFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let manifest = SealedManifest::read(read_file(path)?.expose());
        Ok(Self {
            path,
            manifest: manifest.map_err(|error| Error::stopped(format!("{}: {error}", path.display())))?,
        })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::stopped(format!("{}: {cause}", self.path.display()))
    }

    /// Those of this name, or all. `--for` picks among namespaces, and stands for one that the file leaves out.
    pub fn resources(
        &self,
        name: Option<&str>,
        options: &Options,
        is_wanted: impl Fn(&SealedResource) -> bool,
    ) -> Result<Vec<(SealedResource, Holder)>> {
        let mut found = Vec::new();
        for resource in self
            .manifest
            .resources()
            .into_iter()
            .filter(|it| name.is_none_or(|name| name == it.name) && is_wanted(it))
        {
            let namespace = match (&resource.namespace, &options.tenant) {
                _ if resource.is_cluster_wide => None,
                (Some(own), Some(wanted)) if own != wanted => continue,
                (Some(namespace), _) | (None, Some(namespace)) => Some(namespace.clone()),
                (None, None) => {
                    return Err(
                        self.error(format!("{} names no namespace; give --for NAMESPACE", resource.name))
                    );
                }
            };
            found.push((resource.clone(), super::holder(namespace, &resource.name)?));
        }
        Ok(found)
    }

    /// Replaces the file in one step. What came from standard input goes to standard output.
    pub fn save(&self, changes: &[(&SealedResource, BTreeMap<String, SealedValue>)]) -> Result {
        let bytes = self.manifest.with_values(changes).map_err(|error| self.error(error))?;
        if self.path == Path::new("-") {
            return crate::plugin::output::write(&bytes);
        }
        let replace = || {
            let path = self.path.canonicalize()?;
            let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            draft.write_all(&bytes)?;
            draft.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
            draft.as_file().sync_all()?;
            Ok::<_, std::io::Error>(draft.persist(path).map(drop)?)
        };
        let has_changes = changes.iter().any(|(_, values)| !values.is_empty());
        if has_changes {
            replace().map_err(|error| self.error(format!("cannot be written: {error}")))
        } else {
            Ok(())
        }
    }
}

//! The files of `import --manifests`: one HSMSecret for each Secret.

use std::{
    collections::BTreeMap,
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use hsm_proto::SecretPath;
use hsm_secrets::import::{Import, read_text};

use super::takeover;
use crate::plugin::{
    error::{Error, Result},
    output::{self, counted},
};

/// A file's name has 255 bytes at most.
const MAX_STEM_BYTES: usize = 200;

pub struct Manifests<'a> {
    directory: &'a Path,
    /// The file and its text, for each path whose file is not there yet.
    missing: BTreeMap<SecretPath, (PathBuf, String)>,
}

impl<'a> Manifests<'a> {
    /// Also takes the labels out of `found`: they are in the manifests, and on the token they could not be removed there.
    pub fn plan(directory: &'a Path, found: &mut Import, device: Option<&str>) -> Result<Self> {
        let spans_namespaces =
            found.secrets.windows(2).any(|pair| pair[0].0.namespace() != pair[1].0.namespace());
        let mut missing = BTreeMap::new();
        for (path, content) in &mut found.secrets {
            let secret = found.manifests.get(path);
            let secret = secret.ok_or_else(|| {
                Error::stopped(format!("--manifests is for Kubernetes Secrets, and {path} is from none"))
            })?;
            if path.namespace().is_none() && secret.namespace.is_none() {
                return Err(Error::stopped(format!(
                    "Secret {} names no namespace; give --for NAMESPACE",
                    secret.name
                )));
            }
            content.metadata.labels.clear();
            let takeover = takeover::plan(secret, path, content, device);
            found.notes.extend(takeover.notes);
            let text = serde_saphyr::to_string(&takeover.resource).map_err(Error::stopped)?;
            let below = path.namespace().filter(|_| spans_namespaces).unwrap_or_default();
            let file = directory.join(below).join(file_name(&secret.name));
            if !file.exists() {
                missing.insert(path.clone(), (file, text));
            } else if *read_text(&file)? != text {
                let file = file.display();
                return Err(Error::stopped(format!(
                    "{file} exists and differs, so nothing was changed; remove it, or choose another directory"
                )));
            }
        }
        Ok(Self { directory, missing })
    }

    /// Only for secrets that are stored: an HSMSecret must not take a Secret over with other values.
    pub fn write(&self, is_stored: impl Fn(&SecretPath) -> bool) -> Result {
        let files =
            Vec::from_iter(self.missing.iter().filter(|(path, _)| is_stored(path)).map(|(_, file)| file));
        for (file, text) in &files {
            let write = || {
                fs::create_dir_all(file.parent().ok_or(ErrorKind::InvalidInput)?)?;
                fs::File::create_new(file)?.write_all(text.as_bytes())
            };
            write().map_err(|error| Error::stopped(format!("cannot write {}: {error}", file.display())))?;
        }
        let (count, directory) = (counted(files.len(), "manifest"), self.directory.display());
        output::note(format!(
            "Wrote {count} to {directory}. They hold no value; `kubectl apply -R -f {directory}` takes the Secrets over."
        ));
        Ok(())
    }
}

/// A file's Secret may have any name, so this one is made safe.
fn file_name(secret: &str) -> String {
    let stem = secret.replace(['/', '\\'], "-");
    match stem.len() > MAX_STEM_BYTES {
        true => format!(
            "{}-{}.yaml",
            &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)],
            hsm_proto::naming::short_hash(secret, 8)
        ),
        false => format!("{stem}.yaml"),
    }
}

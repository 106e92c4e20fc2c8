//! A file of manifests with sealed values, which can be changed a line at a time.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use zeroize::Zeroizing;

use super::{SealedValue, outline};
use crate::import::{ImportError, decode_text};

const UTF8_MARK: &[u8] = "\u{feff}".as_bytes();

/// None quotes the file, which may hold a plain Secret too.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Text(#[from] ImportError),
    #[error(
        "line {0} is not valid YAML; for a template, such as Helm's, copy the line that `kubectl hsm seal` prints"
    )]
    Syntax(usize),
    #[error("it has a key twice, or is too large or too deeply nested")]
    Unreadable,
    #[error(
        "its sealed values are written in a way that cannot be changed in place; write them as `KEY: VALUE` lines"
    )]
    Layout,
}

/// An HSMSecret or a ClusterHSMSecret of the file.
#[derive(Debug, Clone)]
pub struct SealedResource {
    document: usize,
    pub is_cluster_wide: bool,
    pub name: String,
    pub namespace: Option<String>,
    /// The HSMSecret's.
    pub spec: Json,
}

impl SealedResource {
    fn spec_path(is_cluster_wide: bool) -> &'static [&'static str] {
        if is_cluster_wide { &["spec", "hsmSecretSpec"] } else { &["spec"] }
    }

    /// Each key's text.
    pub fn sealed(&self) -> impl Iterator<Item = (&String, &str)> {
        let entries = self.spec["sealed"].as_object().into_iter().flatten();
        entries.map(|(key, text)| (key, text.as_str().unwrap_or_default()))
    }
}

pub struct SealedManifest {
    text: Zeroizing<String>,
    /// What each document means, and where its parts stand.
    documents: Vec<(Json, outline::Node)>,
    has_mark: bool,
    has_crlf: bool,
}

fn parse(text: &str) -> Result<Vec<(Json, outline::Node)>, ManifestError> {
    let mut outlines = outline::parse(text).map_err(ManifestError::Syntax)?;
    let mut meanings: Vec<Json> = serde_saphyr::from_multiple(text).map_err(|_| ManifestError::Unreadable)?;
    // The two differ in what they make of an empty document.
    outlines.retain(outline::Node::is_map);
    meanings.retain(Json::is_object);
    Ok(meanings.into_iter().zip(outlines).collect())
}

impl SealedManifest {
    pub fn read(bytes: &[u8]) -> Result<Self, ManifestError> {
        let text = decode_text(bytes)?;
        Ok(Self {
            documents: parse(&text)?,
            text,
            has_mark: bytes.starts_with(UTF8_MARK),
            has_crlf: bytes.contains(&b'\r'),
        })
    }

    pub fn resources(&self) -> Vec<SealedResource> {
        let resource = |(document, (json, _)): (usize, &(Json, _))| {
            let kind =
                json["kind"].as_str().filter(|kind| ["HSMSecret", "ClusterHSMSecret"].contains(kind))?;
            let is_cluster_wide = kind == "ClusterHSMSecret";
            Some(SealedResource {
                document,
                is_cluster_wide,
                name: json["metadata"]["name"].as_str()?.into(),
                namespace: json["metadata"]["namespace"].as_str().map(String::from),
                spec: SealedResource::spec_path(is_cluster_wide)
                    .iter()
                    .fold(json, |json, step| &json[step])
                    .clone(),
            })
        };
        self.documents.iter().enumerate().filter_map(resource).collect()
    }

    /// The file with these values set. It is read again, and refused unless they are all that has changed.
    pub fn with_values(
        &self,
        changes: &[(&SealedResource, BTreeMap<String, SealedValue>)],
    ) -> Result<Vec<u8>, ManifestError> {
        let mut expected = Vec::from_iter(self.documents.iter().map(|(json, _)| json.clone()));
        let mut splices = Vec::new();
        for (resource, values) in changes.iter().filter(|(_, values)| !values.is_empty()) {
            let texts = Vec::from_iter(values.iter().map(|(key, value)| (key, value.to_string())));
            let path = [SealedResource::spec_path(resource.is_cluster_wide), &["sealed"]].concat();
            let pairs = Vec::from_iter(texts.iter().map(|(key, text)| (key.as_str(), text.as_str())));
            let found = self
                .documents
                .get(resource.document)
                .and_then(|(_, node)| node.set(&self.text, &path, &pairs));
            splices.extend(found.ok_or(ManifestError::Layout)?);
            for (key, text) in pairs {
                let mut steps = path.iter().chain([&key]);
                let place = expected
                    .get_mut(resource.document)
                    .and_then(|root| steps.try_fold(root, |json, step| field(json, step)));
                *place.ok_or(ManifestError::Layout)? = text.into();
            }
        }
        let text = splice(&self.text, splices).ok_or(ManifestError::Layout)?;
        if !parse(&text).is_ok_and(|documents| documents.iter().map(|(json, _)| json).eq(&expected)) {
            return Err(ManifestError::Layout);
        }
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text };
        Ok([if self.has_mark { UTF8_MARK } else { &[] }, text.as_bytes()].concat())
    }
}

/// Made if it is missing.
fn field<'a>(json: &'a mut Json, name: &str) -> Option<&'a mut Json> {
    (json.is_object() || json.is_null()).then(|| &mut json[name])
}

fn splice(text: &str, mut splices: Vec<outline::Splice>) -> Option<String> {
    splices.sort_by_key(|(run, _)| run.start);
    let (mut changed, mut done) = (String::new(), 0);
    for (run, new) in splices {
        changed.extend([text.get(done..run.start)?, &new]);
        done = run.end;
    }
    Some(changed + text.get(done..)?)
}

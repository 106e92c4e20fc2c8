//! Where automatic backups are kept: an S3 bucket or a directory. It handles only ciphertext.
//!
//! Whoever writes backups cannot open them, so a backup's [`Name`] says what it covers.

mod bucket;
mod directory;
mod name;

use std::{collections::BTreeMap, io::Write};

use hsm_proto::Value;
use reqwest::Url;
use tokio::fs::File;

use self::{bucket::Bucket, directory::Directory};
pub use self::{
    bucket::{CA_BUNDLE, SETTINGS},
    name::{Checksummed, Holdings, Name, newest},
};

/// The keys to a bucket, under the names in [`SETTINGS`].
pub type Settings = BTreeMap<String, Value>;

/// None of these quotes a key, or a URL, which may hold one.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
    #[error("{0} reads back with other bytes than were written")]
    Differs(String),
    #[error("there is no backup at that URL; check its bucket and folder")]
    Empty,
    #[error("that URL has backups of several stores; add the name of one to its path:{0}")]
    SeveralStores(String),
}

impl ArchiveError {
    /// For `map_err`: `action` completes "cannot ...".
    fn at<E: ToString>(action: &str) -> impl Fn(E) -> Self {
        move |cause| Self::Failed { action: action.into(), cause: cause.to_string() }
    }
}

type Result<T = ()> = std::result::Result<T, ArchiveError>;

enum Place {
    Bucket(Box<Bucket>),
    Directory(Directory),
}

pub struct Archive(Place);

fn parse(url: &str) -> Result<Url> {
    let known = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "s3" | "file"));
    known.ok_or_else(|| {
        ArchiveError::Invalid("the URL must be s3://BUCKET/FOLDER or file:///DIRECTORY".into())
    })
}

impl Archive {
    pub fn at(url: &str, settings: &Settings) -> Result<Self> {
        let url = parse(url)?;
        Ok(Self(match url.scheme() {
            "s3" => Place::Bucket(Bucket::at(&url, settings)?.into()),
            _ => Place::Directory(Directory::at(&url)?),
        }))
    }

    /// For a URL that may end in the name of one backup.
    pub fn with_name(url: &str, settings: &Settings) -> Result<(Self, Option<Name>)> {
        let mut url = parse(url)?;
        let name = url.path_segments().and_then(|mut segments| Name::parse(segments.next_back()?));
        if let Some(mut segments) = url.path_segments_mut().ok().filter(|_| name.is_some()) {
            segments.pop();
        }
        Ok((Self::at(url.as_str(), settings)?, name))
    }

    /// Oldest first. Whatever else is there is left out.
    pub async fn list(&self) -> Result<Vec<Name>> {
        let mut names = match &self.0 {
            Place::Bucket(bucket) => bucket.list().await,
            Place::Directory(directory) => directory.list().await,
        }?;
        names.sort();
        Ok(names)
    }

    /// Stores `file`, from its start, and reads it back. What differs is removed again.
    pub async fn put(&self, name: &Name, file: File) -> Result {
        match &self.0 {
            Place::Bucket(bucket) => bucket.put(name, file).await,
            Place::Directory(directory) => directory.put(name, file).await,
        }?;
        let verified = self.fetch(name, std::io::sink()).await;
        if matches!(verified, Err(ArchiveError::Differs(_))) {
            // Left there, it would pass for the newest backup until it is read.
            self.delete(name).await?;
        }
        verified
    }

    /// Fails unless the bytes have the checksum that the name gives.
    pub async fn fetch(&self, name: &Name, out: impl Write) -> Result {
        let mut out = Checksummed::new(out);
        match &self.0 {
            Place::Bucket(bucket) => bucket.get(name, &mut out).await,
            Place::Directory(directory) => directory.get(name, &mut out).await,
        }?;
        if out.finish().1 == name.checksum { Ok(()) } else { Err(ArchiveError::Differs(name.to_string())) }
    }

    pub async fn delete(&self, name: &Name) -> Result {
        match &self.0 {
            Place::Bucket(bucket) => bucket.delete(name).await,
            Place::Directory(directory) => directory.delete(name).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faulty_url_or_setting_is_refused_by_its_cause_and_is_not_quoted() {
        hsm_proto::tls::provider().install_default().ok();
        let keys = Settings::from(
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name.into(), Value::new("k\n"))),
        );
        for (url, settings, says) in [
            ("https://hunter2.example/b", &keys, "must be s3://"),
            ("/hunter2", &keys, "must be s3://"),
            ("file://hunter2/x", &keys, "three slashes"),
            ("s3:///hunter2", &keys, "no bucket"),
            ("s3://id:hunter2@b/x", &keys, "not in the URL"),
            ("s3://b?hunter2=1", &keys, "only endpoint and region"),
            ("s3://b?endpoint=hunter2", &keys, "https://"),
            ("s3://b", &Settings::new(), "AWS_ACCESS_KEY_ID"),
        ] {
            let message = Archive::at(url, settings).err().unwrap().to_string();
            assert!(message.contains(says) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}

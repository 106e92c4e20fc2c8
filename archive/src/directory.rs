//! Backups in a directory.

use std::{io::Write, path::PathBuf};

use reqwest::Url;
use tokio::{
    fs::{self, File},
    io::{self, AsyncReadExt},
};

use super::{ArchiveError, Name, Result};

/// It is never created: that would hide a volume that is not mounted.
pub struct Directory(PathBuf);

impl Directory {
    pub fn at(url: &Url) -> Result<Self> {
        let relative =
            |()| ArchiveError::Invalid("a file URL has three slashes, as in file:///backups".into());
        url.to_file_path().map(Self).map_err(relative)
    }

    fn failed(&self, action: &str) -> impl Fn(io::Error) -> ArchiveError {
        move |error| ArchiveError::at(&format!("{action} the directory {}", self.0.display()))(error)
    }

    pub async fn list(&self) -> Result<Vec<Name>> {
        let list = async {
            let (mut entries, mut names) = (fs::read_dir(&self.0).await?, Vec::new());
            while let Some(entry) = entries.next_entry().await? {
                names.extend(entry.file_name().to_str().and_then(Name::parse));
            }
            Ok(names)
        };
        list.await.map_err(self.failed("list"))
    }

    pub async fn put(&self, name: &Name, mut file: File) -> Result {
        // One name for all of a store's drafts, so that crashes do not pile them up.
        let draft = self.0.join(format!("hsm-{}.partial", name.store));
        let put = async {
            let mut copy = File::create(&draft).await?;
            io::copy(&mut file, &mut copy).await?;
            copy.sync_all().await?;
            fs::rename(&draft, self.0.join(name.to_string())).await?;
            File::open(&self.0).await?.sync_all().await
        };
        let outcome = put.await.map_err(self.failed("write to"));
        if outcome.is_err() {
            // On a full disk it holds the last of the room.
            let _ = fs::remove_file(&draft).await;
        }
        outcome
    }

    pub async fn get(&self, name: &Name, out: &mut impl Write) -> Result {
        let get = async {
            let (mut file, mut buffer) =
                (File::open(self.0.join(name.to_string())).await?, vec![0; 64 << 10]);
            loop {
                match file.read(&mut buffer).await? {
                    0 => return Ok(()),
                    length => out.write_all(&buffer[..length])?,
                }
            }
        };
        get.await.map_err(self.failed("read a backup in"))
    }

    pub async fn delete(&self, name: &Name) -> Result {
        fs::remove_file(self.0.join(name.to_string())).await.map_err(self.failed("delete a backup in"))
    }
}

//! The automatic backups, and what they and the tokens hold after the run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use age::secrecy::ExposeSecret;
use hsm_harness::run;
use hsm_secrets::backup::{Backup, Identities};

use crate::{
    history::{Event, Held},
    layout::{Item, TPM, text_data},
    world::World,
};

pub struct Backups {
    pub directory: PathBuf,
    pub recipient: String,
    key: PathBuf,
}

impl Backups {
    #[expect(deprecated, reason = "the installed age tool reads only these keys")]
    pub fn create(root: &Path) -> Self {
        let (directory, key, identity) =
            (root.join("backups"), root.join("age.key"), age::x25519::Identity::generate());
        fs::create_dir(&directory)
            .and_then(|()| fs::write(&key, identity.to_string().expose_secret()))
            .unwrap();
        Self { directory, recipient: identity.to_public().to_string(), key }
    }

    /// Oldest first, since a name starts with its time.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files =
            Vec::from_iter(fs::read_dir(&self.directory).unwrap().map(|file| file.unwrap().path()));
        files.retain(|file| file.extension().is_some_and(|extension| extension == "age"));
        files.sort();
        files
    }

    pub fn open(&self, file: &[u8]) -> Backup {
        Backup::open(file, &Identities { identity: vec![self.key.clone()] }).unwrap()
    }
}

/// Reads each member without the operator, and a spare token that the newest backup is restored to.
pub async fn dump_all(world: &World) {
    let (tokens, backups, spare) = (&world.tokens, &world.backups, world.tokens.spare().await);
    let newest = backups.files().pop().expect("there is no backup");
    let restore = format!("import {} --identity {}", newest.display(), backups.key.display());
    run(tokens.offline(Some(&spare), &restore), b"").await.unwrap();
    for token in tokens.members.iter().chain([&spare]).map(Some).chain([None]) {
        let backup = backups.open(&tokens.export(token, &backups.recipient).await);
        let secrets = backup.records.iter().filter_map(|record| {
            let data = text_data(record.content()?.data.iter().map(|(key, value)| (key, value.expose())));
            Some((Item::named(record.path().as_str())?, Held { version: record.version(), data }))
        });
        let serial = token.map_or(TPM, |token| &token.name).into();
        world.history.record(Event::Dump { serial, secrets: secrets.collect() });
    }
}

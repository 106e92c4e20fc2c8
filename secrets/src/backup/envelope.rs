//! The age encryption around a backup, and the flags that give its keys.

use std::{
    io::{Read, Write},
    path::PathBuf,
};

use age::{
    DecryptError, Decryptor, Encryptor, IdentityFile,
    armor::{ArmoredReader, ArmoredWriter, Format},
    stream::StreamWriter,
};
use hsm_proto::Value;
use zeroize::Zeroizing;

use super::BackupError;
use crate::import::read_text;

pub fn is_binary(file: &[u8]) -> bool {
    file.starts_with(b"age-encryption.org/")
}

pub fn is_armored(text: &str) -> bool {
    text.trim_start().starts_with("-----BEGIN AGE ENCRYPTED FILE")
}

/// Armor is strict about white space, which pasting and editors add.
pub fn tidy_armor(text: &str) -> String {
    key_lines(text).flat_map(|line| [line, "\n"]).collect()
}

fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn recipient(text: &str) -> Option<Box<dyn age::Recipient>> {
    #[expect(deprecated, reason = "the installed base of age makes and reads only these keys")]
    let classic = text.parse::<age::x25519::Recipient>().ok().map(|key| Box::new(key) as _);
    classic.or_else(|| text.parse::<age::pq::Recipient>().ok().map(|key| Box::new(key) as _))
}

#[derive(Clone, Default, clap::Args)]
#[group(id = "backup-recipients")]
pub struct Recipients {
    /// An age public key that can open the backup; repeatable
    #[arg(long, short, value_name = "AGE_KEY")]
    pub recipient: Vec<String>,
    /// A file of such keys, one a line; repeatable
    #[arg(long, short = 'R', value_name = "FILE")]
    pub recipients_file: Vec<PathBuf>,
    /// Write text instead of binary
    #[arg(long)]
    pub armor: bool,
}

impl Recipients {
    /// Lets a mistake be reported before any secret is read.
    pub fn check(&self) -> Result<(), BackupError> {
        self.keys().map(drop)
    }

    /// The keys as they were given, those of the files too.
    pub fn lines(&self) -> Result<Vec<String>, BackupError> {
        let mut lines = self.recipient.clone();
        for file in &self.recipients_file {
            lines.extend(key_lines(&read_text(file)?).map(String::from));
        }
        Ok(lines)
    }

    pub fn keys(&self) -> Result<Vec<Box<dyn age::Recipient>>, BackupError> {
        let lines = self.lines()?;
        if lines.is_empty() {
            return Err(BackupError::NoRecipient);
        }
        (1..)
            .zip(lines)
            .map(|(number, line)| recipient(line.trim()).ok_or(BackupError::Recipient(number)))
            .collect()
    }

    pub(super) fn wrap<W: Write>(&self, out: W) -> Result<StreamWriter<ArmoredWriter<W>>, BackupError> {
        let keys = self.keys()?;
        let encryptor = Encryptor::with_recipients(keys.iter().map(|key| &**key))
            .map_err(|error| BackupError::Encrypt(error.to_string()))?;
        let format = if self.armor { Format::AsciiArmor } else { Format::Binary };
        (ArmoredWriter::wrap_output(out, format).and_then(|out| encryptor.wrap_output(out)))
            .map_err(|error| BackupError::Encrypt(error.to_string()))
    }
}

#[derive(Clone, Default, clap::Args)]
#[group(id = "backup-identities")]
pub struct Identities {
    /// A file with an age private key that opens it; repeatable
    #[arg(long, short, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
}

impl Identities {
    /// What `take` makes of each file, which must be something.
    fn each<T>(
        &self,
        take: impl Fn(IdentityFile<age::NoCallbacks>) -> Option<Vec<T>>,
    ) -> Result<Vec<T>, BackupError> {
        let mut all = Vec::new();
        for path in &self.identity {
            let text = Zeroizing::new(Vec::from_iter(key_lines(&read_text(path)?)).join("\n"));
            let parsed = IdentityFile::from_buffer(text.as_bytes()).ok().and_then(&take);
            all.extend(
                parsed.filter(|keys| !keys.is_empty()).ok_or_else(|| BackupError::Identity(path.clone()))?,
            );
        }
        Ok(all)
    }

    pub fn keys(&self) -> Result<Vec<Box<dyn age::Identity + Send + Sync>>, BackupError> {
        self.each(|file| file.into_identities().ok())
    }

    /// Their public keys.
    pub fn recipients(&self) -> Result<Vec<String>, BackupError> {
        self.each(|file| {
            let mut lines = Vec::new();
            file.write_recipients_file(&mut lines).ok()?;
            Some(key_lines(str::from_utf8(&lines).ok()?).map(String::from).collect())
        })
    }

    pub(super) fn decrypt(&self, file: &[u8]) -> Result<Value, BackupError> {
        let keys = self.keys()?;
        if keys.is_empty() {
            return Err(BackupError::NoIdentity);
        }
        let decryptor =
            Decryptor::new_buffered(ArmoredReader::new(file)).map_err(|_| BackupError::Damaged)?;
        let mut reader =
            decryptor.decrypt(keys.iter().map(|key| &**key as _)).map_err(|error| match error {
                DecryptError::NoMatchingKeys => BackupError::WrongIdentity,
                _ => BackupError::Damaged,
            })?;
        // Sized so that it never moves and leaves a copy behind.
        let mut plain = Zeroizing::new(Vec::with_capacity(file.len()));
        reader.read_to_end(&mut plain).map_err(|_| BackupError::Damaged)?;
        Ok(Value::new(std::mem::take(&mut *plain)))
    }
}

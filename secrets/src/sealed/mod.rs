//! Values that are sealed for Git: age files whose first line binds them to one key of one resource.
//! docs/sealed.md has the format.

mod binding;
mod header;
mod key;
mod manifest;
mod outline;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    io::{BufRead, BufReader, Read, Write},
    str::FromStr,
};

use age::{DecryptError, Decryptor, Encryptor, Identity, Recipient};
use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_proto::Value;
use zeroize::Zeroizing;

use self::header::Header;
pub use self::{
    binding::Holder,
    key::{Keyring, SealingKey},
    manifest::{ManifestError, SealedManifest, SealedResource},
};

/// Each costs every key of a store a Diffie-Hellman step.
pub const MAX_RECIPIENTS: usize = 32;
/// How `age-encryption.org/` starts in base64.
const START: &str = "YWdlLWVuY3J5cHRpb24ub3Jn";

/// Each completes "the sealed value of KEY ...". None quotes what the file holds.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SealError {
    #[error("is not the base64 of a binary age file; make it with `kubectl hsm seal`")]
    NoAgeFile,
    #[error("is cut short or altered; copy it again whole, or seal it again")]
    Damaged,
    #[error("has more than {MAX_RECIPIENTS} recipients; seal it again to fewer")]
    TooManyRecipients,
    #[error("was sealed to an unknown key")]
    UnknownKey,
    #[error(
        "is an age file that was not sealed for a resource, so it stays closed; make it with `kubectl hsm seal`"
    )]
    Unbound,
    #[error("was sealed for {0}; seal the value again for this place")]
    Misplaced(&'static str),
    #[error("cannot be made: {0}")]
    Encrypt(String),
}

/// An age file. Its text is base64.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SealedValue(Vec<u8>);

impl FromStr for SealedValue {
    type Err = SealError;

    fn from_str(text: &str) -> Result<Self, SealError> {
        let text = text.trim();
        if !(text.starts_with(START) || (!text.is_empty() && START.starts_with(text))) {
            return Err(SealError::NoAgeFile);
        }
        let file = crate::import::from_base64(text.as_bytes()).ok_or(SealError::Damaged)?.expose().to_vec();
        // The age crate takes time that grows with the square of a header's length.
        Header::parse(&file)?;
        Ok(Self(file))
    }
}

impl fmt::Display for SealedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

fn failed(cause: impl ToString) -> SealError {
    SealError::Encrypt(cause.to_string())
}

impl SealedValue {
    pub fn seal(
        value: &Value,
        holder: &Holder,
        key: &str,
        to: &[Box<dyn Recipient>],
    ) -> Result<Self, SealError> {
        let encryptor =
            Encryptor::with_recipients(to.iter().map(|recipient| &**recipient)).map_err(failed)?;
        let mut file = encryptor.wrap_output(Vec::new()).map_err(failed)?;
        file.write_all(holder.line(key).as_bytes())
            .and_then(|()| file.write_all(value.expose()))
            .map_err(failed)?;
        let file = file.finish().map_err(failed)?;
        Header::parse(&file)?;
        Ok(Self(file))
    }

    /// Gives the value only if it was sealed for this key of one of `holders`.
    pub fn open(
        &self,
        identities: &[&dyn Identity],
        holders: &[Holder],
        key: &str,
    ) -> Result<Value, SealError> {
        let decryptor = Decryptor::new_buffered(&self.0[..]).map_err(|_| SealError::Damaged)?;
        let plain = decryptor.decrypt(identities.iter().copied()).map_err(|error| match error {
            DecryptError::NoMatchingKeys => SealError::UnknownKey,
            _ => SealError::Damaged,
        })?;
        // A buffer of one byte keeps no copy of the value.
        let mut plain = BufReader::with_capacity(1, plain);
        let mut line = Zeroizing::new(Vec::with_capacity(binding::MAX_LINE_BYTES));
        let mut start = plain.by_ref().take(binding::MAX_LINE_BYTES as u64);
        start.read_until(b'\n', &mut line).map_err(|_| SealError::Damaged)?;
        binding::check(&line, holders, key)?;
        // Sized so that it never moves and leaves a copy behind.
        let mut value = Zeroizing::new(Vec::with_capacity(self.0.len()));
        plain.read_to_end(&mut value).map_err(|_| SealError::Damaged)?;
        Ok(Value::new(std::mem::take(&mut *value)))
    }

    /// How many keys can open it.
    pub fn recipients(&self) -> usize {
        Header::parse(&self.0).map_or(0, |header| header.recipients())
    }
}

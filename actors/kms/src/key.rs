//! A key of the keyring: what it does for the API server, and how it is wrapped with age.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use hsm_proto::{RandomError, Value, random_bytes};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, digest},
};
use zeroize::Zeroizing;

use crate::KmsError;

const KEY_BYTES: usize = 32;
const CIPHERTEXT_FORMAT: u8 = 1;
/// Kubernetes takes a ciphertext of 1 KiB. It sends 32 bytes.
pub const MAX_PLAINTEXT_BYTES: usize = 1024 - 1 - NONCE_LEN - 16;

#[derive(Debug, Clone, PartialEq)]
pub struct Key {
    /// A hash of the key, so that no id can come to name another.
    pub id: String,
    pub(crate) bytes: Value,
}

impl Key {
    fn new(bytes: Value) -> Self {
        let hashed = Value::new([b"hsm-kms key id", bytes.expose()].concat());
        Self { id: hex::encode(&digest(&SHA256, hashed.expose()).as_ref()[..16]), bytes }
    }

    pub fn generate() -> Result<Self, RandomError> {
        Ok(Self::new(Value::new(&Zeroizing::new(random_bytes::<KEY_BYTES>()?)[..])))
    }

    /// ring does not zero its key schedule, so none is kept between uses.
    fn schedule(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.bytes.expose()).ok().map(LessSafeKey::new)
    }

    pub fn encrypt(&self, plaintext: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut text) = (random_bytes::<NONCE_LEN>().ok()?, Zeroizing::new(plaintext.to_vec()));
        let unique = Nonce::assume_unique_for_key(nonce);
        let tag = self.schedule()?.seal_in_place_separate_tag(unique, Aad::from(&self.id), &mut text).ok()?;
        Some([&[CIPHERTEXT_FORMAT], &nonce[..], &text, tag.as_ref()].concat())
    }

    pub fn decrypt(&self, ciphertext: &[u8]) -> Option<Value> {
        let (nonce, text) = ciphertext.strip_prefix(&[CIPHERTEXT_FORMAT])?.split_first_chunk()?;
        let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), Zeroizing::new(text.to_vec()));
        self.schedule()?
            .open_in_place(nonce, Aad::from(&self.id), &mut text)
            .ok()
            .map(|plain| Value::new(&*plain))
    }

    /// An age file, in base64.
    pub(crate) fn wrap(&self, recipients: &[Box<dyn age::Recipient>]) -> Result<String, KmsError> {
        let failed = |error: &dyn std::error::Error| KmsError::Wrap(error.to_string());
        let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|key| &**key))
            .map_err(|error| failed(&error))?;
        let mut file = encryptor.wrap_output(Vec::new()).map_err(|error| failed(&error))?;
        let file = file.write_all(self.bytes.expose()).and_then(|()| file.finish());
        Ok(BASE64_STANDARD.encode(file.map_err(|error| failed(&error))?))
    }

    pub(crate) fn from_wrapped(wrapped: &[u8], identities: &[&dyn age::Identity]) -> Option<Self> {
        let file = BASE64_STANDARD.decode(wrapped).ok()?;
        let mut plain =
            age::Decryptor::new_buffered(&file[..]).ok()?.decrypt(identities.iter().copied()).ok()?;
        let mut bytes = Zeroizing::new([0; KEY_BYTES]);
        plain.read_exact(&mut *bytes).ok().map(|()| Self::new(Value::new(&bytes[..])))
    }
}

/// Gives `open` the private keys in these files.
pub fn with_identities<T>(
    files: &hsm_secrets::backup::Identities,
    open: impl FnOnce(&[&dyn age::Identity]) -> Result<T, KmsError>,
) -> Result<T, KmsError> {
    open(&Vec::from_iter(files.keys()?.iter().map(|key| &**key as _)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_ciphertext_opens_and_only_under_its_key() {
        let (key, other) = (Key::generate().unwrap(), Key::generate().unwrap());
        let sealed = key.encrypt(b"seed").unwrap();
        assert_eq!((key.decrypt(&sealed), other.decrypt(&sealed)), (Some(Value::new("seed")), None));
        assert_ne!(key.encrypt(b"seed").unwrap(), sealed);
        for index in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[index] ^= 1;
            assert_eq!((key.decrypt(&flipped), key.decrypt(&sealed[..index])), (None, None));
        }
        assert_eq!(key.encrypt(&[0; MAX_PLAINTEXT_BYTES]).unwrap().len(), 1024);
    }
}

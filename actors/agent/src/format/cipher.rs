//! Seals a page to its label and its token's header.

use hsm_proto::{RandomError, TokenId, Value, random_bytes};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    agreement, hkdf,
    rand::SystemRandom,
};
use zeroize::Zeroizing;

use super::{
    Malformed, digest,
    header::{Header, Point},
};

const TAG_BYTES: usize = 16;
/// The most that sealing adds to a page.
pub const SEAL_BYTES: usize = NONCE_LEN + TAG_BYTES;

/// A public point whose private half is gone, so that only the token can complete the agreement.
pub fn orphan_point() -> Result<Point, RandomError> {
    agreement::EphemeralPrivateKey::generate(&agreement::ECDH_P256, &SystemRandom::new())
        .and_then(|private| private.compute_public_key())
        .ok()
        .and_then(|public| public.as_ref().try_into().ok())
        .ok_or(RandomError)
}

/// What HKDF makes of the token's ECDH result.
pub struct DataKey {
    key: Zeroizing<[u8; 32]>,
    pub check: [u8; 16],
}

impl DataKey {
    pub fn derive(token_id: TokenId, shared_secret: &Value) -> Option<Self> {
        let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, &token_id.0).extract(shared_secret.expose());
        let expand = |info: &[u8]| {
            let mut output = Zeroizing::new([0; 32]);
            extracted.expand(&[info], hkdf::HKDF_SHA256).ok()?.fill(&mut *output).ok()?;
            Some(output)
        };
        Some(Self {
            key: expand(b"hsmop v1 data key")?,
            check: *expand(b"hsmop v1 key check")?.first_chunk()?,
        })
    }

    /// ring does not zero its key schedule, so none is kept between uses.
    fn schedule(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &*self.key).ok().map(LessSafeKey::new)
    }
}

pub struct Cipher {
    /// `None` seals with a checksum alone.
    key: Option<DataKey>,
    header_digest: [u8; 32],
}

impl Cipher {
    pub fn new(header: &Header, key: Option<DataKey>) -> Self {
        Self { key, header_digest: digest(&[&header.encode()]) }
    }

    fn context(&self, label: &str) -> Vec<u8> {
        [&self.header_digest, label.as_bytes()].concat()
    }

    pub fn seal(&self, label: &str, body: &Value) -> Result<Value, RandomError> {
        let context = self.context(label);
        let body = body.expose();
        let Some(key) = &self.key else {
            return Ok(Value::new([body, &digest::<TAG_BYTES>(&[&context, body])].concat()));
        };
        let nonce: [u8; NONCE_LEN] = random_bytes()?;
        let mut sealed = Zeroizing::new(Vec::with_capacity(SEAL_BYTES + body.len()));
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(body);
        // Only a body of many gigabytes could fail here.
        let tag = key.schedule().and_then(|key| {
            let (nonce, text) = (Nonce::assume_unique_for_key(nonce), &mut sealed[NONCE_LEN..]);
            key.seal_in_place_separate_tag(nonce, Aad::from(context), text).ok()
        });
        sealed.extend_from_slice(tag.ok_or(RandomError)?.as_ref());
        Ok(Value::new(std::mem::take(&mut *sealed)))
    }

    pub fn open(&self, label: &str, sealed: &[u8]) -> Result<Value, Malformed> {
        let context = self.context(label);
        let Some(key) = &self.key else {
            let (body, checksum) = sealed.split_last_chunk::<TAG_BYTES>().ok_or(Malformed)?;
            return (digest(&[&context, body]) == *checksum).then(|| Value::new(body)).ok_or(Malformed);
        };
        let (nonce, text) = sealed.split_first_chunk().ok_or(Malformed)?;
        let mut text = Zeroizing::new(text.to_vec());
        let key = key.schedule().ok_or(Malformed)?;
        let body = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut text);
        body.map(|body| Value::new(&*body)).map_err(|_| Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cipher(token: u8, encrypted: bool) -> Cipher {
        let header =
            Header { token_id: TokenId([token; 16]), store_id: hsm_proto::StoreId([0; 16]), key: None };
        Cipher::new(&header, DataKey::derive(TokenId([0; 16]), &Value::new([1; 32])).filter(|_| encrypted))
    }

    #[test]
    fn a_cut_changed_or_misplaced_page_does_not_open() {
        for encrypted in [true, false] {
            let (cipher, other_token, body) =
                (cipher(1, encrypted), cipher(2, encrypted), Value::new("hunter2"));
            let sealed = cipher.seal("a", &body).unwrap().expose().to_vec();
            assert_eq!(sealed.windows(7).any(|bytes| bytes == b"hunter2"), !encrypted);
            assert_eq!(cipher.open("a", &sealed), Ok(body));
            assert_eq!(cipher.open("b", &sealed), Err(Malformed));
            assert_eq!(other_token.open("a", &sealed), Err(Malformed));
            for index in 0..sealed.len() {
                assert_eq!(cipher.open("a", &sealed[..index]), Err(Malformed));
                let mut flipped = sealed.clone();
                flipped[index] ^= 1;
                assert_eq!(cipher.open("a", &flipped), Err(Malformed));
            }
        }
    }

    #[test]
    fn equal_pages_look_different() {
        let seal = || cipher(1, true).seal("a", &Value::new("same")).unwrap();
        assert_ne!(seal(), seal());
    }
}

//! P-256 for both devices. A private key is its 32 bytes.

use p256::{PublicKey, SecretKey, ecdh::diffie_hellman};

pub fn random(length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect()
}

pub fn new_key() -> Vec<u8> {
    std::iter::repeat_with(|| random(32)).find(|bytes| SecretKey::from_slice(bytes).is_ok()).unwrap()
}

/// Uncompressed.
pub fn public_point(key: &[u8]) -> Vec<u8> {
    use p256::elliptic_curve::sec1::ToSec1Point;
    SecretKey::from_slice(key).unwrap().public_key().to_sec1_point(false).as_bytes().into()
}

pub fn agree(key: &[u8], point: &[u8]) -> Option<Vec<u8>> {
    let (key, point) = (SecretKey::from_slice(key).ok()?, PublicKey::from_sec1_bytes(point).ok()?);
    Some(diffie_hellman(key.to_nonzero_scalar(), point.as_affine()).raw_secret_bytes().to_vec())
}

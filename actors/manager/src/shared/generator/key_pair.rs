//! Private keys as `ssh-keygen` and `age-keygen` write them, and the public keys that follow from them.

use bech32::{Bech32, Hrp};
use hsm_proto::Value;
use ring::signature::{Ed25519KeyPair, KeyPair};
use ssh_key::{
    LineEnding, PrivateKey,
    private::{Ed25519Keypair, Ed25519PrivateKey},
    public::Ed25519PublicKey,
};
use zeroize::Zeroizing;

use super::Random;

const AGE_PREFIX: Hrp = Hrp::parse_unchecked("age-secret-key-");

fn seed(random: &mut Random) -> Zeroizing<[u8; 32]> {
    Zeroizing::new([(); 32].map(|()| random.byte()))
}

/// Ed25519, without a passphrase.
pub(super) fn ssh(random: &mut Random) -> Option<Value> {
    let seed = seed(random);
    let public = Ed25519KeyPair::from_seed_unchecked(&*seed).ok()?.public_key().as_ref().try_into().ok()?;
    let pair =
        Ed25519Keypair { public: Ed25519PublicKey(public), private: Ed25519PrivateKey::from_bytes(&seed) };
    Some(Value::new(PrivateKey::from(pair).to_openssh(LineEnding::LF).ok()?.as_bytes()))
}

/// X25519, which every release of age, SOPS and Flux reads.
pub(super) fn age(random: &mut Random) -> Option<Value> {
    let key = Zeroizing::new(bech32::encode_upper::<Bech32>(AGE_PREFIX, &*seed(random)).ok()?);
    Some(Value::new([key.as_bytes(), b"\n"].concat()))
}

/// `None` for a value that is neither kind of private key.
pub fn public_key(private: &Value) -> Option<Value> {
    let text = str::from_utf8(private.expose()).ok()?;
    if let Ok(key) = PrivateKey::from_openssh(text) {
        return Some(Value::new(key.public_key().to_openssh().ok()?));
    }
    let identity = text.lines().find_map(|line| line.trim().parse::<age::x25519::Identity>().ok())?;
    Some(Value::new(identity.to_public().to_string()))
}

//! Each object in etcd carries its key, wrapped to the recovery keys. So a snapshot can be read without the keyring.

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use crate::{Key, KmsError};

pub const ANNOTATION: &str = "recovery.kms.hsm.j5t.io";
/// Marks that the bytes of a snapshot can be searched for, whatever database wrote it.
const START: &str = "hsm-kms-recovery:";
const END: u8 = b';';
/// What Kubernetes takes of annotations.
const MAX_BYTES: usize = 32 << 10;
const CHUNK_BYTES: u64 = 4 << 20;

pub(crate) fn annotation(wrapped: &str) -> Vec<u8> {
    [START.as_bytes(), wrapped.as_bytes(), &[END]].concat()
}

/// A key that someone has planted in an object does no harm, as its id is its own hash.
pub fn keys_in(snapshot: &Path, identities: &[&dyn age::Identity]) -> Result<Vec<Key>, KmsError> {
    let mut file = File::open(snapshot).map_err(KmsError::at(snapshot))?;
    let (mut window, mut tried, mut keys) = (Vec::new(), BTreeSet::new(), Vec::new());
    while (&mut file).take(CHUNK_BYTES).read_to_end(&mut window).map_err(KmsError::at(snapshot))? > 0 {
        for start in memchr::memmem::find_iter(&window, START) {
            let rest = &window[start + START.len()..];
            let Some(end) = memchr::memchr2(END, b':', &rest[..rest.len().min(MAX_BYTES)]) else { continue };
            if tried.insert(hsm_proto::naming::short_hash(&String::from_utf8_lossy(&rest[..end]), 16)) {
                keys.extend(Key::from_wrapped(&rest[..end], identities));
            }
        }
        window.drain(..window.len().saturating_sub(MAX_BYTES));
    }
    if keys.is_empty() { Err(KmsError::NothingInSnapshot(snapshot.into())) } else { Ok(keys) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(deprecated, reason = "the installed age tool makes only these keys")]
    fn a_key_is_found_across_chunks_and_among_rubbish() {
        let (identity, key, file) = (
            age::x25519::Identity::generate(),
            Key::generate().unwrap(),
            tempfile::NamedTempFile::new().unwrap(),
        );
        let whole = annotation(&key.wrap(&[Box::new(identity.to_public())]).unwrap());
        let bytes = [&whole[..90], &annotation("AAAA"), &vec![0; CHUNK_BYTES as usize - 200], &whole, &whole]
            .concat();
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(keys_in(file.path(), &[&identity]).unwrap(), [key]);
        assert!(keys_in(file.path(), &[&age::x25519::Identity::generate()]).is_err());
    }
}

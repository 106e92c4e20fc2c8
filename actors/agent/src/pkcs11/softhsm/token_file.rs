//! `token.object`: a token's label, serial and flags, and its master key wrapped under each PIN.

use std::{fs, io, path::Path};

use zeroize::Zeroizing;

pub const NAME: &str = "token.object";

// SoftHSM's own attribute types, from its OSAttributes.h.
const SERIAL: u64 = 0x8000_534a;
const SO_PIN: u64 = 0x8000_534c;
const USER_PIN: u64 = 0x8000_534d;
// The kinds of value that this file has, from its ObjectFile.cpp.
const NUMBER: u64 = 2;
const BYTES: u64 = 3;

/// Whether SoftHSM would take this file for an object, or for a token's own.
pub fn is_object(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "object")
}

pub struct TokenFile(Zeroizing<Vec<u8>>);

impl TokenFile {
    pub fn read(directory: &Path) -> io::Result<Self> {
        Self::read_from(&directory.join(NAME))
    }

    pub fn read_from(path: &Path) -> io::Result<Self> {
        fs::read(path).map(|bytes| Self(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn serial(&self) -> Option<&[u8]> {
        self.attribute(SERIAL)
    }

    /// SoftHSM writes the PINs last, and no token is without an SO PIN.
    pub fn is_whole(&self) -> bool {
        self.attribute(SO_PIN).is_some()
    }

    pub fn has_user_pin(&self) -> bool {
        self.attribute(USER_PIN).is_some()
    }

    /// `None` also if the file is cut short. It is a counter, and then a type, a kind and a value for
    /// each attribute. Numbers, lengths included, take eight bytes.
    fn attribute(&self, wanted: u64) -> Option<&[u8]> {
        fn number(rest: &mut &[u8]) -> Option<u64> {
            rest.split_off(..8)?.try_into().ok().map(u64::from_be_bytes)
        }
        let mut rest = self.bytes();
        let mut found = None;
        number(&mut rest)?;
        while !rest.is_empty() {
            let attribute = number(&mut rest)?;
            let length = match number(&mut rest)? {
                NUMBER => 8,
                BYTES => number(&mut rest)?.try_into().ok()?,
                _ => return None,
            };
            let value = rest.split_off(..length)?;
            found = found.or((attribute == wanted).then_some(value));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_file_is_whole_and_no_part_of_it_opens_the_token() {
        let directory = "tests/token/fixtures/token-v1/38516e6b-b066-82d3-2e44-eda8f052d883";
        let file = TokenFile::read(&hsm_harness::repo_path(directory)).unwrap();
        assert!(file.is_whole() && file.has_user_pin());
        assert_eq!(file.serial(), Some(&b"2e44eda8f052d883"[..]));
        for length in 0..file.bytes().len() {
            assert!(!TokenFile(file.bytes()[..length].to_vec().into()).has_user_pin(), "{length}");
            assert!(!TokenFile(vec![0; length].into()).is_whole(), "{length}");
        }
    }
}

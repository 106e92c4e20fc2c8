//! The object that names a token and, with the token's key, yields the data key.

use hsm_proto::{StoreId, TokenId};

use super::digest;

const MAGIC: &[u8; 5] = b"hsmop";
pub const FORMAT_VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = 16;
const PLAIN: u8 = 0;
const ECDH_AES_GCM: u8 = 1;

/// An uncompressed P-256 point.
pub type Point = [u8; 65];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub token_id: TokenId,
    /// The store id at set-up, which stands in if every commit mark is lost.
    pub store_id: StoreId,
    /// `None` where pages are not encrypted.
    pub key: Option<KeyAgreement>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyAgreement {
    pub point: Point,
    /// Tells a wrong key from damaged pages.
    pub check: [u8; 16],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeaderFault {
    Damaged,
    /// It claims a later format. Unless its checksum holds, that claim may itself be damage.
    Newer {
        version: u8,
        checksum_holds: bool,
    },
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let scheme = if self.key.is_some() { ECDH_AES_GCM } else { PLAIN };
        let mut bytes = [&MAGIC[..], &[FORMAT_VERSION, scheme], &self.token_id.0, &self.store_id.0].concat();
        if let Some(KeyAgreement { point, check }) = &self.key {
            bytes.extend(point.iter().chain(check));
        }
        bytes.extend(digest::<CHECKSUM_BYTES>(&[&bytes]));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, HeaderFault> {
        let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or(HeaderFault::Damaged)?;
        let checksum_holds = digest(&[body]) == *checksum;
        match body.strip_prefix(MAGIC) {
            Some(&[version, ..]) if version > FORMAT_VERSION => {
                Err(HeaderFault::Newer { version, checksum_holds })
            }
            Some([FORMAT_VERSION, scheme, fields @ ..]) if checksum_holds => {
                Self::from_fields(*scheme, fields).ok_or(HeaderFault::Damaged)
            }
            _ => Err(HeaderFault::Damaged),
        }
    }

    fn from_fields(scheme: u8, fields: &[u8]) -> Option<Self> {
        let (token_id, rest) = fields.split_first_chunk()?;
        let (store_id, rest) = rest.split_first_chunk()?;
        let key = match (scheme, rest) {
            (PLAIN, []) => None,
            (ECDH_AES_GCM, _) => {
                let (point, check) = rest.split_first_chunk()?;
                Some(KeyAgreement { point: *point, check: check.try_into().ok()? })
            }
            _ => return None,
        };
        Some(Self { token_id: TokenId(*token_id), store_id: StoreId(*store_id), key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_flipped_header_decodes() {
        for key in [None, Some(KeyAgreement { point: [4; 65], check: [9; 16] })] {
            let header = Header { token_id: TokenId([7; 16]), store_id: StoreId([8; 16]), key };
            let bytes = header.encode();
            assert_eq!(Header::decode(&bytes), Ok(header));
            for index in 0..bytes.len() {
                assert!(Header::decode(&bytes[..index]).is_err());
                let mut flipped = bytes.clone();
                flipped[index] ^= 0x10;
                assert!(Header::decode(&flipped).is_err());
            }
        }
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        let body = b"hsmop\x02 whatever comes next";
        let bytes = [&body[..], &digest::<CHECKSUM_BYTES>(&[body])].concat();
        assert_eq!(Header::decode(&bytes), Err(HeaderFault::Newer { version: 2, checksum_holds: true }));
    }
}

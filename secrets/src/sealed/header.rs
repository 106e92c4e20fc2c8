//! The header of an age file, as https://c2sp.org/age has it. The age crate cannot change one recipient and keep the
//! others, whose public keys a file does not tell.

use age::{Identity, Recipient, secrecy::ExposeSecret};
use age_core::{
    format::{FileKey, Stanza, read::age_stanza},
    primitives::hkdf,
};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ring::hmac;
use zeroize::Zeroizing;

use super::{MAX_RECIPIENTS, SealError, failed};

const VERSION: &[u8] = b"age-encryption.org/v1\n";
const MAC_LINE_BYTES: usize = "--- \n".len() + 43;
/// Room for the most recipients of the kinds that mix with X25519.
const MAX_HEADER_BYTES: usize = 8 << 10;

pub struct Header<'a> {
    /// Each with its bytes.
    stanzas: Vec<(Stanza, &'a [u8])>,
    payload: &'a [u8],
}

impl<'a> Header<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, SealError> {
        let (start, mut stanzas) = (&file[..file.len().min(MAX_HEADER_BYTES)], Vec::new());
        let mut rest = start.strip_prefix(VERSION).ok_or(SealError::Damaged)?;
        while rest.starts_with(b"->") {
            let (after, stanza) = age_stanza(rest).map_err(|_| SealError::Damaged)?;
            stanzas.push((stanza.into(), &rest[..rest.len() - after.len()]));
            rest = after;
            // The age crate adds one that is for nobody.
            if stanzas.len() > MAX_RECIPIENTS + 1 {
                return Err(SealError::TooManyRecipients);
            }
        }
        let payload =
            file.get(start.len() - rest.len() + MAC_LINE_BYTES..).filter(|_| rest.starts_with(b"--- "));
        Ok(Self { stanzas, payload: payload.ok_or(SealError::Damaged)? })
    }

    pub fn recipients(&self) -> usize {
        self.stanzas.iter().filter(|(stanza, _)| !stanza.tag.ends_with("-grease")).count()
    }

    /// The position of the stanza that `identity` opens, and the file's key.
    pub fn find(&self, identity: &dyn Identity) -> Option<(usize, FileKey)> {
        let mut stanzas = self.stanzas.iter().enumerate();
        stanzas.find_map(|(at, (stanza, _))| Some((at, identity.unwrap_stanza(stanza)?.ok()?)))
    }

    /// The file, with one stanza for an X25519 `recipient` in place of those at `dropped`.
    pub fn rewrap(
        &self,
        key: &FileKey,
        dropped: &[usize],
        recipient: &dyn Recipient,
    ) -> Result<Vec<u8>, SealError> {
        let mut file = VERSION.to_vec();
        for Stanza { tag, args, body } in recipient.wrap_file_key(key).map_err(failed)?.0 {
            // Its body is short enough for one line.
            file.extend(
                format!("-> {tag} {}\n{}\n", args.join(" "), BASE64_STANDARD_NO_PAD.encode(body)).bytes(),
            );
        }
        let kept = self.stanzas.iter().enumerate().filter(|(at, _)| !dropped.contains(at));
        kept.for_each(|(_, (_, bytes))| file.extend(*bytes));
        file.extend(b"---");
        let mac_key = Zeroizing::new(hkdf(&[], b"header", key.expose_secret()));
        let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &*mac_key), &file);
        file.extend(format!(" {}\n", BASE64_STANDARD_NO_PAD.encode(mac)).bytes());
        file.extend(self.payload);
        Ok(file)
    }
}

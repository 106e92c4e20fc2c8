//! Keeps the Go operator's plugin from damaging the values that it was not asked to change.
//!
//! Its `create`, `update` and `rename-key` read a secret and POST all of it back. On the way, bytes that are not UTF-8
//! become U+FFFD, and the first two decode a value a second time if it happens to be base64, as many passwords are.

use axum::http::{HeaderMap, Method, StatusCode, header};
use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use hsm_proto::{Content, KeyName, Record};
use hsm_secrets::edit::{Edit, KeyEdit};
use zeroize::Zeroizing;

use super::AllowedPath;
use crate::tree::api::{
    Api,
    error::{ApiError, Result},
};

const GO_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// Whether Go's JSON encoder makes `sent` of `bytes`.
fn is_sent_as(bytes: &[u8], sent: &[u8]) -> bool {
    let encoded = bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().bytes().chain(chunk.invalid().iter().flat_map(|_| "\u{fffd}".bytes()))
    });
    encoded.eq(sent.iter().copied())
}

fn is_decoded_again(stored: &[u8], sent: &[u8]) -> bool {
    let mut joined = Zeroizing::new(stored.to_vec());
    joined.retain(|byte| !b"\r\n".contains(byte));
    GO_BASE64
        .decode(&*joined)
        .map(Zeroizing::new)
        .is_ok_and(|decoded| !sent.is_empty() && is_sent_as(&decoded, sent))
}

fn damaged_key<'a>(edit: &KeyEdit, stored: &'a Content) -> Option<&'a KeyName> {
    // `rename-key` sends one value under a new name.
    let renamed = edit.set.iter().find(|(key, _)| !stored.data.contains_key(*key)).map(|(_, value)| value);
    stored.data.iter().find_map(|(key, value)| {
        let (value, sent) = (value.expose(), edit.set.get(key).or(renamed)?.expose());
        (value != sent && (is_sent_as(value, sent) || is_decoded_again(value, sent))).then_some(key)
    })
}

impl AllowedPath {
    /// It compares values, so only for a reader.
    pub(super) async fn refuse_damage(
        &self,
        api: &Api,
        method: &Method,
        headers: &HeaderMap,
        edit: &Edit,
    ) -> Result<()> {
        let is_go =
            headers.get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Go-http-client/"));
        let Edit::Keys(edit) = edit else { return Ok(()) };
        if !(is_go && method == Method::POST && self.caller_may_read(api).await?) {
            return Ok(());
        }
        // A failure is the write's to report.
        let record = self.pool.store.read(&self.path).await.ok().flatten();
        let Some(key) = record.as_ref().and_then(Record::content).and_then(|it| damaged_key(edit, it)) else {
            return Ok(());
        };
        let message = format!(
            "this write would damage the key {key}, as the Go operator's plugin does to values that are binary or look \
             like base64; use the kubectl-hsm of this release, or PUT if the new value is meant"
        );
        Err(ApiError::new(StatusCode::CONFLICT, "write_failed", message))
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    #[test]
    fn only_the_plugins_damage_is_found() {
        for (stored, key, sent, is_damage) in [
            (&b"dGVzdA=="[..], "k", "test", true),
            (b"dGVz\ndA==\n", "k", "test", true),
            (b"password", "k", "\u{fffd}\u{fffd},\u{8a}\u{fffd}", true),
            (b"\xff\xe2\x82", "k", "\u{fffd}\u{fffd}\u{fffd}", true),
            (b"a\xff", "renamed", "a\u{fffd}", true),
            (b"dGVzdA==", "k", "dGVzdA==", false),
            (b"dGVzdA==", "renamed", "dGVzdA==", false),
            (b"dGVzdA==", "k", "other", false),
            (b"\n", "k", "", false),
        ] {
            let content = Content::new([("k".parse().unwrap(), Value::new(stored))]);
            let edit =
                KeyEdit { set: [(key.parse().unwrap(), Value::new(sent))].into(), ..KeyEdit::default() };
            assert_eq!(damaged_key(&edit, &content).is_some(), is_damage, "{}", stored.escape_ascii());
        }
    }
}

//! The forms in which a value could leak.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, SHA512, digest};

/// Enough of a digest to be no coincidence, and less than anyone would cut it to.
const DIGEST_BYTES: usize = 6;

fn encodings(bytes: &[u8]) -> Vec<Vec<u8>> {
    let debug = format!("{bytes:?}");
    let mut texts = vec![hex::encode(bytes), hex::encode_upper(bytes), debug.trim_matches(['[', ']']).into()];
    // Inside a longer text it can begin at any of three places of a group.
    for inner in (0..3).map(|skip| &bytes[skip..]).filter(|inner| inner.len() >= DIGEST_BYTES) {
        let whole_groups = &inner[..inner.len() / 3 * 3];
        texts.extend([BASE64_STANDARD.encode(whole_groups), BASE64_URL_SAFE.encode(whole_groups)]);
    }
    texts.into_iter().map(String::into_bytes).chain([bytes.to_vec()]).collect()
}

/// The value and its plain digests, each raw and encoded. `key` is what it is stored under.
pub fn spellings(key: &str, value: &[u8]) -> Vec<Vec<u8>> {
    let framed = [("", ""), ("", "\n"), (key, ""), (&format!("{key}="), ""), (&format!("{key}:"), "")]
        .map(|(before, after)| [before.as_bytes(), value, after.as_bytes()].concat());
    let digests = [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256, &SHA384, &SHA512]
        .into_iter()
        .flat_map(|algorithm| framed.iter().map(|input| digest(algorithm, input)));
    let digests = digests.flat_map(|digest| encodings(&digest.as_ref()[..DIGEST_BYTES]));
    encodings(value).into_iter().chain(digests).collect()
}

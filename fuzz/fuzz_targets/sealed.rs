//! Any bytes as a sealed value's text, as its age file, as what that file encrypts, and as a manifest.

#![no_main]

use std::{io::Write, sync::LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_secrets::{
    backup::Recipients,
    sealed::{Holder, Keyring, SealedManifest, SealedValue},
};

const LINE: &[u8] = b"hsm.j5t.io/sealed/v1 HSMSecret/prod/db/k\n";

static RING: LazyLock<Keyring> = LazyLock::new(|| (0..2).map(|_| Keyring::default().generate(jiff::Timestamp::UNIX_EPOCH)).collect());

fn encrypt(plain: &[u8]) -> Vec<u8> {
    let keys = Recipients { recipient: vec![RING.keys()[1].recipient.clone()], ..Default::default() }.keys().unwrap();
    let mut file = age::Encryptor::with_recipients(keys.iter().map(|key| &**key)).unwrap().wrap_output(Vec::new()).unwrap();
    file.write_all(plain).unwrap();
    file.finish().unwrap()
}

/// What opens also does after it is resealed.
fn open(text: &str) -> Option<Vec<u8>> {
    let (sealed, holder) = (text.parse().ok()?, [Holder { namespace: Some("prod".into()), name: "db".into() }]);
    let value = RING.open(&sealed, &holder, "k").ok()?.0;
    let moved = RING.reseal(&sealed, &holder[0], "k", &RING.keys()[0]).unwrap().unwrap();
    assert_eq!(RING.open(&moved.to_string().parse().unwrap(), &holder, "k").unwrap().0, value);
    Some(value.expose().into())
}

static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| encrypt(&[LINE, b"value"].concat()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((part, bytes)) = input.split_first() else { return };
    match part % 5 {
        0 => assert_eq!(open(&String::from_utf8_lossy(bytes)), None),
        1 => assert_eq!(open(&BASE64_STANDARD.encode(bytes)), None),
        2 => assert_eq!(open(&BASE64_STANDARD.encode(encrypt(bytes))).as_deref(), bytes.strip_prefix(LINE)),
        3 => {
            let Some((at, added)) = bytes.split_first() else { return };
            let (before, after) = SOUND.split_at(usize::from(*at).min(SOUND.len()));
            assert_eq!(open(&BASE64_STANDARD.encode([before, added, after].concat())).is_some(), added.is_empty());
        }
        _ => {
            let Ok(manifest) = SealedManifest::read(bytes) else { return };
            let value: SealedValue = BASE64_STANDARD.encode(&*SOUND).parse().unwrap();
            for (index, resource) in manifest.resources().iter().enumerate() {
                let Ok(changed) = manifest.with_values(&[(resource, [("k".into(), value.clone())].into())]) else { continue };
                assert_eq!(SealedManifest::read(&changed).unwrap().resources()[index].spec["sealed"]["k"], value.to_string());
            }
        }
    }
});

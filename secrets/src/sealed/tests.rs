use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn holder(namespace: &str, name: &str) -> Holder {
    Holder { namespace: Some(namespace).filter(|it| !it.is_empty()).map(String::from), name: name.into() }
}

fn keyring(keys: usize) -> Keyring {
    (0..keys).fold(Keyring::default(), |ring, _| {
        ring.keys().iter().cloned().chain([ring.generate(Timestamp::UNIX_EPOCH)]).collect()
    })
}

fn recipients(keys: &[&SealingKey]) -> Vec<Box<dyn Recipient>> {
    let recipient = keys.iter().map(|key| key.recipient.clone()).collect();
    crate::backup::Recipients { recipient, ..Default::default() }.keys().unwrap()
}

fn seal(value: &[u8], holder: &Holder, keys: &[&SealingKey]) -> SealedValue {
    SealedValue::seal(&Value::new(value), holder, "k", &recipients(keys)).unwrap()
}

fn open(ring: &Keyring, text: &str) -> Result<Value, SealError> {
    Ok(ring.open(&text.parse()?, &[holder("prod", "db")], "k")?.0)
}

#[test]
fn a_value_opens_only_where_it_was_sealed_for() {
    let ring = keyring(1);
    let (own, parent) = (holder("prod", "db"), holder("", "db"));
    for (sealed_for, holders, key, expected) in [
        (&own, vec![own.clone()], "k", None),
        (&own, vec![holder("dev", "db")], "k", Some("another namespace")),
        (&own, vec![holder("prod", "db2")], "k", Some("another name")),
        (&own, vec![own.clone()], "k2", Some("another key")),
        (&own, vec![parent.clone()], "k", Some("an HSMSecret")),
        (&parent, vec![own.clone(), parent.clone()], "k", None),
        (&parent, vec![own.clone()], "k", Some("a ClusterHSMSecret, which this resource is not from")),
        (&parent, vec![holder("", "other")], "k", Some("another name")),
    ] {
        let opened =
            ring.open(&seal(b"\n\0v", sealed_for, &[&ring.keys()[0]]), &holders, key).map(|(value, _)| value);
        assert_eq!(opened, expected.map_or(Ok(Value::new(b"\n\0v")), |part| Err(SealError::Misplaced(part))));
    }
}

#[test]
fn other_age_files_and_other_text_are_told_apart() {
    let ring = keyring(1);
    let to = &recipients(&[&ring.keys()[0]])[0];
    for plain in [
        &b"{\"format\": \"backup\"}\n"[..],
        &[7; 32],
        b"",
        &[b'x'; 70_000],
        b"hsm.j5t.io/sealed/v1 HSMSecret/prod/db/k",
    ] {
        let mut file =
            Encryptor::with_recipients([&**to].into_iter()).unwrap().wrap_output(Vec::new()).unwrap();
        file.write_all(plain).unwrap();
        assert_eq!(open(&ring, &BASE64_STANDARD.encode(file.finish().unwrap())), Err(SealError::Unbound));
    }
    for text in ["", "hunter2", "aHVudGVyMg==", "-----BEGIN AGE ENCRYPTED FILE-----"] {
        assert_eq!(open(&ring, text), Err(SealError::NoAgeFile));
    }
    let foreign = seal(b"v", &holder("prod", "db"), &[&keyring(1).keys()[0]]);
    assert_eq!(open(&ring, &foreign.to_string()), Err(SealError::UnknownKey));
    let crowd = recipients(&[&ring.keys()[0]; MAX_RECIPIENTS + 2]);
    assert_eq!(
        SealedValue::seal(&Value::default(), &holder("a", "b"), "k", &crowd),
        Err(SealError::TooManyRecipients)
    );
}

#[test]
fn a_value_that_is_cut_anywhere_is_damaged() {
    let ring = keyring(1);
    let text = seal(b"value", &holder("prod", "db"), &[&ring.keys()[0]]).to_string();
    (1..text.len()).for_each(|end| assert_eq!(open(&ring, &text[..end]), Err(SealError::Damaged), "{end}"));
    let wrapped: String =
        text.as_bytes().chunks(76).flat_map(|line| [str::from_utf8(line).unwrap(), "\n"]).collect();
    assert_eq!(open(&ring, &wrapped), Ok(Value::new("value")));
    // The first chunk of 64 KiB is sound by itself.
    let long = seal(&[1; 65_600], &holder("prod", "db"), &[&ring.keys()[0]]);
    let last_chunk = 65_600 + holder("prod", "db").line("k").len() - (64 << 10) + 16;
    assert_eq!(
        open(&ring, &SealedValue(long.0[..long.0.len() - last_chunk].into()).to_string()),
        Err(SealError::Damaged)
    );
}

#[test]
fn resealing_moves_to_the_new_key_and_keeps_other_recipients() {
    let (ring, recovery, place) = (keyring(3), keyring(1), holder("prod", "db"));
    let [new, middle, old] = [0, 1, 2].map(|at| &ring.keys()[at]);
    let sealed = seal(b"v", &place, &[old, &recovery.keys()[0], middle]);
    let moved = ring.reseal(&sealed, &place, "k", new).unwrap().unwrap();
    let opens = |key: &SealingKey| open(&Keyring::from_iter([key.clone()]), &moved.to_string()).is_ok();
    assert_eq!([new, &recovery.keys()[0], middle, old].map(opens), [true, true, false, false]);
    assert_eq!((moved.recipients(), ring.reseal(&moved, &place, "k", new)), (2, Ok(None)));
    assert!(ring.reseal(&sealed, &holder("dev", "db"), "k", new).is_err());
    assert!(ring.needed_by([&sealed.to_string()]).is_empty(), "either old key opens it");
    assert_eq!(ring.needed_by([&moved.to_string(), &"junk".into()]), [&*new.recipient].into());
}

#[test]
fn a_key_counts_only_under_its_own_name_and_the_newest_published_one_is_current() {
    let ring = keyring(2);
    let (new, old) = (&ring.keys()[0], SealingKey::clone(&ring.keys()[1]));
    let path = |key: &SealingKey| SealingKey::path_of(&key.recipient).unwrap();
    let mut published = old.clone();
    published.is_published = true;
    let content = published.to_content().unwrap();
    assert!(SealingKey::from_content(&path(new), &content).is_none() && ring.current().is_none());
    let ring = Keyring::from_iter([SealingKey::from_content(&path(&old), &content).unwrap(), new.clone()]);
    assert_eq!(ring.current().unwrap().recipient, old.recipient);
}

/// With `NEW` for the value.
fn merge(file: &str, key: &str) -> Result<String, ManifestError> {
    let value = SealedValue(b"age-encryption.org/".into());
    let manifest = SealedManifest::read(file.as_bytes())?;
    let changed = manifest
        .with_values(&[(manifest.resources().last().unwrap(), [(key.into(), value.clone())].into())])?;
    Ok(String::from_utf8(changed).unwrap().replace(&value.to_string(), "NEW"))
}

#[test]
fn a_merge_changes_only_its_own_lines() {
    let head = "---\n# é\nkind: Secret\n---\n---\nkind: HSMSecret\nmetadata: {name: db}\n";
    for (before, key, after) in [
        (
            "spec:\n  sealed:\n    # a\n    a: x # é\n    b: z\n",
            "a",
            "spec:\n  sealed:\n    # a\n    a: NEW # é\n    b: z\n",
        ),
        (
            "spec:\n   sealed: # s\n      # a\n      a: x",
            "on",
            "spec:\n   sealed: # s\n      \"on\": NEW\n      # a\n      a: x",
        ),
        (
            "spec:\n  sealed:\n    a: >-\n      x\n      z\n\n  path: p\n",
            "a",
            "spec:\n  sealed:\n    a: NEW\n\n  path: p\n",
        ),
        ("spec:\n  sealed:\n    a: 'x' # c\n", "a", "spec:\n  sealed:\n    a: NEW # c\n"),
        ("spec:\n  sealed:\n    a: \"x\" # c\n", "a", "spec:\n  sealed:\n    a: \"NEW\" # c\n"),
        ("spec:\n  sealed:\n    a:\n    b: z\n", "a", "spec:\n  sealed:\n    a: NEW\n    b: z\n"),
        ("spec:\n  sealed:\n  path: p\n", "a", "spec:\n  sealed:\n    a: NEW\n  path: p\n"),
        ("spec: # c\n  path: p\n", "a", "spec: # c\n  sealed:\n    a: NEW\n  path: p\n"),
        ("spec: {path: p}\n", "a", "spec: {\"sealed\": {\"a\": \"NEW\"}, path: p}\n"),
        ("spec:\n  sealed: {}\n", "a", "spec:\n  sealed: {\"a\": \"NEW\"}\n"),
        ("spec:\n  sealed: {a: x, b: z}\n", "b", "spec:\n  sealed: {a: x, b: NEW}\n"),
    ] {
        let [before, after] = [before, after].map(|spec| format!("{head}{spec}"));
        assert_eq!(merge(&before, key).map_err(|error| format!("{error}: {before}")), Ok(after.clone()));
        let [before, after] = [before, after].map(|file| format!("\u{feff}{}", file.replace('\n', "\r\n")));
        assert_eq!(merge(&before, key).unwrap(), after);
    }
    let json = r#"{"kind": "ClusterHSMSecret", "metadata": {"name": "db"}, "spec": {"hsmSecretSpec": {"sealed": {"a": "x"}}}}"#;
    assert_eq!(merge(json, "b").unwrap(), json.replace("\"a\"", "\"b\": \"NEW\", \"a\""));
    for shared in ["spec:\n  sealed:\n    a: &x x\n    b: *x\n", "spec:\n  sealed: [a]\n", "spec: 1\n"] {
        assert!(matches!(merge(&format!("{head}{shared}"), "a"), Err(ManifestError::Layout)), "{shared}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_changed_byte_gives_another_value(value in prop::collection::vec(any::<u8>(), 0..50), at: prop::sample::Index, flip in 1..=255u8) {
        let ring = keyring(1);
        let mut sealed = seal(&value, &holder("prod", "db"), &[&ring.keys()[0]]);
        prop_assert_eq!(open(&ring, &sealed.to_string()), Ok(Value::new(value)));
        *at.get_mut(&mut sealed.0) ^= flip;
        prop_assert!(open(&ring, &sealed.to_string()).is_err());
    }
}

//! Tokens that the Go operator wrote.

use strict_token::Profile;

use crate::offline::{GO, OfflineToken, text};

/// The shapes that its releases leave behind.
const OBJECTS: [(&str, &str); 12] = [
    ("license", "bare\n"),
    (
        "license/_metadata",
        r#"{"labels":{"sync.timestamp":"2026-07-01T10:00:00Z","sync.version":"1760000000"}}"#,
    ),
    ("no-metadata/token", "admin123"),
    (
        "db/_metadata",
        r#"{"description":"Orders","labels":{"sync.version":"3","team":"orders"},"format":"text"}"#,
    ),
    ("db/password", "s3cret"),
    ("db/username", "admin"),
    ("db/username", "admin"),
    ("db-prod/password", "other"),
    ("team/app/tls.key", "not a key"),
    ("team/app/bare", "nested"),
    ("team/app/bare/_metadata", "{}"),
    ("retired/_metadata", r#"{"labels":{"sync.deleted":"true","sync.version":"0"}}"#),
];

#[test]
fn every_shape_is_read_in_place_and_migrates_unchanged() {
    for profile in Profile::ALL {
        let offline = OfflineToken::strict(profile);
        OBJECTS.iter().for_each(|(label, value)| offline.plant(label, GO, value.as_bytes()));
        assert_eq!(offline.ok("list"), "db\ndb-prod\nlicense\nno-metadata\nteam/app\nteam/app/bare\n");
        assert_eq!(
            [offline.ok("get license --key data"), offline.ok("get team/app/bare --key data")],
            ["bare\n", "nested"]
        );
        let old = offline.backup().records;
        let (db, metadata) = (&old[0], &old[0].content().unwrap().metadata);
        assert_eq!(
            (db.version().write_id, db.content().unwrap().data.len(), old[2].version().write_id),
            (3, 2, 1_760_000_000)
        );
        assert_eq!(
            (metadata.description.as_str(), Vec::from_iter(metadata.labels.keys())),
            ("Orders", vec![&"team".to_owned()])
        );
        assert!(old[4].is_tombstone() && offline.ok("check").contains("6, of which 6 in the old layout"));
        assert_eq!(offline.ok("migrate --dry-run").matches("would be migrated").count(), 7);
        assert_eq!(offline.counts().writes(), 0);

        offline.ok("migrate");
        assert_eq!(offline.backup().records, old);
        assert!(offline.ok("check").contains("Objects:    5 used"), "{}", offline.ok("check"));
        assert_eq!(offline.ok("migrate"), "nothing to migrate\n");
    }
}

#[test]
fn a_nearly_full_pico_is_read_whole_and_migrates_or_says_what_to_free() {
    let offline = OfflineToken::strict(Profile::Card);
    for number in 0..125 {
        offline.plant(&format!("s{:03}/k{}", number / 3, number % 3), GO, b"value");
    }
    assert_eq!(offline.secrets().values().map(|keys| keys.len()).sum::<usize>(), 125);
    ["migrate --dry-run", "migrate", "put s000 --from-literal k=1"]
        .into_iter()
        .for_each(|line| offline.fails(line, "free 7 more objects"));
    assert_eq!(offline.counts().writes(), 0);
    offline.labels("").iter().take(7).for_each(|label| offline.token.erase(label).unwrap());
    let old = offline.secrets();
    offline.ok("migrate");
    assert_eq!((offline.secrets(), offline.labels("s")), (old, vec![]));
}

#[test]
fn what_pkcs11_tool_wrote_is_read_and_is_removed_only_on_request() {
    let offline = OfflineToken::softhsm();
    offline.plant("by-hand/password", "", b"1");
    offline.plant("other/k", "", b"1");
    let is_there = |label| offline.pkcs11_tool(&["--list-objects"]).contains(label);
    assert_eq!(offline.ok("get by-hand --key password"), "1");
    assert!(offline.ok("migrate").contains("by-hand skipped"));
    assert!(text(&offline.run("put by-hand --from-literal password=2")).contains("still on the token"));
    assert!(offline.ok("get by-hand --key password") == "2" && is_there("by-hand/password"));
    offline.ok("delete by-hand --adopt");
    assert!(!is_there("by-hand/password") && is_there("other/k"));
    offline.ok("migrate --adopt");
    assert!(offline.ok("list") == "other\n" && !is_there("other/k"));
}

#[test]
fn a_doubtful_entry_is_reported_and_neither_served_nor_touched() {
    let offline = OfflineToken::strict(Profile::Card);
    for (label, value) in [
        ("a/_metadata", "{}"),
        ("a/b", "1"),
        ("a/b/_metadata", "{}"),
        ("twice/k", "1"),
        ("twice/k", "2"),
        ("torn/k", "1"),
        ("torn/l", "1"),
        ("fine/k", "1"),
    ] {
        offline.plant(label, GO, value.as_bytes());
    }
    offline.token.half_destroy("torn/l").unwrap();
    assert_eq!(offline.ok("list"), "fine\n");
    for (path, says) in [
        ("a", "a secret of its own"),
        ("a/b", "a secret of its own"),
        ("twice", "different values"),
        ("torn", "cannot be read"),
    ] {
        offline.fails(&format!("get {path}"), says);
        offline.fails("check", says);
    }
    offline.ok("migrate --adopt");
    offline.ok("put a --from-literal k=new");
    assert_eq!(
        (offline.labels("a/").len(), offline.labels("t").len(), offline.labels("fine").len()),
        (3, 3, 0)
    );
}

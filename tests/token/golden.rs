//! A token and a backup that format version 1 wrote. Every later release must read them: never
//! regenerate these files.

use std::path::Path;

use hsm_harness::repo_path;

use crate::offline::{OfflineToken, Secrets, copy_directory};

fn fixture(name: &str) -> std::path::PathBuf {
    repo_path("tests/token/fixtures").join(Path::new(name))
}

fn expected() -> Secrets {
    let keys =
        |keys: &[(&str, &[u8])]| keys.iter().map(|(key, value)| ((*key).into(), value.to_vec())).collect();
    Secrets::from([
        ("large".into(), keys(&[("k", &b"0123456789".repeat(400))])),
        ("migrated".into(), keys(&[("password", b"from Go")])),
        (
            "ns/prod/db".into(),
            keys(&[("binary", &Vec::from_iter(0..=255)), ("empty", b""), ("username", b"admin")]),
        ),
    ])
}

#[test]
fn a_token_of_format_1_is_read_and_written() {
    for (name, flags) in [("token-v1", ""), ("token-v1-unencrypted", "--encryption none")] {
        let offline = OfflineToken::empty();
        copy_directory(&fixture(name), &offline.directory());
        assert_eq!(offline.secrets(), expected());
        let records = offline.backup().records;
        assert!(records[0].is_tombstone() && records[2].content().unwrap().metadata.description == "Golden");
        offline.ok(&format!("put new --from-literal k=1 {flags}"));
        assert!(offline.ok("check").contains("Secrets:    4"));
    }
}

#[test]
fn a_backup_of_format_1_is_restored() {
    let (offline, source) = (OfflineToken::softhsm(), OfflineToken::empty());
    copy_directory(&fixture("token-v1"), &source.directory());
    for name in ["backup-v1.age", "backup-v1.key"] {
        std::fs::copy(fixture(name), offline.path(name)).unwrap();
    }
    offline.ok("import backup-v1.age --identity backup-v1.key");
    assert_eq!(offline.backup().records, source.backup().records);
}

/// `tests/scripts/downgrade.sh` made these. Release 1.0.0 was the last to write to the token.
#[test]
fn history_is_read_from_a_token_that_was_downgraded_and_from_a_backup() {
    let (downgraded, restored) = (OfflineToken::empty(), OfflineToken::softhsm());
    copy_directory(&fixture("token-history"), &downgraded.directory());
    for name in ["backup-history.age", "backup-history.key"] {
        std::fs::copy(fixture(name), restored.path(name)).unwrap();
    }
    restored.ok("import backup-history.age --identity backup-history.key");
    for (offline, current) in [(downgraded, "downgraded"), (restored, "third")] {
        assert_eq!(offline.ok("get db --key k"), current);
        let history = offline.ok("history db");
        let oldest = history.lines().last().unwrap().split(' ').next().unwrap();
        assert_eq!(offline.ok(&format!("get db --key k --version {oldest}")), "first");
        offline.ok("rollback gone");
        assert_eq!(offline.ok("get gone --key k"), "deleted");
    }
}

//! Export and restore, offline.

use std::process::Command;

use hsm_proto::{Record, Version, now_millis};
use hsm_secrets::backup::Recipients;
use strict_token::Profile;

use crate::offline::{AGE_KEYS, OfflineToken, text};

/// With `backup.age` and `key.txt` beside it.
fn exported() -> OfflineToken {
    let offline = OfflineToken::strict(Profile::Plain);
    offline
        .file("binary", Vec::from_iter(0..=255))
        .file("key.txt", &AGE_KEYS.1)
        .file("recipients", format!("# ours\n{}\n", AGE_KEYS.0));
    for line in [
        "put a --from-file k=binary",
        "put b --from-literal k=1",
        "put c --from-literal k=1",
        "put gone --from-literal k=1",
        "delete gone",
    ] {
        offline.ok(line);
    }
    offline.ok("export --recipients-file recipients --output backup.age");
    offline
}

fn with_backup_of(source: &OfflineToken, profile: Profile) -> OfflineToken {
    let offline = OfflineToken::strict(profile);
    offline
        .file("backup.age", std::fs::read(source.path("backup.age")).unwrap())
        .file("key.txt", &AGE_KEYS.1);
    offline
}

#[test]
fn a_blank_token_becomes_the_same_store_with_the_same_versions() {
    let source = exported();
    let offline = with_backup_of(&source, Profile::Card);
    assert_eq!(
        offline.ok("import backup.age -i key.txt --dry-run"),
        "a would be restored\nb would be restored\nc would be restored\n"
    );
    assert_eq!(offline.counts().writes(), 0);
    offline.ok("import backup.age -i key.txt");
    let (saved, restored) = (source.backup(), offline.backup());
    assert_eq!((restored.records, restored.store_id), (saved.records, saved.store_id));
    assert!(restored.seen.covers(&saved.seen));
    assert_eq!(offline.counting(|| offline.ok("import backup.age -i key.txt")).writes(), 0);
}

#[test]
fn the_age_tool_reads_a_backup_and_its_output_can_be_restored() {
    let source = exported();
    source.ok("export -R recipients --armor -o backup.txt");
    for file in ["backup.age", "backup.txt"] {
        let output = Command::new("age")
            .args(["--decrypt", "--identity"])
            .args([source.path("key.txt"), source.path(file)])
            .output()
            .unwrap();
        let json: serde_json::Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output)));
        assert_eq!(
            (&json["version"], &json["secrets"][1]["data"]),
            (&1.into(), &serde_json::json!({"k": "MQ=="}))
        );
        let offline = OfflineToken::softhsm();
        offline.file("plain.json", output.stdout).ok("import plain.json");
        assert_eq!(offline.secrets(), source.secrets());
    }
}

#[test]
fn only_force_replaces_a_newer_version_and_it_mints_a_higher_one() {
    let offline = exported();
    offline.ok("put b --from-literal k=2");
    offline.ok("delete c");
    offline.ok("put gone --from-literal k=back");
    let newer = offline.backup().records;
    let report = offline.ok("import backup.age -i key.txt");
    assert!(
        report.contains("b skipped: a newer version") && report.contains("c skipped: it was deleted"),
        "{report}"
    );
    assert_eq!(offline.backup().records, newer);
    assert_eq!(offline.ok("import backup.age -i key.txt --force"), "a unchanged\nb restored\nc restored\n");
    assert_eq!(["b", "c", "gone"].map(|path| offline.ok(&format!("get {path} --key k"))), ["1", "1", "back"]);
    assert!(offline.backup().records[1].version() > newer[1].version());
}

#[test]
fn a_truncated_or_wrong_file_changes_nothing() {
    let source = exported();
    let (offline, sealed) =
        (with_backup_of(&source, Profile::Card), std::fs::read(source.path("backup.age")).unwrap());
    for length in [30, 150, sealed.len() / 2, sealed.len() - 1] {
        offline.file("cut.age", &sealed[..length]).fails("import cut.age -i key.txt", "cut short or damaged");
    }
    assert!(
        Command::new("age-keygen")
            .arg("-o")
            .arg(offline.path("other.txt"))
            .output()
            .unwrap()
            .status
            .success()
    );
    offline.file("notes", "some notes");
    assert!(
        Command::new("age")
            .args(["-r", &AGE_KEYS.0, "-o"])
            .args([offline.path("notes.age"), offline.path("notes")])
            .status()
            .unwrap()
            .success()
    );
    for (line, says) in [
        ("import backup.age", "--identity"),
        ("import backup.age -i other.txt", "not encrypted to this identity"),
        ("import backup.age -i notes", "holds no age private key"),
        ("import notes.age -i key.txt", "not a backup"),
        ("import backup.age -i key.txt --prefix x", "restored as it is"),
        ("export -r key.txt", "not an age public key"),
    ] {
        offline.fails(line, says);
    }
    assert_eq!(offline.counts().total(), 0);
    source.fails("export -R recipients -o backup.age", "exists");
    assert_eq!(std::fs::read(source.path("backup.age")).unwrap(), sealed);
}

#[test]
fn a_differing_value_that_is_skipped_fails_the_restore() {
    let offline = with_backup_of(&exported(), Profile::Plain);
    offline.ok("put b --from-literal k=other");
    offline.fails("import backup.age -i key.txt", "differ at 1 of the paths");
    assert_eq!(["b", "c"].map(|path| offline.ok(&format!("get {path} --key k"))), ["other", "1"]);
}

#[test]
fn an_absurd_clock_is_refused_in_a_backup_and_on_the_machine() {
    let source = exported();
    let mut backup = source.backup();
    let (last, version) = (backup.records[1].clone(), Version { clock: u64::MAX, write_id: 0 });
    backup.records[1] =
        Record::new(last.path().clone(), version, last.seen().clone(), last.content().cloned());
    let recipients = Recipients { recipient: vec![AGE_KEYS.0.clone()], ..Recipients::default() };
    let offline = OfflineToken::softhsm();
    offline.file("edited.age", backup.seal(&recipients).unwrap()).file("key.txt", &AGE_KEYS.1);
    offline.fails("import edited.age -i key.txt", "more than a year ahead");
    assert!(offline.secrets().is_empty());
    offline.ok("import edited.age -i key.txt --force");
    assert_eq!(offline.secrets(), source.secrets());

    let put = offline.operator("token put late --from-literal k=1");
    let mut in_fifty_years = Command::new("faketime");
    in_fifty_years.arg("+50 years").arg(put.get_program()).args(put.get_args()).env("HSM_PIN", offline.pin);
    let output = in_fifty_years
        .envs(put.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .output()
        .unwrap();
    assert!(!output.status.success() && text(&output).contains("set the clock"), "{}", text(&output));
    offline.ok("put now --from-literal k=1");
    assert!(offline.backup().records.iter().all(|record| record.version().clock <= now_millis() + 1000));
}

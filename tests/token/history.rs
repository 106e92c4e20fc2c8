//! Earlier versions, through the offline tool.

use crate::offline::{AGE_KEYS, OfflineToken, text};

impl OfflineToken {
    /// The cells of each row, newest first.
    fn history(&self, path: &str) -> Vec<Vec<String>> {
        let cells = |row: &str| {
            row.split("   ").map(str::trim).filter(|cell| !cell.is_empty()).map(String::from).collect()
        };
        self.ok(&format!("history {path}")).lines().skip(1).map(cells).collect()
    }
}

#[test]
fn each_verb_that_replaces_can_be_undone() {
    let offline = OfflineToken::softhsm();
    offline.ok("put db --from-literal user=admin --from-literal password=first");
    offline.fails("rollback db", "no earlier version");
    let original = offline.secrets();
    offline.file("db.json", r#"{"db": {"password": "imported"}}"#);
    for line in ["put db --from-literal other=1", "delete db", "import db.json"] {
        offline.ok(line);
        assert!(
            offline.ok("rollback db").contains("rolled back to") && offline.secrets() == original,
            "{line}"
        );
    }
    let rows = offline.history("db");
    assert_eq!(rows[0][2..], ["current", "offline tool", "password"]);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row[2])),
        ["current", "kept", "kept", "deleted", "kept", "kept", "kept"]
    );
    assert_eq!(offline.ok(&format!("get db --key password --version {}", rows[1][0])), "imported");
    offline.fails(&format!("get db --version {}", rows[3][0]), "is a deletion");
    offline.fails("rollback db --to 1-1", "has no version");
    offline.fails("history absent", "no secret");
    assert!(!offline.ok("history").contains("first") && offline.history("")[0][0] == "db");

    offline.ok(&format!("rollback db --key other --to {}", rows[5][0]));
    assert_eq!(Vec::from_iter(offline.secrets()["db"].keys()), ["other", "password", "user"]);
    offline.ok("delete db");
    assert_eq!([offline.ok("list"), offline.ok("list --deleted")], ["", "db\n"]);
}

#[test]
fn a_backup_carries_the_history_and_a_forced_restore_keeps_what_it_replaces() {
    let (offline, blank) = (OfflineToken::softhsm(), OfflineToken::softhsm());
    for line in
        ["put a --from-literal k=1", "put a --from-literal k=2", "put b --from-literal k=3", "delete b"]
    {
        offline.ok(line);
    }
    blank.file("all.age", offline.bytes(&format!("export -r {}", AGE_KEYS.0))).file("key.txt", &AGE_KEYS.1);
    blank.ok("import all.age -i key.txt");
    assert_eq!(blank.ok("history"), offline.ok("history"));
    blank.ok("rollback b");
    blank.ok("put a --from-literal k=later");
    blank.ok("import all.age -i key.txt --force");
    blank.ok("rollback a");
    assert_eq!(["a", "b"].map(|path| blank.ok(&format!("get {path} --key k"))), ["later", "3"]);
}

#[test]
fn a_destroyed_version_is_in_no_later_backup_and_no_rollback_steps_over_it() {
    let offline = OfflineToken::softhsm();
    ["oldest", "leaked", "current"]
        .iter()
        .for_each(|value| drop(offline.ok(&format!("put a --from-literal k={value}"))));
    let rows = offline.history("a");
    offline.fails(&format!("destroy a --version {}", rows[0][0]), "current version");
    offline.ok(&format!("destroy a --version {}", rows[1][0]));
    offline.fails("rollback a", "no longer kept");
    let values = || {
        let history = offline.backup().history.into_values().flatten();
        Vec::from_iter(
            history.filter_map(|entry| String::from_utf8(entry.content()?.data["k"].expose().into()).ok()),
        )
    };
    assert_eq!(values(), ["current", "oldest"]);
    offline.ok("destroy a");
    assert_eq!((values().len(), offline.ok("get a --key k")), (0, "current".into()));
}

#[test]
fn a_write_that_cannot_keep_its_predecessor_says_so() {
    let mut offline = OfflineToken::softhsm();
    offline.flags.extend(["--page-size=1900".into(), "--max-objects=30".into()]);
    offline.file("old", [1; 18_000]).file("new", [2; 18_000]).ok("put large --from-file k=old");
    let output = offline.run("put large --from-file k=new");
    assert!(output.status.success() && text(&output).contains("no room to keep"), "{}", text(&output));
    offline.fails("rollback large", "no longer kept");
}

//! One table of edits, through every route that changes a secret, and then undone by a restore.

use std::collections::BTreeMap;

use hsm_harness::Token;
use hsm_proto::{Record, Version};
use hsm_rest::Dump;
use hsm_secrets::backup::{Backup, Identities};
use reqwest::Method;

use crate::support::*;

/// Keys, description and labels.
const BEFORE: &str = "a=1 b=2 | old | team";
const GONE: &str = "a tombstone";
const NOTHING: &str = "no record";

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Merge,
    Replace,
    Delete,
}

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    /// Whether the path holds [`BEFORE`].
    exists: bool,
    verb: Verb,
    /// `None` is a file's `null`.
    keys: &'static [(&'static str, Option<&'static str>)],
    description: Option<&'static str>,
    after: &'static str,
}

#[rustfmt::skip]
const CASES: &[Case] = {
    use Verb::*;
    const MERGE: Case = Case { name: "", exists: true, verb: Merge, keys: &[("a", Some("3"))], description: None, after: "" };
    const NULLS: &[(&str, Option<&str>)] = &[("a", None), ("c", None)];
    &[
        Case { name: "create", exists: false, after: "a=3 |  | ", ..MERGE },
        Case { name: "merge", after: "a=3 b=2 | old | team", ..MERGE },
        Case { name: "same", keys: &[("a", Some("1"))], after: BEFORE, ..MERGE },
        Case { name: "empty", keys: &[("a", Some(""))], after: "a= b=2 | old | team", ..MERGE },
        Case { name: "replace", verb: Replace, after: "a=3 | old | team", ..MERGE },
        Case { name: "describe", description: Some("new"), after: "a=3 b=2 | new | team", ..MERGE },
        Case { name: "describe-only", keys: &[("a", Some("1"))], description: Some("new"), after: "a=1 b=2 | new | team", ..MERGE },
        Case { name: "describe-replace", verb: Replace, description: Some("new"), after: "a=3 | new | team", ..MERGE },
        Case { name: "null", keys: NULLS, after: "a=1 b=2 c= | old | team", ..MERGE },
        Case { name: "null-only", keys: &[("a", None)], after: BEFORE, ..MERGE },
        Case { name: "null-replace", verb: Replace, keys: NULLS, after: "a=1 c= | old | team", ..MERGE },
        Case { name: "delete", verb: Delete, keys: &[("a", Some("3")), ("b", Some("4"))], after: GONE, ..MERGE },
        Case { name: "delete-nothing", exists: false, verb: Delete, keys: &[], after: NOTHING, ..MERGE },
    ]
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Route {
    Rest,
    Plugin,
    Push,
    Offline,
}

impl Case {
    fn before(&self) -> &'static str {
        if self.exists { BEFORE } else { NOTHING }
    }

    fn result(&self) -> &'static str {
        match self.exists {
            _ if self.after == self.before() => "unchanged",
            true => "updated",
            false => "created",
        }
    }

    /// A Secret has no description and no null, and a push removes only its own keys.
    fn can_take(&self, route: Route) -> bool {
        let is_plain = self.description.is_none() && self.keys.iter().all(|(_, value)| value.is_some());
        route != Route::Push || (is_plain && self.verb != Verb::Replace && self.result() != "unchanged")
    }

    fn values(&self) -> Vec<(&str, &str)> {
        self.keys.iter().map(|(key, value)| (*key, value.unwrap_or_default())).collect()
    }

    /// The arguments of an import of the Go operator's bulk file, which can say all that a case does.
    fn import(&self, f: &Fixture, path: &str) -> String {
        let data = BTreeMap::from_iter(self.keys.iter().copied());
        let bulk = json!({"secrets": [{"label": path, "data": data, "description": self.description}]});
        let file = f.file(&format!("{}.json", path.replace('/', "-")), bulk.to_string());
        format!("import {file}{}", if self.verb == Verb::Replace { " --replace" } else { "" })
    }
}

async fn by_rest(f: &Fixture, path: &str, case: &Case) {
    let route = route_of(path);
    if case.verb == Verb::Delete {
        assert_eq!(f.admin.send(Method::DELETE, &route, Value::Null).await.data(200)["existed"], case.exists);
        return;
    }
    let nulls: Vec<_> = case.keys.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key).collect();
    let body = json!({
        "data": BTreeMap::from_iter(case.values()), "ifAbsent": nulls,
        "metadata": {"description": case.description}, "mergeMetadata": true,
    });
    let written = match case.verb {
        Verb::Replace => f.admin.send(Method::PUT, &route, body).await.data(201),
        _ => f.admin.send(Method::PATCH, &route, body).await.data(200),
    };
    assert_eq!(written["result"], case.result(), "{path}");
}

async fn by_plugin(f: &Fixture, path: &str, case: &Case) {
    if case.verb == Verb::Delete {
        assert_eq!(f.hsm(&format!("delete {path} --force -o json")).await.json()["existed"], case.exists);
        return;
    }
    let import = case.import(f, path);
    assert_eq!(
        f.hsm(&format!("{import} --dry-run -o json")).await.json()[0]["result"],
        case.result(),
        "{path}"
    );
    f.hsm(&import).await.says(&format!("1 {}", case.result()));
}

async fn by_push(f: &Fixture, path: &str, case: &Case) {
    f.apply(secret_with(f.tenant(), case.name, &case.values())).await;
    let spec = json!({
        "push": {"secret": {"secretName": case.name}}, "destination": {"path": path},
        "updatePolicy": "Replace", "deletionPolicy": if case.verb == Verb::Delete { "Delete" } else { "None" },
    });
    let push = f.apply(with(resource("HSMPushSecret", f.tenant(), case.name), "spec", spec)).await;
    f.await_ready(&push, None).await;
    // Every push goes, so that none undoes the restore.
    f.delete(&push).await;
    await_gone(f, &push).await;
}

async fn offline(token: &Token, line: &str) -> Result<String, String> {
    let words: Vec<_> = line.split(' ').collect();
    token.run(words[0], &words[1..]).await
}

async fn by_offline_tool(f: &Fixture, token: &Token, path: &str, case: &Case) {
    if case.verb == Verb::Delete {
        assert_eq!(offline(token, &format!("delete {path}")).await.is_ok(), case.exists, "{path}");
        return;
    }
    let import = case.import(f, path);
    let foretold = offline(token, &format!("{import} --dry-run")).await.unwrap();
    let done = offline(token, &import).await.unwrap();
    assert_eq!(done.trim(), format!("{path} {}", case.result()));
    assert_eq!(foretold.replace("would be ", ""), done);
}

/// What each path holds, in the words of the table, and at which version.
struct Snapshot(Vec<Record>);

impl Snapshot {
    /// Also leaves the backups `<name>-pool` and `<name>-offline`.
    async fn take(f: &Fixture, token: &Token, recipient: &str, name: &str) -> Self {
        let home = f.home.path();
        f.hsm(&format!("backup {name}-pool --recipient {recipient}")).await.says("Saved");
        let file = home.join(format!("{name}-offline"));
        offline(token, &format!("export --recipient {recipient} --output {}", file.display())).await.unwrap();
        let identities = Identities { identity: vec![home.join("key")] };
        let mut records = Backup::open(&std::fs::read(file).unwrap(), &identities).unwrap().records;
        let dump: Dump = serde_json::from_value(f.admin.get("hsm/backup").await.data(200)).unwrap();
        records.extend(dump.records.iter().map(|record| Record::decode(record.0.expose()).unwrap()));
        Self(records)
    }

    fn at(&self, path: &str) -> (String, Option<Version>) {
        let Some(record) = self.0.iter().find(|record| record.path().as_str() == path) else {
            return (NOTHING.into(), None);
        };
        let shown = record.content().map_or(GONE.into(), |content| {
            let keys =
                content.data.iter().map(|(key, value)| format!("{key}={} ", value.expose().escape_ascii()));
            let labels: String = content.metadata.labels.keys().cloned().collect();
            format!("{}| {} | {labels}", keys.collect::<String>(), content.metadata.description)
        });
        (shown, Some(record.version()))
    }
}

#[tokio::test]
async fn every_route_makes_the_same_of_an_edit_and_a_restore_undoes_it() {
    let f = prepare().await.start_ready().await;
    let elsewhere = hsm_harness::Tokens::new(crate::OPERATOR);
    let token = elsewhere.create("offline").await;
    let recipient = f.age_key("key").await;
    let mut runs = Vec::new();
    for route in [Route::Rest, Route::Plugin, Route::Push, Route::Offline] {
        let cases = CASES.iter().filter(|case| case.can_take(route));
        runs.extend(cases.map(|case| (route, case, format!("ns/{}/{route:?}/{}", f.tenant(), case.name))));
    }
    let seed = |is_offline: bool| {
        let existing =
            runs.iter().filter(|(route, case, _)| case.exists && (*route == Route::Offline) == is_offline);
        let secrets = existing.map(|(_, _, path)| {
            json!({"label": path, "data": {"a": "1", "b": "2"}, "description": "old", "tags": {"team": "shop"}})
        });
        format!("import {}", f.file("seed.json", json!({"secrets": secrets.collect::<Vec<_>>()}).to_string()))
    };
    f.hsm(&seed(false)).await.says("0 updated");
    offline(&token, &seed(true)).await.unwrap();
    let before = Snapshot::take(&f, &token, &recipient, "before").await;

    for (route, case, path) in &runs {
        match route {
            Route::Rest => by_rest(&f, path, case).await,
            Route::Plugin => by_plugin(&f, path, case).await,
            Route::Push => by_push(&f, path, case).await,
            Route::Offline => by_offline_tool(&f, &token, path, case).await,
        }
    }
    let home = f.home.path().display();
    let restore = async |flags: &str| {
        let flags = format!("--identity {home}/key{flags}");
        let report = f.hsm(&format!("restore before-pool {flags}")).await.text();
        report + &offline(&token, &format!("import {home}/before-offline {flags}")).await.unwrap()
    };
    // Neither of these may write.
    let cautious = restore("").await;
    let foretold = restore(" --force --dry-run").await;
    let edited = Snapshot::take(&f, &token, &recipient, "edited").await;
    let forced = restore(" --force").await;
    assert_eq!(foretold.replace("would be ", ""), forced);
    let restored = Snapshot::take(&f, &token, &recipient, "restored").await;

    for (_, case, path) in &runs {
        let [before, edited, restored] = [&before, &edited, &restored].map(|snapshot| snapshot.at(path));
        let is_changed = case.result() != "unchanged";
        assert_eq!([&before.0, &edited.0], [case.before(), case.after], "{path}");
        assert_eq!(edited.1.cmp(&before.1), is_changed.cmp(&false), "the version of {path}");
        let is_undone = is_changed && case.exists;
        assert_eq!(cautious.contains(&format!("{path} skipped")), is_undone, "{path}: {cautious}");
        assert_eq!(restored.0, if is_undone { BEFORE } else { case.after }, "{path}");
        assert_eq!(restored.1.cmp(&edited.1), is_undone.cmp(&false), "the restored version of {path}");
    }
}

#[tokio::test]
async fn a_bitwarden_export_or_a_null_costs_a_stored_secret_nothing() {
    let tokens = hsm_harness::Tokens::new(crate::OPERATOR);
    let token = tokens.create("offline").await;
    let files = tempfile::tempdir().unwrap();
    let run = async |line: &str, file: Value| {
        let path = files.path().join("input.json");
        std::fs::write(&path, file.to_string()).unwrap();
        offline(&token, &format!("{line} {}", path.display())).await.unwrap().trim().to_owned()
    };
    let labelled = json!({"secrets": [{"label": "db", "data": {"value": "1"}, "description": "old", "tags": {"team": "shop"}}]});
    assert_eq!(run("import", labelled.clone()).await, "db created");
    assert_eq!(run("put db --from-file", json!({"value": null})).await, "db unchanged");
    assert_eq!(
        run("import", json!({"secrets": [{"key": "db", "value": null, "note": ""}]})).await,
        "db updated"
    );
    // Its value, description and label are all still there.
    assert_eq!(run("import", labelled).await, "db unchanged");
}

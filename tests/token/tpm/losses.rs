//! A directory and a TPM that no longer belong together. None passes for a new store, and nothing is deleted.

use std::fs;

use hsm_proto::wire::agent_v1::{ProvisionRequest, TokenState};

use crate::{
    offline::{AGE_KEYS, OfflineToken, copy_directory},
    served::{EAGER, QUIET, Served, record},
};

type Mishap = &'static dyn Fn(&OfflineToken);

fn filled() -> OfflineToken {
    let offline = OfflineToken::tpm();
    offline.ok("put a --from-literal k=old");
    offline
}

fn put_back(offline: &OfflineToken, copy: &std::path::Path) {
    fs::remove_dir_all(offline.directory()).ok();
    copy_directory(copy, &offline.directory());
}

fn remove(offline: &OfflineToken, is_lost: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(offline.directory()).unwrap().map(Result::unwrap) {
        if is_lost(entry.file_name().to_str().unwrap()) {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}

#[tokio::test]
async fn each_loss_is_named_and_only_a_person_starts_afresh() {
    let losses: [(&str, Mishap); 7] = [
        ("directory is missing", &|offline| fs::remove_dir_all(offline.directory()).unwrap()),
        ("directory is missing", &|offline| remove(offline, |_| true)),
        ("has been emptied", &|offline| remove(offline, |name| name != "hsmop.key")),
        ("hsmop.key is missing", &|offline| remove(offline, |name| name == "hsmop.key")),
        ("hsmop.key is missing or damaged", &|offline| {
            let file = offline.directory().join("hsmop.key");
            fs::write(&file, fs::read_to_string(&file).unwrap().replace("\"0020", "\"0021")).unwrap();
        }),
        ("has been cleared since", &|offline| _ = offline.chip().tools("tpm2_clear")),
        ("from another machine, or the TPM has been replaced", &|offline| {
            put_back(offline, &filled().directory())
        }),
    ];
    for (name, lose) in losses {
        let offline = filled();
        offline.ok(&format!("export -r {} -o backup.age", AGE_KEYS.0));
        let secrets = offline.secrets();
        lose(&offline);
        let count = |directory| fs::read_dir(directory).map_or(0, Iterator::count);
        let files = count(offline.directory());
        for verb in ["list", "put b --from-literal k=1", "check --accept-loss"] {
            offline.fails(verb, name);
        }
        let agent = Served::start(&offline, QUIET).await;
        assert!(agent.status().await.message.contains(name));
        let unasked = ProvisionRequest { pin: offline.pin.into(), so_pin: Vec::new(), by_person: false };
        assert!(agent.client().provision(unasked).await.unwrap_err().message().contains(name));
        drop(agent);

        offline.ok("init");
        let entries = fs::read_dir(offline.directory()).unwrap().map(|entry| entry.unwrap().path());
        assert_eq!(entries.filter(|entry| entry.is_dir()).map(count).sum::<usize>(), files, "{name}");
        offline.ok("import backup.age -i key.txt");
        assert!(offline.secrets() == secrets, "{name}");
    }
}

#[test]
fn an_older_copy_gives_no_value_until_its_loss_is_accepted() {
    let offline = filled();
    copy_directory(&offline.directory(), &offline.path("older"));
    offline.ok("put a --from-literal k=new");
    copy_directory(&offline.directory(), &offline.path("newest"));
    put_back(&offline, &offline.path("older"));
    for verb in ["get a", "list", "put a --from-literal k=1", &format!("export -r {}", AGE_KEYS.0), "check"] {
        offline.fails(verb, "was rolled back");
    }
    put_back(&offline, &offline.path("newest"));
    assert_eq!(offline.ok("get a --key k"), "new");

    put_back(&offline, &offline.path("older"));
    offline.ok("check --accept-loss");
    assert_eq!(offline.ok("get a --key k"), "old");
}

#[tokio::test]
async fn an_agent_notices_its_directory_go_back_under_it() {
    let offline = OfflineToken::tpm();
    let agent = Served::open(&offline, EAGER).await;
    agent.write(&[record("a", 1, Some(b"1"))]).await.unwrap();
    copy_directory(&offline.directory(), &offline.path("older"));
    agent.write(&[record("a", 2, Some(b"2"))]).await.unwrap();
    fs::rename(offline.directory(), offline.path("newest")).unwrap();
    fs::rename(offline.path("older"), offline.directory()).unwrap();
    let status = agent.until("it is named", |status| status.reason == "RolledBack").await;
    assert!(status.state() == TokenState::Open && status.usage.unwrap().rolled_back);
}

#[test]
fn a_damaged_page_is_no_rollback_and_other_files_are_left_alone() {
    let offline = filled();
    for name in ["notes.txt", "hsmop.page.000000000001.bak"] {
        fs::write(offline.directory().join(name), "mine").unwrap();
    }
    offline.file("large", [7; 100_000]).ok("put large --from-file k=large");
    assert_eq!(fs::read(offline.directory().join("hsmop.page.000000000001.bak")).unwrap(), b"mine");
    let mut files =
        Vec::from_iter(fs::read_dir(offline.directory()).unwrap().map(|entry| entry.unwrap().path()));
    files.sort_by_key(|file| file.metadata().unwrap().len());
    fs::write(files.last().unwrap(), "torn").unwrap();
    offline.fails("check", "damaged or missing pages");
    assert_eq!(offline.ok("get a --key k"), "old");
}

#[test]
fn one_tpm_holds_more_stores_than_its_ledger_has_places() {
    let offline = OfflineToken::blank_tpm();
    let turn = |number: usize, line: &str| {
        let own = offline.path(&format!("store-{number}"));
        fs::create_dir_all(&own).and_then(|()| fs::rename(&own, offline.directory())).unwrap();
        let said = offline.ok(line);
        fs::rename(offline.directory(), own).map(|()| said).unwrap()
    };
    for number in 0..10 {
        turn(number, "init");
        turn(number, &format!("put s{number} --from-literal k=1"));
    }
    (0..10).for_each(|number| assert_eq!(turn(number, "list"), format!("s{number}\n")));
}

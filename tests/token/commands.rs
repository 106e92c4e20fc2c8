//! The offline tool, as a person uses it.

use hsm_harness::{Process, eventually};
use strict_token::{Call, Effect, Profile};

use crate::offline::{OfflineToken, failed, many, text};

#[test]
fn values_come_back_byte_for_byte_on_every_profile() {
    for offline in Profile::ALL.map(OfflineToken::strict).into_iter().chain([OfflineToken::softhsm()]) {
        let size = if offline.profile == Profile::Plain { 1 << 20 } else { 20_000 };
        let (all, large) =
            (Vec::from_iter(0..=255), Vec::from_iter((0..size).map(|index| (index % 251) as u8)));
        offline.file("all", &all).file("large", &large);
        offline.ok("put db --from-file all=all --from-literal empty=");
        offline.ok("put db-prod --from-file k=large");
        assert_eq!((offline.bytes("get db --key all"), offline.bytes("get db --key empty")), (all, vec![]));
        offline.ok("delete db");
        assert_eq!(offline.ok("list"), "db-prod\n");
        assert!(offline.bytes("get db-prod --key k") == large);
        offline.fails("get db", "there is no secret at db");
    }
}

#[test]
fn put_replaces_or_merges_and_writes_only_a_change() {
    let offline = OfflineToken::strict(Profile::Plain);
    offline.file("values.env", "# mine\nexport B='two words'\n").file("binary", [0xff]);
    offline.ok("put ns/a/db --from-literal A=1 --from-literal OLD=1");
    assert!(text(&offline.run("put ns/a/db --from-literal A=2")).contains("the keys OLD were removed"));
    offline.ok("put ns/a/db --merge --from-env-file values.env --from-file C=binary");
    let shown: serde_json::Value = serde_json::from_str(&offline.ok("get ns/a/db")).unwrap();
    assert_eq!(shown, serde_json::json!({"A": "2", "B": "two words", "C": {"base64": "/w=="}}));
    let again = offline
        .counting(|| assert_eq!(offline.ok("put ns/a/db --merge --from-literal A=2"), "ns/a/db unchanged\n"));
    assert_eq!(again.writes(), 0);
    offline.ok("put ns/ab/db --from-literal A=1");
    assert_eq!(offline.ok("list ns/a/"), "ns/a/db\n");
}

#[test]
fn import_merges_skips_and_rehearses() {
    let offline = OfflineToken::strict(Profile::Card);
    offline
        .file("one.json", r#"{"a": {"k": "1", "l": "1"}, "b": {"k": "1"}}"#)
        .file("two.json", r#"{"a": {"k": "2"}, "b": {"k": "1"}}"#);
    assert_eq!(offline.ok("import one.json --dry-run"), "a would be created\nb would be created\n");
    assert_eq!(offline.counts().writes(), 0);
    offline.ok("import one.json");
    assert_eq!(offline.ok("import two.json --skip-existing"), "a skipped: it exists\nb unchanged\n");
    assert_eq!(offline.ok("import two.json"), "a updated\nb unchanged\n");
    assert_eq!(offline.ok("get a --key k") + &offline.ok("get a --key l"), "21");
    offline.ok("import two.json --replace");
    offline.fails("get a --key l", "its keys are k");
}

#[test]
fn bad_input_names_its_cause_and_touches_nothing() {
    let offline = OfflineToken::strict(Profile::Card);
    offline
        .file("huge", vec![1; (1 << 20) + 1])
        .file("large", vec![1; 120_000])
        .file("cut.json", r#"{"a": {"k": "hunter2"#)
        .file("many.json", many(2500));
    for (line, says) in [
        ("put a//b --from-literal k=v", "empty segment"),
        ("put a", "--from-literal"),
        ("put a --from-literal hunter2", "KEY=VALUE"),
        ("put a --from-literal _metadata=v", "reserved"),
        ("put a --from-file k=missing", "missing"),
        ("put a --from-file k=huge", "at most 1048576"),
        ("put a --from-file k=large", "the token is full"),
        ("import many.json", "there is room for"),
        ("import cut.json", "cut.json"),
        ("delete a", "no secret at a"),
        ("list --token-label other", r#"seen: label "lab""#),
        ("list --slot-id 9", "no token has slot 9"),
        ("list --serial BBBB2222", r#"serial "AAAA1111""#),
        ("list --pin-file missing", "missing"),
        ("list --page-size 10", "--page-size"),
        ("export", "--recipient"),
    ] {
        let output = offline.run(line);
        failed(&output, says);
        assert!(output.stdout.is_empty() && !text(&output).contains("hunter2"), "{line}");
    }
    failed(&offline.operator("token list").env_remove("HSM_PIN").output().unwrap(), "set HSM_PIN");
    let mut no_library = std::process::Command::new(env!("CARGO_BIN_EXE_hsm-operator"));
    failed(
        &no_library
            .args(["token", "list", "--pkcs11-library"])
            .arg(offline.path("none.so"))
            .output()
            .unwrap(),
        "none.so",
    );
    assert_eq!((offline.counts().writes(), offline.counts().rejected_pins()), (0, 0));
}

#[test]
fn nothing_of_a_secret_shows_on_the_card() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.ok("put ns/prod/orders --from-literal password=hunter2");
    for object in offline.token.objects() {
        let stored =
            [object.label.as_bytes(), object.application.as_bytes(), &object.value.unwrap()].concat();
        assert!(object.label.starts_with("hsmop:") && object.label.len() <= 40);
        assert!(
            ["orders", "password", "hunter2"]
                .iter()
                .all(|word| !String::from_utf8_lossy(&stored).contains(word))
        );
    }
}

#[test]
fn someone_elses_key_under_our_label_is_left_alone() {
    let offline = OfflineToken::softhsm();
    offline.pkcs11_tool(&["--keypairgen", "--key-type", "rsa:1024", "--label", "hsmop:key"]);
    let before = offline.pkcs11_tool(&["--list-objects"]);
    let output = offline.run("put a --from-literal k=1");
    failed(&output, "It may be someone else's");
    assert!(!text(&output).contains("encryption") && offline.pkcs11_tool(&["--list-objects"]) == before);
}

#[test]
fn the_key_cannot_leave_the_token() {
    let offline = OfflineToken::softhsm();
    offline.ok("put a --from-literal k=1");
    let listing = offline.pkcs11_tool(&["--list-objects", "--type", "privkey"]);
    assert!(
        listing.contains("hsmop:key") && listing.contains("always sensitive, never extractable"),
        "{listing}"
    );
}

#[test]
fn a_token_that_cannot_derive_is_used_only_if_told_not_to_encrypt() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.token.set_limits(|limits| limits.derives = false).unwrap();
    offline.fails("put a --from-literal k=1", "pkcs11.encryption: None");
    assert_eq!(offline.counts().writes(), 0);
    offline.ok("put a --from-literal k=1 --encryption None");
    assert_eq!(offline.ok("get a --key k"), "1");
    assert!(offline.ok("check").contains("not encrypted"));
    offline.fails("put b --from-literal k=1", "not encrypted");
}

#[test]
fn a_token_that_fills_before_its_budget_keeps_what_it_had() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.file("large", [1; 9000]).ok("put a --from-literal k=1");
    let state = || {
        (
            offline.secrets(),
            offline.ok("history"),
            offline.labels("hsmop:page"),
            offline.labels("hsmop:ballast"),
        )
    };
    let before = state();
    offline.token.set_limits(|limits| limits.total_bytes = 9000).unwrap();
    offline.fails("put a --from-file k=large", "did not keep");
    assert_eq!(state(), before);
}

#[test]
fn init_gives_a_blank_token_its_pins_and_refuses_any_other() {
    let offline = OfflineToken::empty();
    offline.fails("list", "token init");
    failed(&offline.run_with_pin("1", "init"), "4 to 255 characters");
    let so_pin =
        offline.ok("init --token-label lab").lines().next().unwrap().rsplit(' ').next().unwrap().to_owned();
    offline.ok("put a --from-literal k=1");
    offline.fails("init", "has a user PIN already");
    offline.fails("init --token-label lab", "has a user PIN already");
    // The SO PIN that was printed is the token's.
    offline.pkcs11_tool(&["--login-type", "so", "--so-pin", &so_pin, "--init-pin", "--pin", "another"]);
    assert_eq!(offline.run_with_pin("another", "list").stdout, b"a\n");

    offline.ok("init --token-label second");
    offline.fails("list", "several tokens match");
    assert_eq!(offline.ok("list --token-label second"), "");
}

#[tokio::test]
async fn an_interrupt_lets_the_destroy_in_hand_finish() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.ok("put a --from-literal k=1");
    offline.token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
    let mut put = offline.operator("token put a --from-literal k=2");
    put.env("HSM_PIN", offline.pin);
    let mut put = Process::spawn("put", put);
    eventually("it is writing", async || offline.token.faults().hung).await;
    offline.token.at_call(Some(Call::DestroyObject), 1, Effect::Hang).unwrap();
    let destroys = offline.counts().of(Call::DestroyObject);
    offline.token.set_faults(|faults| faults.hung = false).unwrap();
    eventually("it is destroying", async || {
        offline.counts().of(Call::DestroyObject) > destroys && offline.token.faults().hung
    })
    .await;
    put.signal(rustix::process::Signal::INT);
    eventually("it has heard", async || put.log().contains("Interrupted")).await;
    offline.token.set_faults(|faults| faults.hung = false).unwrap();
    put.exited().await;
    assert_eq!((offline.ok("get a --key k"), offline.labels("hsmop:page").len()), ("2".into(), 1));
}

#[test]
fn a_module_without_data_objects_is_named_as_the_cause() {
    const CKR_TEMPLATE_INCONSISTENT: u64 = 0xd1;
    let offline = OfflineToken::strict(Profile::Card);
    offline.token.at_call(Some(Call::CreateObject), 1, Effect::Fail(CKR_TEMPLATE_INCONSISTENT)).unwrap();
    offline.fails("put a --from-literal k=1", "use OpenSC");
    offline.ok("put a --from-literal k=1");
}

#[test]
fn init_does_not_try_an_so_pin_that_it_made_up() {
    let offline = OfflineToken::empty();
    let mut tool = std::process::Command::new("pkcs11-tool");
    tool.arg("--module")
        .arg(hsm_harness::softhsm_module())
        .env("SOFTHSM2_CONF", offline.token.configuration().unwrap());
    assert!(
        tool.args(["--init-token", "--label", "half", "--so-pin", Profile::SO_PIN])
            .output()
            .unwrap()
            .status
            .success()
    );
    offline.fails("init --token-label half", "HSM_SO_PIN");
    offline.file("so-pin", Profile::SO_PIN);
    offline.ok("init --token-label half --so-pin-file so-pin");
}

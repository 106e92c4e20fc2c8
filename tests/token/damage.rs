//! Damage as the tool and the agent show it. The store's own tests try every page and harm.

use hsm_proto::wire::agent_v1::{AcceptDamageRequest, Empty, TokenState, change::Precondition};
use strict_token::{Call, Effect, Profile};
use tonic::Code;

use crate::{
    rig::{AGE_KEYS, Rig, many, text},
    served::{QUIET, Served, record},
};

const CKR_GENERAL_ERROR: u64 = 5;

#[test]
fn a_damaged_page_is_reported_never_reads_as_deleted_and_heals_from_a_backup() {
    let rig = Rig::strict(Profile::Pico027);
    rig.file("many.json", many(40)).ok("import many.json");
    let (all, export) = (rig.secrets(), format!("export -r {}", AGE_KEYS.0));
    rig.ok(&format!("{export} -o backup.age"));
    let page = rig.labels("hsmop:page").remove(1);
    rig.token.damage(&page, |value| value[100] ^= 1).unwrap();

    let (listed, writes) = (rig.ok("list"), rig.counts().writes());
    let (kept, lost): (Vec<_>, Vec<_>) =
        all.keys().partition(|path| listed.lines().any(|line| line == *path));
    assert!((1..15).contains(&lost.len()) && text(&rig.run("list")).contains("damaged"));
    rig.ok(&format!("get {}", kept[0]));
    rig.fails(&format!("get {}", lost[0]), "unknown, because a page is damaged");
    rig.fails(&format!("put {} --merge --from-literal k=1", lost[0]), "unknown");
    rig.fails("check", &page);
    rig.fails(&export, "--allow-incomplete");
    rig.bytes(&format!("{export} --allow-incomplete"));
    assert_eq!(rig.counts().writes(), writes);

    assert_eq!(rig.ok("import backup.age -i key.txt").matches(" restored").count(), lost.len());
    assert!(rig.labels("").contains(&page));
    rig.ok("check --accept-loss");
    assert!(rig.secrets() == all && !rig.labels("").contains(&page));
}

#[test]
fn one_failed_read_is_not_taken_for_damage_or_absence() {
    let start = Rig::strict(Profile::Pico023);
    start.ok("put a --from-literal k=1");
    start.plant("old/k", "", b"1");
    start.plant("old/l", "", b"2");
    let all = start.secrets();
    for nth in 1..=start.counting(|| start.ok("list")).of(Call::GetAttributeValue) {
        let rig = start.copy();
        rig.token.at_call(Some(Call::GetAttributeValue), nth, Effect::Fail(CKR_GENERAL_ERROR)).unwrap();
        let output = rig.run("put b --from-literal k=1");
        let mut held = rig.secrets();
        assert_eq!((held.remove("b").is_some(), held), (output.status.success(), all.clone()), "{nth}");
        rig.token.at_call(Some(Call::GetAttributeValue), nth, Effect::Fail(CKR_GENERAL_ERROR)).unwrap();
        let output = rig.run("get old");
        assert!(
            text(&output).contains("CKR_GENERAL_ERROR") || text(&output).matches(": \"").count() == 2,
            "{nth}: {}",
            text(&output)
        );
    }
}

#[test]
fn a_missing_key_or_header_is_an_error_and_nothing_is_set_up_over_it() {
    let sound = Rig::softhsm();
    sound.ok("put a --from-literal k=1");
    for (objects, says) in [
        (&[("privkey", "hsmop:key")][..], "the key \"hsmop:key\""),
        (&[("data", "hsmop:header:0"), ("data", "hsmop:header:1")], "header"),
    ] {
        let rig = sound.copy();
        for (kind, label) in objects {
            rig.pkcs11_tool(&["--delete-object", "--type", kind, "--label", label]);
        }
        let count = || rig.pkcs11_tool(&["--list-objects"]).matches("hsmop:").count();
        let before = count();
        ["list", "put b --from-literal k=1", "migrate", "check --accept-loss"]
            .into_iter()
            .for_each(|line| rig.fails(line, says));
        assert_eq!(count(), before);
    }
}

#[tokio::test]
async fn the_agent_reports_damage_refuses_to_guess_and_lets_a_copy_heal() {
    let rig = Rig::strict(Profile::YubiHsm);
    let agent = Served::open(&rig, QUIET).await;
    let secret = [record("a", 1, Some(b"1"))];
    agent.write(&secret).await.unwrap();
    let sound = agent.status().await;
    rig.token.damage(&rig.labels("hsmop:page")[0], |value| value.truncate(20)).unwrap();
    assert_eq!(agent.client().check(Empty {}).await.unwrap().get_ref().problems.len(), 1);
    let status = agent.status().await;
    assert_eq!(
        (status.state(), status.reason.as_str(), status.usage.unwrap().damaged_pages),
        (TokenState::Open, "Damaged", 1)
    );
    assert_eq!((&status.token_id, status.store_id), (&sound.token_id, sound.store_id));

    let mut create = agent.request(&secret).await;
    create.changes[0].precondition = Some(Precondition::Absent(Empty {}));
    assert_eq!(agent.client().write(create).await.unwrap_err().code(), Code::DataLoss);
    agent.write(&secret).await.unwrap();
    agent.client().accept_damage(AcceptDamageRequest { token_id: status.token_id }).await.unwrap();
    assert_eq!((agent.status().await.reason.as_str(), rig.labels("hsmop:page").len()), ("", 1));
}

#[tokio::test]
async fn a_newer_format_is_refused_and_the_agent_stays_up() {
    let rig = Rig::strict(Profile::Pico027);
    rig.ok("put a --from-literal k=1");
    rig.labels("hsmop:header")
        .iter()
        .for_each(|label| rig.token.damage(label, |value| value[5] = 2).unwrap());
    let writes = rig.counts().writes();
    rig.fails("put a --from-literal k=2", "upgrade hsm-operator");
    let agent = Served::start(&rig, QUIET).await;
    agent.unlock(rig.profile.pin()).await;
    assert_eq!(agent.until_state(TokenState::Unusable).await.reason, "NewerFormat");
    assert_eq!(agent.client().check(Empty {}).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(
        (agent.probe("/healthz").await, agent.probe("/readyz").await, rig.counts().writes()),
        (200, 503, writes)
    );
}

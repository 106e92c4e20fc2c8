//! Damage as the tool and the agent show it. The store's own tests try every page and harm.

use hsm_proto::wire::agent_v1::{AcceptDamageRequest, Empty, TokenState, change::Precondition};
use strict_token::{Call, Effect, Profile};
use tonic::Code;

use crate::{
    offline::{AGE_KEYS, OfflineToken, many, text},
    served::{QUIET, Served, record},
};

const CKR_GENERAL_ERROR: u64 = 5;

#[test]
fn a_damaged_page_is_reported_never_reads_as_deleted_and_heals_from_a_backup() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.file("many.json", many(40)).ok("import many.json");
    let (all, export) = (offline.secrets(), format!("export -r {}", AGE_KEYS.0));
    offline.ok(&format!("{export} -o backup.age"));
    let page = offline.labels("hsmop:page").remove(1);
    offline.token.damage(&page, |value| value[100] ^= 1).unwrap();

    let (listed, writes) = (offline.ok("list"), offline.counts().writes());
    let (kept, lost): (Vec<_>, Vec<_>) =
        all.keys().partition(|path| listed.lines().any(|line| line == *path));
    assert!((1..15).contains(&lost.len()) && text(&offline.run("list")).contains("damaged"));
    offline.ok(&format!("get {}", kept[0]));
    offline.fails(&format!("get {}", lost[0]), "unknown, because a page is damaged");
    offline.fails(&format!("put {} --merge --from-literal k=1", lost[0]), "unknown");
    offline.fails("check", &page);
    offline.fails(&export, "--allow-incomplete");
    offline.bytes(&format!("{export} --allow-incomplete"));
    assert_eq!(offline.counts().writes(), writes);

    assert_eq!(offline.ok("import backup.age -i key.txt").matches(" restored").count(), lost.len());
    assert!(offline.labels("").contains(&page));
    offline.ok("check --accept-loss");
    assert!(offline.secrets() == all && !offline.labels("").contains(&page));
}

#[test]
fn one_failed_read_is_not_taken_for_damage_or_absence() {
    let start = OfflineToken::strict(Profile::Card);
    start.ok("put a --from-literal k=1");
    start.plant("old/k", "", b"1");
    start.plant("old/l", "", b"2");
    let all = start.secrets();
    for nth in 1..=start.counting(|| start.ok("list")).of(Call::GetAttributeValue) {
        let offline = start.copy();
        offline.token.at_call(Some(Call::GetAttributeValue), nth, Effect::Fail(CKR_GENERAL_ERROR)).unwrap();
        let output = offline.run("put b --from-literal k=1");
        let mut held = offline.secrets();
        assert_eq!((held.remove("b").is_some(), held), (output.status.success(), all.clone()), "{nth}");
        offline.token.at_call(Some(Call::GetAttributeValue), nth, Effect::Fail(CKR_GENERAL_ERROR)).unwrap();
        let output = offline.run("get old");
        assert!(
            text(&output).contains("CKR_GENERAL_ERROR") || text(&output).matches(": \"").count() == 2,
            "{nth}: {}",
            text(&output)
        );
    }
}

#[test]
fn a_missing_key_or_header_is_an_error_and_nothing_is_set_up_over_it() {
    let sound = OfflineToken::softhsm();
    sound.ok("put a --from-literal k=1");
    for (objects, says) in [
        (&[("privkey", "hsmop:key")][..], "the key \"hsmop:key\""),
        (&[("data", "hsmop:header:0"), ("data", "hsmop:header:1")], "header"),
    ] {
        let offline = sound.copy();
        for (kind, label) in objects {
            offline.pkcs11_tool(&["--delete-object", "--type", kind, "--label", label]);
        }
        let count = || offline.pkcs11_tool(&["--list-objects"]).matches("hsmop:").count();
        let before = count();
        ["list", "put b --from-literal k=1", "migrate", "check --accept-loss"]
            .into_iter()
            .for_each(|line| offline.fails(line, says));
        assert_eq!(count(), before);
    }
}

#[tokio::test]
async fn the_agent_reports_damage_refuses_to_guess_and_lets_a_copy_heal() {
    let offline = OfflineToken::strict(Profile::Card);
    let agent = Served::open(&offline, QUIET).await;
    let secret = [record("a", 1, Some(b"1"))];
    agent.write(&secret).await.unwrap();
    let sound = agent.status().await;
    offline.token.damage(&offline.labels("hsmop:page")[0], |value| value.truncate(20)).unwrap();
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
    assert_eq!((agent.status().await.reason.as_str(), offline.labels("hsmop:page").len()), ("", 1));
}

#[tokio::test]
async fn a_newer_format_is_refused_and_the_agent_stays_up() {
    let offline = OfflineToken::strict(Profile::Card);
    offline.ok("put a --from-literal k=1");
    offline
        .labels("hsmop:header")
        .iter()
        .for_each(|label| offline.token.damage(label, |value| value[5] = 2).unwrap());
    let writes = offline.counts().writes();
    offline.fails("put a --from-literal k=2", "upgrade hsm-operator");
    let agent = Served::start(&offline, QUIET).await;
    agent.unlock(offline.pin).await;
    assert_eq!(agent.until_state(TokenState::Unusable).await.reason, "NewerFormat");
    assert_eq!(agent.client().check(Empty {}).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(
        (agent.probe("/healthz").await, agent.probe("/readyz").await, offline.counts().writes()),
        (200, 503, writes)
    );
}

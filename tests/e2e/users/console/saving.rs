//! Writes that are slow, fail, lose their answer or meet another's.

use hsm_harness::browser::{ENTER, Engine};
use serde_json::json;

use super::{Console, patch, proxy::Fault, stored};
use crate::{
    OPERATOR,
    support::{Fixture, erase},
};

in_both_browsers!(a_write_reports_what_really_happened);

async fn a_write_reports_what_really_happened(engine: Engine) {
    let f = Fixture::start(OPERATOR).await;
    f.admin.put("db", json!({"mine": "0", "other": "0"})).await.data(201);
    let page = Console::open(engine, &f.admin).await;
    slow_and_lost_answers(&f, &page).await;
    concurrent_changes(&f, &page).await;
    history_and_deletion(&f, &page).await;
    new_secrets(&f, &page).await;
    page.finish().await;
}

async fn type_in(page: &Console, value: &str) {
    page.edit("db").await;
    page.fill("Value of mine", value).await;
}

async fn slow_and_lost_answers(f: &Fixture, page: &Console) {
    type_in(page, "1").await;
    for (status, words) in [(507, "Not saved"), (503, "not known whether this was saved")] {
        page.proxy.inflict("PATCH", Fault::Status(status));
        page.save().await;
        page.sees("#editor", words).await;
        page.proxy.lift();
        page.click("Back to the draft").await;
    }
    page.proxy.inflict("PATCH", Fault::LoseReply);
    page.save().await;
    page.sees("#outcome", "Saved db").await;
    page.proxy.lift();
    assert_eq!(stored(f, "db").await["mine"], "1");

    // A save that was given up on lands after all, while its correction is being typed.
    type_in(page, "typo").await;
    page.proxy.inflict("PATCH", Fault::HoldRequest);
    page.save().await;
    assert!(!page.sees("#editor", "Saving…").await.contains("Back to the draft"));
    page.click("Stop waiting").await;
    page.sees("#editor", "not known whether this was saved").await;
    page.click("Back to the draft").await;
    page.fill("Value of mine", "2").await;
    page.proxy.lift();
    page.proxy.settled("PATCH").await;
    page.save().await;
    page.sees("#editor", "changed this key meanwhile").await;
    assert_eq!(stored(f, "db").await["mine"], "typo");
    page.click("Keep mine").await;
    page.save().await;
    page.sees("#outcome", "Saved db").await;
    assert_eq!(stored(f, "db").await["mine"], "2");
}

async fn concurrent_changes(f: &Fixture, page: &Console) {
    type_in(page, "3").await;
    patch(f, "db", json!({"other": "1"})).await;
    patch(f, "db", json!({"new": "1"})).await;
    page.save().await;
    page.sees("#outcome", "merged with a change to other keys").await;
    assert_eq!(stored(f, "db").await, json!({"mine": "3", "other": "1", "new": "1"}));

    type_in(page, "4").await;
    page.fill("Value of other", "2").await;
    patch(f, "db", json!({"mine": "theirs", "new": null})).await;
    page.save().await;
    assert!(page.sees("#editor", "changed this key meanwhile").await.contains("kubectl-hsm"));
    page.click("Save…").await;
    page.sees("[role=alert]", "Choose whose change counts").await;
    page.click("Take theirs").await;
    page.save().await;
    page.sees("#outcome", "Saved db").await;
    assert_eq!(stored(f, "db").await, json!({"mine": "theirs", "other": "2"}));

    // Undo does not take a later write with it.
    patch(f, "db", json!({"other": "later"})).await;
    page.click("Undo").await;
    page.sees("dialog", "someone has changed this secret").await;
    page.click("Close").await;
    assert_eq!(stored(f, "db").await["other"], "later");

    type_in(page, "5").await;
    erase(f, "db").await;
    page.save().await;
    page.sees("#editor", "deleted this secret meanwhile").await;
    page.click("Keep mine").await;
    page.save().await;
    page.sees("#outcome", "Saved db").await;
    assert_eq!(stored(f, "db").await, json!({"mine": "5"}));
}

async fn history_and_deletion(f: &Fixture, page: &Console) {
    f.admin.put("api", json!({"key": "first", "gone": "x"})).await.data(201);
    f.admin.put("api", json!({"key": "second"})).await.data(201);
    page.click("Refresh").await;
    page.choose("api").await;
    assert!(page.sees("#history", "gone, key").await.contains("kubectl-hsm"));
    page.click("Compare with now").await;
    assert!(!page.sees(".diff", "gone removed Reveal key changed").await.contains("first"));
    page.click("Reveal key").await;
    page.sees(".diff", "Then first Now second").await;
    page.click("Roll back").await;
    page.sees("dialog", "gone added key changed").await;
    page.proxy.inflict("POST", Fault::LoseReply);
    page.click("Roll back").await;
    page.sees("#outcome", "Rolled back api").await;
    page.proxy.lift();
    assert_eq!(stored(f, "api").await, json!({"key": "first", "gone": "x"}));

    page.click("Delete").await;
    page.press(&format!("db{ENTER}")).await;
    page.sees("dialog", "not this secret's path").await;
    page.proxy.inflict("DELETE", Fault::Status(502));
    page.fill("Type its path to confirm", &format!("api{ENTER}")).await;
    page.sees("dialog", "not known whether this was done").await;
    page.proxy.lift();
    page.click("Delete").await;
    page.sees("#outcome", "Deleted api").await;
    page.click("Undo").await;
    page.sees("#outcome", "Undid").await;
    assert_eq!(stored(f, "api").await["key"], "first");

    // The list still has it.
    page.choose("db").await;
    page.sees("#list", "api").await;
    erase(f, "api").await;
    page.click("api").await;
    assert!(!page.sees("#detail", "Bring back").await.contains("Edit"));
    page.click("Deleted").await;
    page.click("api").await;
    page.click("Bring back").await;
    page.sees("dialog", "key added").await;
    page.click("Bring back").await;
    page.sees("#list", "No secret has been deleted").await;
    assert_eq!(stored(f, "api").await["key"], "first");
}

async fn new_secrets(f: &Fixture, page: &Console) {
    let begin = async |path: &str, key: &str, value: &str| {
        page.click("New secret").await;
        page.fill("Path", path).await;
        page.fill("Name of the new key", key).await;
        page.fill(&format!("Value of {key}"), value).await;
    };
    begin("db", "mine", "5").await;
    page.save().await;
    assert!(!page.sees("#outcome", "holds this already").await.contains("Undo"));

    begin("fresh", "k", "typo").await;
    page.proxy.inflict("PATCH", Fault::HoldRequest);
    page.save().await;
    page.click("Stop waiting").await;
    page.click("Back to the draft").await;
    page.fill("Value of k", "right").await;
    page.proxy.lift();
    page.proxy.settled("PATCH").await;
    page.save().await;
    page.click("Keep mine").await;
    page.save().await;
    page.sees("#outcome", "Saved fresh").await;
    assert_eq!(stored(f, "fresh").await, json!({"k": "right"}));
}

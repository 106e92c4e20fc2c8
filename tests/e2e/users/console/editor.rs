//! What is typed is what is stored, and nothing else changes.

use hsm_harness::browser::{BACKSPACE, END, ENTER, ESCAPE, Engine, TAB};
use serde_json::json;

use super::{Console, proxy::Fault, stored, use_in_a_workload};
use crate::{
    OPERATOR,
    support::{Fixture, own, route_of},
};

in_both_browsers!(each_key_ends_as_the_draft_says, a_draft_is_never_dropped_unasked);

async fn each_key_ends_as_the_draft_says(engine: Engine) {
    let f = Fixture::start(OPERATOR).await;
    let path = own(&f, "db");
    f.admin.put(&path, json!({"a": "1", "b": "2", "c": "3", "d": "4", "passwd": "5"})).await.data(201);
    use_in_a_workload(&f, "db").await;
    let page = Console::open(engine, &f.admin).await;
    page.edit(&path).await;

    page.fill("Name of passwd", &format!("password{ENTER}")).await;
    page.fill("Value of a", &format!("x{BACKSPACE}")).await;
    let places = "[...document.querySelectorAll('.entry')].map((it) => it.offsetTop)";
    let before = page.evaluate(places).await;
    page.double_click("Remove: b").await;
    assert_eq!(page.evaluate(places).await, before);
    page.click("Remove: c").await;
    page.click("Take back: c").await;
    page.fill("Value of d", "mistake").await;
    page.click("Step back").await;
    assert_eq!(page.text(".entry .badge").await, "emptied removed kept kept renamed");
    assert_eq!(page.proxy.count("PATCH"), 0);
    let review = page.save().await;
    let reached = format!("Secret {}/db", f.tenant());
    for part in [
        "a 0 B emptied",
        "b removed",
        "passwd → password renamed",
        "2 other keys",
        &reached,
        "Deployment/shop",
    ] {
        assert!(review.contains(part), "{part}: {review}");
    }
    page.sees("#outcome", "on 1 token").await;
    assert_eq!(stored(&f, &path).await, json!({"a": "", "c": "3", "d": "4", "password": "5"}));
    assert_eq!(page.proxy.count(&format!("GET /api/v1/{}?", route_of(&path))), 0, "a value was read unasked");
    page.click("Undo").await;
    page.sees("#outcome", "Undid").await;
    assert_eq!(stored(&f, &path).await, json!({"a": "1", "b": "2", "c": "3", "d": "4", "passwd": "5"}));

    // Enter, line ends and files.
    page.click("Edit").await;
    page.fill("Value of a", &format!("hunter2{ENTER}")).await;
    page.click("Value of b").await;
    page.paste("one\r\ntwo\r\n").await;
    page.press(&format!("three{ENTER}")).await;
    page.sees(".entry", "ends with a line break, has CRLF line ends").await;
    page.click("Value of c").await;
    page.paste(" pass\u{200b}word ").await;
    page.sees(".entry", "starts with whitespace, ends with whitespace, holds the invisible character U+200B")
        .await;
    let marks = "[...document.querySelectorAll('.entry:nth-child(3) .mark')].map((it) => it.dataset.mark)";
    assert_eq!(page.evaluate(marks).await, json!(["␣", "U+200B", "␣"]));
    page.click("Trim: c").await;
    page.pick(".entry:nth-child(4) input", &f.file("huge", vec![b'x'; (1 << 20) + 1])).await;
    page.sees("[role=alert]", "1 MiB at most").await;
    page.pick(".entry:nth-child(4) input", &f.file("wrong", "wrong")).await;
    page.click("Unpick: d").await;
    page.click("Load: d").await;
    page.awaits("document.querySelector('[aria-label=\"Value of d\"]').value", json!("4")).await;
    page.click("Value of d").await;
    page.press(&format!("{END}2")).await;
    let file = "\u{feff}caf\u{e9}\r\n";
    page.pick(".entry:nth-child(5) input", &f.file("notepad.txt", file)).await;
    page.click("Add key").await;
    page.awaits("document.activeElement.ariaLabel", json!("Name of the new key")).await;
    page.press(&format!("a{ENTER}")).await;
    page.click("Save…").await;
    page.sees("[role=alert]", "Two keys are named a").await;
    page.click("Name of a").await;
    page.press(&format!("{END}2{TAB}<b>&amp;")).await;
    assert!(page.save().await.contains("from notepad.txt"));
    page.sees("#outcome", "Saved").await;
    let expected = json!({
        "a": "hunter2", "a2": "<b>&amp;", "b": "one\r\ntwo\r\nthree\r\n", "c": "pass\u{200b}word", "d": "42", "passwd": file,
    });
    assert_eq!(stored(&f, &path).await, expected);
    page.click("Reveal a2").await;
    page.sees(".value", "<b>&amp;").await;

    assert_eq!(page.evaluate(&format!("{RANDOM_DRAFTS}({:?})", f.admin.token)).await, json!([]));
    page.finish().await;
}

/// Saves seeded drafts in which keys swap, chain and take each other's names, and returns those that went wrong.
const RANDOM_DRAFTS: &str = r#"(async (token) => {
    const load = (name) => import(`${location.origin}/web/${name}.js`);
    const [api, model] = await Promise.all([load("api"), load("draft")]);
    const [stop, wrong] = [new AbortController().signal, []];
    await api.signIn(token);
    let seed = 1;
    const pick = (...choices) => choices[((seed = (seed * 48271) % 2147483647) >> 8) % choices.length];
    for (let done = 0; done < 25; ) {
        const draft = model.newDraft({ keys: ["a", "b", "c"], metadata: {} }, `random/${done}`);
        draft.rows.push(model.newRow(null));
        for (const row of draft.rows) {
            Object.assign(row, { name: pick("a", "b", "c", "d"), isRemoved: pick(true, false, false) });
            row.text = pick(row.text, row.text, "", `new ${row.id}`);
        }
        if (model.obstacle(draft)) continue;
        const secret = api.secret("", `random/${done++}`);
        const { version } = await secret.write(null, { data: { a: "a", b: "b", c: "c" } }, stop);
        await secret.write(version, model.changeOf(draft, false), stop);
        const wanted = draft.rows.filter((row) => !row.isRemoved).map((row) => [row.name, btoa(row.text ?? row.stored)]);
        if (String([...(await secret.values()).data]) !== String(wanted.sort())) wrong.push(draft);
    }
    return wrong;
})"#;

async fn a_draft_is_never_dropped_unasked(engine: Engine) {
    let f = Fixture::start(OPERATOR).await;
    f.admin.put("taken", json!({"k": "theirs"})).await.data(201);
    let page = Console::open(engine, &f.admin).await;

    // By keyboard alone.
    for name in ["Secrets", "New secret"] {
        page.tab_to(name).await;
        page.press(ENTER).await;
        page.sees("main", "New secret").await;
    }
    page.tab_to("Path").await;
    page.press(&format!("taken{ENTER}")).await;
    page.tab_to("Name of the new key").await;
    page.press(&format!("k{TAB}typed{ESCAPE}")).await;
    page.sees("dialog", "Discard the draft?").await;
    page.press(ESCAPE).await;
    page.no_longer_sees("dialog", "Discard").await;
    for name in ["Save…", "Save"] {
        page.tab_to(name).await;
        page.press(ENTER).await;
    }
    page.sees("[role=alert]", "exists already").await;
    page.press(ENTER).await;
    page.fill("Path", "mine").await;

    let is_guarded = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))";
    assert_eq!(page.evaluate(is_guarded).await, true);
    page.back().await;
    page.click("Back to the draft").await;
    page.click("Sign out").await;
    page.click("Keep editing").await;

    page.proxy.inflict("PATCH", Fault::Status(401));
    page.save().await;
    page.sees("main", "Your draft is kept").await;
    page.proxy.lift();
    page.sign_in(&f.caller(f.tenant()).await).await;
    page.sees("[role=alert]", "Sign in as them").await;
    page.sign_in(&f.admin).await;
    page.click("Save").await;
    page.sees("#outcome", "Saved mine").await;
    assert_eq!(
        [stored(&f, "mine").await, stored(&f, "taken").await],
        [json!({"k": "typed"}), json!({"k": "theirs"})]
    );
    assert_eq!(page.evaluate(is_guarded).await, false);

    page.click("Undo").await;
    page.sees("#detail", "Deleted").await;
    page.edit("taken").await;
    page.fill("Value of k", "never").await;
    page.click("Cancel").await;
    page.click("Discard").await;
    page.sees("#count", "1 secret").await;
    assert_eq!(stored(&f, "taken").await, json!({"k": "theirs"}));
    page.finish().await;
}

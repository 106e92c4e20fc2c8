use proptest::prelude::*;

use super::*;

fn key(name: &str) -> KeyName {
    name.parse().unwrap()
}

fn data(entries: &[(&str, &str)]) -> BTreeMap<KeyName, Value> {
    entries.iter().map(|(name, value)| (key(name), Value::new(*value))).collect()
}

fn copying(owner: &str, entries: &[(&str, &str)]) -> Wanted {
    Wanted {
        owner: owner.into(),
        source: Some(data(entries)),
        source_version: at(1, 10),
        ..Wanted::default()
    }
}

fn generating(request: &str, rotate_every: Option<u64>) -> Wanted {
    let generation = Generation {
        recipe: Some(Recipe::Uuid),
        rotate_every: rotate_every.map(Duration::from_millis),
        requests: [request.into(), String::new()],
    };
    Wanted { generated: [(key("pw"), generation)].into(), ..copying("me", &[]) }
}

fn run_with(current: &Content, wanted: &Wanted, evidence: &Evidence, now: u64) -> Outcome {
    let mut random = Random::from_seeds(&now.to_be_bytes(), b"");
    push(current, wanted, evidence, &|owner| owner == "stubborn", now, Some(&mut random)).unwrap()
}

fn run(current: &Content, wanted: &Wanted, now: u64) -> Outcome {
    run_with(current, wanted, &Evidence::default(), now)
}

/// What status holds after that pass.
fn remembering(outcome: &Outcome) -> Evidence {
    let held = outcome.hold.iter().flat_map(|(_, keys)| keys.clone()).collect();
    Evidence { generated: outcome.generated.clone(), held, ..Evidence::default() }
}

fn hold_of(outcome: &Outcome) -> Option<Hold> {
    outcome.hold.as_ref().map(|(hold, _)| *hold)
}

fn at(secret: u32, resource_version: u64) -> Option<SourceVersion> {
    Some(SourceVersion { secret, resource_version })
}

fn first(wanted: &Wanted) -> Content {
    run(&Content::default(), wanted, 1).content
}

#[test]
fn a_dropped_key_goes_only_if_owned_and_a_missing_source_drops_nothing() {
    let mut stored = first(&copying("me", &[("a", "1"), ("b", "2")]));
    stored.data.extend(data(&[("theirs", "x")]));
    assert_eq!(
        run(&stored, &copying("me", &[("a", "3")]), 2).content.data,
        data(&[("a", "3"), ("theirs", "x")])
    );
    assert_eq!(run(&stored, &Wanted { source: None, ..copying("me", &[]) }, 2).content, stored);
    assert_eq!(withdraw(&stored, "me"), Content::new(data(&[("theirs", "x")])));
    assert_eq!(withdraw(&stored, "someone"), stored);
}

#[test]
fn a_foreign_key_is_reported_or_replaced() {
    let by = |owner| first(&copying(owner, &[("a", "theirs")]));
    for (stored, replaced) in
        [(Content::new(data(&[("a", "theirs")])), true), (by("meek"), true), (by("stubborn"), false)]
    {
        let wanted = copying("me", &[("a", "mine")]);
        assert_eq!(
            run(&stored, &wanted, 2),
            Outcome { content: stored.clone(), blocked: vec![key("a")], ..Outcome::default() }
        );
        let outcome = run(&stored, &Wanted { policy: UpdatePolicy::Replace, ..wanted.clone() }, 2);
        assert_eq!((outcome.content == first(&wanted), outcome.blocked.is_empty()), (replaced, replaced));
        let guess = Wanted { blind: true, ..copying("me", &[("a", "theirs")]) };
        assert_eq!(run(&stored, &guess, 2), run(&stored, &copying("me", &[("a", "wrong")]), 2));
        let same = run(&stored, &copying("me", &[("a", "theirs")]), 2);
        assert_eq!((same.content, same.coinciding), (stored, vec![key("a")]));
    }
}

#[test]
fn a_key_is_generated_once_and_wins_over_the_source() {
    let wanted = Wanted { source: Some(data(&[("pw", "from the source")])), ..generating("", None) };
    assert_eq!(
        push(&Content::default(), &wanted, &Evidence::default(), &|_| false, 1, None),
        Err(NeedsRandom)
    );
    let stored = first(&wanted);
    assert_eq!(stored.data["pw"].len(), 36);
    assert_eq!(
        push(&stored, &wanted, &Evidence::default(), &|_| false, u64::MAX, None).unwrap().content,
        stored
    );
    let renamed = Wanted { owner: "successor".into(), policy: UpdatePolicy::Replace, ..wanted };
    assert_eq!(run(&stored, &renamed, 2).content.data, stored.data);
}

#[test]
fn it_rotates_on_a_new_request_or_when_due_and_keeps_the_previous_value() {
    let stored = first(&generating("one", Some(100)));
    for (case, wanted, now, rotates) in [
        ("nothing new", generating("one", Some(100)), 100, false),
        ("the annotation is removed", generating("", None), 500, false),
        ("the clock went back", generating("one", Some(100)), 0, false),
        ("a new request", generating("two", None), 2, true),
        ("due", generating("one", Some(100)), 101, true),
    ] {
        let next = run(&stored, &wanted, now).content;
        assert_eq!(next != stored, rotates, "{case}");
        assert_eq!(next.data.get("pw.previous"), rotates.then_some(&stored.data["pw"]), "{case}");
        assert_eq!(run(&next, &wanted, now + 1).content == next, case != "nothing new", "{case}");
    }
    assert_eq!(run(&stored, &generating("one", Some(100)), 50).next_rotation, Some(101));
}

#[test]
fn a_generated_key_outlives_its_generator_unless_deletion_is_asked_for() {
    let stored = run(&first(&generating("", None)), &generating("again", None), 2).content;
    let unusable = Wanted {
        generated: [(key("pw"), Generation::default())].into(),
        drops_generated: true,
        ..copying("me", &[])
    };
    assert_eq!(run(&stored, &unusable, 3).content, stored);
    assert_eq!(run(&stored, &copying("me", &[]), 3).content, stored);
    let dropping = Wanted { drops_generated: true, ..copying("me", &[]) };
    let evidence = remembering(&run(&stored, &generating("again", None), 3));
    assert_eq!(run_with(&stored, &dropping, &evidence, 3).content, Content::default());
    assert_eq!(run(&stored, &dropping, 3).content, stored, "the spec may be from before the generator");
}

#[test]
fn no_request_is_answered_twice() {
    let mut stored = first(&generating("1", None));
    for (now, request, rotates) in
        [(2, "2", true), (3, "1", false), (4, "3", true), (5, "2", false), (6, "1", false)]
    {
        let next = run(&stored, &generating(request, None), now).content;
        assert_eq!(next != stored, rotates, "request {request} at {now}");
        stored = next;
    }
    let mut by_generator = generating("", None);
    by_generator.generated.get_mut("pw").unwrap().requests[1] = "1".into();
    assert_eq!(run(&stored, &by_generator, 7).new_values, [(key("pw"), Cause::Request)]);

    for request in 0..300 {
        stored = run(&stored, &generating(&format!("r{request}"), None), 10 + request).content;
    }
    assert_eq!(stored.owners["pw"].earlier_rotations.len(), 255);
    assert_eq!(run(&stored, &generating("r44", None), 999).content, stored);
}

#[test]
fn any_evidence_holds_a_missing_key_until_a_new_request_or_its_value_comes() {
    let nothing = Content::default();
    let wanted = |request| Wanted { source: Some(data(&[("user", "app")])), ..generating(request, Some(1)) };
    for (case, evidence) in [
        ("status", remembering(&run(&nothing, &wanted("1"), 1))),
        ("a status without generatedKeys", Evidence { owned: [key("pw")].into(), ..Evidence::default() }),
        ("a tombstone", Evidence { lost_keys: LostKeys::Probably, ..Evidence::default() }),
        ("a Secret that lags", Evidence { lost_keys: LostKeys::Possibly, ..Evidence::default() }),
    ] {
        let held = run_with(&nothing, &wanted("1"), &evidence, 50);
        assert_eq!((hold_of(&held), &held.content), (Some(Hold::GeneratedKeyMissing), &nothing), "{case}");
        let evidence =
            Evidence { owned: evidence.owned, lost_keys: evidence.lost_keys, ..remembering(&held) };
        assert_eq!(run_with(&nothing, &wanted("1"), &evidence, 60), held, "{case}");
        let rotated = run_with(&nothing, &wanted("2"), &evidence, 60);
        assert_eq!(rotated.new_values, [(key("pw"), Cause::Request)], "{case}");
        let reverted = Wanted { generated: generating("1", None).generated, ..wanted("") };
        assert_eq!(run(&rotated.content, &reverted, 61).content, rotated.content, "{case}");

        let live = Content::new(data(&[("pw", "live"), ("pw.previous", "before")]));
        let taken = run_with(&live, &Wanted { policy: UpdatePolicy::Replace, ..wanted("1") }, &evidence, 60);
        assert_eq!(
            taken.content.data,
            data(&[("pw", "live"), ("pw.previous", "before"), ("user", "app")]),
            "{case}"
        );
        assert_eq!(keys_of(&taken.content, "me").count(), 3, "{case}");
    }
}

#[test]
fn the_token_alone_remembers_a_key_that_was_removed() {
    let mut stored = first(&Wanted { source: Some(data(&[("user", "app")])), ..generating("", None) });
    stored.data.remove("pw");
    let record = hsm_proto::Record::new(
        "p".parse().unwrap(),
        "1-1".parse().unwrap(),
        Default::default(),
        Some(stored),
    );
    let stored = hsm_proto::Record::decode(record.encoded().expose()).unwrap().content().unwrap().clone();
    assert_eq!(hold_of(&run(&stored, &generating("", None), 2)), Some(Hold::GeneratedKeyMissing));
}

#[test]
fn a_secret_that_was_only_late_ends_the_hold_and_a_tombstone_does_not() {
    for (lost_keys, goes_on) in [(LostKeys::Possibly, true), (LostKeys::Probably, false)] {
        let (stored, wanted) = (Content::new(data(&[("user", "app")])), generating("", None));
        let held = run_with(&stored, &wanted, &Evidence { lost_keys, ..Evidence::default() }, 1);
        assert_eq!(run_with(&stored, &wanted, &remembering(&held), 2).hold.is_none(), goes_on);
    }
}

#[test]
fn a_generator_that_appears_with_an_old_request_ends_no_hold() {
    let evidence = Evidence { lost_keys: LostKeys::Probably, ..Evidence::default() };
    let unusable =
        Wanted { generated: [(key("pw"), Generation::default())].into(), ..copying("me", &[("a", "1")]) };
    let held = run_with(&Content::default(), &unusable, &evidence, 1);
    let evidence = Evidence { lost_keys: LostKeys::Probably, ..remembering(&held) };
    for outcome in [held, run_with(&Content::default(), &generating("old", None), &evidence, 2)] {
        assert_eq!(
            (hold_of(&outcome), outcome.content),
            (Some(Hold::GeneratedKeyMissing), Content::default())
        );
    }
}

#[test]
fn a_restored_value_is_neither_rotated_again_nor_passed_off_as_new() {
    let backup = first(&generating("1", Some(100)));
    let live = run(&backup, &generating("2", Some(100)), 90);
    let outdated = |evidence| Evidence { doubt: Some(Doubt::Outdated), ..evidence };
    let renewed = Wanted { source: Some(data(&[("a", "new")])), ..generating("2", Some(100)) };
    for (evidence, now) in [(remembering(&live), 95), (remembering(&live), 500), (Evidence::default(), 95)] {
        let held = run_with(&backup, &renewed, &outdated(evidence), now);
        assert_eq!((hold_of(&held), &held.content), (Some(Hold::Doubt(Doubt::Outdated)), &backup));
        let asked = run_with(&backup, &generating("3", Some(100)), &outdated(remembering(&held)), now);
        assert_eq!(asked.new_values, [(key("pw"), Cause::Request)]);
    }
    let written_back = Content { data: live.content.data.clone(), ..backup };
    let outcome = run_with(&written_back, &generating("2", Some(100)), &remembering(&live), 150);
    assert_eq!((outcome.content.data, outcome.next_rotation), (live.content.data, Some(190)));
}

#[test]
fn only_a_source_that_is_known_to_be_newer_replaces_what_was_pushed() {
    use {SourceHistory::*, UpdatePolicy::*};
    let stored = first(&copying("me", &[("a", "1"), ("b", "1")]));
    let (old, new) = (stored.data.clone(), data(&[("a", "2"), ("c", "2")]));
    let both = data(&[("a", "1"), ("b", "1"), ("c", "2")]);
    for (case, source_version, source, policy, forced, expected) in [
        ("a renewal", at(1, 11), Unknown, None, false, &new),
        ("drift on the token", at(1, 10), Unknown, None, false, &new),
        ("an etcd restore", at(1, 9), Unknown, None, false, &old),
        ("a touch after that", at(1, 99), Held, None, false, &old),
        ("a new cluster", at(2, 99), Unknown, None, false, &old),
        ("recreated under the same push", at(2, 11), Matched, None, false, &new),
        ("Replace", at(2, 1), Held, Replace, false, &new),
        ("force-sync", at(2, 1), Held, None, true, &new),
        ("IfNotExists", at(1, 11), Matched, IfNotExists, false, &both),
    ] {
        let wanted =
            Wanted { source: Some(new.clone()), source_version, policy, forced, ..copying("me", &[]) };
        let outcome = run_with(&stored, &wanted, &Evidence { source, ..Evidence::default() }, 2);
        assert_eq!((&outcome.content.data, outcome.hold.is_some()), (expected, *expected == old), "{case}");
    }
    let equal = Wanted { source_version: at(2, 1), ..copying("me", &[("a", "1"), ("b", "1")]) };
    assert_eq!(run(&stored, &equal, 2), Outcome { content: stored.clone(), ..Outcome::default() });
    let guess = |a| Wanted { blind: true, source: Some(data(&[("a", a), ("b", "1")])), ..equal.clone() };
    assert_eq!(run(&stored, &guess("1"), 2), run(&stored, &guess("wrong"), 2));
}

fn any_push(owner: &'static str) -> impl Strategy<Value = Wanted> {
    let names = || prop::sample::select(vec!["a", "pw", "pw.previous"]).prop_map(key);
    let source = prop::collection::btree_map(names(), "[xy]".prop_map(Value::new), 0..3);
    (source, any::<[bool; 3]>(), "[12]?").prop_map(
        move |(source, [replaces, drops_generated, generates], request)| Wanted {
            owner: owner.into(),
            source: Some(source),
            generated: if generates { generating(&request, None).generated } else { BTreeMap::new() },
            policy: if replaces { UpdatePolicy::Replace } else { UpdatePolicy::None },
            drops_generated,
            ..copying(owner, &[])
        },
    )
}

proptest! {
    #[test]
    fn two_pushes_to_one_path_settle(before in any_push("p"), p in any_push("p"), q in any_push("q")) {
        let insists = |owner: &str| [&p, &q].iter().any(|push| push.owner == owner && push.policy == UpdatePolicy::Replace);
        let mut random = Random::from_seeds(b"", b"");
        let mut step = |content: &Content, wanted| push(content, wanted, &Evidence::default(), &insists, 5, Some(&mut random)).unwrap().content;
        let settled = [&q, &p].repeat(3).into_iter().fold(first(&before), |content, wanted| step(&content, wanted));
        prop_assert!(step(&settled, &p) == settled && step(&settled, &q) == settled);
    }
}

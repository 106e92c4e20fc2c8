use proptest::prelude::*;

use super::*;

fn key(name: &str) -> KeyName {
    name.parse().unwrap()
}

fn data(entries: &[(&str, &str)]) -> BTreeMap<KeyName, Value> {
    entries.iter().map(|(name, value)| (key(name), Value::new(*value))).collect()
}

fn copying(owner: &str, entries: &[(&str, &str)]) -> Wanted {
    Wanted { owner: owner.into(), source: Some(data(entries)), ..Wanted::default() }
}

fn generating(request: &str, rotate_every: Option<u64>) -> Wanted {
    let generation = Generation {
        recipe: Some(Recipe::Uuid),
        rotate_every: rotate_every.map(Duration::from_millis),
        requests: [request.into(), String::new()],
    };
    Wanted { generated: [(key("pw"), generation)].into(), ..copying("me", &[]) }
}

fn run(current: &Content, wanted: &Wanted, now: u64) -> Outcome {
    let mut random = Random::from_seeds(&now.to_be_bytes(), b"");
    push(current, wanted, &|owner| owner == "stubborn", now, Some(&mut random)).unwrap()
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
        let outcome = run(&stored, &Wanted { replaces: true, ..wanted.clone() }, 2);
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
    assert_eq!(push(&Content::default(), &wanted, &|_| false, 1, None), Err(NeedsRandom));
    let stored = first(&wanted);
    assert_eq!(stored.data["pw"].len(), 36);
    assert_eq!(push(&stored, &wanted, &|_| false, u64::MAX, None).unwrap().content, stored);
    let renamed = Wanted { owner: "successor".into(), replaces: true, ..wanted };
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
    assert_eq!(
        run(&stored, &Wanted { drops_generated: true, ..copying("me", &[]) }, 3).content,
        Content::default()
    );
}

fn any_push(owner: &'static str) -> impl Strategy<Value = Wanted> {
    let names = || prop::sample::select(vec!["a", "pw", "pw.previous"]).prop_map(key);
    let source = prop::collection::btree_map(names(), "[xy]".prop_map(Value::new), 0..3);
    (source, any::<[bool; 3]>(), "[12]?").prop_map(
        move |(source, [replaces, drops_generated, generates], request)| Wanted {
            owner: owner.into(),
            source: Some(source),
            generated: if generates { generating(&request, None).generated } else { BTreeMap::new() },
            replaces,
            blind: false,
            drops_generated,
        },
    )
}

proptest! {
    #[test]
    fn two_pushes_to_one_path_settle(before in any_push("p"), p in any_push("p"), q in any_push("q")) {
        let insists = |owner: &str| [&p, &q].iter().any(|push| push.owner == owner && push.replaces);
        let mut random = Random::from_seeds(b"", b"");
        let mut step = |content: &Content, wanted| push(content, wanted, &insists, 5, Some(&mut random)).unwrap().content;
        let settled = [&q, &p].repeat(3).into_iter().fold(first(&before), |content, wanted| step(&content, wanted));
        prop_assert!(step(&settled, &p) == settled && step(&settled, &q) == settled);
    }
}

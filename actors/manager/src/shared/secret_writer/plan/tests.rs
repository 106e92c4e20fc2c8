use hsm_crds::CreationPolicy::{Adopt, Merge, Orphan};
use hsm_crds::HSMSecret;
use hsm_proto::{StoreId, Value};
use serde_json::json;

use super::*;
use crate::shared::secret_writer::existing::Shape;
use crate::shared::secret_writer::origin::tests::origin;

fn owner(name: &str) -> Owner {
    let mut resource = HSMSecret::new(name, Default::default());
    resource.metadata.uid = Some(format!("uid-{name}"));
    Owner::of(&resource)
}

fn data(entries: &[(&str, &str)]) -> Data {
    entries.iter().map(|(key, value)| (key.to_string(), Value::new(*value))).collect()
}

fn desired(clock: u64, value: &str) -> Desired {
    Desired {
        type_: "Opaque".into(),
        data: data(&[("k", value)]),
        origin: Some(origin(clock)),
        ..Desired::default()
    }
}

fn foreign(meta: serde_json::Value) -> Existing {
    let shape = Some(Shape { type_: "Opaque".into(), immutable: false });
    let meta = serde_json::from_value(meta).unwrap();
    Existing { meta, shape, data: Some(data(&[("theirs", "x")])), written_by_us: false }
}

/// The Secret after `name` has written `desired` to it whole.
fn written(name: &str, desired: &Desired) -> Existing {
    Existing {
        meta: marks::marked(&ObjectMeta::default(), &owner(name), desired),
        shape: Some(Shape { type_: desired.type_.clone(), immutable: desired.immutable }),
        data: Some(desired.data.clone()),
        written_by_us: false,
    }
}

fn merged_by(name: &str, desired: &Desired) -> Existing {
    let mut existing = foreign(json!({"annotations": marks::merge_annotations(&owner(name), desired)}));
    existing.data.as_mut().unwrap().extend(desired.data.clone());
    existing
}

/// Plans for the resource `me`, while only it and `rival` exist.
fn plan(desired: &Desired, existing: &Existing) -> Result<Step, Refusal> {
    write(&owner("me"), desired, Some(existing), &|holder| ["me", "rival"].contains(&holder.name.as_str()))
}

/// The name of the step or of the refusal.
fn outcome(desired: &Desired, existing: &Existing) -> String {
    let text =
        plan(desired, existing).map_or_else(|refusal| format!("{refusal:?}"), |step| format!("{step:?}"));
    text.chars().take_while(char::is_ascii_alphabetic).collect()
}

#[test]
fn a_secret_of_ours_follows_its_source() {
    let first = desired(5, "a");
    let ours = written("me", &first);
    let unread = Existing { data: None, ..ours.clone() };
    let tls = |keys| Desired { type_: "kubernetes.io/tls".into(), data: data(keys), ..desired(6, "") };
    for (case, wanted, existing, expected) in [
        ("in sync", first.clone(), &ours, "Nothing"),
        ("a new version needs no read", desired(6, "b"), &unread, "Update"),
        ("the same version does", first.clone(), &unread, "Fetch"),
        ("edited", first.clone(), &Existing { data: Some(data(&[])), ..ours.clone() }, "Update"),
        ("stripped", first.clone(), &Existing { written_by_us: true, ..foreign(json!({})) }, "Update"),
        ("an older version", desired(4, "old"), &ours, "Stale"),
        ("orphaned", Desired { policy: Orphan, ..first.clone() }, &ours, "Update"),
        ("a new type", tls(&[("tls.crt", ""), ("tls.key", "")]), &ours, "Recreate"),
        ("a new type that does not fit", tls(&[("tls.crt", "")]), &ours, "InvalidData"),
        ("now merging", Desired { policy: Merge, ..first.clone() }, &ours, "Release"),
    ] {
        assert_eq!(outcome(&wanted, existing), expected, "{case}");
    }
}

#[test]
fn an_immutable_secret_is_replaced_only_by_opt_in() {
    let frozen = |clock, value| Desired { immutable: true, ..desired(clock, value) };
    let ours = written("me", &frozen(5, "a"));
    assert_eq!(outcome(&frozen(5, "a"), &ours), "Nothing");
    assert_eq!(outcome(&frozen(6, "a"), &ours), "Update");
    assert_eq!(outcome(&frozen(6, "b"), &ours), "Immutable");
    assert_eq!(outcome(&Desired { replace_immutable: true, ..frozen(6, "b") }, &ours), "Recreate");
    assert_eq!(outcome(&frozen(5, "a"), &written("me", &desired(5, "a"))), "Update");
}

#[test]
fn another_secret_is_taken_only_by_adoption() {
    let wanted = desired(5, "a");
    let go = |path| foreign(json!({"labels": {"managed-by": "hsm-secrets-operator", "hsm-path": path}}));
    let controlled = foreign(json!({"ownerReferences": [
        {"apiVersion": "other.io/v1", "kind": "HSMSecret", "name": "me", "uid": "1", "controller": true},
    ]}));
    let typed = |type_: &str| Existing {
        shape: Some(Shape { type_: type_.into(), immutable: false }),
        ..foreign(json!({}))
    };
    for (case, existing, expected) in [
        ("no owner", foreign(json!({})), ["Foreign", "Update", "Merge"]),
        ("the Go operator's, for this path", go("db"), ["Update", "Update", "Merge"]),
        ("the Go operator's, for another", go("db-prod"), ["Foreign", "Update", "Merge"]),
        ("another controller's", controlled, ["ControlledBy", "ControlledBy", "Merge"]),
        ("a rival's", written("rival", &wanted), ["HeldBy", "HeldBy", "HeldBy"]),
        ("a deleted resource's", written("gone", &wanted), ["LeftBy", "Update", "Merge"]),
        ("a rival merges this key", merged_by("rival", &wanted), ["HeldBy", "HeldBy", "KeyHeldBy"]),
        ("a deleted resource did", merged_by("gone", &wanted), ["Foreign", "Update", "Merge"]),
        ("another type", typed("example.com/x"), ["Foreign", "AdoptedType", "Merge"]),
        (
            "a cluster credential",
            typed("bootstrap.kubernetes.io/token"),
            ["Foreign", "ForbiddenType", "ForbiddenType"],
        ),
    ] {
        let outcomes = [CreationPolicy::Owner, Adopt, Merge]
            .map(|policy| outcome(&Desired { policy, ..wanted.clone() }, &existing));
        assert_eq!(outcomes, expected, "{case}");
    }
}

#[test]
fn merging_settles_and_shares_a_secret_by_key() {
    let merging = |clock, key| Desired { policy: Merge, data: data(&[(key, "v")]), ..desired(clock, "") };
    assert_eq!(outcome(&merging(5, "a"), &merged_by("me", &merging(5, "a"))), "Nothing");
    assert_eq!(outcome(&merging(5, "b"), &merged_by("me", &merging(5, "a"))), "Merge");
    assert_eq!(outcome(&merging(4, "a"), &merged_by("me", &merging(5, "a"))), "Stale");
    assert_eq!(outcome(&merging(5, "b"), &merged_by("rival", &merging(5, "a"))), "Merge");
    assert_eq!(write(&owner("me"), &merging(5, "a"), None, &|_| true), Err(Refusal::NothingToMergeInto));
}

#[test]
fn an_update_drops_our_old_labels_and_keeps_those_of_others() {
    let mut ours = written("me", &Desired { labels: [("old".into(), "1".into())].into(), ..desired(5, "a") });
    ours.meta.labels.as_mut().unwrap().insert("theirs".into(), "1".into());
    let Ok(Step::Update(meta)) = plan(&desired(5, "a"), &ours) else { panic!("no update") };
    assert_eq!(
        json!(meta.labels),
        json!({"managed-by": "hsm-secrets-operator", "hsm-path": "db", "theirs": "1"})
    );
}

#[test]
fn only_what_bears_our_record_is_withdrawn() {
    let wanted = desired(5, "a");
    let (tombstone, foreign_tombstone) = (origin(6), Origin { store: Some(StoreId([9; 16])), ..origin(6) });
    let reasons = [
        Withdrawal::Renamed,
        Withdrawal::SourceDeleted(Some(&tombstone)),
        Withdrawal::SourceDeleted(Some(&foreign_tombstone)),
    ];
    use Removal::{Delete, Nothing, Unmerge};
    for (existing, expected) in [
        (written("me", &wanted), [Delete, Delete, Nothing]),
        (written("me", &Desired { policy: Orphan, ..wanted.clone() }), [Nothing, Delete, Nothing]),
        (merged_by("me", &wanted), [Unmerge, Unmerge, Nothing]),
        (written("rival", &wanted), [Nothing, Nothing, Nothing]),
        (foreign(json!({})), [Nothing, Nothing, Nothing]),
    ] {
        assert_eq!(reasons.map(|why| withdraw(&owner("me"), &existing.meta, why).unwrap()), expected);
    }
    let old_tombstone = Withdrawal::SourceDeleted(Some(&origin(4)));
    assert!(withdraw(&owner("me"), &written("me", &wanted).meta, old_tombstone).is_err());
}

#[test]
fn another_store_replaces_nothing_unless_it_was_chosen() {
    let elsewhere = |clock, value| Desired {
        origin: Some(Origin { store: Some(StoreId([2; 16])), ..origin(clock) }),
        ..desired(clock, value)
    };
    let merging = |wanted| Desired { policy: Merge, ..wanted };
    let (ours, merged) = (written("me", &desired(5, "a")), merged_by("me", &merging(desired(5, "a"))));
    let unread = Existing { data: None, ..ours.clone() };
    for (case, wanted, existing, expected) in [
        ("newer by the clock", elsewhere(9, "b"), &ours, "OtherStore"),
        ("not compared yet", elsewhere(9, "b"), &unread, "Fetch"),
        ("chosen", Desired { store_is_chosen: true, ..elsewhere(1, "b") }, &ours, "Update"),
        ("the live value was written back", elsewhere(9, "a"), &ours, "Update"),
        ("a copy of the same write", elsewhere(5, "a"), &unread, "Update"),
        ("merged", merging(elsewhere(9, "b")), &merged, "OtherStore"),
        ("merged, and written back", merging(elsewhere(9, "a")), &merged, "Merge"),
    ] {
        assert_eq!(outcome(&wanted, existing), expected, "{case}");
    }
    let go_written = written("me", &desired(0, "a"));
    assert_eq!(outcome(&elsewhere(0, "b"), &go_written), "OtherStore");
    let mut moved = elsewhere(1, "b");
    moved.origin.as_mut().unwrap().device = "other".into();
    assert_eq!(outcome(&moved, &ours), "OtherStore");
    assert_eq!(outcome(&Desired { names_device: true, ..moved }, &ours), "Update");
    let deleted = Desired { last_origin: Some(origin(5)), ..elsewhere(9, "b") };
    assert_eq!(write(&owner("me"), &deleted, None, &|_| true), Err(Refusal::OtherStore));
}

//! Small histories, each with the verdict that it must get.

use std::collections::BTreeSet;

use hsm_proto::Version;

use super::{Kind::*, *};
use crate::{
    history::{Entrusted, Held, Outcome, Place, Rest, SecretState, Workload, Write},
    layout::Item,
};

const QUIET: Item = Item(8);
/// Reloaded and replicated.
const BUSY: Item = Item(14);
const DELETES: Item = Item(20);
const RETAINS: Item = Item(21);
const PUSHED: Item = Item(190);

fn version(clock: u64) -> Version {
    Version { clock, write_id: 0 }
}

fn held(item: Item, id: u64) -> Held {
    Held { version: version(id), data: item.data(id) }
}

fn state(item: Item, id: u64) -> SecretState {
    SecretState { uid: "uid".into(), revision: id, version: Some(version(id)), data: item.data(id) }
}

/// Write `id` runs from second `id` for half a second.
fn write(item: Item, id: u64, deletes: bool, outcome: Outcome) -> Entry {
    let reached_every_token = matches!(outcome, Outcome::Acknowledged(Some(_)));
    let write = Write { item, id, deletes, began: id * 1000, reign: (1, 0), outcome, reached_every_token };
    Entry { at: write.began + 500, event: Event::Write(write) }
}

fn put(item: Item, id: u64) -> Entry {
    write(item, id, false, Outcome::Acknowledged((!item.is_pushed()).then(|| version(id))))
}

fn delete(item: Item, id: u64) -> Entry {
    write(item, id, true, Outcome::Acknowledged(None))
}

fn doubtful(item: Item, id: u64, deletes: bool) -> Entry {
    write(item, id, deletes, Outcome::InDoubt("timed out".into()))
}

fn at(second: u64, event: Event) -> Entry {
    Entry { at: second * 1000, event }
}

fn read_in(reign: u32, second: u64, item: Item, id: Option<u64>) -> Entry {
    let value = id.map(|id| held(item, id));
    at(second, Event::Read { item, began: second * 1000, reign: (reign, 0), value })
}

fn read(second: u64, item: Item, id: Option<u64>) -> Entry {
    read_in(1, second, item, id)
}

fn shown(second: u64, item: Item, state: Option<SecretState>) -> Entry {
    at(second, Event::Secret { place: Place::Synced, item, state })
}

fn secret(second: u64, item: Item, id: u64) -> Entry {
    shown(second, item, Some(state(item, id)))
}

fn replica(second: u64, id: u64) -> Entry {
    let state = Some(SecretState { version: None, ..state(BUSY, id) });
    at(second, Event::Secret { place: Place::Replica, item: BUSY, state })
}

/// `item` holds write `id` wherever it should, until `spoil`.
fn rest(second: u64, item: Item, id: u64, spoil: impl FnOnce(&mut Rest)) -> Entry {
    let mut rest = Rest {
        stored: [(item, held(item, id))].into(),
        synced: [(item, state(item, id))].into(),
        replicas: [(item, state(item, id))].into(),
        sources: [(item, item.data(id))].into(),
        workloads: [(item, Workload { revision: id + 1, restarted: id > 1 })].into(),
        tombstones: [DELETES, RETAINS].into(),
        ..Rest::default()
    };
    spoil(&mut rest);
    at(second, Event::Rest(Box::new(rest)))
}

fn dump(id: Option<u64>) -> Entry {
    at(
        9,
        Event::Dump {
            serial: "a".into(),
            secrets: id.map(|id| (BUSY, held(BUSY, id))).into_iter().collect(),
        },
    )
}

fn pins(is_member: bool, wrong_in_a_row: u32, rejected_ever: u64) -> Entry {
    at(1, Event::Pins { token: "a".into(), is_member, wrong_in_a_row, rejected_ever })
}

fn usage(memory_kib: u64, descriptors: u64, tasks: u64) -> Entry {
    at(
        1,
        Event::Usage { leader: 1, of: [("leader".into(), Usage { memory_kib, descriptors, tasks })].into() },
    )
}

fn verdicts(cases: Vec<(&str, Vec<Entry>, &[Kind])>) {
    for (case, history, expected) in cases {
        let violations = check(&history);
        let kinds: BTreeSet<_> = violations.iter().map(|violation| violation.kind).collect();
        assert_eq!(kinds, expected.iter().copied().collect(), "{case}: {violations:?}");
    }
}

#[test]
#[rustfmt::skip]
fn a_read_shows_the_last_acknowledged_write_or_a_later_one() {
    let (b, d) = (BUSY, DELETES);
    let refused = write(b, 2, false, Outcome::Refused("429".into()));
    verdicts(vec![
        ("the last", vec![put(b, 1), put(b, 2), read(3, b, Some(2))], &[]),
        ("the one before", vec![put(b, 1), put(b, 2), read(3, b, Some(1))], &[LostWrite]),
        ("the one before, during the write", vec![put(b, 1), read(2, b, Some(1)), put(b, 2)], &[]),
        ("the one before, after a failover", vec![put(b, 1), put(b, 2), read_in(2, 3, b, Some(1))], &[]),
        ("nothing", vec![put(b, 1), read(3, b, None)], &[LostWrite]),
        ("one in doubt that landed", vec![put(b, 1), doubtful(b, 2, false), read(3, b, Some(2))], &[]),
        ("one in doubt that did not", vec![put(b, 1), doubtful(b, 2, false), read(3, b, Some(1))], &[]),
        ("one in doubt with a lower version", vec![doubtful(b, 1, false), put(b, 2), read(3, b, Some(1))], &[LostWrite]),
        ("one that was refused", vec![put(b, 1), refused, read(3, b, Some(2))], &[Mixed]),
        ("one from the future", vec![put(b, 1), read(2, b, Some(3)), put(b, 3)], &[Mixed]),
        ("deleted", vec![put(d, 1), delete(d, 2), read(3, d, None)], &[]),
        ("back from deletion", vec![put(d, 1), delete(d, 2), read(3, d, Some(1))], &[LostWrite]),
        ("an earlier deletion", vec![delete(d, 1), put(d, 2), read(3, d, None)], &[LostWrite]),
        ("a late deletion in doubt", vec![doubtful(d, 1, true), put(d, 2), read(3, d, None)], &[]),
        ("a deletion in doubt long ago", vec![doubtful(d, 1, true), put(d, 200), read(201, d, None)], &[LostWrite]),
        ("a push on its way", vec![put(PUSHED, 1), put(PUSHED, 2), read(3, PUSHED, Some(1))], &[]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_secret_is_whole_never_goes_back_and_goes_only_after_a_deletion() {
    let (b, d, r, p) = (BUSY, DELETES, RETAINS, PUSHED);
    let changed = |item, id, change: &dyn Fn(&mut SecretState)| {
        let mut state = state(item, id);
        change(&mut state);
        shown(9, item, Some(state))
    };
    let two = |item, rest: Vec<Entry>| [vec![put(item, 1), put(item, 2)], rest].concat();
    verdicts(vec![
        ("forwards, and late", two(b, vec![secret(3, b, 1), secret(4, b, 2)]), &[]),
        ("backwards", two(b, vec![secret(3, b, 2), secret(4, b, 1)]), &[RolledBack]),
        ("backwards with etcd", two(b, vec![secret(3, b, 2), at(4, Event::Rewind), secret(5, b, 1)]), &[]),
        ("a replica backwards", two(b, vec![replica(3, 2), replica(4, 1)]), &[RolledBack]),
        ("an old push under a new version", two(p, vec![secret(3, p, 2), changed(p, 1, &|s| s.version = Some(version(7)))]), &[RolledBack]),
        ("a key left over", two(b, vec![changed(b, 2, &|s| s.data = b.data(1).into_iter().chain(b.data(2)).collect())]), &[Mixed]),
        ("a key missing", two(b, vec![changed(b, 2, &|s| _ = s.data.remove("key-2"))]), &[Mixed]),
        ("another path's data", two(b, vec![changed(b, 2, &|s| s.data = d.data(2))]), &[Mixed]),
        ("another write's version", two(b, vec![changed(b, 1, &|s| s.version = Some(version(2)))]), &[Mixed]),
        ("gone after a deletion", two(d, vec![secret(3, d, 2), delete(d, 4), shown(5, d, None)]), &[]),
        ("gone before it", two(d, vec![secret(3, d, 2), shown(4, d, None), delete(d, 5)]), &[DeletedWithoutTombstone]),
        ("gone for an old one", vec![delete(d, 1), put(d, 2), secret(3, d, 2), shown(4, d, None)], &[DeletedWithoutTombstone]),
        ("gone under Retain", two(r, vec![secret(3, r, 2), delete(r, 4), shown(5, r, None)]), &[DeletedWithoutTombstone]),
        ("made anew unseen", two(d, vec![secret(3, d, 2), changed(d, 2, &|s| s.uid = "new".into())]), &[DeletedWithoutTombstone]),
        ("back as an older one", two(d, vec![secret(3, d, 2), delete(d, 4), shown(5, d, None), secret(6, d, 1)]), &[RolledBack]),
        ("rewritten for nothing", vec![put(QUIET, 1), secret(2, QUIET, 1), changed(QUIET, 1, &|s| s.revision = 5)], &[NeedlessChange]),
    ]);
}

#[test]
#[rustfmt::skip]
fn at_rest_everything_agrees() {
    let after = |item, spoil: fn(&mut Rest)| vec![put(item, 1), rest(2, item, 1, |_| {}), put(item, 3), rest(4, item, 3, spoil)];
    let dumped = |id| [after(BUSY, |_| {}), vec![dump(id)]].concat();
    verdicts(vec![
        ("all well", dumped(Some(3)), &[]),
        ("a token is behind", dumped(Some(1)), &[LostWrite, NotConverged]),
        ("a token is empty", dumped(None), &[LostWrite, NotConverged]),
        ("all agree on an old write", vec![put(BUSY, 1), put(BUSY, 2), rest(3, BUSY, 1, |_| {})], &[LostWrite]),
        ("a Secret is behind", after(RETAINS, |r| r.synced = [(RETAINS, state(RETAINS, 1))].into()), &[NotConverged]),
        ("a replica is missing", after(BUSY, |r| r.replicas.clear()), &[NotConverged]),
        ("a push is behind", after(PUSHED, |r| r.sources = [(PUSHED, PUSHED.data(4))].into()), &[NotConverged]),
        ("a restart is missing", after(BUSY, |r| r.workloads.values_mut().for_each(|w| w.revision = 2)), &[NotConverged]),
        ("a status is wrong", after(BUSY, |r| r.troubles.push("not Ready".into())), &[NotConverged]),
        ("a deleted Secret stays", vec![put(DELETES, 1), delete(DELETES, 2), rest(3, DELETES, 1, |r| { r.stored.clear() })], &[NotConverged]),
        ("one that was purged stays", vec![put(DELETES, 1), delete(DELETES, 2), rest(3, DELETES, 1, |r| { r.stored.clear(); r.tombstones.clear() })], &[]),
        ("a retained one stays", vec![put(RETAINS, 1), delete(RETAINS, 2), rest(3, RETAINS, 1, |r| { r.stored.clear() })], &[]),
        ("a needless restart", vec![put(QUIET, 2), rest(3, QUIET, 2, |_| {})], &[NeedlessChange]),
    ]);
}

#[test]
fn pins_growth_and_crashes_are_judged() {
    let base = || usage(40_000, 30, 700);
    verdicts(vec![
        ("a look-alike on its final try", vec![pins(false, 2, 9)], &[]),
        ("a look-alike locked", vec![pins(false, 3, 3)], &[PinSpent]),
        ("a member given a wrong PIN", vec![pins(true, 0, 1)], &[PinSpent]),
        ("that in a rotation", vec![at(1, Event::PinRotation), pins(true, 0, 1)], &[]),
        ("within the allowances", vec![base(), usage(58_000, 38, 716)], &[]),
        ("memory", vec![base(), usage(59_000, 30, 700)], &[Growth]),
        ("descriptors", vec![base(), usage(40_000, 39, 700)], &[Growth]),
        ("tasks", vec![base(), usage(40_000, 30, 717)], &[Growth]),
        ("a crash", vec![at(1, Event::Crash { what: "panicked".into() })], &[Crash]),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_was_replaced_can_be_had_back() {
    let (r, p) = (RETAINS, PUSHED);
    let keeps = |item: Item, ids: &[u64]| rest(99, item, ids[0], |rest| {
        rest.workloads.clear();
        rest.versions = [(item.path(), ids.iter().map(|id| held(item, *id)).collect())].into();
    });
    let entrusted = |id, stays_current| {
        at(1, Event::Entrusted(Entrusted { path: r.path(), key: "id".into(), value: format!("21#{id}"), stays_current }))
    };
    let twelve = |kept: &[u64]| (1..=12).map(|id| put(r, id)).chain([keeps(r, kept)]).collect();
    verdicts(vec![
        ("both versions", vec![put(r, 1), put(r, 2), keeps(r, &[2, 1])], &[]),
        ("only the last", vec![put(r, 1), put(r, 2), keeps(r, &[2])], &[Unrecoverable]),
        ("one in doubt is not kept", vec![doubtful(r, 1, false), put(r, 2), keeps(r, &[2])], &[]),
        ("past the retention", twelve(&[12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2]), &[]),
        ("within it", twelve(&[12, 11, 10, 9, 8, 7, 6, 5, 4]), &[Unrecoverable]),
        ("deleted", vec![put(r, 1), delete(r, 2), put(r, 4), keeps(r, &[4])], &[Unrecoverable]),
        ("deleted and purged", vec![put(r, 1), delete(r, 2), at(3, Event::Purge), put(r, 4), keeps(r, &[4])], &[]),
        ("an old source was pushed again", vec![put(p, 1), put(p, 2), put(p, 3), keeps(p, &[3, 1, 2, 1])], &[RolledBack]),
        ("a conflict's loser", vec![put(r, 2), entrusted(1, false), keeps(r, &[2, 1])], &[]),
        ("a lost loser", vec![put(r, 2), entrusted(1, false), keeps(r, &[2])], &[Unrecoverable]),
        ("a merged key that is gone", vec![put(r, 2), entrusted(1, true), keeps(r, &[2, 1])], &[LostWrite]),
    ]);
}

#[test]
#[rustfmt::skip]
fn generators_and_what_the_inspections_find_are_judged() {
    let value = |value: &str| at(1, Event::Generated { name: "g".into(), value: value.into() });
    let asked = |name: &str| at(1, Event::RotationAsked { name: name.into() });
    let theirs = |is_intact| at(1, Event::Theirs { namespace: "n".into(), is_intact });
    let (none, one) = (Vec::new, || vec!["x".to_owned()]);
    verdicts(vec![
        ("one value, then one that was asked for", vec![value("a"), value("a"), asked("g"), value("b"), value("a")], &[]),
        ("a second value", vec![value("a"), asked("other"), value("b"), asked("g")], &[MintedTwice]),
        ("a trespass", vec![at(1, Event::Trespass { what: "x".into() })], &[Trespass]),
        ("nothing amiss", vec![theirs(true), at(1, Event::Search { place: "log".into(), found: none() })], &[]),
        ("their Secret changed", vec![theirs(false)], &[NotOurs]),
        ("a leak", vec![at(1, Event::Search { place: "log".into(), found: one() })], &[Leak]),
        ("a write at rest", vec![at(1, Event::Idle { writes: one(), restarted: none() })], &[NeedlessChange]),
        ("a parent restarted", vec![at(1, Event::Idle { writes: none(), restarted: one() })], &[Spread]),
    ]);
}

//! The store against a card in memory, where thousands of histories take seconds. The tests under
//! tests/token run it through real modules.

mod capacity;
mod card;
mod damage;
mod history;
mod model;
mod old_layout;

use hsm_proto::{Content, HistoryEntry, Note, Origin, Record, StoreId, Value, Version, VersionVector};

use self::card::Card;
use super::{Change, Precondition, Settings, Store, Write};
use crate::{Encryption, Overrides, StoreError, pkcs11::Profile};

const STORE: StoreId = StoreId([5; 16]);
const HARDWARE: [Profile; 4] = [Profile::Pico, Profile::OpenSc, Profile::YubiHsm, Profile::Generic];

fn settings(profile: Profile, objects: Option<u64>) -> Settings {
    Settings {
        budget: crate::pkcs11::profile::budget(
            profile,
            (0, 0),
            Overrides { objects, ..Overrides::default() },
        ),
        encryption: Encryption::Required,
    }
}

/// A value that shows which write it came from.
fn value(clock: u64, size: usize) -> Vec<u8> {
    clock.to_le_bytes().into_iter().cycle().take(size).collect()
}

fn note_on(record: &Record) -> HistoryEntry {
    HistoryEntry::noting(record, Note::new("user \"someone\"", &["k".parse().unwrap()]))
}

/// A card, the store loaded from it, and a clock for the versions of its writes.
struct TokenInMemory {
    card: Card,
    store: Store,
    clock: u64,
}

impl TokenInMemory {
    fn on(mut card: Card, settings: Settings) -> Self {
        Self { store: Store::load(&mut card, settings).unwrap(), card, clock: 1_800_000_000_000 }
    }

    fn new(settings: Settings) -> Self {
        let mut token = Self::on(Card::new(&settings), settings);
        token.store.set_up(&mut token.card, STORE).unwrap();
        token
    }

    /// As a new process would find the card.
    fn reopen(&mut self) {
        self.card.revive();
        self.store = Store::load(&mut self.card, self.store.settings).unwrap();
    }

    fn copy(&self) -> Self {
        Self { clock: self.clock, ..Self::on(self.card.clone(), self.store.settings) }
    }

    /// Without a size, a tombstone.
    fn record(&mut self, path: &str, size: Option<usize>) -> Record {
        self.clock += 1;
        let content =
            size.map(|size| Content::new([("k".parse().unwrap(), Value::new(value(self.clock, size)))]));
        Record::written(
            path.parse().unwrap(),
            Version { clock: self.clock, write_id: 1 },
            Origin(1),
            VersionVector::default(),
            content,
        )
    }

    fn request(&self, records: &[Record], precondition: Precondition) -> Write {
        Write {
            token_id: self.store.token_id().unwrap(),
            store_id: STORE,
            changes: records
                .iter()
                .map(|record| Change { record: record.clone(), precondition, history: vec![note_on(record)] })
                .collect(),
            seen: records.iter().map(Record::seen).collect(),
            adopt: false,
            retention: None,
        }
    }

    fn write(&mut self, records: &[Record]) -> Result<(), StoreError> {
        self.store.set_up(&mut self.card, STORE)?;
        let write = self.request(records, Precondition::None);
        self.store.write(&mut self.card, &write)
    }

    fn put(&mut self, path: &str, size: impl Into<Option<usize>>) -> Result<(), StoreError> {
        let record = self.record(path, size.into());
        self.write(&[record])
    }

    fn fill(&mut self, count: usize, size: usize) {
        let records: Vec<_> =
            (0..count).map(|number| self.record(&format!("s{number}"), Some(size))).collect();
        self.write(&records).unwrap();
    }

    fn get(&self, path: &str) -> Result<Option<Record>, StoreError> {
        self.store.get(&path.parse().unwrap())
    }

    fn problems(&self) -> String {
        self.store.report().problems.join("\n")
    }
}

#[test]
fn preconditions_and_versions_are_checked_before_anything_is_written() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    let [older, held, newer] = [1, 2, 3].map(|size| token.record("a", Some(size)));
    let other = token.record("b", Some(1));
    token.write(std::slice::from_ref(&held)).unwrap();
    let (path, writes) = (held.path().clone(), token.card.writes());
    for (records, precondition, expected) in [
        (
            vec![other.clone(), older],
            Precondition::None,
            Err(StoreError::Stale { path: path.clone(), held: held.version() }),
        ),
        (vec![other.clone(), newer.clone()], Precondition::Absent, Err(StoreError::Conflict(path.clone()))),
        (vec![newer.clone()], Precondition::Holds(other.version()), Err(StoreError::Conflict(path.clone()))),
        (
            vec![other.clone()],
            Precondition::Holds(held.version()),
            Err(StoreError::Conflict(other.path().clone())),
        ),
        (vec![newer.clone(), newer.clone()], Precondition::None, Err(StoreError::Repeated(path))),
        (vec![held.clone()], Precondition::Absent, Ok(())),
    ] {
        let write = token.request(&records, precondition);
        assert_eq!(token.store.write(&mut token.card, &write), expected);
    }
    let write = token.request(std::slice::from_ref(&newer), Precondition::Holds(held.version()));
    let misdirected = Write { token_id: hsm_proto::TokenId([0; 16]), ..write.clone() };
    assert_eq!(token.store.write(&mut token.card, &misdirected), Err(StoreError::OtherToken));
    assert_eq!(token.card.writes(), writes);
    token.store.write(&mut token.card, &write).unwrap();
    assert_eq!(token.get("a"), Ok(Some(newer)));
}

#[test]
fn waiting_writes_share_a_commit_and_fail_alone() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    let mut request = |path, size, precondition| {
        let record = token.record(path, Some(size));
        token.request(&[record], precondition)
    };
    let together = ["a", "b", "c"].map(|path| request(path, 10, Precondition::Absent));
    let mixed = [
        request("d", 10, Precondition::Absent),
        request("a", 10, Precondition::Absent),
        request("huge", 500_000, Precondition::None),
        request("e", 10, Precondition::Absent),
        request("e", 10, Precondition::Absent),
    ];
    // The first write also creates the ballast.
    token.put("first", 1).unwrap();
    let creates = token.card.creates;
    assert_eq!(token.store.write_each(&mut token.card, &together), [Ok(()), Ok(()), Ok(())]);
    // A page, and a bundle for their notes.
    assert_eq!(token.card.creates - creates, 2);
    let outcomes = token.store.write_each(&mut token.card, &mixed);
    use StoreError::{Conflict, Full};
    assert!(
        matches!(outcomes[..], [Ok(()), Err(Conflict(_)), Err(Full(_)), Ok(()), Err(Conflict(_))]),
        "{outcomes:?}"
    );
}

#[test]
fn a_purge_drops_only_the_tombstones_below_its_horizon() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    token.put("kept", 1).and(token.put("early", None)).unwrap();
    let horizon = token.store.lineage().unwrap().seen.clone();
    token.put("late", None).unwrap();
    token.store.purge(&mut token.card, token.store.token_id().unwrap(), &horizon).unwrap();
    token.reopen();
    assert_eq!(Vec::from_iter(token.store.catalog().iter().map(|(path, _)| path.as_str())), ["kept", "late"]);
    assert_eq!(token.store.lineage().unwrap().purge_horizon, horizon);
}

#[test]
fn fields_of_a_later_release_survive_repacking() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    let later =
        |record: Record| Record::decode(&[record.encoded().expose(), b"\x9a\x06\x03new"].concat()).unwrap();
    let records = [later(token.record("small", Some(5))), later(token.record("large", Some(5000)))];
    token.write(&records).unwrap();
    (0..40).for_each(|number| token.put(&format!("s{}", number % 9), 100).unwrap());
    token.reopen();
    assert_eq!([token.get("small"), token.get("large")], records.map(|record| Ok(Some(record))));
}

#[test]
fn pages_written_under_a_larger_page_size_can_still_be_changed() {
    let mut token = TokenInMemory::new(settings(Profile::SoftHsm, None));
    token.fill(4, 3000);
    token.put("large", 20_000).unwrap();
    let before = token.store.catalog().clone();
    let mut token = TokenInMemory {
        clock: token.clock,
        ..TokenInMemory::on(token.card, settings(Profile::Generic, None))
    };
    token.put("s0", 10).and(token.put("new", 10)).unwrap();
    token.reopen();
    assert!(before.iter().all(
        |(path, entry)| path.as_str() == "s0" || token.store.catalog().get(path.as_str()) == Some(entry)
    ));
}

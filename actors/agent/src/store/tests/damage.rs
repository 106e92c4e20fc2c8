use super::*;
use crate::{Unusable, format::label};

type Harm = fn(&mut Card, &str);

const HARMS: [Harm; 4] = [
    |card, label| card.value_mut(label).as_mut().unwrap()[30] ^= 1,
    |card, label| card.value_mut(label).as_mut().unwrap().truncate(40),
    |card, label| *card.value_mut(label) = None,
    |card, label| card.objects.retain(|object| object.label != label),
];

/// Pages of many commits, ending with one of the given shape.
fn used(last: &[usize]) -> TokenInMemory {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    token.fill(20, 300);
    token.put("large", 4000).and(token.put("s3", None)).and(token.put("s11", 310)).unwrap();
    let records: Vec<_> = last.iter().map(|size| token.record(&format!("last{size}"), Some(*size))).collect();
    token.write(&records).unwrap();
    token
}

#[test]
fn any_damaged_page_costs_only_its_own_records_and_heals_from_a_copy() {
    let mut only_page = TokenInMemory::new(settings(Profile::Pico, None));
    only_page.put("a", 1).unwrap();
    for sound in [used(&[]), used(&[5]), used(&[1500, 1501, 5000]), only_page] {
        for ((number, page), harm) in
            sound.store.layout.pages.iter().flat_map(|page| HARMS.map(|harm| (page, harm)))
        {
            let mut token = sound.copy();
            harm(&mut token.card, &label::of_page(*number));
            token.reopen();
            assert_eq!(token.card.writes(), sound.card.writes());
            // The loss must stay known through later commits.
            token.put("later", 10).unwrap();
            token.reopen();
            assert!(token.store.usage().damaged_pages > 0 && token.problems().contains("damaged"));
            assert_eq!(
                (token.store.token_id(), token.store.store_id()),
                (sound.store.token_id(), Some(STORE))
            );
            let mut lost = Vec::new();
            for (path, entry) in sound.store.catalog().iter() {
                let expected = if page.holds(path) {
                    Err(StoreError::Unknown(path.clone()))
                } else {
                    Ok(Some(entry.held.record().unwrap()))
                };
                assert_eq!(token.store.get(path), expected);
                lost.extend(page.holds(path).then(|| entry.held.record().unwrap()));
            }
            let create = token.request(&lost, Precondition::Absent);
            assert!(matches!(token.store.write(&mut token.card, &create), Err(StoreError::Unknown(_))));

            token.write(&lost).unwrap();
            token.store.accept_damage(&mut token.card, token.store.token_id().unwrap()).unwrap();
            token.reopen();
            assert_eq!(token.problems(), "");
            assert!(
                sound
                    .store
                    .catalog()
                    .iter()
                    .all(|(path, entry)| token.store.catalog().get(path.as_str()) == Some(entry))
            );
        }
    }
}

#[test]
fn a_page_that_reads_again_is_served_again_and_never_above_a_newer_write() {
    let mut token = used(&[]);
    let (number, page) = token
        .store
        .layout
        .pages
        .iter()
        .find(|(_, page)| page.items.len() > 2)
        .map(|(n, p)| (*n, p.clone()))
        .unwrap();
    let (label, before) = (label::of_page(number), token.store.catalog().clone());
    let value = token.card.value_mut(&label).take();
    token.reopen();
    let token_id = token.store.token_id().unwrap();
    assert_eq!(
        token.store.purge(&mut token.card, token_id, &VersionVector::default()),
        Err(StoreError::Damaged)
    );
    let newer = token.record(page.items[0].path().as_str(), None);
    token.write(std::slice::from_ref(&newer)).unwrap();
    *token.card.value_mut(&label) = value;
    token.reopen();
    assert!(!token.store.is_damaged());
    for (path, entry) in before.iter() {
        assert_eq!(
            token.store.get(path).unwrap().unwrap(),
            if path == newer.path() { newer.clone() } else { entry.held.record().unwrap() }
        );
    }
    // Purging its tombstone must take the hidden older copy too.
    token.store.purge(&mut token.card, token_id, newer.seen()).unwrap();
    token.reopen();
    assert_eq!(token.store.get(newer.path()), Ok(None));
}

#[test]
fn an_accepted_loss_turns_unknown_into_absent_and_frees_the_pieces() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    token.put("large", 9000).unwrap();
    let first = token.card.labels("hsmop:page").remove(0);
    HARMS[0](&mut token.card, &first);
    token.reopen();
    assert_eq!(token.store.usage().doubtful_paths, ["large"]);
    token.store.accept_damage(&mut token.card, token.store.token_id().unwrap()).unwrap();
    token.reopen();
    assert_eq!((token.get("large"), token.card.labels("hsmop:page").len()), (Ok(None), 1));
}

#[test]
fn one_header_mends_the_other() {
    for (label, harm) in label::HEADERS.into_iter().flat_map(|label| HARMS.map(|harm| (label, harm))) {
        let mut token = used(&[]);
        harm(&mut token.card, label);
        token.reopen();
        assert!(token.get("large").unwrap().is_some() && token.problems().contains(label));
        token.put("a", 1).unwrap();
        token.reopen();
        assert_eq!(token.problems(), "");
    }
}

#[test]
fn pages_without_their_key_or_header_are_an_error_and_stay_untouched() {
    type Harm = fn(&mut Card);
    let cases: [(Harm, Unusable); 4] = [
        (|card| card.keys.clear(), Unusable::MissingKey),
        (|card| card.keys[0] = 99, Unusable::MissingKey),
        (|card| label::HEADERS.into_iter().for_each(|label| HARMS[0](card, label)), Unusable::MissingHeader),
        (
            |card| {
                label::HEADERS.into_iter().for_each(|label| card.value_mut(label).as_mut().unwrap()[5] = 2)
            },
            Unusable::NewerFormat(2),
        ),
    ];
    for (harm, expected) in cases {
        let (TokenInMemory { mut card, store, .. }, mut blank) = (
            used(&[]),
            TokenInMemory::on(Card::new(&settings(Profile::Pico, None)), settings(Profile::Pico, None)),
        );
        harm(&mut card);
        let writes = card.writes();
        assert_eq!(Store::load(&mut card, store.settings).err(), Some(expected.clone().into()));
        // Nor does set-up believe an earlier listing that showed no page.
        assert_eq!(blank.store.set_up(&mut card, STORE), Err(expected.into()));
        assert_eq!(card.writes(), writes);
    }
}

#[test]
fn a_lost_tombstone_does_not_bring_back_the_old_objects_that_it_hid() {
    let mut token = TokenInMemory::new(settings(Profile::Pico, None));
    token.card.plant("by-hand/k", b"1", false);
    token.card.plant("go/k", b"1", true);
    token.reopen();
    token.put("by-hand", None).unwrap();
    let page = token.card.labels("hsmop:page").remove(0);
    HARMS[0](&mut token.card, &page);
    token.reopen();
    assert!(matches!(token.get("by-hand"), Err(StoreError::Unknown(_))));
    assert!(token.get("go").unwrap().is_some());
}

//! Reads a whole token into memory, one page at a time. It writes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_proto::{StoreId, Value};

use super::{
    Crowded, Entry, Keys, Medium, Settings, Space, Store,
    history::History,
    layout::{Layout, Page},
    old_layout::read_old_layout,
    survey::{Found, survey},
};
use crate::{
    error::{StoreError, Unusable},
    format::{
        cipher::{Cipher, DataKey},
        commit_mark::{CommitMark, Lineage},
        header::{Header, HeaderFault},
        label::{self, PageNumber},
        old_layout::{Doubt, OldEntry},
        page::{Body, Held, assemble},
    },
};

/// The values under each label; `None` for one that cannot be read.
pub(super) type Objects = BTreeMap<String, Vec<Option<Value>>>;

/// The pages that are in memory already.
type Known = BTreeMap<PageNumber, Arc<Page>>;

impl Store {
    /// A lost login can look like damage, so anything amiss is confirmed on a fresh connection.
    pub fn load(medium: &mut dyn Medium, settings: Settings) -> Result<Self, StoreError> {
        Self::load_beside(&Known::new(), medium, settings)
    }

    fn load_beside(known: &Known, medium: &mut dyn Medium, settings: Settings) -> Result<Self, StoreError> {
        let store = match Self::read(known, medium, settings) {
            Ok((store, false)) => Ok(store),
            first @ (Ok((_, true)) | Err(StoreError::Unusable(_))) => {
                drop(first);
                medium.reconnect()?;
                Ok(Self::read(known, medium, settings)?.0)
            }
            Err(error) => Err(error),
        };
        medium.pause();
        store
    }

    /// Reads everything from the token again.
    pub fn reload(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        medium.reconnect()?;
        let mut fresh = Self::load_beside(&self.layout.pages, medium, self.settings)?;
        fresh.inherit_history_cap(self);
        fresh.is_rolled_back |= self.is_rolled_back();
        *self = fresh;
        Ok(())
    }

    /// Also says whether anything is amiss.
    fn read(known: &Known, medium: &mut dyn Medium, settings: Settings) -> Result<(Self, bool), StoreError> {
        let listing = medium.listing();
        let lengths =
            |values: &[Option<Value>]| Vec::from_iter(values.iter().map(|value| Some(value.as_ref()?.len())));
        let (mut objects, mut sizes) = (Objects::new(), BTreeMap::new());
        let (ballast, rest): (Vec<_>, Vec<_>) =
            listing.labels.iter().partition(|label| label::BALLAST.contains(&label.as_str()));
        for label in rest
            .into_iter()
            .filter(|label| label::page_number(label).is_none() && label::bundle_number(label).is_none())
        {
            let values = medium.read(label)?;
            sizes.insert(label.clone(), lengths(&values));
            objects.insert(label.clone(), values);
        }
        let keys = unlock(medium, &objects, &listing.labels);
        let mut old = read_old_layout(medium, objects)?;
        let (mut found, mut history) = (Found::new(), History::default());
        if let Ok(Some(Keys { cipher, .. })) = &keys {
            let bundled;
            (history, bundled) = History::load(medium, cipher, &listing.labels)?;
            sizes.extend(bundled);
            for (label, number) in
                listing.labels.iter().filter_map(|label| Some((label, label::page_number(label)?)))
            {
                let values = medium.read(label)?;
                sizes.insert(label.clone(), lengths(&values));
                found.insert(
                    number,
                    open_page(cipher, label, &values).map(|body| share(body, known.get(&number))),
                );
            }
        }
        // Last, so that a card is left with a file selected that holds nothing.
        for label in ballast {
            sizes.insert(label.clone(), lengths(&medium.read(label)?));
        }
        // A token that was pulled, or logged us out, lists nothing and says that all is well.
        medium.probe()?;
        // What a full table hides, or keeps from working, is not damaged.
        let held = (listing.labels.len() + listing.other_objects) as u64;
        let is_hindered =
            listing.hides_ours || matches!(keys, Err(StoreError::Unusable(Unusable::KeyFails(_))));
        if is_hindered && settings.budget.table_size.is_some_and(|size| held >= size) {
            return Err(Unusable::Crowded(Crowded::at(&settings.budget, held, &listing)).into());
        }
        let keys = keys?;

        let had_pages = keys.as_ref().is_some_and(|keys| !keys.unsound_copies.contains(&label::HEADERS[1]));
        let survey = survey(&found, had_pages);
        let first_store_id = keys.as_ref().map_or(StoreId([0; 16]), |keys| keys.header.store_id);
        let lineage = survey.mark.map_or(Lineage::new(first_store_id), |mark| mark.lineage);
        let mut layout =
            Layout { lost: survey.lost, next: survey.next, ..Layout::empty(settings.budget, lineage) };
        let reached = medium.pages_reached();
        let is_rolled_back = keys.is_some() && layout.lost.is_empty() && layout.next < reached;
        if is_rolled_back {
            layout.lost.insert(reached - 1);
        }
        layout.next = layout.next.max(reached);
        let mut opaque = listing.other_objects;
        for (number, body) in found {
            let Some(Body { items, mark }) = body.filter(|_| survey.live.contains(&number)) else { continue };
            let page = Page::new(items, mark.as_ref().map_or(0, CommitMark::stored_len), &settings.budget);
            layout.pages.insert(number, Arc::new(page));
            opaque += sizes.remove(&label::of_page(number)).map_or(0, |copies| copies.len() - 1);
        }

        // An object that is not a lost page could be a key of any old entry.
        if listing.unidentified > layout.lost.len() {
            let readable = old.entries.values_mut().filter(|entry| entry.reading.is_ok());
            readable.for_each(|entry| entry.reading = Err(Doubt::Unidentified));
        }
        // A write leaves other programs' objects in place, so a lost page may hold what replaced them.
        let is_current = |entry: &OldEntry| layout.lost.is_empty() || entry.is_all_by_go_operator();
        let current = old.entries.iter().filter(|(_, entry)| is_current(entry));
        let old_records = current.filter_map(|(path, entry)| Some((path.clone(), entry.record()?.clone())));
        let mut catalog: BTreeMap<_, _> = old_records
            .map(|(path, record)| (path, Entry { held: Held::Record(record), old_layout: true }))
            .collect();
        let mut broken = BTreeSet::new();
        for (path, record) in assemble(layout.pages.values().flat_map(|page| &page.items)) {
            catalog.remove(&path);
            match record {
                Some(held) => _ = catalog.insert(path, Entry { held, old_layout: false }),
                None => _ = broken.insert(path),
            }
        }

        let unreadable = sizes.iter().filter(|(_, lengths)| lengths.contains(&None));
        let space = |lengths: &[Option<usize>]| {
            lengths.iter().map(|length| Space::of_object(length.unwrap_or(0))).sum()
        };
        let mut store = Self {
            settings,
            keys,
            layout,
            catalog: catalog.into_iter().collect(),
            history,
            history_space: Space::default(),
            old,
            broken,
            others: sizes.iter().map(|(label, lengths)| (label.clone(), space(lengths))).collect(),
            opaque,
            unidentified: listing.unidentified,
            unreadable: unreadable.map(|(label, _)| label.clone()).collect(),
            stuck: BTreeSet::new(),
            is_rolled_back,
        };
        store.recount();
        store.review_history();
        let is_amiss = store.is_damaged()
            || survey.is_interrupted
            || store.unidentified > 0
            || store.doubts().any(|(_, doubt)| *doubt == Doubt::Unreadable)
            || label::HEADERS.iter().any(|label| store.unreadable.contains(*label));
        Ok((store, is_amiss))
    }
}

/// `None` for a token on which set-up may begin again: one without a page, and without a header
/// whose key is there.
fn unlock(medium: &mut dyn Medium, objects: &Objects, labels: &[String]) -> Result<Option<Keys>, StoreError> {
    let copies = |label: &str| {
        objects.get(label).into_iter().flatten().flatten().map(|value| Header::decode(value.expose()))
    };
    let decoded: Vec<_> = label::HEADERS.into_iter().flat_map(copies).collect();
    let header = decoded.iter().flatten().next();
    for fault in decoded.iter().filter_map(|copy| copy.as_ref().err()) {
        if let HeaderFault::Newer { version, checksum_holds } = *fault
            && (checksum_holds || header.is_none())
        {
            return Err(Unusable::NewerFormat(version).into());
        }
    }
    let holds_nothing = |label: &str| label::HEADERS.contains(&label) || label::BALLAST.contains(&label);
    let has_pages = labels.iter().any(|label| label.starts_with(label::PREFIX) && !holds_nothing(label));
    let missing = |what: Unusable| if has_pages { Err(what.into()) } else { Ok(None) };
    let Some(header) = header else { return missing(Unusable::MissingHeader) };
    if decoded.iter().flatten().any(|other| other != header) {
        return Err(Unusable::MixedHeaders.into());
    }
    let key = match &header.key {
        None => None,
        Some(agreement) => {
            let secrets = medium.agree(&agreement.point)?;
            let mut keys =
                secrets.iter().flatten().filter_map(|secret| DataKey::derive(header.token_id, secret));
            match (
                keys.find(|key| key.check == agreement.check),
                secrets.iter().find_map(|secret| secret.as_ref().err()),
            ) {
                (Some(key), _) => Some(key),
                (None, Some(error)) => return Err(Unusable::KeyFails(error.cause()).into()),
                (None, None) => return missing(Unusable::MissingKey),
            }
        }
    };
    let unsound_copies =
        label::HEADERS.into_iter().filter(|label| !copies(label).any(|copy| copy.is_ok())).collect();
    Ok(Some(Keys { cipher: Cipher::new(header, key), header: header.clone(), unsound_copies }))
}

fn open_page(cipher: &Cipher, label: &str, copies: &[Option<Value>]) -> Option<Body> {
    let open = |sealed: &Value| Body::decode(cipher.open(label, sealed.expose()).ok()?.expose()).ok();
    // Only a token that hid an object for a while shows one number twice. Neither copy is dropped.
    let join = |mut body: Body, other: Body| {
        body.items.extend(other.items);
        match (&mut body.mark, other.mark) {
            (Some(mark), Some(other)) => mark.live.extend(other.live),
            (own, other) => *own = own.take().or(other),
        }
        body
    };
    copies.iter().flatten().filter_map(open).reduce(join)
}

/// Takes the items of the page in memory if they are equal, so that reading a store again does not hold it twice.
fn share(mut body: Body, known: Option<&Arc<Page>>) -> Body {
    body.items.sort_by(|a, b| a.path().cmp(b.path()));
    if let Some(known) = known.filter(|known| known.items == body.items) {
        body.items.clone_from(&known.items);
    }
    body
}

//! Gives a token its key, its header and its first page. Each step can be taken again after a crash.
//!
//! The header's second copy is written last. From then on, having no page is damage, not a new token.

use hsm_proto::{StoreId, TokenId, Value};

use super::{KeyHolder, Medium, Shortage, Space, Store, history::Keeping, layout::Layout, plan::Plan};
use crate::{
    config::Encryption,
    error::{StoreError, TokenError},
    format::{
        cipher::{DataKey, orphan_point},
        commit_mark::Lineage,
        header::{Header, KeyAgreement, Point},
        label,
    },
};

/// The two halves of a key pair, and the certificate request that a SmartCard-HSM keeps with them.
const KEY_OBJECTS: usize = 3;
const HEADER_BYTES: usize = 136;

impl Store {
    /// Does nothing to a token that is set up.
    pub fn set_up(&mut self, medium: &mut dyn Medium, store_id: StoreId) -> Result<TokenId, StoreError> {
        if let Some(token_id) = self.token_id() {
            return Ok(token_id);
        }
        // Only a fresh listing may say that there is no page.
        self.reload(medium)?;
        if !self.is_set_up() {
            self.layout_once_set_up()?;
            self.guarded(medium, |store, medium| store.finish_set_up(medium, store_id))?;
        }
        self.token_id().ok_or(StoreError::NotSetUp)
    }

    /// The layout that a write would be planned against, for refusing it before anything is touched.
    pub(super) fn layout_once_set_up(&self) -> Result<Layout, StoreError> {
        let mut layout = self.layout.clone();
        let garbage =
            self.garbage().filter(|label| !self.stuck.contains(*label) && !self.unreadable.contains(*label));
        layout.other = layout.other.less(garbage.filter_map(|label| self.others.get(label)).copied().sum());
        if self.is_set_up() {
            return Ok(layout);
        }
        if self.unidentified > 0 {
            return Err(StoreError::UnidentifiedObjects(self.unidentified));
        }
        let needs_key = self.keys.is_none() && self.settings.encryption == Encryption::Required;
        let headers = Space::of_object(HEADER_BYTES).times(if self.keys.is_some() { 1 } else { 2 });
        layout.other =
            layout.other + headers + Space::of_opaque_objects(if needs_key { KEY_OBJECTS } else { 0 });
        // The first page, and the one that will replace it.
        let needed = layout.used() + Space::of_object(HEADER_BYTES) + layout.budget.full_page();
        if !needed.fits(layout.budget.ceiling()) {
            return Err(Shortage::SetUp(needed.less(layout.budget.ceiling())).into());
        }
        Ok(Plan::first_page(&layout, layout.lineage.clone())?.layout)
    }

    fn finish_set_up(&mut self, medium: &mut dyn Medium, store_id: StoreId) -> Result<(), StoreError> {
        self.collect_garbage(medium)?;
        if self.keys.is_none() || (self.settings.encryption == Encryption::Required && !self.is_encrypted()) {
            self.make_header(medium, store_id)?;
        }
        let plan = Plan::first_page(&self.layout, Lineage::new(store_id))?;
        self.carry_out(medium, plan, Keeping::default())?;
        self.tidy(medium)
    }

    fn make_header(&mut self, medium: &mut dyn Medium, store_id: StoreId) -> Result<(), StoreError> {
        let header = match self.store_new_header(medium, store_id) {
            // A token that cannot hold a store is left as it was found.
            Err(StoreError::Token(
                error @ (TokenError::NoDataObjects(_)
                | TokenError::CannotDerive(_)
                | TokenError::Refused { .. }),
            )) => {
                return Err(medium.discard_key().err().unwrap_or(error).into());
            }
            outcome => outcome?,
        };
        // Nothing is sealed with a key until a new connection, like a new process, has derived it too.
        self.reload(medium)?;
        if self.keys.as_ref().is_some_and(|keys| keys.header == header) {
            Ok(())
        } else {
            Err(StoreError::NotKept)
        }
    }

    fn store_new_header(&mut self, medium: &mut dyn Medium, store_id: StoreId) -> Result<Header, StoreError> {
        let token_id = TokenId::random()?;
        let key = match self.settings.encryption {
            Encryption::None => None,
            Encryption::Required => {
                let point = orphan_point()?;
                Some(KeyAgreement { point, check: data_key(medium, token_id, &point)?.check })
            }
        };
        for label in label::HEADERS {
            self.remove(medium, label)?;
        }
        let header = Header { token_id, store_id, key };
        self.store_others(medium, &[(label::HEADERS[0].into(), Value::new(header.encode()))])?;
        Ok(header)
    }
}

/// Uses the key of an earlier attempt if it works. One that does not may be someone else's, so it stays.
fn data_key(holder: &mut dyn KeyHolder, token_id: TokenId, point: &Point) -> Result<DataKey, StoreError> {
    let mut secrets = holder.agree(point)?;
    let was_there = !secrets.is_empty();
    if !was_there {
        holder.generate_key()?;
        secrets = holder.agree(point)?;
    }
    if let Some(key) = secrets.iter().flatten().find_map(|secret| DataKey::derive(token_id, secret)) {
        return Ok(key);
    }
    let failure = secrets.into_iter().find_map(Result::err);
    let failure = failure.unwrap_or_else(|| TokenError::CannotDerive("the new key cannot be found".into()));
    Err(if was_there { TokenError::KeyInTheWay(failure.cause()) } else { failure }.into())
}

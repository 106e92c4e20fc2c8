//! Keeps OpenSC's memory of a card in step with what the link sees on it.

use super::{Token, objects::Objects, opensc::Link};
use crate::{error::TokenError, format::label, store::Pages};

impl Token {
    /// The card also tells which objects OpenSC has passed over: in a failed exchange, or for lack of a place.
    pub(super) fn open_link(&mut self) -> Result<(), TokenError> {
        let reader = &self.description.reader;
        if !self.description.is_smartcard_hsm() || !self.readers.holds(reader) {
            return Ok(());
        }
        let Some(link) = Link::open(reader, &self.connection()?.module.calls) else {
            tracing::debug!("the card cannot be read beside OpenSC, so each write will reload it");
            return Ok(());
        };
        let Objects { labelled, rest, .. } = &mut self.objects;
        let hidden = Vec::from_iter(link.labels().filter(|label| !labelled.contains_key(*label)));
        rest.other_objects += hidden.len();
        rest.unidentified += hidden.len();
        rest.hides_ours = hidden.iter().any(|label| label.starts_with(label::PREFIX));
        self.objects.link = Some(link);
        Ok(())
    }

    pub(super) fn is_table_full(&self) -> bool {
        let count =
            self.objects.labelled.values().map(Vec::len).sum::<usize>() + self.objects.rest.other_objects;
        self.description.table_size.is_some_and(|size| count as u64 >= size)
    }

    /// Has OpenSC read the card again, and fails if it then holds other objects than we know of.
    pub(super) fn refresh(&mut self) -> Result<(), TokenError> {
        let known = self.listing().labels;
        self.log_in_again()?;
        if self.listing().labels == known { Ok(()) } else { Err(TokenError::Changed) }
    }

    /// What comes before anything is created.
    pub(super) fn tidy_card(&mut self) -> Result<(), TokenError> {
        let Some(link) = &mut self.objects.link else { return Ok(()) };
        link.note_own_use();
        if link.tidy() == Some(true) || self.objects.is_stale { self.refresh() } else { Ok(()) }
    }

    /// Has the card select a file that may be overwritten: see `Link::select_decoy`.
    pub(super) fn divert_stray_write(&mut self) -> Result<(), TokenError> {
        match &self.objects.link {
            Some(link) if link.select_decoy() => Ok(()),
            Some(_) => self.check_alive().and(Err(TokenError::NotReady)),
            // OpenSC selects a value's file when it first reads it, and a load reads the ballast last.
            None if self.description.is_smartcard_hsm() => {
                let ballast =
                    label::BALLAST.into_iter().rfind(|label| self.objects.labelled.contains_key(*label));
                ballast.map_or(Ok(()), |label| self.read(label).map(drop))
            }
            None => Ok(()),
        }
    }
}

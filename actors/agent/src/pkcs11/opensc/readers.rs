//! Chooses the readers that OpenSC may see. It logs out every card that it looks at, so each process claims
//! its readers first, and hides the others.

use super::{pcsc, settings};
use crate::{
    config::{Selector, SerialCheck},
    error::TokenError,
    hardware::{Calls, Claim},
    pkcs11::Library,
};

/// A slot's description holds so much of its reader's name. OpenSC ends one that it cut with dots.
const DESCRIPTION_BYTES: usize = 64;
const CUT_MARK: &str = "...";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// A reader in use is an error, unless a serial says that it is not the one that is meant.
    Alone,
    /// For an agent, which has to go on beside the agents of other cards.
    AmongOthers,
}

/// The readers that this process has claimed.
#[derive(Default)]
pub struct Readers {
    /// `None` for a module that has nothing to do with OpenSC.
    claimed: Option<Vec<(String, Claim)>>,
    /// OpenSC numbers its slots by the readers that it sees.
    pub moves_slots: bool,
    /// Another process holds a reader that may be the one that is meant.
    pub missed_some: bool,
}

impl Readers {
    pub fn claim(library: &Library, selector: &Selector, sharing: Sharing) -> Result<Self, TokenError> {
        if !library.may_load_opensc() {
            return Ok(Self::default());
        }
        let mut names = library.calls.time("SCardListReaders", pcsc::readers);
        let has_serial =
            |name: &String| Some(usb_serial(name)?.eq_ignore_ascii_case(selector.wanted_serial()?));
        let is_named = names.iter().any(|name| has_serial(name) == Some(true));
        if is_named {
            names.retain(|name| has_serial(name) == Some(true));
        } else if selector.serial_check == SerialCheck::IfShown {
            names.retain(|name| has_serial(name).is_none());
        }
        let (mut claimed, mut missed_some) = (Vec::new(), false);
        for name in names {
            match Claim::reader(&name) {
                Ok(claim) => claimed.push((name, claim)),
                Err(TokenError::InUse) => missed_some = true,
                Err(error) => return Err(error),
            }
        }
        let could_mistake =
            selector.slot.is_some() || (selector.serial.is_none() && sharing == Sharing::Alone);
        if missed_some && could_mistake && !is_named {
            return Err(TokenError::InUse);
        }
        Ok(Self { claimed: Some(claimed), moves_slots: is_named, missed_some })
    }

    /// Lets go of all readers but this one.
    pub fn keep(&mut self, reader: &str) {
        self.claimed.iter_mut().for_each(|claimed| claimed.retain(|(name, _)| name == reader));
        self.missed_some = false;
        self.moves_slots = self.claimed.as_ref().is_some_and(|claimed| !claimed.is_empty());
    }

    pub fn holds(&self, reader: &str) -> bool {
        self.names().any(|name| name == reader)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.claimed.iter().flatten().map(|(name, _)| name)
    }

    /// Call it before each start of the module: readers come and go.
    pub fn hide_others(&self, library: &Library) -> Result<(), TokenError> {
        if self.claimed.is_none() {
            return Ok(());
        }
        let all = library.calls.time("SCardListReaders", pcsc::readers);
        settings::ignore(&Vec::from_iter(all.iter().filter(|name| !self.holds(name))))
            .map_err(|error| TokenError::Lock(format!("OpenSC's configuration: {error}")))
    }

    /// The whole name of the reader of `slots[index]`, given the descriptions of all slots that have a token.
    pub fn whole_name(&self, calls: &Calls, slots: &[&str], index: usize) -> Option<String> {
        let description = slots.get(index).filter(|description| is_cut(description))?;
        let start = description.trim_end_matches(CUT_MARK);
        let names = self
            .names()
            .filter(|name| name.starts_with(start) && calls.time("SCardConnect", || pcsc::has_card(name)));
        // Slots that are described alike come in the order of their readers.
        let alike = (0..slots.len()).filter(|other| slots.get(*other) == Some(description));
        let (names, alike): (Vec<_>, Vec<_>) = (names.collect(), alike.collect());
        let position =
            alike.iter().position(|other| *other == index).filter(|_| names.len() == alike.len())?;
        names.get(position).copied().cloned()
    }
}

pub fn is_cut(description: &str) -> bool {
    description.len() == DESCRIPTION_BYTES || description.ends_with(CUT_MARK)
}

/// Whether a slot is described by pcscd's name for a reader, which ends in two numbers.
pub fn is_pcscds(description: &str) -> bool {
    description.rsplit(' ').take(2).all(|number| number.len() == 2 && u8::from_str_radix(number, 16).is_ok())
}

/// pcscd names a reader "Maker Model [interface] (serial) 00 00". A serial that was cut short is none.
pub fn usb_serial(reader: &str) -> Option<&str> {
    let serial = reader.rsplit_once('(')?.1.split_once(')')?.0.trim();
    (serial.len() >= 4 && serial.chars().all(|c| c.is_ascii_alphanumeric())).then_some(serial)
}

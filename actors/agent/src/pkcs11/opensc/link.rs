//! A second connection to a SmartCard-HSM or a Pico, which sees the card's files where OpenSC shows its memory of
//! them. It never selects the applet, so OpenSC stays logged in.
//!
//! A data object is two files: a descriptor, `C9xx`, and a value, `CDxx`. `None` means that an exchange failed.

use std::{collections::BTreeMap, sync::Arc};

use hsm_proto::Value;
use zeroize::Zeroizing;

use super::{descriptor, pcsc, settings};
use crate::{
    format::{header::Point, label},
    hardware::Calls,
};

type File = [u8; 2];
type Bytes = Zeroizing<Vec<u8>>;

const DESCRIPTOR: u8 = 0xc9;
const KEY: u8 = 0xcc;
const KEY_DESCRIPTOR: u8 = 0xc4;
const KEY_CERTIFICATE: u8 = 0xce;
const SELECTED: File = [0, 0];
/// Says which key we are about to generate. OpenSC shows no value that lacks a descriptor, and has run out of
/// places long before it would use this one.
const KEY_NOTE: File = [0xcd, 0xff];
/// Takes what OpenSC writes astray.
const DECOY: File = [0xcd, 0xfe];
const DECOY_CONTENT: &[u8] = b"hsmop:decoy";

const OK: u16 = 0x9000;
const END_OF_FILE: u16 = 0x6282;
const NO_FILE: u16 = 0x6a82;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Bookmark {
    /// Our own calls have selected other files since it was placed.
    Moved,
    At(u8),
    Lost,
}

pub struct Link {
    card: pcsc::Card,
    calls: Arc<Calls>,
    /// By the second byte of their files.
    descriptors: BTreeMap<u8, Vec<u8>>,
    /// A reply that is shorter than this was not cut off by the card's buffer.
    longest_reply: usize,
    bookmark: Bookmark,
    is_tidy: bool,
}

impl Link {
    /// For a card that OpenSC is logged in to. It costs one exchange for each object.
    pub fn open(reader: &str, calls: &Arc<Calls>) -> Option<Self> {
        if settings::may_lock_card() {
            return None;
        }
        let mut link = Self {
            card: calls.time("SCardConnect", || pcsc::Card::connect(reader))?,
            calls: calls.clone(),
            descriptors: BTreeMap::new(),
            longest_reply: 0,
            bookmark: Bookmark::Moved,
            is_tidy: false,
        };
        for number in link.list(DESCRIPTOR)? {
            link.learn(number)?;
        }
        Some(link)
    }

    fn exchange(&self, parts: &[&[u8]]) -> Option<(Bytes, u16)> {
        self.calls.time("SCardTransmit", || self.card.transmit(&parts.concat()))
    }

    fn command(&self, parts: &[&[u8]]) -> Option<Bytes> {
        self.exchange(parts).and_then(|(data, status)| (status == OK).then_some(data))
    }

    /// The second bytes of the files of this kind.
    fn list(&self, kind: u8) -> Option<Vec<u8>> {
        let files = self.command(&[b"\x80\x58\0\0\0\0\0"])?;
        Some(files.as_chunks().0.iter().filter(|[own, _]| *own == kind).map(|[_, number]| *number).collect())
    }

    fn read_from(&self, file: File, offset: usize) -> Option<(Bytes, u16)> {
        self.exchange(&[
            b"\0\xb1",
            &file,
            b"\0\0\x04\x54\x02",
            &u16::try_from(offset).ok()?.to_be_bytes(),
            b"\0\0",
        ])
    }

    /// For a file that one reply holds. One that does not exist reads as empty.
    fn read_small(&self, file: File) -> Option<Vec<u8>> {
        let (data, status) = self.read_from(file, 0)?;
        [OK, END_OF_FILE, NO_FILE].contains(&status).then(|| data.to_vec())
    }

    fn has_content(&mut self, file: File, mut expected: &[u8]) -> Option<bool> {
        let mut offset = 0;
        loop {
            let (data, status) = self.read_from(file, offset)?;
            let Some(rest) = expected.strip_prefix(&data[..]).filter(|_| [OK, END_OF_FILE].contains(&status))
            else {
                return Some(false);
            };
            if data.is_empty() || status == END_OF_FILE || data.len() < self.longest_reply {
                return Some(rest.is_empty());
            }
            (expected, offset, self.longest_reply) = (rest, offset + data.len(), data.len());
        }
    }

    /// For a few bytes.
    fn write(&self, file: File, content: &[u8]) -> Option<()> {
        let length = u8::try_from(content.len()).ok()?;
        self.command(&[b"\0\xd7", &file, &[length + 6], b"\x54\x02\0\0\x53", &[length], content]).map(drop)
    }

    fn select(&self, file: File) -> bool {
        self.command(&[b"\0\xa4\0\0\x02", &file, b"\0"]).is_some()
    }

    fn delete(&self, file: File) -> Option<()> {
        let (_, status) = self.exchange(&[b"\0\xe4\x02\0\x02", &file])?;
        [OK, NO_FILE].contains(&status).then_some(())
    }

    fn learn(&mut self, number: u8) -> Option<()> {
        self.descriptors.insert(number, self.read_small([DESCRIPTOR, number])?);
        Some(())
    }

    /// The number, label and value's file of each whole descriptor.
    fn objects(&self) -> impl Iterator<Item = (u8, &str, File)> {
        let descriptors = self.descriptors.iter();
        descriptors.filter_map(|(number, bytes)| {
            Some((*number, descriptor::label(bytes)?, descriptor::value_file(bytes)?))
        })
    }

    fn labelled(&self, wanted: &str) -> Vec<(u8, File)> {
        self.objects()
            .filter(|(_, label, _)| *label == wanted)
            .map(|(number, _, file)| (number, file))
            .collect()
    }

    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.objects().map(|(_, label, _)| label)
    }

    /// Whether the card has gained exactly these objects, whole, and has lost none.
    pub fn has_gained(&mut self, created: &[(String, Value)]) -> Option<bool> {
        let (known, new): (Vec<_>, Vec<_>) =
            self.list(DESCRIPTOR)?.into_iter().partition(|number| self.descriptors.contains_key(number));
        if known.len() != self.descriptors.len() || new.len() != created.len() {
            return Some(false);
        }
        new.iter().try_for_each(|number| self.learn(*number))?;
        for (label, value) in created {
            let found = self.labelled(label).into_iter().find(|(number, _)| new.contains(number));
            let Some((_, file)) = found else { return Some(false) };
            if !self.has_content(file, value.expose())? {
                return Some(false);
            }
        }
        Some(true)
    }

    /// Whether the files that OpenSC would delete for this label are still that object's.
    pub fn is_in_place(&self, label: &str) -> bool {
        let mut numbers = self.labelled(label).into_iter().map(|(number, _)| number);
        numbers.all(|number| self.read_small([DESCRIPTOR, number]).as_ref() == self.descriptors.get(&number))
    }

    pub fn note_destroyed(&mut self, label: &str) {
        self.descriptors.retain(|_, bytes| descriptor::label(bytes) != Some(label));
    }

    /// Removes the descriptors with this label, if the card says that none has a value. OpenSC deletes a value first,
    /// and gives up if there is none.
    pub fn clear_leftover(&mut self, label: &str) -> Option<()> {
        let objects = self.labelled(label);
        let lacks_value =
            |(_, file): &(u8, File)| self.read_from(*file, 0).is_some_and(|(_, status)| status == NO_FILE);
        (!objects.is_empty() && self.is_in_place(label) && objects.iter().all(lacks_value)).then_some(())?;
        objects.iter().try_for_each(|(number, _)| self.delete([DESCRIPTOR, *number]))?;
        self.note_destroyed(label);
        Some(())
    }

    /// Once, removes what an interrupted create or key generation left, and makes the decoy. Says whether OpenSC may still show some of it.
    pub fn tidy(&mut self) -> Option<bool> {
        if self.is_tidy {
            return Some(false);
        }
        // Such a file describes nothing, and OpenSC never uses its number again.
        let torn = self.descriptors.iter().filter(|(_, bytes)| descriptor::is_unfinished(bytes));
        for number in Vec::from_iter(torn.map(|(number, _)| *number)) {
            // One reply is too little to destroy anything on.
            self.learn(number)?;
            self.descriptors.get(&number).filter(|bytes| descriptor::is_unfinished(bytes))?;
            self.delete([DESCRIPTOR, number])?;
            self.descriptors.remove(&number);
        }
        if self.read_small(DECOY)? != DECOY_CONTENT {
            self.delete(DECOY)?;
            self.write(DECOY, DECOY_CONTENT)?;
        }
        let mut had_key = false;
        if let Some(&[number]) = self.read_small(KEY_NOTE)?.strip_prefix(label::KEY.as_bytes()) {
            // The label is written last, so a key that has one is whole, or is someone else's. A header may need it.
            had_key = !self.labels().any(|label| label.starts_with(label::PREFIX))
                && descriptor::label(&self.read_small([KEY_DESCRIPTOR, number])?).is_none();
            for kind in [KEY, KEY_CERTIFICATE, KEY_DESCRIPTOR].into_iter().filter(|_| had_key) {
                self.delete([kind, number])?;
            }
            self.delete(KEY_NOTE)?;
        }
        self.is_tidy = true;
        Some(had_key)
    }

    /// Notes on the card the number that OpenSC will give the next key. Nothing else tells a key of ours that did not
    /// get its label from someone else's. The next `tidy` removes the note.
    pub fn announce_key(&mut self) -> Option<()> {
        let taken = self.list(KEY)?;
        let note = [label::KEY.as_bytes(), &[(1..=u8::MAX).find(|number| !taken.contains(number))?]].concat();
        self.is_tidy = false;
        self.write(KEY_NOTE, &note)
    }

    /// OpenSC creates a file and then writes to whichever is selected, and since 0.24 it does not notice if the card
    /// refused to create it. Without this, a page would be overwritten.
    pub fn select_decoy(&self) -> bool {
        self.select(DECOY)
    }

    /// ECDH with each of our keys. OpenSC can do that only with a free place in its table for the result.
    pub fn agree(&self, point: &Point) -> Option<Vec<Value>> {
        let mut secrets = Vec::new();
        for number in self.list(KEY)?.into_iter().filter(|number| *number != 0) {
            if descriptor::label(&self.read_small([KEY_DESCRIPTOR, number])?) == Some(label::KEY) {
                let reply = self.command(&[b"\x80\x62", &[number], b"\x80\x41", point, b"\0"])?;
                // A point, of which the secret is the first coordinate.
                secrets.push(Value::new(reply.get(1..33)?));
            }
        }
        Some(secrets)
    }

    pub fn note_own_use(&mut self) {
        self.bookmark = Bookmark::Moved;
    }

    /// Selects the newest page's descriptor. Any other program selects other files, and another writer of ours
    /// ends on a newer page, so the selection tells in one exchange whether OpenSC's memory still holds.
    pub fn place_bookmark(&mut self) {
        if self.bookmark != Bookmark::Moved {
            return;
        }
        let newest =
            self.objects().max_by_key(|(_, label, _)| label::page_number(label)).map(|(number, ..)| number);
        self.bookmark =
            newest.filter(|number| self.select([DESCRIPTOR, *number])).map_or(Bookmark::Lost, Bookmark::At);
    }

    pub fn is_undisturbed(&self) -> bool {
        match self.bookmark {
            Bookmark::Moved => true,
            Bookmark::At(number) => self.read_small(SELECTED).as_ref() == self.descriptors.get(&number),
            Bookmark::Lost => false,
        }
    }
}

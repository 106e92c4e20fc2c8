//! One NV index that says which stores this TPM has held, and how far each got.
//!
//! It is all that we keep in the TPM. Without it, a missing directory would look like a new one, and an older copy like
//! the newest. It guards against accidents: any program that can open the TPM can write it.

use tpm2_protocol::{
    basic::TpmHandle,
    data::{Tpm2bNvPublic, TpmAlgId, TpmRcBase, TpmRh, TpmaNv, TpmsNvPublic},
    frame::{
        TpmNvDefineSpaceCommand, TpmNvDefineSpaceResponse, TpmNvReadCommand, TpmNvReadPublicCommand,
        TpmNvReadPublicResponse, TpmNvReadResponse, TpmNvWriteCommand, TpmNvWriteResponse,
    },
};

use super::{
    Chip, Key,
    chip::mark,
    link::{Link, Result, handle},
};
use crate::{
    error::TokenError,
    format::label::{MAX_PAGE_NUMBER, PageNumber},
};

/// In the range for a TPM's owner. The first that is free is taken.
const INDICES: std::ops::Range<u32> = 0x01a8_534d..0x01a8_5351;
/// A key's id, and a page number.
const ENTRY_BYTES: usize = 16;
const ENTRIES: usize = 8;
const BYTES: usize = ENTRIES * ENTRY_BYTES;

#[derive(Default)]
pub struct Ledger {
    index: Option<TpmHandle>,
    /// Empty until it is first written.
    bytes: Vec<u8>,
}

impl Ledger {
    fn entries(&self) -> &[[u8; ENTRY_BYTES]] {
        self.bytes.as_chunks().0
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn pages_reached(&self, key: &Key) -> Option<PageNumber> {
        let number = self.entries().iter().find_map(|entry| entry.strip_prefix(&key.id()))?;
        Some(PageNumber::from_be_bytes(number.try_into().ok()?)).filter(|number| *number <= MAX_PAGE_NUMBER)
    }

    /// With no place free, another store gives up its own, until it is next opened.
    fn place_of(&self, key: &Key) -> usize {
        let starting = |id: [u8; 8]| self.entries().iter().position(|entry| entry.starts_with(&id));
        let least_used = (0..self.entries().len()).min_by_key(|place| self.entries()[*place].split_at(8).1);
        starting(key.id()).or(starting([0; 8])).or(least_used).unwrap_or(0)
    }
}

impl Link {
    fn taken_indices(&mut self) -> Result<Vec<TpmHandle>> {
        let mut taken = self.handles(INDICES.start, INDICES.end - INDICES.start)?;
        taken.retain(|index| INDICES.contains(&index.value()));
        Ok(taken)
    }

    fn read_ledger(&mut self) -> Result<Ledger> {
        for index in self.taken_indices()? {
            let public = self
                .call::<TpmNvReadPublicResponse>(&TpmNvReadPublicCommand { handles: [index] })?
                .nv_public
                .inner;
            // Reading another program's index could count toward the lockout.
            if *public.auth_policy != mark() || !public.attributes.contains(TpmaNv::NO_DA) {
                continue;
            }
            let command =
                TpmNvReadCommand { handles: [index, index], size: (BYTES as u16).into(), offset: 0.into() };
            let bytes = match self.call_unguarded::<TpmNvReadResponse>(&command) {
                Err(fault) if fault.is(TpmRcBase::NvUninitialized) => Vec::new(),
                read => read?.data.to_vec(),
            };
            return Ok(Ledger { index: Some(index), bytes });
        }
        Ok(Ledger::default())
    }

    fn define_ledger(&mut self) -> Result<TpmHandle> {
        let taken = self.taken_indices()?;
        // If all are taken, the TPM's refusal of the first says so.
        let nv_index =
            INDICES.map(TpmHandle::from).find(|index| !taken.contains(index)).unwrap_or(INDICES.start.into());
        let inner = TpmsNvPublic {
            nv_index,
            name_alg: TpmAlgId::Sha256,
            attributes: TpmaNv::AUTHREAD | TpmaNv::AUTHWRITE | TpmaNv::NO_DA,
            auth_policy: mark()[..].try_into()?,
            data_size: (BYTES as u16).into(),
        };
        self.call_unguarded::<TpmNvDefineSpaceResponse>(&TpmNvDefineSpaceCommand {
            handles: [handle(TpmRh::Owner)],
            auth: Default::default(),
            public_info: Tpm2bNvPublic { inner },
        })?;
        Ok(nv_index)
    }
}

impl Chip {
    pub(super) fn ledger(&self) -> Result<Ledger, TokenError> {
        self.connect("TPM2_NV_Read", Link::read_ledger)
    }

    pub(super) fn note(&self, key: &Key, pages_reached: PageNumber) -> Result<(), TokenError> {
        self.connect("TPM2_NV_Write", |link| {
            let ledger = link.read_ledger()?;
            let index = ledger.index.map_or_else(|| link.define_ledger(), Ok)?;
            let mut data = [key.id(), pages_reached.to_be_bytes()].concat();
            if ledger.is_empty() {
                data.resize(BYTES, 0);
            }
            let offset = ((ledger.place_of(key) * ENTRY_BYTES) as u16).into();
            let command = TpmNvWriteCommand { handles: [index, index], data: data[..].try_into()?, offset };
            link.call_unguarded::<TpmNvWriteResponse>(&command).map(drop)
        })
    }
}

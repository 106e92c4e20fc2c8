//! How often each function was called.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::files::{COUNTS, Directory};

/// The functions that are counted and can fail on demand. Others go straight to SoftHSM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Initialize,
    Finalize,
    GetInfo,
    GetSlotList,
    GetSlotInfo,
    GetTokenInfo,
    GetMechanismList,
    GetMechanismInfo,
    InitToken,
    InitPin,
    SetPin,
    OpenSession,
    CloseSession,
    CloseAllSessions,
    GetSessionInfo,
    Login,
    Logout,
    CreateObject,
    DestroyObject,
    GetAttributeValue,
    SetAttributeValue,
    FindObjectsInit,
    FindObjects,
    FindObjectsFinal,
    GenerateKey,
    GenerateKeyPair,
    DeriveKey,
    GenerateRandom,
}

pub(crate) const TOTAL: usize = Call::GenerateRandom as usize + 1;
pub(crate) const REJECTED_PINS: usize = TOTAL + 1;
pub(crate) const WRITES: usize = TOTAL + 2;
const COUNTERS: usize = TOTAL + 3;

/// Totals over every process that has used the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts([u64; COUNTERS]);

impl Counts {
    pub fn of(&self, call: Call) -> u64 {
        self.0[call as usize]
    }

    pub fn total(&self) -> u64 {
        self.0[TOTAL]
    }

    /// Wrong PINs that reached the token.
    pub fn rejected_pins(&self) -> u64 {
        self.0[REJECTED_PINS]
    }

    /// Attempts to change what the token stores. Session objects, such as a derived key, do not count.
    pub fn writes(&self) -> u64 {
        self.0[WRITES]
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] - earlier.0[index]))
    }
}

/// Counters are written at once, so that they survive a kill.
pub(crate) struct CountFile(File);

impl CountFile {
    pub fn open(directory: &Directory) -> io::Result<Self> {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(directory.path(COUNTS))
            .map(Self)
    }

    fn get(&self, counter: usize) -> u64 {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, counter as u64 * 8).map_or(0, |()| u64::from_le_bytes(bytes))
    }

    pub fn add(&self, counter: usize, amount: u64) -> io::Result<u64> {
        let sum = self.get(counter) + amount;
        self.0.write_all_at(&sum.to_le_bytes(), counter as u64 * 8).map(|()| sum)
    }

    pub fn read(&self) -> Counts {
        Counts(std::array::from_fn(|counter| self.get(counter)))
    }
}

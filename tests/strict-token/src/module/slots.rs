//! Detecting the token, describing it, and its sessions.

use cryptoki_sys::*;

use super::{Detected, Module, Outcome, softhsm};
use crate::Profile;

/// PKCS#11 text: cut or padded with spaces to its field.
pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(b' '))
}

const CARD_SLOT: CK_SLOT_ID = 0;
const MAKER: &str = "Pol Henarejos";

impl Module {
    /// Notices a removal or an insertion, as real modules do when asked about slots.
    pub(super) fn detect(&mut self) -> Outcome {
        if self.reach_card().is_err()
            && let Some(gone) = self.detected.take()
        {
            // Fails if the directory has gone too, and then the sessions are useless anyway.
            softhsm::close_all_sessions(gone.softhsm_slot).ok();
        }
        if self.detected.is_none() && self.plugged_in() {
            self.detected = Some(Detected {
                insertion: self.faults.insertions,
                softhsm_slot: softhsm::slots()?.first().copied().ok_or(CKR_GENERAL_ERROR)?,
                login: None,
                objects: Vec::new(),
                searches: Default::default(),
            });
            if self.profile.is_card() {
                self.load_objects()?;
            }
        }
        Ok(())
    }

    pub(super) fn softhsm_slot(&self, slot: CK_SLOT_ID) -> Outcome<CK_SLOT_ID> {
        let token = self.detected.as_ref().ok_or(CKR_TOKEN_NOT_PRESENT)?;
        match self.profile {
            Profile::Plain => Ok(slot),
            Profile::Card if slot == CARD_SLOT => Ok(token.softhsm_slot),
            Profile::Card => Err(CKR_SLOT_ID_INVALID),
        }
    }

    pub(super) fn describe_library(&self, info: &mut CK_INFO) {
        if self.profile.is_card() {
            info.manufacturerID = padded("OpenSC Project");
            info.libraryVersion = CK_VERSION { major: 0, minor: 26 };
        }
    }

    /// A USB token takes its reader with it, so there is no empty slot.
    pub(super) fn slots(&mut self) -> Outcome<Vec<CK_SLOT_ID>> {
        self.detect()?;
        match self.profile {
            _ if self.detected.is_none() => Ok(Vec::new()),
            Profile::Plain => softhsm::slots(),
            Profile::Card => Ok(vec![CARD_SLOT]),
        }
    }

    pub(super) fn slot_info(&mut self, slot: CK_SLOT_ID) -> Outcome<CK_SLOT_INFO> {
        self.detect()?;
        let mut info = softhsm::slot_info(self.softhsm_slot(slot).map_err(|_| CKR_SLOT_ID_INVALID)?)?;
        if self.profile.is_card() {
            // pcscd puts the USB serial, for which the directory's name stands, into the reader's name.
            let serial = self.directory.0.file_name().unwrap_or_default().to_string_lossy();
            info.slotDescription = padded(&format!("{MAKER} Pico Key ({serial}) 00 00"));
            info.flags = CKF_TOKEN_PRESENT | CKF_REMOVABLE_DEVICE | CKF_HW_SLOT;
        }
        Ok(info)
    }

    pub(super) fn token_info(&mut self, slot: CK_SLOT_ID) -> Outcome<CK_TOKEN_INFO> {
        self.reach_memory()?;
        let mut info = softhsm::token_info(self.softhsm_slot(slot)?)?;
        if self.profile != Profile::Plain || self.limits.pin_tries.is_some() {
            info.flags = info.flags & !CKF_USER_PIN_COUNT_LOW | self.pin_flags();
        }
        if self.profile.is_card() {
            info.serialNumber = padded("ESPICOHSMTR");
            info.manufacturerID = padded(MAKER);
            info.model = padded("PKCS#15 emulated");
            info.firmwareVersion = CK_VERSION { major: 6, minor: 6 };
        }
        Ok(info)
    }

    pub(super) fn offers(&self, mechanism: CK_MECHANISM_TYPE) -> Outcome {
        let elliptic = [CKM_EC_KEY_PAIR_GEN, CKM_ECDH1_DERIVE].contains(&mechanism);
        if elliptic && !self.limits.derives { Err(CKR_MECHANISM_INVALID) } else { Ok(()) }
    }

    pub(super) fn open_session(&mut self, slot: CK_SLOT_ID, flags: CK_FLAGS) -> Outcome<CK_SESSION_HANDLE> {
        self.detect()?;
        softhsm::open_session(self.softhsm_slot(slot)?, flags)
    }

    pub(super) fn close_session(&mut self, session: CK_SESSION_HANDLE) -> Outcome {
        self.token()?.searches.remove(&session);
        softhsm::close_session(session)
    }

    pub(super) fn close_all_sessions(&mut self, softhsm_slot: CK_SLOT_ID) -> Outcome {
        self.token()?.searches.clear();
        softhsm::close_all_sessions(softhsm_slot)
    }

    pub(super) fn session_info(&mut self, session: CK_SESSION_HANDLE) -> Outcome<CK_SESSION_INFO> {
        self.reach_memory()?;
        self.reach_card().map_err(|_| CKR_SESSION_HANDLE_INVALID)?;
        if self.login_lost(session)? {
            self.logout(session)?;
        }
        let mut info = softhsm::session_info(session)?;
        if self.profile != Profile::Plain {
            info.slotID = CARD_SLOT;
        }
        Ok(info)
    }
}

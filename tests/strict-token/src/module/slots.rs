//! Detecting the token, describing it, and its sessions.

use cryptoki_sys::*;

use super::{Detected, Module, Outcome, softhsm};
use crate::Profile;

/// PKCS#11 text: cut or padded with spaces to its field.
pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(b' '))
}

fn version((major, minor): (u8, u8)) -> CK_VERSION {
    CK_VERSION { major, minor }
}

impl Module {
    /// Notices a removal or an insertion, as real modules do when asked about slots.
    pub(super) fn detect(&mut self) -> Outcome {
        if self.pcscd_lost() {
            return Ok(());
        }
        if self.reach_card().is_err()
            && let Some(gone) = self.detected.take()
        {
            // Fails if the directory has gone too, and then the sessions are useless anyway.
            softhsm::close_all_sessions(gone.softhsm_slot).ok();
        }
        if self.detected.is_none() && self.plugged_in() {
            let fell_back = self.profile.is_opensc() && self.faults.failed_binds > 0;
            if fell_back && self.faults.failed_binds != u32::MAX {
                self.change_faults(|faults| faults.failed_binds = faults.failed_binds.saturating_sub(1))?;
            }
            self.detected = Some(Detected {
                fell_back,
                insertion: self.faults.insertions,
                softhsm_slot: softhsm::slots()?.first().copied().ok_or(CKR_GENERAL_ERROR)?,
                login: None,
                objects: Vec::new(),
                searches: Default::default(),
            });
            if self.profile.is_opensc() && !fell_back {
                let objects = self.load_objects()?;
                self.exchange(if self.profile == Profile::Pico023 { 24 } else { 19 } + 3 * objects, 0);
            }
        }
        Ok(())
    }

    fn token_present(&self) -> bool {
        self.detected.is_some() && !(self.pcscd_lost() && self.profile != Profile::Pico023)
    }

    fn slot_id(&self) -> CK_SLOT_ID {
        CK_SLOT_ID::from(self.faults.reader) * if self.profile.is_opensc() { 4 } else { 1 }
    }

    pub(super) fn softhsm_slot(&self, slot: CK_SLOT_ID) -> Outcome<CK_SLOT_ID> {
        let token = self.detected.as_ref().filter(|_| self.token_present()).ok_or(CKR_TOKEN_NOT_PRESENT)?;
        match self.profile {
            Profile::Plain => Ok(slot),
            _ if slot == self.slot_id() => Ok(token.softhsm_slot),
            _ => Err(CKR_SLOT_ID_INVALID),
        }
    }

    pub(super) fn describe_library(&self, info: &mut CK_INFO) {
        if let Some(identity) = self.profile.identity() {
            info.manufacturerID = padded(identity.library_maker);
            info.libraryDescription = padded(identity.library);
            info.libraryVersion = version(identity.library_version);
        }
        if self.faults.proxied {
            info.manufacturerID = padded("PKCS#11 Kit");
        }
    }

    /// A USB token takes its reader with it, so there is no empty slot.
    pub(super) fn slots(&mut self) -> Outcome<Vec<CK_SLOT_ID>> {
        self.detect()?;
        match self.profile {
            _ if !self.token_present() => Ok(Vec::new()),
            Profile::Plain => softhsm::slots(),
            _ => Ok(vec![self.slot_id()]),
        }
    }

    pub(super) fn slot_info(&mut self, slot: CK_SLOT_ID) -> Outcome<CK_SLOT_INFO> {
        self.detect()?;
        let mut info = softhsm::slot_info(self.softhsm_slot(slot).map_err(|_| CKR_SLOT_ID_INVALID)?)?;
        if let Some(identity) = self.profile.identity() {
            // pcscd puts the USB serial, for which the directory's name stands, into the reader's name.
            let serial = self.directory.0.file_name().unwrap_or_default().to_string_lossy();
            let suffix = if self.profile.is_opensc() { format!(" ({serial}) 00 00") } else { String::new() };
            info.slotDescription = padded(&format!("{}{suffix}", identity.reader));
            info.manufacturerID = padded(identity.reader_maker);
            info.flags = CKF_TOKEN_PRESENT | CKF_REMOVABLE_DEVICE | CKF_HW_SLOT;
        }
        Ok(info)
    }

    pub(super) fn token_info(&mut self, slot: CK_SLOT_ID) -> Outcome<CK_TOKEN_INFO> {
        self.reach_memory()?;
        let mut info = softhsm::token_info(self.softhsm_slot(slot)?)?;
        self.exchange(1, 1);
        if self.profile != Profile::Plain || self.limits.pin_tries.is_some() {
            info.flags = info.flags & !CKF_USER_PIN_COUNT_LOW | self.pin_flags();
        }
        let Some(identity) = self.profile.identity() else { return Ok(info) };
        let label = String::from_utf8_lossy(&info.label).trim_end().to_owned();
        let number = u64::from_str_radix(&String::from_utf8_lossy(&info.serialNumber), 16).unwrap_or(0);
        let (label, serial) = match self.profile {
            _ if self.shows_no_pin() => {
                info.flags &= !(CKF_USER_PIN_INITIALIZED | self.pin_flags());
                (String::new(), String::new())
            }
            Profile::Pico023 => (format!("{label:.22} (UserPIN)"), "ESPICOHSMTR".into()),
            Profile::Pico027 => (label, "ESPICOHSMTR".into()),
            Profile::YubiHsm => ("YubiHSM".into(), format!("{:08}", number % 100_000_000)),
            _ => (label, format!("DENK{:07}", number % 10_000_000)),
        };
        info.label = padded(&label);
        info.serialNumber = padded(&serial);
        info.manufacturerID = padded(identity.maker);
        info.model = padded(identity.model);
        info.firmwareVersion = version(identity.firmware);
        info.ulMinPinLen = *self.profile.pin_lengths().start() as CK_ULONG;
        info.ulMaxPinLen = *self.profile.pin_lengths().end() as CK_ULONG;
        Ok(info)
    }

    pub(super) fn offers(&self, mechanism: CK_MECHANISM_TYPE) -> Outcome {
        let aes = (CKM_AES_KEY_GEN..=CKM_AES_GMAC).contains(&mechanism)
            || [CKM_AES_KEY_WRAP, CKM_AES_KEY_WRAP_PAD, CKM_AES_ECB_ENCRYPT_DATA, CKM_AES_CBC_ENCRYPT_DATA]
                .contains(&mechanism);
        let elliptic = [CKM_EC_KEY_PAIR_GEN, CKM_ECDH1_DERIVE].contains(&mechanism);
        let missing = (aes && self.profile.is_opensc()) || (elliptic && !self.limits.derives);
        if missing { Err(CKR_MECHANISM_INVALID) } else { Ok(()) }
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
        self.exchange(1, 0);
        if self.login_lost(session)? {
            if self.profile == Profile::Pico023 {
                let slot = self.token()?.softhsm_slot;
                return self.close_all_sessions(slot).and(Err(CKR_SESSION_HANDLE_INVALID));
            }
            self.logout(session)?;
        }
        let mut info = softhsm::session_info(session)?;
        if self.profile != Profile::Plain {
            info.slotID = self.slot_id();
        }
        Ok(info)
    }
}

//! PINs: tries, lockout, lost logins and initialisation.

use cryptoki_sys::*;

use super::{Module, Outcome, softhsm};
use crate::counts::{REJECTED_PINS, WRITES};
use crate::files::WRONG_PINS;

impl Module {
    fn wrong_pins(&self) -> u32 {
        self.directory.load(WRONG_PINS).unwrap_or(0)
    }

    pub(super) fn pin_flags(&self) -> CK_FLAGS {
        match (self.limits.pin_tries, self.wrong_pins()) {
            (None, _) | (_, 0) => 0,
            (Some(tries), wrong) if wrong >= tries => CKF_USER_PIN_LOCKED,
            (Some(tries), wrong) if wrong + 1 == tries => CKF_USER_PIN_FINAL_TRY,
            _ => CKF_USER_PIN_COUNT_LOW,
        }
    }

    fn check_form(&self, pin: &[u8]) -> Outcome {
        if !self.profile.is_card() || (6..=15).contains(&pin.len()) { Ok(()) } else { Err(CKR_PIN_LEN_RANGE) }
    }

    /// Runs something that presents the user PIN, and keeps the retry counter.
    fn spend_try(&mut self, pin: &[u8], present: impl FnOnce() -> Outcome) -> Outcome {
        self.check_form(pin)?;
        if self.pin_flags() == CKF_USER_PIN_LOCKED {
            return Err(CKR_PIN_LOCKED);
        }
        match present() {
            Ok(()) => self.directory.remove(WRONG_PINS).map_err(|_| CKR_DEVICE_ERROR),
            Err(CKR_PIN_INCORRECT) => {
                self.count(REJECTED_PINS, 1);
                self.directory.store(WRONG_PINS, &(self.wrong_pins() + 1)).map_err(|_| CKR_DEVICE_ERROR)?;
                Err(if self.pin_flags() == CKF_USER_PIN_LOCKED { CKR_PIN_LOCKED } else { CKR_PIN_INCORRECT })
            }
            other => other,
        }
    }

    pub(super) fn login(&mut self, session: CK_SESSION_HANDLE, user: CK_USER_TYPE, pin: &[u8]) -> Outcome {
        self.reach_card()?;
        self.login_lost(session)?;
        if user != CKU_USER {
            softhsm::login(session, user, pin)?;
        } else if self.logged_in(session)? {
            return Err(CKR_USER_ALREADY_LOGGED_IN);
        } else {
            self.spend_try(pin, || softhsm::login(session, user, pin))?;
        }
        self.token()?.login = Some(self.faults.logouts);
        Ok(())
    }

    pub(super) fn logout(&mut self, session: CK_SESSION_HANDLE) -> Outcome {
        self.token()?.login = None;
        softhsm::logout(session)
    }

    /// What the module believes. Also checks the session handle.
    pub(super) fn logged_in(&self, session: CK_SESSION_HANDLE) -> Outcome<bool> {
        Ok(matches!(softhsm::session_info(session)?.state, CKS_RO_USER_FUNCTIONS | CKS_RW_USER_FUNCTIONS))
    }

    /// Whether the card has logged out unknown to OpenSC. Other modules notice at once, and are logged out here.
    pub(super) fn login_lost(&mut self, session: CK_SESSION_HANDLE) -> Outcome<bool> {
        let logouts = self.faults.logouts;
        let lost = self.token()?.login.is_some_and(|at| at != logouts) && self.logged_in(session)?;
        if lost && !self.profile.is_card() {
            return self.logout(session).map(|()| false);
        }
        Ok(lost)
    }

    /// For operations that the card performs only for a user.
    pub(super) fn reach_card_as_user(&mut self, session: CK_SESSION_HANDLE) -> Outcome {
        self.reach_card()?;
        if self.login_lost(session)? { Err(CKR_USER_NOT_LOGGED_IN) } else { Ok(()) }
    }

    pub(super) fn set_pin(&mut self, session: CK_SESSION_HANDLE, old: &[u8], new: &[u8]) -> Outcome {
        self.reach_card()?;
        self.count(WRITES, 1);
        if softhsm::session_info(session)?.state == CKS_RW_SO_FUNCTIONS {
            return softhsm::set_pin(session, old, new);
        }
        self.check_form(new)?;
        self.spend_try(old, || softhsm::set_pin(session, old, new))
    }

    pub(super) fn init_pin(&mut self, session: CK_SESSION_HANDLE, pin: &[u8]) -> Outcome {
        self.reach_card()?;
        self.check_form(pin)?;
        self.count(WRITES, 1);
        softhsm::init_pin(session, pin)?;
        self.directory.remove(WRONG_PINS).map_err(|_| CKR_DEVICE_ERROR)
    }

    pub(super) fn init_token(&mut self, slot: CK_SLOT_ID, so_pin: &[u8], label: &[u8; 32]) -> Outcome {
        self.reach_card()?;
        let slot = self.softhsm_slot(slot)?;
        self.count(WRITES, 1);
        if self.profile.is_card() {
            Err(CKR_FUNCTION_NOT_SUPPORTED)
        } else {
            softhsm::init_token(slot, so_pin, label)
        }
    }
}

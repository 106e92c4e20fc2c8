//! The module's state, and the gate that every call passes: counting, latency, faults.

mod exports;
mod login;
mod objects;
mod slots;
mod softhsm;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use cryptoki_sys::*;

use self::objects::Cached;
use crate::counts::{self, CountFile};
use crate::files::{Directory, FAULTS, SETUP};
use crate::profile::Setup;
use crate::{Call, Effect, Faults, Limits, Profile, StrictToken};

type Outcome<T = ()> = Result<T, CK_RV>;

/// One lock for all calls, as in OpenSC: a hung call blocks the other threads too.
static MODULE: Mutex<Option<Module>> = Mutex::new(None);

/// Lives from `C_Initialize` to `C_Finalize`.
struct Module {
    directory: Directory,
    profile: Profile,
    limits: Limits,
    counts: Option<CountFile>,
    faults: Faults,
    faults_text: Vec<u8>,
    /// What was arranged for the call in progress.
    effect: Option<Effect>,
    /// The token as it was last detected.
    detected: Option<Detected>,
}

struct Detected {
    insertion: u64,
    softhsm_slot: CK_SLOT_ID,
    /// The count of logouts at the time of the login.
    login: Option<u64>,
    objects: Vec<Option<Cached>>,
    /// Open searches, with the data objects that each has yet to return.
    searches: HashMap<CK_SESSION_HANDLE, Vec<CK_OBJECT_HANDLE>>,
}

fn enter(call: Call, body: impl FnOnce(&mut Module) -> Outcome) -> CK_RV {
    let mut guard = MODULE.lock().unwrap_or_else(PoisonError::into_inner);
    let starting = call == Call::Initialize && guard.is_none();
    if starting {
        *guard = Some(Module::new());
    }
    let Some(module) = guard.as_mut() else { return CKR_CRYPTOKI_NOT_INITIALIZED };
    let outcome = module.before(call).and_then(|()| body(module));
    let outcome = module.after(call).and(outcome);
    if (starting && outcome.is_err()) || (call == Call::Finalize && outcome.is_ok()) {
        *guard = None;
    }
    outcome.err().unwrap_or(CKR_OK)
}

impl Module {
    fn new() -> Self {
        let directory = Directory::from_environment().unwrap_or_else(|| Directory("/nonexistent".into()));
        let Setup { profile, limits } = directory.load(SETUP).unwrap_or_default();
        let mut module = Self {
            counts: CountFile::open(&directory).ok(),
            directory,
            profile,
            limits,
            faults: Faults::default(),
            faults_text: Vec::new(),
            effect: None,
            detected: None,
        };
        module.read_faults();
        module
    }

    fn read_faults(&mut self) {
        let text = fs::read(self.directory.path(FAULTS)).unwrap_or_default();
        if text != self.faults_text {
            self.faults = serde_json::from_slice(&text).unwrap_or_default();
            self.faults_text = text;
        }
    }

    fn change_faults(&mut self, change: impl FnOnce(&mut Faults)) -> Outcome {
        StrictToken::open(&self.directory.0).set_faults(change).map_err(|_| CKR_GENERAL_ERROR)?;
        self.read_faults();
        Ok(())
    }

    fn count(&self, counter: usize, amount: u64) -> u64 {
        self.counts.as_ref().and_then(|counts| counts.add(counter, amount).ok()).unwrap_or(0)
    }

    fn before(&mut self, call: Call) -> Outcome {
        self.read_faults();
        let (of_call, total) = (self.count(call as usize, 1), self.count(counts::TOTAL, 1));
        let due = self.faults.triggers.iter().find(|trigger| match trigger.call {
            Some(wanted) => wanted == call && trigger.at == of_call,
            None => trigger.at == total,
        });
        self.effect = due.map(|trigger| trigger.effect);
        match self.effect {
            Some(Effect::Kill) => exports::die(),
            Some(Effect::Remove) => self.change_faults(|faults| faults.removed = true)?,
            Some(Effect::Hang) => self.change_faults(|faults| faults.hung = true)?,
            Some(Effect::Logout) => self.change_faults(|faults| faults.logouts += 1)?,
            Some(Effect::Fail(code)) => return Err(code as CK_RV),
            _ => {}
        }
        while self.faults.hung {
            thread::sleep(Duration::from_millis(20));
            self.read_faults();
        }
        thread::sleep(self.faults.latency_per_call);
        Ok(())
    }

    fn after(&mut self, call: Call) -> Outcome {
        if self.effect == Some(Effect::KillAfter) {
            exports::die();
        }
        // These never reach the token, so they succeed even as it is pulled.
        self.midway().or_else(|code| {
            if matches!(call, Call::Initialize | Call::Finalize) { Ok(()) } else { Err(code) }
        })
    }

    /// The point between the two halves of a write.
    fn midway(&mut self) -> Outcome {
        match self.effect {
            Some(Effect::KillMidway) => exports::die(),
            Some(Effect::RemoveMidway) => {
                self.effect = None;
                self.change_faults(|faults| faults.removed = true).and(Err(CKR_DEVICE_REMOVED))
            }
            _ => Ok(()),
        }
    }

    /// A missing directory is a pulled token, except under `Plain`, where SoftHSM's own reaction is the lesson.
    fn plugged_in(&self) -> bool {
        !self.faults.removed && (self.profile == Profile::Plain || self.directory.has(SETUP))
    }

    /// Whether the token that was detected is still there to answer.
    fn reach_card(&self) -> Outcome {
        let same = self.detected.as_ref().is_some_and(|token| token.insertion == self.faults.insertions);
        if !same || !self.plugged_in() { Err(CKR_DEVICE_REMOVED) } else { Ok(()) }
    }

    /// For calls that OpenSC answers from memory and other modules do not.
    fn reach_memory(&self) -> Outcome {
        if self.profile.is_card() { Ok(()) } else { self.reach_card() }
    }

    fn token(&mut self) -> Outcome<&mut Detected> {
        self.detected.as_mut().ok_or(CKR_SESSION_HANDLE_INVALID)
    }
}

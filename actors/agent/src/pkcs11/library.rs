//! Loads a module once, and initialises and finalises it often.

use std::{path::PathBuf, sync::Arc};

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
};
use parking_lot::Mutex;

use crate::{error::TokenError, hardware::Calls};

impl Calls {
    pub(super) fn make<T>(
        &self,
        function: &'static str,
        call: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, CallError> {
        self.time(function, call).map_err(|error| CallError { function, error })
    }
}

#[derive(Debug)]
pub(super) struct CallError {
    pub function: &'static str,
    error: Error,
}

impl CallError {
    pub fn code(&self) -> Option<RvError> {
        if let Error::Pkcs11(code, _) = self.error { Some(code) } else { None }
    }

    /// The name that the standard gives the code, which is what people search for.
    pub fn code_name(&self) -> String {
        let Some(code) = self.code() else { return self.error.to_string() };
        let spell =
            |letter: char| letter.is_uppercase().then_some('_').into_iter().chain(letter.to_uppercase());
        "CKR".chars().chain(format!("{code:?}").chars().flat_map(spell)).collect()
    }

    /// For a call that failed on a token that still answers.
    pub fn refusal(self) -> TokenError {
        match self.code() {
            Some(RvError::DeviceMemory) => TokenError::OutOfMemory,
            _ => TokenError::Refused { function: self.function, code: self.code_name() },
        }
    }
}

impl From<CallError> for TokenError {
    fn from(error: CallError) -> Self {
        Self::Call { function: error.function, code: error.code_name() }
    }
}

/// A module's state belongs to the whole process, so use one `Library`, from one thread at a time.
#[derive(Debug)]
pub struct Library {
    path: PathBuf,
    /// Never unloaded: modules leave threads and exit handlers behind.
    loaded: Mutex<Option<&'static Pkcs11>>,
    pub calls: Arc<Calls>,
}

impl Library {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, loaded: Mutex::default(), calls: Arc::default() })
    }

    fn is_called(&self, part: &str) -> bool {
        self.path.file_name().is_some_and(|name| name.to_string_lossy().contains(part))
    }

    pub fn is_opensc(&self) -> bool {
        self.is_called("opensc")
    }

    /// p11-kit's proxy loads every module of the machine into this process.
    pub fn may_load_opensc(&self) -> bool {
        self.is_opensc() || self.is_called("p11-kit-proxy")
    }

    pub(super) fn load(&self) -> Result<&'static Pkcs11, TokenError> {
        let mut loaded = self.loaded.lock();
        if let Some(pkcs11) = *loaded {
            return Ok(pkcs11);
        }
        let pkcs11 = Pkcs11::new(&self.path).map_err(|error| {
            let cause = if let Error::LibraryLoading(cause) = &error {
                hsm_supervisor::describe(cause)
            } else {
                error.to_string()
            };
            TokenError::Library { path: self.path.display().to_string(), cause }
        })?;
        Ok(loaded.insert(Box::leak(Box::new(pkcs11))))
    }

    pub(super) fn initialize(&self) -> Result<Module, TokenError> {
        let pkcs11 = self.load()?;
        let initialize = || pkcs11.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK));
        let outcome = self.calls.make("C_Initialize", initialize);
        // Also after a failure: what the module kept from it, or from a failed finalise, is dropped.
        let module = Module { pkcs11, calls: self.calls.clone() };
        outcome
            .map(|()| module)
            .map_err(|error| TokenError::Absent(format!(" ({})", TokenError::from(error))))
    }
}

/// An initialised module. Dropping it finalises it, so its sessions must go first.
pub(super) struct Module {
    pkcs11: &'static Pkcs11,
    pub calls: Arc<Calls>,
}

impl Module {
    pub fn call<T>(
        &self,
        function: &'static str,
        call: impl FnOnce(&Pkcs11) -> Result<T, Error>,
    ) -> Result<T, CallError> {
        self.calls.make(function, || call(self.pkcs11))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // If finalising fails and that matters, the next C_Initialize fails too.
        let _ = self.call("C_Finalize", |pkcs11| pkcs11.clone().finalize());
    }
}

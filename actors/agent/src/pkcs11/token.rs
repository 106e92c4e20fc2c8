//! A token that was found and claimed, and its login.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use cryptoki::{
    error::{Error, RvError},
    session::{Session, SessionState, UserType},
    types::{AuthPin, RawAuthPin},
};
use hsm_proto::{Origin, Pin, TokenId, Value};

use super::{
    Library, Profile, TokenDescription,
    library::{CallError, Module},
    objects::Objects,
    opensc::{Readers, Sharing},
    search::{look, search},
    select::{Purpose, list_tokens},
    softhsm::{self, Files, journal},
    yubihsm,
};
use crate::{
    config::TokenConfig,
    error::TokenError,
    hardware::{
        self, Claim, CreationStamp, Description, FinalTry, Identity, Token as _, Tries, Writer, machine_id,
    },
    store::{Budget, Settings},
};

/// One life of the module, with a session once there is a login.
pub(super) struct Connection {
    session: Option<Session>,
    pub module: Module,
}

impl Connection {
    pub fn call<T>(
        &self,
        function: &'static str,
        call: impl FnOnce(&Session) -> Result<T, Error>,
    ) -> Result<T, CallError> {
        let closed = Error::Pkcs11(RvError::SessionClosed, cryptoki::context::Function::OpenSession);
        self.module.calls.make(function, || call(self.session.as_ref().ok_or(closed)?))
    }

    pub fn open_session(&mut self, token: &TokenDescription) -> Result<(), CallError> {
        self.close_session();
        self.session = Some(self.module.call("C_OpenSession", |pkcs11| match token.is_write_protected {
            true => pkcs11.open_ro_session_no_drop(token.slot),
            false => pkcs11.open_rw_session_no_drop(token.slot),
        })?);
        Ok(())
    }

    fn close_session(&mut self) {
        if let Some(session) = self.session.take() {
            // A session that will not close goes with the module.
            let _ = self.module.calls.make("C_CloseSession", || session.close());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close_session();
    }
}

/// It has a user PIN, or was proven blank when it was found.
pub struct Token {
    /// `None` after a failed reconnection. It is dropped before the claims.
    connection: Option<Connection>,
    library: Arc<Library>,
    pub(super) config: TokenConfig,
    pub(super) description: TokenDescription,
    /// The PIN that we are logged in with.
    pin: Option<Pin>,
    pub(super) objects: Objects,
    /// A SoftHSM token's own directory.
    directory: Option<PathBuf>,
    creation_stamp: CreationStamp,
    pub(super) files: Option<Files>,
    pub(super) readers: Readers,
    _claim: Option<Claim>,
}

impl Token {
    pub fn find(library: &Arc<Library>, config: &TokenConfig) -> Result<Self, TokenError> {
        Self::find_for(Purpose::Use, Sharing::Alone, library, config)
    }

    /// For an agent, which passes over the readers that other processes hold.
    pub fn find_among_others(library: &Arc<Library>, config: &TokenConfig) -> Result<Self, TokenError> {
        Self::find_for(Purpose::Use, Sharing::AmongOthers, library, config)
    }

    pub(super) fn find_for(
        purpose: Purpose,
        sharing: Sharing,
        library: &Arc<Library>,
        config: &TokenConfig,
    ) -> Result<Self, TokenError> {
        let mut readers = Readers::claim(library, &config.selector, sharing)?;
        let (module, description) = search(library, config, &readers, purpose)?;
        readers.keep(&description.reader);
        let store = softhsm::token_store();
        let find = |store: &PathBuf| softhsm::directory_of(store, &description.identity.serial);
        let directory = match &store {
            Some(store) => find(store),
            None if description.family == Profile::SoftHsm => softhsm::configured_store()
                .as_ref()
                .and_then(find)
                .filter(|directory| softhsm::may_guard(directory)),
            None => None,
        };
        let locked =
            directory.as_deref().or(store.as_deref().filter(|_| !readers.holds(&description.reader)));
        // SoftHSM's spare slot is no one's: initialising it makes a new token.
        let claim = description.is_initialized.then(|| Claim::token(&description, locked)).transpose()?;
        let looked_before_claiming = !readers.holds(&description.reader) && claim.is_some();
        let mut token = Self {
            connection: Some(Connection { session: None, module }),
            library: library.clone(),
            config: config.clone(),
            creation_stamp: directory.as_deref().map(stamp_of).unwrap_or_default(),
            files: directory.clone().map(Files::new),
            directory,
            description,
            pin: None,
            objects: Objects::default(),
            readers,
            _claim: claim,
        };
        // What the module cached may be from before the previous owner's last write.
        if looked_before_claiming && token.description.profile.caches() && purpose == Purpose::Use {
            token.reinitialize()?;
        }
        Ok(token)
    }

    pub(super) fn connection(&self) -> Result<&Connection, TokenError> {
        self.connection.as_ref().ok_or(TokenError::LoggedOut)
    }

    pub(super) fn connection_mut(&mut self) -> Result<&mut Connection, TokenError> {
        self.connection.as_mut().ok_or(TokenError::LoggedOut)
    }

    /// Finalises the module, and keeps the claim.
    pub(super) fn release_module(&mut self) {
        self.connection = None;
        self.objects = Objects::default();
    }

    fn reinitialize(&mut self) -> Result<(), TokenError> {
        self.release_module();
        let (module, description, _) = look(&self.library, &self.config, &self.readers, Purpose::Use)?;
        self.check_pin_shows(description.tries)?;
        if description.identity != self.description.identity {
            return Err(TokenError::Replaced);
        }
        self.description = description;
        self.connection = Some(Connection { session: None, module });
        Ok(())
    }

    /// A token does not turn blank while we hold it, so one that seems to has been misread.
    fn check_pin_shows(&self, now: Tries) -> Result<(), TokenError> {
        if self.description.tries.has_pin && !now.has_pin { Err(TokenError::pin_vanished()) } else { Ok(()) }
    }

    /// SoftHSM goes by path, and would not notice that a copy has taken its directory's place.
    pub(super) fn check_same_files(&self) -> Result<(), TokenError> {
        match &self.directory {
            Some(directory) if stamp_of(directory) != self.creation_stamp => Err(TokenError::Changed),
            _ => Ok(()),
        }
    }

    /// For a call that checks or sets a PIN: SoftHSM does not survive a crash in one by itself.
    pub(super) fn with_journal<T>(&self, call: impl FnOnce(&Connection) -> T) -> Result<T, TokenError> {
        let connection = self.connection()?;
        match &self.directory {
            Some(directory) => journal::guard(directory, || call(connection)),
            None if self.description.family == Profile::SoftHsm && softhsm::is_loaded() => {
                Err(TokenError::NoDirectory)
            }
            None => Ok(call(connection)),
        }
    }

    /// Whether the token in this reader has a user PIN, once another program has worked on it.
    pub(super) fn has_pin_now(&mut self) -> Result<bool, TokenError> {
        self.release_module();
        self.readers.hide_others(&self.library)?;
        let tokens = list_tokens(&self.library.initialize()?, &self.readers, self.config.profile)?;
        Ok(tokens.iter().any(|token| token.reader == self.description.reader && token.tries.has_pin))
    }

    pub(super) fn log_in_again(&mut self) -> Result<(), TokenError> {
        let pin = self.pin.take().ok_or(TokenError::LoggedOut)?;
        self.reinitialize()?;
        self.log_in(&pin, FinalTry::Refuse)
    }

    /// Reads the flags afresh, and fails if the token is gone or is another.
    pub fn look(&mut self) -> Result<Tries, TokenError> {
        let info = self
            .connection()?
            .module
            .call("C_GetTokenInfo", |pkcs11| pkcs11.get_token_info(self.description.slot))?;
        if info.serial_number() != self.description.identity.serial {
            return Err(TokenError::Replaced);
        }
        self.check_pin_shows(Tries::of(&info))?;
        self.description.tries = Tries::of(&info);
        Ok(self.description.tries)
    }

    /// Fails unless a try may be spent now.
    fn may_try(&mut self, final_try: FinalTry) -> Result<(), TokenError> {
        match self.look()? {
            Tries { has_pin: false, .. } => Err(TokenError::Uninitialized),
            Tries { locked: true, .. } => Err(TokenError::Locked),
            Tries { final_try: true, .. } if final_try == FinalTry::Refuse => Err(TokenError::FinalTry),
            _ => Ok(()),
        }
    }

    fn pin_failure(&mut self, error: CallError) -> TokenError {
        match error.code() {
            // The wrong PIN that locks a token is answered with CKR_PIN_LOCKED.
            Some(RvError::PinIncorrect | RvError::PinLocked) => {
                // Report the rejection even if this fails. The next call notices a token that has gone.
                let _ = self.look();
                TokenError::PinRejected
            }
            Some(RvError::PinLenRange | RvError::PinInvalid | RvError::ArgumentsBad) => {
                TokenError::PinForm(error.code_name())
            }
            Some(RvError::ObjectHandleInvalid) if self.description.family == Profile::YubiHsm => {
                TokenError::PinForm("no authentication key has the id in its first four hex digits".into())
            }
            Some(RvError::UserPinNotInitialized) => TokenError::pin_vanished(),
            _ => self.explain(error),
        }
    }

    /// For a call that failed, but not for lack of room for what it was to store.
    pub(super) fn explain(&self, error: CallError) -> TokenError {
        let is_yubihsm = self.description.family == Profile::YubiHsm;
        match error.code() {
            Some(RvError::DeviceMemory) if is_yubihsm => TokenError::AuditLogFull,
            Some(RvError::FunctionRejected) => TokenError::Denied {
                function: error.function,
                capability: yubihsm::capability_for(error.function).filter(|_| is_yubihsm),
            },
            _ => error.into(),
        }
    }

    pub(super) fn flush(&mut self) -> Result<(), TokenError> {
        if self.files.is_none() && self.description.family == Profile::SoftHsm {
            // Another process keeps its files, and we were not told where.
            self.library.calls.time("sync", rustix::fs::sync);
        }
        let outcome = self.files.as_mut().map_or(Ok(()), Files::flush);
        outcome.map_err(|error| TokenError::Call { function: "fsync", code: error.to_string() })
    }

    /// Makes three checks, because for each of them some token passes it after being unplugged or logged out.
    pub(super) fn check_alive(&mut self) -> Result<(), TokenError> {
        self.look()?;
        let state = self.connection()?.call("C_GetSessionInfo", Session::get_session_info)?.session_state();
        if !matches!(state, SessionState::RwUser | SessionState::RoUser) {
            return Err(TokenError::LoggedOut);
        }
        match self.random(8) {
            Err(error) if error.needs_reset() => Err(error),
            _ => Ok(()),
        }
    }
}

impl hardware::Token for Token {
    fn description(&self) -> Description {
        let TokenDescription { identity, firmware: (major, minor), profile, tries, .. } =
            self.description.clone();
        Description {
            identity,
            firmware: format!("{major}.{minor}"),
            profile: profile.name(),
            tries,
            loss: None,
        }
    }

    fn settings(&self) -> Settings {
        let budget = super::profile::budget(
            self.description.profile,
            self.description.firmware,
            self.config.overrides,
        );
        let budget = Budget { table_size: self.description.table_size, ..budget };
        Settings { budget, encryption: self.config.encryption }
    }

    fn pin(&self) -> Option<&Pin> {
        self.pin.as_ref()
    }

    /// OpenSC answers `look` for a card that is gone.
    fn check_present(&mut self) -> Result<(), TokenError> {
        let slot = self
            .connection()?
            .module
            .call("C_GetSlotInfo", |pkcs11| pkcs11.get_slot_info(self.description.slot))?;
        if slot.token_present() { self.look().map(drop) } else { Err(TokenError::Absent(String::new())) }
    }

    fn log_in(&mut self, pin: &Pin, final_try: FinalTry) -> Result<(), TokenError> {
        self.may_try(final_try)?;
        if pin.is_empty() {
            return Err(TokenError::PinForm("it is empty".into()));
        }
        let description = self.description.clone();
        self.connection_mut()?.open_session(&description)?;
        let raw = RawAuthPin::new(Box::new(pin.expose().to_vec()));
        let log_in = |connection: &Connection| {
            connection.call("C_Login", |session| session.login_with_raw(UserType::User, &raw))
        };
        if let Err(error) = self.with_journal(log_in)? {
            self.connection_mut()?.close_session();
            return Err(self.pin_failure(error));
        }
        self.pin = Some(pin.clone());
        self.description.tries = Tries { has_pin: true, ..Tries::default() };
        self.list()
    }

    fn change_pin(&mut self, new: &Pin) -> Result<(), TokenError> {
        if self.description.family == Profile::YubiHsm {
            return Err(TokenError::FixedPin);
        }
        self.may_try(FinalTry::Refuse)?;
        let old = as_text(self.pin.as_ref().ok_or(TokenError::LoggedOut)?)?;
        let wanted = as_text(new)?;
        match self.with_journal(|connection| {
            connection.call("C_SetPIN", |session| session.set_pin(&old, &wanted))
        })? {
            Ok(()) => self.pin = Some(new.clone()),
            Err(error)
                if matches!(
                    error.code(),
                    Some(
                        RvError::FunctionNotSupported
                            | RvError::SessionReadOnly
                            | RvError::TokenWriteProtected
                    )
                ) =>
            {
                return Err(error.refusal());
            }
            Err(error) => return Err(self.pin_failure(error)),
        }
        Ok(())
    }

    fn random(&self, length: usize) -> Result<Value, TokenError> {
        let mut bytes = zeroize::Zeroizing::new(vec![0; length]);
        match self.connection()?.call("C_GenerateRandom", |session| session.generate_random_slice(&mut bytes))
        {
            Ok(()) => Ok(Value::new(bytes.as_slice())),
            Err(error)
                if matches!(error.code(), Some(RvError::RandomNoRng | RvError::FunctionNotSupported)) =>
            {
                Err(error.refusal())
            }
            Err(error) => Err(self.explain(error)),
        }
    }

    fn origin(&self, token_id: TokenId, writer: Writer) -> Origin {
        let Identity { serial, usb_serial, .. } = &self.description.identity;
        let place = match writer {
            Writer::Agent => self.config.selector.serial.clone(),
            Writer::OfflineTool if self.description.family == Profile::SoftHsm => machine_id(),
            Writer::OfflineTool => usb_serial.clone(),
        };
        self.creation_stamp.origin(token_id, writer, serial, place)
    }
}

fn stamp_of(directory: &Path) -> CreationStamp {
    CreationStamp::of(directory, softhsm::GENERATION)
}

/// cryptoki sets PINs only from text, and a lossy conversion would set another PIN than was meant.
pub(super) fn as_text(pin: &Pin) -> Result<AuthPin, TokenError> {
    let text = str::from_utf8(pin.expose()).ok().filter(|text| !text.is_empty() && !text.contains('\0'));
    text.map(AuthPin::from).ok_or_else(|| TokenError::PinForm("it is empty or is not text".into()))
}

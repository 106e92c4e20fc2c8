//! What can go wrong with a token, and with the store on it. Each message says what to do.

use hsm_proto::{MintError, RandomError, SecretPath, Version};

use crate::{
    format::header::FORMAT_VERSION,
    store::{Crowded, Shortage},
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error(
        "cannot load the PKCS#11 library {path}: {cause}; check the path, and that the library is installed"
    )]
    Library { path: String, cause: String },
    #[error("no token is present{0}; plug it in, and check that its reader or directory can be reached")]
    Absent(String),
    #[error(
        "no token has {wanted}; seen: {seen}. Correct the token label, slot or serial, or plug in the right token"
    )]
    NoMatch { wanted: String, seen: String },
    #[error("several tokens match: {0}. Choose one by token label, slot or serial")]
    Ambiguous(String),
    #[error(
        "another process on this machine holds the token, such as a running agent, and a token takes one \
         writer; use `kubectl hsm` instead, or stop that process first"
    )]
    InUse,
    #[error("cannot lock the token against other processes: {0}")]
    Lock(String),
    #[error("the token is blank; give it a PIN with `hsm-operator token init` or `kubectl hsm devices init`")]
    /// Only for a token that is proven blank.
    Uninitialized,
    #[error("the token shows no PIN, but may hold secrets, so it is left as it is: {0}")]
    Unreadable(String),
    #[error("cannot guard SoftHSM's files against a crash: {0}; check the directory's owner and free space")]
    Files(String),
    #[error(
        "cannot find this SoftHSM token's directory, to guard it against a crash; pass --softhsm-token-dir, or \
         name SoftHSM's configuration in SOFTHSM2_CONF"
    )]
    NoDirectory,
    #[error("the token rejected the PIN, and it will not be tried again; correct it")]
    PinRejected,
    #[error("the token does not take a PIN of this form ({0}); no try was spent")]
    PinForm(String),
    #[error(
        "one more wrong PIN would lock the token, so none was tried; check the PIN, then pass --final-try"
    )]
    FinalTry,
    #[error(
        "the token's PIN tries are spent; unblock it with its SO PIN (pkcs11-tool --login --login-type so --init-pin)"
    )]
    Locked,
    #[error("{}{function} failed with {code}", meaning(code))]
    Call { function: &'static str, code: String },
    #[error("the token has logged us out, as happens when it is pulled, or another program looks at it")]
    LoggedOut,
    #[error("the token's objects changed behind our back, or it was pulled")]
    Changed,
    #[error("another token has taken this one's place")]
    Replaced,
    #[error(
        "the token ran out of memory before its budget did, so it is smaller than its profile says, or holds objects \
         that this PIN cannot see. Delete and purge secrets, or remove those objects; a lower budget of bytes or \
         objects refuses such a write before it is tried"
    )]
    OutOfMemory,
    #[error("the card is full, or an exchange with it failed; nothing was written. Try again")]
    NotReady,
    #[error(
        "this module keeps no data objects on its token ({0}), and secrets need them. For a SmartCard-HSM or a Pico, \
         use OpenSC's opensc-pkcs11.so; NSS and tokens that hold only keys cannot be used"
    )]
    NoDataObjects(String),
    #[error("this PIN lacks the right to {function} (CKR_FUNCTION_REJECTED), and nothing is damaged; {}", grant(*capability))]
    Denied { function: &'static str, capability: Option<&'static str> },
    #[error(
        "the YubiHSM's audit log is full, and with forced audit it then refuses every command. Read and acknowledge \
         the log (`audit get` and `audit set` in yubihsm-shell). Each probe adds entries, so keep doing that, or turn \
         forced audit off"
    )]
    AuditLogFull,
    #[error(
        "Yubico's module cannot change a password. Make another authentication key with the same domain in \
         yubihsm-shell, put its id and password in the PIN's Secret, and then delete the old key"
    )]
    FixedPin,
    #[error(
        "a key labelled \"hsmop:key\" is on the token, and cannot be used ({0}). It may be someone else's, so it is left \
         as it is; relabel or delete it with pkcs11-tool"
    )]
    KeyInTheWay(String),
    #[error("the token refused {function} with {code}; check the profile, and the rights of this PIN")]
    Refused { function: &'static str, code: String },
    #[error(
        "the token cannot derive an encryption key from a P-256 key ({0}); to keep secrets on it unencrypted, \
         set pkcs11.encryption: None (--encryption none)"
    )]
    CannotDerive(String),
    #[error("the token was not initialised: {0}")]
    NotProvisioned(String),
    #[error(
        "cannot reach the TPM at {place}: {cause}. Check that the machine has a TPM 2.0 that is turned on, and that this \
         user may open it"
    )]
    NoTpm { place: String, cause: String },
    #[error(
        "the TPM has an owner password, which hsm-operator does not take, so nothing was tried. Whoever set it can \
         remove it, and lose nothing, with `tpm2_changeauth -c owner -p PASSWORD`"
    )]
    OwnerPassword,
    #[error("the TPM answered {command} with {code}{advice}")]
    Tpm { command: String, code: String, advice: &'static str },
    #[error("a TPM keeps its pages in a directory; name it with --pages-dir")]
    NoPagesDirectory,
    #[error("cannot use the pages directory {directory}: {cause}; check its owner, and its disk")]
    PagesDirectory { directory: String, cause: String },
    #[error(
        "the pages directory was deleted while it was mounted here, and only a new container can mount it again"
    )]
    DirectoryDeleted,
    #[error("the disk of the pages directory {0} is full. Nothing was written or lost; free some room on it")]
    DiskFull(String),
    #[error(
        "{0}. To start afresh, run `hsm-operator token init`, which deletes nothing, and then import a backup"
    )]
    Lost(Loss),
}

/// Why a TPM and its pages directory do not make the store that they once did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    #[error(
        "the pages directory is missing or has been emptied, and this TPM has held a store; mount that directory, or put it back"
    )]
    DirectoryMissing,
    #[error(
        "the pages directory's file hsmop.key is missing or damaged; put it back from any copy of the directory"
    )]
    KeyFileDamaged,
    #[error(
        "the TPM has been cleared since the pages directory was written, so nothing can ever read those pages"
    )]
    TpmCleared,
    #[error(
        "the pages directory is from another machine, or the TPM has been replaced; only the TPM that wrote it can read it"
    )]
    ForeignDirectory,
    /// An endorsement password hides which.
    #[error(
        "the TPM has been cleared, or the pages directory is from another machine, so its pages cannot be read here"
    )]
    ClearedOrForeign,
}

/// What a code means to someone who has the token in hand.
fn meaning(code: &str) -> &'static str {
    match code {
        "CKR_DEVICE_REMOVED" | "CKR_TOKEN_NOT_PRESENT" => "the token was pulled, or cannot be reached: ",
        "CKR_SESSION_CLOSED" | "CKR_SESSION_HANDLE_INVALID" => "the token was pulled or reset: ",
        "CKR_USER_NOT_LOGGED_IN" => "the token has logged us out: ",
        "CKR_GENERAL_ERROR" | "CKR_DEVICE_ERROR" | "CKR_FUNCTION_FAILED" => {
            "the token did not answer as it should, and may have been pulled: "
        }
        _ => "",
    }
}

fn grant(capability: Option<&str>) -> String {
    capability.map_or("give its user that right".into(), |name| {
        format!("use an authentication key that has {name}")
    })
}

impl TokenError {
    /// What happened, without advice: for a message that has its own.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Refused { function, code } => format!("{function} failed with {code}"),
            Self::CannotDerive(cause) => cause.clone(),
            other => other.to_string(),
        }
    }

    pub(crate) fn has_pin_already() -> Self {
        Self::NotProvisioned("it has a user PIN already, and initialising it would wipe it".into())
    }

    pub(crate) fn pin_vanished() -> Self {
        Self::Unreadable("it had one a moment ago. Try again, and replug it if this lasts".into())
    }

    /// Whether the session is of no more use, so that the token must be found and opened afresh.
    pub fn needs_reset(&self) -> bool {
        !matches!(
            self,
            Self::OutOfMemory
                | Self::NoDataObjects(_)
                | Self::Denied { .. }
                | Self::NotReady
                | Self::FixedPin
                | Self::KeyInTheWay(_)
                | Self::Refused { .. }
                | Self::CannotDerive(_)
                | Self::PinForm(_)
                | Self::NotProvisioned(_)
                | Self::DiskFull(_)
        )
    }
}

/// Why a store that exists cannot be opened. Nothing is ever set up over one of these.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error(
        "the token holds format version {0} and this release reads {FORMAT_VERSION}; upgrade hsm-operator"
    )]
    NewerFormat(u8),
    #[error(
        "the token holds pages, but both copies of its header are missing or damaged, so they cannot be read; \
         restore a mirror or a backup onto a blank token"
    )]
    MissingHeader,
    #[error(
        "the token's two headers differ, so two stores are mixed on it; restore a mirror or a backup onto a blank token"
    )]
    MixedHeaders,
    #[error(
        "the token holds pages, but the key \"hsmop:key\" that opens them is missing or is another one; restore \
         a mirror or a backup onto a blank token"
    )]
    MissingKey,
    #[error(
        "the token's key does not work ({0}); replug the token, and if that does not help, restore a mirror or a backup onto another"
    )]
    KeyFails(String),
    #[error(transparent)]
    Crowded(Crowded),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Unusable(#[from] Unusable),
    #[error(transparent)]
    Random(#[from] RandomError),
    #[error(transparent)]
    Mint(#[from] MintError),
    #[error(transparent)]
    Full(#[from] Shortage),
    #[error(
        "the token reported success but did not keep what was written; the old data stands. It may be full, or have been reset"
    )]
    NotKept,
    #[error(
        "the write was interrupted, and may or may not have landed; each secret is whole, old or new. Once the token \
         is back, read it or write again. The cause: {0}"
    )]
    Interrupted(TokenError),
    #[error("this is not the token that the request names")]
    OtherToken,
    #[error("the token is not set up yet")]
    NotSetUp,
    #[error(
        "{0} objects on the token cannot be identified and may be pages, so nothing is set up over them; inspect it with pkcs11-tool"
    )]
    UnidentifiedObjects(usize),
    #[error(
        "this token's pages are not encrypted; to write to it, set pkcs11.encryption: None (--encryption none)"
    )]
    Unencrypted,
    #[error("{0} has changed since it was read")]
    Conflict(SecretPath),
    #[error("the token holds a newer version of {path} ({held})")]
    Stale { path: SecretPath, held: Version },
    #[error("the request changes {0} twice")]
    Repeated(SecretPath),
    #[error("whether {0} exists is unknown, because a page is damaged; `hsm-operator token check` says more")]
    Unknown(SecretPath),
    #[error("{path} cannot be read: {why}")]
    Doubtful { path: SecretPath, why: String },
    #[error("the token has damaged pages; heal them from a mirror or a backup, or accept their loss, first")]
    Damaged,
    #[error(
        "the pages directory was rolled back: it lacks writes that its TPM has seen. Put the newest copy back, or let a \
         mirror heal it. To go on from what it holds, run `check --accept-loss`, and then import a backup"
    )]
    RolledBack,
}

impl StoreError {
    /// For an error after a write's first page was begun.
    pub(crate) fn in_write(self) -> Self {
        match self {
            Self::Token(error) if error.needs_reset() => Self::Interrupted(error),
            other => other,
        }
    }

    pub(crate) fn token_error(&self) -> Option<&TokenError> {
        if let Self::Token(error) | Self::Interrupted(error) = self { Some(error) } else { None }
    }

    pub fn needs_reset(&self) -> bool {
        match self {
            Self::Token(error) => error.needs_reset(),
            Self::Unusable(_) | Self::Interrupted(_) => true,
            _ => false,
        }
    }
}

//! Remembers between runs which PINs a token rejected, so that a script in a loop spends one try.
//!
//! A wrong PIN is often nearly the right one, so the file keeps only two bytes of a slow, salted
//! hash: enough to know it again, too little to find it. A right PIN leaves no trace at all.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Write},
    num::NonZeroU32,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
};

use hsm_proto::{Pin, random_bytes};
use ring::pbkdf2;

use super::{FinalTry, Identity, Token, Tries};
use crate::TokenError;

const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(49_999);
const SALT_BYTES: usize = 8;
/// The salt, the hash, and whether the token's flags showed the failure.
const ENTRY_BYTES: usize = SALT_BYTES + 3;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("the token rejected this PIN before, so it was not tried again; correct it, or pass --retry-pin")]
    RejectedBefore,
    #[error("{}{}", rejection(*.tries), .unnoted.as_ref().map(|error| format!(". The next run will not know of this, since it cannot be noted: {error}")).unwrap_or_default())]
    Rejected { tries: Tries, unnoted: Option<io::Error> },
    #[error(transparent)]
    Token(TokenError),
}

fn rejection(afterwards: Tries) -> String {
    if afterwards.locked {
        format!("the token rejected the PIN: {}", TokenError::Locked)
    } else if afterwards.final_try {
        format!("{}. One try is left, which only --final-try spends", TokenError::PinRejected)
    } else {
        TokenError::PinRejected.to_string()
    }
}

pub struct Rejections {
    /// `None` for a user without a home.
    file: Option<PathBuf>,
}

fn hash(salt: &[u8], pin: &Pin) -> [u8; 2] {
    let mut hash = [0; 2];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, pin.expose(), &mut hash);
    hash
}

impl Rejections {
    pub fn of(token: &Identity, state_directory: Option<PathBuf>) -> Self {
        let Identity { label, manufacturer, serial, usb_serial, .. } = token;
        let parts = [label, manufacturer, serial, usb_serial.as_deref().unwrap_or_default()];
        let name = hsm_proto::naming::short_hash(&parts.join("\n"), 16);
        Self { file: state_directory.map(|state| state.join("rejected-pins").join(name)) }
    }

    /// Logs in, unless the token rejected this PIN before and `retry` is not set.
    pub fn log_in(
        &self,
        token: &mut dyn Token,
        pin: &Pin,
        final_try: FinalTry,
        retry: bool,
    ) -> Result<(), LoginError> {
        self.attempt(token.description().tries, pin, final_try, retry, || {
            token.log_in(pin, final_try).map_err(|error| (error, token.description().tries))
        })
    }

    /// The same for any use of a PIN. `tries` is from before it, and a failure comes with those after.
    pub fn attempt<T>(
        &self,
        tries: Tries,
        pin: &Pin,
        final_try: FinalTry,
        retry: bool,
        use_pin: impl FnOnce() -> Result<T, (TokenError, Tries)>,
    ) -> Result<T, LoginError> {
        let would_try = !tries.locked && (matches!(final_try, FinalTry::Spend) || !tries.final_try);
        if would_try && !retry && self.contains(pin, tries) {
            return Err(LoginError::RejectedBefore);
        }
        match use_pin() {
            Err((TokenError::PinRejected, tries)) => {
                Err(LoginError::Rejected { tries, unnoted: self.add(pin, tries).err() })
            }
            outcome => outcome.inspect(|_| self.clear()).map_err(|(error, _)| LoginError::Token(error)),
        }
    }

    /// A failure that the token no longer shows was another token's, or its PIN has been reset since.
    fn contains(&self, pin: &Pin, now: Tries) -> bool {
        let entries = self.file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        entries.as_chunks::<ENTRY_BYTES>().0.iter().any(|[salt @ .., first, second, was_flagged]| {
            (now.show_failure() || *was_flagged == 0) && hash(salt, pin) == [*first, *second]
        })
    }

    fn add(&self, pin: &Pin, afterwards: Tries) -> io::Result<()> {
        let file =
            self.file.as_ref().ok_or_else(|| io::Error::other("neither XDG_STATE_HOME nor HOME is set"))?;
        file.parent()
            .map_or(Ok(()), |directory| DirBuilder::new().recursive(true).mode(0o700).create(directory))?;
        let salt: [u8; SALT_BYTES] = random_bytes().map_err(io::Error::other)?;
        let entry = [&salt[..], &hash(&salt, pin), &[afterwards.show_failure().into()]].concat();
        OpenOptions::new().append(true).create(true).mode(0o600).open(file)?.write_all(&entry)
    }

    /// The right PIN has given the token all of its tries again.
    fn clear(&self) {
        // There is usually no file, and one that stays only asks for --retry-pin.
        let _ = self.file.as_ref().map(fs::remove_file);
    }
}

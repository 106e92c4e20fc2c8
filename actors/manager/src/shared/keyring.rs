//! A pool's sealing keys, as its actors see them. This is the one place where the manager keeps them.

use std::sync::Arc;

use hsm_secrets::sealed::Keyring;
use hsm_supervisor::Published;

use super::problem::Problem;

pub type SharedKeyring = Arc<Published<KeyringState>>;

#[derive(Clone, Default, PartialEq)]
pub enum KeyringState {
    /// Over within moments: write no status for it.
    #[default]
    Starting,
    /// No token can say what the keys are, so none is held.
    Unavailable(Problem),
    Open(OpenKeyring),
}

#[derive(Clone, PartialEq)]
pub struct OpenKeyring {
    pub keys: Arc<Keyring>,
    /// Otherwise a token is damaged or away, and may have more.
    pub is_whole: bool,
}

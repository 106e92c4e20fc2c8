//! Why the store could not do what was asked.

use hsm_proto::{ContentError, MintError, RandomError};

use super::{Serial, Unknown};
use crate::agent::AgentError;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Unknown(#[from] Unknown),
    #[error("the secret is not at the expected version; read it again")]
    Changed,
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error("token {serial}: {message}")]
    Full { serial: Serial, message: String },
    /// A write may have landed all the same.
    #[error("token {serial}: {message}")]
    Token { serial: Serial, message: String },
    #[error(
        "mirroring.minCopies asks for {needed} copies and {reachable} can be made now; nothing was written"
    )]
    TooFewTokens { reachable: usize, needed: usize },
    #[error(
        "mirroring.minCopies asks for {needed} copies and only {copies} could be made; those stay, and will be mirrored"
    )]
    TooFewCopies { copies: usize, needed: usize },
    /// A write may have landed all the same.
    #[error("the pool is restarting or overloaded; try again")]
    Interrupted,
    /// A write has landed all the same.
    #[error(
        "a member of the pool lacks this version, and the pool's state, which has to record that, cannot be saved \
         now; try again once the API server takes writes"
    )]
    NotSaved,
    /// An administrative request that cannot be met as things stand. It says why, and what to do.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Random(#[from] RandomError),
}

impl From<MintError> for StoreError {
    fn from(error: MintError) -> Self {
        match error {
            MintError::Random(error) => Self::Random(error),
            MintError::ClockAhead | MintError::Exhausted => Self::Refused(error.to_string()),
        }
    }
}

impl StoreError {
    pub fn at(serial: &Serial, error: AgentError) -> Self {
        let serial = serial.clone();
        match error {
            AgentError::Changed => Self::Changed,
            AgentError::Full(message) => Self::Full { serial, message },
            AgentError::Unavailable(message) | AgentError::Refused(message) => {
                Self::Token { serial, message }
            }
        }
    }
}

//! What is wrong with a resource, as its Ready condition says it.

use std::fmt::Display;

use hsm_crds::reasons;
use hsm_secrets::render::TemplateError;
use hsm_store::{StoreError, Unknown};
use hsm_supervisor::Context;

use super::access::{Denied, LimitExceeded};
use crate::kube::ApiError;

/// What is kept of each end of a long message.
const MESSAGE_END_BYTES: usize = 2048;

/// What is wrong and what to do, in words that hold no value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Display) -> Self {
        // It may quote a field of any length, and a status must still fit beside that field.
        let mut message = message.to_string();
        if message.len() > 2 * MESSAGE_END_BYTES {
            let middle = message.floor_char_boundary(MESSAGE_END_BYTES)
                ..message.ceil_char_boundary(message.len() - MESSAGE_END_BYTES);
            message.replace_range(middle, "...");
            message.shrink_to_fit();
        }
        Self { reason, message }
    }
}

/// Why a pass failed.
#[derive(Clone, Debug)]
pub struct Failure {
    pub problem: Problem,
    /// It may succeed later with nothing changed, so it is retried.
    pub transient: bool,
}

impl Failure {
    pub fn transient(problem: Problem) -> Self {
        Self { problem, transient: true }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { problem, transient: false }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::transient(error.into())
    }
}

impl From<TemplateError> for Failure {
    fn from(error: TemplateError) -> Self {
        Self { transient: matches!(error, TemplateError::NoSandbox(_)), problem: error.into() }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { transient: !matches!(error, StoreError::Content(_)), problem: error.into() }
    }
}

/// A condition's reason for an error of the store, which knows nothing of Kubernetes.
pub trait Reason {
    fn reason(&self) -> &'static str;
}

impl Reason for Unknown {
    fn reason(&self) -> &'static str {
        match self {
            Self::Starting | Self::NoToken => reasons::TOKEN_UNAVAILABLE,
            Self::Stale | Self::Purged => reasons::STALE_TOKEN,
            Self::Damaged | Self::Doubtful => reasons::TOKEN_DAMAGED,
            Self::Disputed => reasons::TOKENS_DISAGREE,
        }
    }
}

impl Reason for StoreError {
    fn reason(&self) -> &'static str {
        match self {
            Self::Unknown(unknown) => unknown.reason(),
            Self::Content(_) => reasons::INVALID_SECRET_DATA,
            Self::Full { .. } => reasons::TOKEN_FULL,
            Self::TooFewTokens { .. } | Self::TooFewCopies { .. } => reasons::TOO_FEW_COPIES,
            Self::NotSaved => reasons::STATE_UNAVAILABLE,
            Self::Changed | Self::Token { .. } | Self::Interrupted | Self::Refused(_) | Self::Random(_) => {
                reasons::TOKEN_UNAVAILABLE
            }
        }
    }
}

macro_rules! problems {
    ($($error:ty => $reason:expr,)*) => {$(
        impl From<$error> for Problem {
            fn from(error: $error) -> Self {
                let reason: fn(&$error) -> &'static str = $reason;
                Self::new(reason(&error), error)
            }
        }
    )*};
}

problems! {
    ApiError => |_| reasons::API_ERROR,
    Denied => |_| reasons::ACCESS_DENIED,
    LimitExceeded => LimitExceeded::reason,
    StoreError => StoreError::reason,
    TemplateError => |_| reasons::TEMPLATE_ERROR,
}

/// A Ready condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub ready: bool,
    pub reason: &'static str,
    pub message: String,
}

impl From<Problem> for Verdict {
    fn from(Problem { reason, message }: Problem) -> Self {
        Self { ready: false, reason, message }
    }
}

impl Verdict {
    pub fn ready(reason: &'static str, message: impl Into<String>) -> Self {
        Self { ready: true, reason, message: message.into() }
    }

    pub fn show(&self, cx: &Context) {
        if self.ready {
            cx.report().healthy(self.reason)
        } else {
            cx.report().troubled(self.reason, &*self.message)
        }
    }
}

//! A failed request, in words that hold no part of an object.

use hsm_supervisor::describe;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, reason: String, message: String },
    #[error("the API server did not answer in time")]
    TimedOut,
    /// A parser's own message can quote what it read.
    #[error("the API server's reply could not be parsed")]
    Unparsable,
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, reason: status.reason, message: status.message }
            }
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Unparsable,
            other => Self::Unreachable(describe(&other)),
        }
    }
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

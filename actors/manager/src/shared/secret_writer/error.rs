//! Why a Secret was not written.

use hsm_crds::reasons;

use super::Refusal;
use crate::kube::ApiError;
use crate::shared::problem::{Failure, Problem};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("something else keeps changing it, so repairs are slowed down; its managedFields say what")]
    Contested,
    #[error(
        "it is left as it is, since the values that would be replaced cannot be kept in Secret {name}: {cause}"
    )]
    NotCopied { name: String, cause: ApiError },
    #[error(
        "it is left as it is, since it has {0} copies of replaced values already; delete those that nothing needs, \
         which have the label hsm.j5t.io/replaced-data"
    )]
    TooManyCopies(usize),
    #[error("its labels and annotations cannot be recorded in Secret {name}: {cause}")]
    NotRecorded { name: String, cause: ApiError },
}

impl WriteError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.reason(),
            Self::Api(_) | Self::NotCopied { .. } | Self::NotRecorded { .. } => reasons::API_ERROR,
            Self::Contested | Self::TooManyCopies(_) => reasons::SECRET_CONFLICT,
        }
    }

    /// Whether the same attempt may succeed later.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }
}

impl Failure {
    pub fn with_secret(name: &str, error: &WriteError) -> Self {
        Self {
            problem: Problem::new(error.reason(), format!("Secret {name}: {error}")),
            transient: error.is_transient(),
        }
    }
}

//! Why a command failed. Each message is whole: it has its cause and, where there is one, the fix.

use hsm_supervisor::describe;
use http::StatusCode;

const LOGGED_OUT: &str = "the cluster does not accept your credentials; log in again. An `oidc` auth-provider's token \
                          is renewed by any kubectl command";
const WAY_ROUND: &str = "If kubectl does reach this cluster, run `kubectl port-forward` to port 8090 of a manager's pod, \
                         and give --server and --token";

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API answered, and said no.
    #[error("{message}")]
    Refused { status: StatusCode, code: String, message: String },
    #[error("cannot reach the operator's API: {0}")]
    Unreachable(String),
    #[error("cannot {action}: {cause}")]
    Kubernetes { action: String, status: Option<u16>, cause: String },
    #[error(transparent)]
    Kubeconfig(#[from] crate::kubeconfig::KubeconfigError),
    #[error(transparent)]
    Import(#[from] hsm_secrets::import::ImportError),
    #[error(transparent)]
    Backup(#[from] hsm_secrets::backup::BackupError),
    #[error(transparent)]
    Path(#[from] hsm_proto::PathError),
    #[error(transparent)]
    Content(#[from] hsm_proto::ContentError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The command cannot do what was asked, for a reason of its own.
    #[error("{0}")]
    Stopped(String),
}

impl Error {
    pub fn stopped(reason: impl ToString) -> Self {
        Self::Stopped(reason.to_string())
    }

    pub fn no_secret(path: &hsm_proto::SecretPath) -> Self {
        Self::Stopped(format!("there is no secret {path}"))
    }

    /// For `map_err`: `action` completes "cannot ...".
    pub fn kubernetes(action: impl ToString) -> impl FnOnce(kube::Error) -> Self {
        move |error| {
            let (status, cause) = match error {
                kube::Error::Api(status) if status.code == 401 => (Some(401), LOGGED_OUT.into()),
                kube::Error::Api(status) => (Some(status.code), status.message),
                kube::Error::UpgradeConnection(kube::client::UpgradeConnectionError::ProtocolSwitch(
                    status,
                )) => (Some(status.as_u16()), status.to_string()),
                other @ kube::Error::Service(_) => (None, format!("{}. {WAY_ROUND}", describe(&other))),
                other => (None, describe(&other)),
            };
            Self::Kubernetes { action: action.to_string(), status, cause }
        }
    }

    pub fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code == wanted)
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(
            self,
            Self::Refused { status: StatusCode::FORBIDDEN, .. } | Self::Kubernetes { status: Some(403), .. }
        )
    }
}

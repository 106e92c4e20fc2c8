//! The one writer of Secrets, for every kind that writes one.
//!
//! A caller says what is [`Desired`]. [`plan`] decides from that and the Secret as it stands, and [`SecretWriter`]
//! carries the step out. Who wrote a Secret, and from which version, is recorded on the Secret itself.

mod adoption;
mod error;
mod existing;
mod marks;
mod origin;
mod plan;
mod read;
mod target;
mod validate;
mod writer;

use hsm_crds::{CreationPolicy, reasons};
pub use hsm_secrets::render::{Data, Strings};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};

pub use self::adoption::lacks_record;
pub use self::error::WriteError;
pub use self::marks::writers_of;
pub use self::origin::{Origin, Regression, last_origin};
pub use self::plan::Withdrawal;
pub use self::read::{SecretContent, footprint};
pub use self::target::TargetSecret;
pub use self::validate::{check_type, is_label_value, is_name};
pub use self::writer::{SecretWriter, WrittenSecret};
use super::ownership::Holder;

/// The resource on whose behalf a Secret is written.
#[derive(Clone, Debug)]
pub struct Owner {
    pub holder: Holder,
    pub reference: OwnerReference,
    /// The UID of the Secret that its status names.
    last_written: Option<String>,
}

impl Owner {
    pub fn of<K: Resource<DynamicType = ()>>(resource: &K) -> Self {
        let reference = OwnerReference {
            api_version: K::api_version(&()).into_owned(),
            kind: K::kind(&()).into_owned(),
            name: resource.name_any(),
            uid: resource.uid().unwrap_or_default(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        Self { holder: Holder::from(&reference), reference, last_written: None }
    }

    pub fn having_written(self, secret: Option<&ObjectReference>) -> Self {
        Self { last_written: secret.and_then(|secret| secret.uid.clone()), ..self }
    }
}

/// A Secret as its owner wants it.
#[derive(Clone, Debug, Default)]
pub struct Desired {
    pub type_: String,
    pub data: Data,
    pub labels: Strings,
    pub annotations: Strings,
    /// `None` for data that does not come from a token.
    pub origin: Option<Origin>,
    /// Where the owner's status says its data last came from. It outlasts the Secret and its annotations.
    pub last_origin: Option<Origin>,
    /// The user has asked for this store's data, whichever store the Secret's came from.
    pub store_is_chosen: bool,
    /// The spec names its HSMDevice, instead of taking the default.
    pub names_device: bool,
    pub policy: CreationPolicy,
    pub immutable: bool,
    pub replace_immutable: bool,
}

/// Why a Secret is left as it is. None of these holds a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the Secret exists and is not ours; choose another name, or set creationPolicy to Adopt or Merge"
    )]
    Foreign,
    #[error("the Secret is written by {0}; choose another name, or remove that resource")]
    HeldBy(Holder),
    #[error("the Secret was written by {0}; to take it over, set creationPolicy to Adopt")]
    LeftBy(Holder),
    #[error(
        "the Secret is controlled by {0}; choose another name, or remove that owner reference and adopt it"
    )]
    ControlledBy(Holder),
    #[error("the Secret's key {key} is merged in by {holder}; rename the key, or remove that resource")]
    KeyHeldBy { key: String, holder: Holder },
    #[error(
        "the existing Secret has the type {found}, not {wanted}; adoption does not change a type, so make them agree"
    )]
    AdoptedType { found: String, wanted: String },
    #[error("the Secret does not exist; create it, or choose a creationPolicy other than Merge")]
    NothingToMergeInto,
    #[error("the Secret is being deleted; it is written again once its finalizers are gone")]
    Terminating,
    #[error(
        "the Secret is immutable and its source has changed; delete it, or set replaceImmutable on an HSMSecret"
    )]
    Immutable,
    #[error("Secrets of the type {0} grant access to the cluster and are never written; choose another type")]
    ForbiddenType(String),
    #[error("{0}")]
    InvalidData(String),
    #[error("{0}")]
    InvalidMetadata(String),
    #[error(
        "its data came from another store than the tokens hold now; have an administrator attach a token of that store or restore its \
         backup, or take this store's values by changing the hsm.j5t.io/force-sync annotation"
    )]
    OtherStore,
    #[error("this resource is being deleted, so the Secret is left as it is")]
    OwnerLeaving,
    #[error(transparent)]
    Stale(#[from] Regression),
}

impl Refusal {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Foreign
            | Self::HeldBy(_)
            | Self::LeftBy(_)
            | Self::ControlledBy(_)
            | Self::KeyHeldBy { .. }
            | Self::AdoptedType { .. } => reasons::SECRET_CONFLICT,
            Self::NothingToMergeInto => reasons::SECRET_MISSING,
            Self::Terminating => reasons::SECRET_TERMINATING,
            Self::Immutable => reasons::SECRET_IMMUTABLE,
            Self::ForbiddenType(_) => reasons::FORBIDDEN_SECRET_TYPE,
            Self::InvalidData(_) => reasons::INVALID_SECRET_DATA,
            Self::InvalidMetadata(_) => reasons::INVALID_SPEC,
            Self::OtherStore => reasons::OTHER_STORE,
            // It is no trouble, so it makes no Event.
            Self::OwnerLeaving => reasons::PENDING,
            Self::Stale(_) => reasons::STALE_TOKEN,
        }
    }
}

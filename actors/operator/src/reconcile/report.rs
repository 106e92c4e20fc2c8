//! Saying how a resource is doing: in its Ready condition, in Events, and in its actor's snapshot.

use std::fmt::Display;

use hsm_crds::conditions::{self, Condition, READY};
use hsm_crds::reasons;
use hsm_supervisor::Context;
use jiff::Timestamp;
use kube::core::object::HasStatus;
use serde::Serialize;

use crate::Manager;
use crate::access::{Denied, LimitExceeded};
use crate::catalog::StoreError;
use crate::kubernetes::{ApiError, write_status};
use crate::target::WriteError;
use crate::template::TemplateError;
use crate::watch::{Cache, Watchable};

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
    pub passing: bool,
}

impl Failure {
    pub fn passing(problem: Problem) -> Self {
        Self { problem, passing: true }
    }

    pub fn with_secret(name: &str, error: &WriteError) -> Self {
        Self {
            problem: Problem::new(error.reason(), format!("Secret {name}: {error}")),
            passing: error.is_passing(),
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { problem, passing: false }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::passing(error.into())
    }
}

impl From<TemplateError> for Failure {
    fn from(error: TemplateError) -> Self {
        Self { passing: matches!(error, TemplateError::NoSandbox(_)), problem: error.into() }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { passing: !matches!(error, StoreError::Content(_)), problem: error.into() }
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

    pub fn set_in(&self, conditions: &mut Vec<Condition>, generation: Option<i64>) {
        let ready =
            conditions::new(READY, self.ready, self.reason, &*self.message, generation, Timestamp::now());
        conditions::set(conditions, ready);
    }

    /// Shows the verdict, and counts the pass that has just reached it.
    pub fn conclude(&self, kind: &str, cx: &Context) {
        self.show(cx);
        crate::metrics::record_sync(kind, self.reason, cx.busy_for());
    }

    pub fn show(&self, cx: &Context) {
        if self.ready {
            cx.report().healthy(self.reason)
        } else {
            cx.report().troubled(self.reason, &*self.message)
        }
    }
}

/// A status with a Ready condition.
pub trait Reported: Serialize + PartialEq {
    fn ready(&self) -> Option<&Condition>;
}

macro_rules! reported {
    ($($status:ident),*) => {$(
        impl Reported for hsm_crds::$status {
            fn ready(&self) -> Option<&Condition> {
                conditions::find(&self.conditions, READY)
            }
        }
    )*};
}

reported!(
    HSMSecretStatus,
    HSMPushSecretStatus,
    ClusterGeneratorStatus,
    ClusterHSMSecretStatus,
    SecretReplicaStatus,
    SecretServiceStatus
);

/// Writes the status if it differs, and an Event if trouble began, changed its kind, or ended.
pub async fn publish<K>(
    manager: &Manager,
    cache: &Cache<K>,
    object: &K,
    status: &K::Status,
) -> Result<(), ApiError>
where
    K: Watchable + HasStatus<Status: Reported>,
{
    if !write_status(&manager.client, cache, object, status).await? {
        return Ok(());
    }
    let is_trouble = |ready: &&Condition| ready.status != "True" && ready.reason != reasons::PENDING;
    let before = object.status().and_then(Reported::ready).filter(is_trouble).map(|ready| &ready.reason);
    match (before, status.ready()) {
        (_, Some(now)) if is_trouble(&now) && before != Some(&now.reason) => {
            manager.events.warning(object, &now.reason, &now.message).await;
        }
        (Some(before), Some(now)) if now.status == "True" => {
            manager.events.normal(object, reasons::RECOVERED, &format!("ready again after {before}")).await;
        }
        _ => {}
    }
    Ok(())
}

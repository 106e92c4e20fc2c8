//! Status conditions.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::ObjectMeta;

use crate::{names::annotations, reasons};

/// Every kind has this condition.
pub const READY: &str = "Ready";
/// False in place of a false [`READY`], on a resource that is not to be waited for.
pub const AVAILABLE: &str = "Available";
/// The Go operator's condition on an HSMPool: its reason is the pool's phase.
pub const DEVICE_AGGREGATION: &str = "DeviceAggregation";

/// On an HSMPool and its HSMDevice, while some token needs attention.
pub const DEGRADED: &str = "Degraded";
/// On an HSMPool and its HSMDevice, while the losers of concurrent writes are kept.
pub const CONFLICTS: &str = "Conflicts";
/// On an HSMPool and its HSMDevice, while the PIN Secret holds a PIN that was rotated away.
pub const PIN_SECRET_OUTDATED: &str = "PinSecretOutdated";
/// On an HSMPool and its HSMDevice, while a backup that is due cannot be made.
pub const BACKUP_FAILING: &str = "BackupFailing";
/// On an HSMPool and its HSMDevice, while the store has one copy and no automatic backup.
pub const UNPROTECTED: &str = "Unprotected";

/// The API server refuses a longer message.
const MAX_MESSAGE_BYTES: usize = 32 * 1024;

/// A condition as observed at `now`, for [`set`].
pub fn new(
    type_: &str,
    holds: bool,
    reason: &str,
    message: impl Into<String>,
    generation: Option<i64>,
    now: Timestamp,
) -> Condition {
    let mut message = message.into();
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Condition {
        type_: type_.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: generation,
        last_transition_time: crate::time::to_api(now),
    }
}

/// Adds or replaces the condition of that type. Its transition time moves only when its status does.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition) {
    match conditions.iter_mut().find(|existing| existing.type_ == condition.type_) {
        Some(existing) => {
            if existing.status == condition.status {
                condition.last_transition_time = existing.last_transition_time.clone();
            }
            *existing = condition;
        }
        None => conditions.push(condition),
    }
}

/// Sets a [`READY`] condition, and puts it first, where `kubectl get` reads it.
///
/// To kstatus, and so to Helm and Flux, a false `Ready` means "wait". On a resource that is not to be waited for it
/// goes by the name [`AVAILABLE`], unless the resource itself is wrong. `Ready` is never true in its place, so
/// `kubectl wait` can still be trusted.
pub fn set_readiness(conditions: &mut Vec<Condition>, mut ready: Condition, resource: &ObjectMeta) {
    let wait = resource.annotations.as_ref().and_then(|all| all.get(annotations::WAIT));
    let is_mistake = [reasons::INVALID_SPEC, reasons::WRONG_NAMESPACE].contains(&ready.reason.as_str());
    if wait.is_some_and(|wait| wait == "false") && ready.status != "True" && !is_mistake {
        ready.type_ = AVAILABLE.into();
    }
    if let Some(before) = readiness(conditions).filter(|before| before.status == ready.status) {
        ready.last_transition_time = before.last_transition_time.clone();
    }
    conditions.retain(|condition| ![READY, AVAILABLE].contains(&condition.type_.as_str()));
    conditions.insert(0, ready);
}

/// What [`set_readiness`] set, under either name.
pub fn readiness(conditions: &[Condition]) -> Option<&Condition> {
    find(conditions, READY).or_else(|| find(conditions, AVAILABLE))
}

pub fn remove(conditions: &mut Vec<Condition>, type_: &str) {
    conditions.retain(|condition| condition.type_ != type_);
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(|condition| condition.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(holds: bool, reason: &str, second: i64) -> Condition {
        new(READY, holds, reason, "", Some(1), Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = vec![];
        set(&mut conditions, ready(false, "A", 10));
        set(&mut conditions, ready(false, "B", 20));
        assert_eq!(conditions, [ready(false, "B", 10)]);
        set(&mut conditions, ready(true, "C", 30));
        assert_eq!(conditions, [ready(true, "C", 30)]);
        assert!(is_true(&conditions, READY));
    }

    #[test]
    fn a_condition_equals_its_echo_from_the_api_server() {
        let now = Timestamp::from_millisecond(1_234_567).unwrap();
        let condition = new(READY, true, "A", "é".repeat(20_000), None, now);
        let echo: Condition = serde_json::from_value(serde_json::to_value(&condition).unwrap()).unwrap();
        assert_eq!(condition, echo);
        assert_eq!(condition.message.len(), MAX_MESSAGE_BYTES);
    }
}

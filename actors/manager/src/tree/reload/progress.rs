//! What to tell a workload's owner about a restart. Pure.
//!
//! A new template only asks for new pods. That the workload restarted is said once its status shows them.

use hsm_crds::reasons;
use kube::runtime::events::EventType;
use serde::{Deserialize, Serialize};

use super::workload::{Hold, Workload};

/// An Event holds little, and all of a namespace's entries share one Secret.
const MOST_NAME_BYTES: usize = 512;

#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    pub type_: EventType,
    pub reason: &'static str,
    pub note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    stamp: String,
    /// What changed.
    #[serde(rename = "secrets")]
    causes: String,
    /// The Unix second from which it counts as stalled. `None` once there has been a warning.
    pub overdue_at: Option<i64>,
}

/// For a workload that has just been given `stamp`.
pub fn begin(workload: &Workload, stamp: &str, causes: &str, overdue_at: i64) -> (Notice, Option<Rollout>) {
    let causes = &causes[..causes.floor_char_boundary(MOST_NAME_BYTES)];
    let rollout = |overdue_at| Some(Rollout { stamp: stamp.into(), causes: causes.into(), overdue_at });
    let notice =
        |type_, reason, rest: &str| Notice { type_, reason, note: format!("{causes} changed, {rest}") };
    if !workload.pods.are_wanted {
        return (
            notice(EventType::Normal, reasons::RELOAD_REQUESTED, "and there is no pod to replace"),
            None,
        );
    }
    let Some(hold) = workload.pods.hold else {
        let notice = notice(EventType::Normal, reasons::RELOAD_REQUESTED, "so its pods are to be replaced");
        return (notice, rollout(Some(overdue_at)));
    };
    let why = match hold {
        Hold::Paused => "it is paused; resume it".into(),
        Hold::OnDelete => "its update strategy is OnDelete; delete them".into(),
        Hold::Partition(first) => format!("its partition holds those below {first} back; lower it"),
        Hold::UnreadyPod => "it waits for a pod that is not ready; delete that pod, if it stays so".into(),
    };
    let rest = format!("but pods keep the old values, since {why}");
    (notice(EventType::Warning, reasons::RELOAD_HELD, &rest), rollout(None))
}

/// What there is to say by `now`, and what is left to follow.
pub fn follow(workload: &Workload, rollout: Rollout, now: i64) -> (Option<Notice>, Option<Rollout>) {
    // After `kubectl rollout undo`, the pods that are current may be the old ones.
    if workload.stamp.as_ref() != Some(&rollout.stamp) || !workload.pods.are_wanted {
        return (None, None);
    }
    let causes = &rollout.causes;
    if workload.pods.are_current() {
        let note = format!("restarted, since {causes} changed");
        return (Some(Notice { type_: EventType::Normal, reason: reasons::RELOADED, note }), None);
    }
    if rollout.overdue_at.is_none_or(|overdue_at| now < overdue_at) {
        return (None, Some(rollout));
    }
    let note = format!(
        "{causes} changed, but the rollout has not ended, so pods may keep the old values; see `kubectl rollout status`"
    );
    let notice = Notice { type_: EventType::Warning, reason: reasons::RELOAD_HELD, note };
    (Some(notice), Some(Rollout { overdue_at: None, ..rollout }))
}

#[cfg(test)]
mod tests {
    use super::super::workload::Pods;
    use super::*;

    fn workload(stamp: &str, pods: &Pods) -> Workload {
        Workload { stamp: Some(stamp.into()), pods: pods.clone(), ..Workload::default() }
    }

    #[test]
    fn a_restart_is_announced_only_when_no_old_pod_is_left() {
        let (none, done) = (Pods::default(), Pods { are_wanted: true, ..Pods::default() });
        let rolling = Pods { rolling: true, ..done.clone() };
        let held = Pods { some_are_old: true, hold: Some(Hold::Partition(1)), ..done.clone() };
        for (case, first, later, expected) in [
            (
                "it rolls",
                &done,
                vec![("new", &rolling, 1), ("new", &done, 2), ("new", &done, 99)],
                "Requested ed",
            ),
            ("it stalls", &done, vec![("new", &rolling, 10), ("new", &rolling, 99)], "Requested Held"),
            ("it is held", &held, vec![("new", &held, 99)], "Held"),
            ("it is let go", &held, vec![("new", &held, 1), ("new", &done, 99)], "Held ed"),
            ("it has no pods", &none, vec![("new", &done, 1)], "Requested"),
            ("it is scaled to zero", &done, vec![("new", &none, 1), ("new", &done, 2)], "Requested"),
            ("it is undone", &done, vec![("old", &done, 1)], "Requested"),
        ] {
            let (notice, mut rollout) = begin(&workload("old", first), "new", "db", 10);
            let mut said = vec![notice.reason];
            for (stamp, pods, now) in later {
                let (notice, left) =
                    rollout.map_or((None, None), |it| follow(&workload(stamp, pods), it, now));
                said.extend(notice.map(|notice| notice.reason));
                rollout = left;
            }
            assert_eq!(said.join(" ").replace("Reload", ""), expected, "{case}");
        }
    }
}

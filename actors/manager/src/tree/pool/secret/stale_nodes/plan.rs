//! When to suspect the kubelets, and when a node is clear. Pure.

use std::collections::{BTreeMap, BTreeSet};

use hsm_crds::HSMSecretStatus;

use crate::shared::secret_writer::WrittenSecret;

/// In place of names that are not known yet, or too many for a status.
pub const ANY: &str = "*";
const MOST_NODES: usize = 500;

/// A pod that keeps the Secret in its kubelet's cache.
pub struct User {
    pub node: String,
    /// It runs, and could not have started without the Secret.
    pub has_read_it: bool,
}

/// By the pod's UID.
pub type Users = BTreeMap<String, User>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    /// Every node that has a user may hold the earlier Secret.
    Replaced,
    /// Status knows of no earlier one, but a pod that runs already must have read one.
    MayHaveExisted,
}

/// `before` is the status from before the write. `is_repair`: the data is what that status records.
pub fn suspicion(before: &HSMSecretStatus, written: &WrittenSecret, is_repair: bool) -> Option<Suspicion> {
    let earlier = before.secret_ref.as_ref().filter(|earlier| earlier.name == written.reference.name);
    match earlier {
        _ if !written.involves_immutable => None,
        Some(earlier) => (earlier.uid != written.reference.uid && !is_repair).then_some(Suspicion::Replaced),
        None => written.is_new.then_some(Suspicion::MayHaveExisted),
    }
}

pub fn still_in_use(stale: &[String], users: &Users) -> Vec<String> {
    let is_stale = |node: &&String| stale.iter().any(|name| name == ANY || name == *node);
    let nodes: BTreeSet<_> = users.values().map(|user| &user.node).filter(is_stale).cloned().collect();
    if nodes.len() > MOST_NODES { vec![ANY.into()] } else { nodes.into_iter().collect() }
}

/// Whether some stale node has none of the users that it had.
pub fn has_new_faces(stale: &[String], earlier: &Users, users: &Users) -> bool {
    let kept: BTreeSet<_> =
        users.iter().filter(|(uid, _)| earlier.contains_key(*uid)).map(|(_, user)| &user.node).collect();
    stale.iter().any(|node| node != ANY && !kept.contains(node))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ObjectReference;

    use super::*;

    #[test]
    fn only_another_object_with_other_data_is_suspect() {
        let secret = |name: &str, uid: &str| ObjectReference {
            name: Some(name.into()),
            uid: Some(uid.into()),
            ..Default::default()
        };
        for (case, earlier, is_new, involves_immutable, is_repair, expected) in [
            ("replaced", Some(("s", "1")), true, true, false, Some(Suspicion::Replaced)),
            ("replaced before a crash", Some(("s", "1")), false, true, false, Some(Suspicion::Replaced)),
            ("deleted and repaired", Some(("s", "1")), true, true, true, None),
            ("mutable", Some(("s", "1")), true, false, false, None),
            ("labelled", Some(("s", "2")), false, true, false, None),
            ("made", None, true, true, false, Some(Suspicion::MayHaveExisted)),
            ("renamed", Some(("other", "1")), true, true, false, Some(Suspicion::MayHaveExisted)),
            ("adopted as it is", None, false, true, false, None),
        ] {
            let before = HSMSecretStatus {
                secret_ref: earlier.map(|(name, uid)| secret(name, uid)),
                ..Default::default()
            };
            let written =
                WrittenSecret { reference: secret("s", "2"), changed: true, is_new, involves_immutable };
            assert_eq!(suspicion(&before, &written, is_repair), expected, "{case}");
        }
    }
}

//! What becomes of a SecretReplica's copy, given its source. Pure.

use std::sync::Arc;

use hsm_crds::names::annotations;
use hsm_crds::{CreationPolicy, DeletionPolicy, ReplicaSource, SecretReplica, reasons};
use kube::{ResourceExt, core::ObjectMeta};

use crate::shared::ownership::{Holder, annotation};
use crate::shared::problem::Problem;
use crate::shared::secret_writer::{Desired, SecretContent};

#[derive(Clone, Default, PartialEq)]
pub enum Source {
    /// The hub has not answered yet.
    #[default]
    Pending,
    Present(Arc<SecretContent>),
    Gone,
    /// A Secret of this cluster, with this UID, that does not name the namespace.
    Withheld(Option<String>),
    Failing(Problem),
}

pub enum Step {
    Wait,
    Write(Box<Desired>),
    /// Remove the copy, and report this.
    Withdraw(Problem),
    Leave(Problem),
}

pub fn step(resource: &SecretReplica, source: &Source, copy: Option<&ObjectMeta>) -> Step {
    let (from, policy) = (&resource.spec.source, resource.spec.creation_policy.unwrap_or_default());
    let (name, is_local) =
        (format!("{}/{}", from.namespace, from.name), from.kubeconfig_secret_ref.is_none());
    // Two replicas that merge into one Secret must not fight over the annotations.
    let [name_key, uid_key] = [annotations::REPLICA_OF, annotations::SOURCE_UID].map(|key| match policy {
        CreationPolicy::Merge => format!("{key}-{}", Holder::of(resource).tag()),
        _ => key.to_owned(),
    });
    let withheld_uid = match source {
        Source::Pending => return Step::Wait,
        Source::Failing(problem) => return Step::Leave(problem.clone()),
        Source::Present(content) => {
            let uid = content.meta.uid.clone().filter(|_| is_local).map(|uid| (uid_key, uid));
            let annotations = uid.into_iter().chain([(name_key, name)]).collect();
            let (type_, data) = (content.type_.clone(), content.data.clone());
            return Step::Write(Box::new(Desired { type_, data, annotations, policy, ..Desired::default() }));
        }
        Source::Gone => None,
        Source::Withheld(uid) => uid.as_deref(),
    };
    let recorded = |key| copy.and_then(|copy| annotation(copy, key));
    // A mistyped source is missing too, and must not take the copy of the real one with it.
    let is_of_this_source = recorded(&name_key) == Some(&name);
    // A local source is gone when no Secret has its UID. Going by its name, a forged copy would tell a tenant
    // whether a Secret of that name exists.
    let is_gone = !is_local || recorded(&uid_key).is_some_and(|uid| Some(uid) != withheld_uid);
    let problem = match is_local {
        true => not_granted(&resource.namespace().unwrap_or_default(), from),
        false => Problem::new(reasons::SOURCE_NOT_FOUND, format!("the hub has no Secret {name}")),
    };
    let deletes = resource.spec.deletion_policy != Some(DeletionPolicy::Retain);
    if deletes && is_of_this_source && is_gone { Step::Withdraw(problem) } else { Step::Leave(problem) }
}

/// The same whether or not the Secret exists.
fn not_granted(namespace: &str, source: &ReplicaSource) -> Problem {
    let message = format!(
        "Secret {}/{} does not exist, or its {} annotation does not name {namespace}",
        source.namespace,
        source.name,
        annotations::REPLICATE_TO,
    );
    Problem::new(reasons::ACCESS_DENIED, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_copy_of_a_source_that_is_gone_is_removed() {
        let copy =
            |of: &str| json!({"annotations": {annotations::REPLICA_OF: of, annotations::SOURCE_UID: "1"}});
        let withheld = |uid: &str| Source::Withheld(Some(uid.into()));
        for (case, source, copy, policy, removes) in [
            ("deleted", Source::Gone, copy("a/s"), "Delete", true),
            ("to be retained", Source::Gone, copy("a/s"), "Retain", false),
            ("mistyped", Source::Gone, copy("a/other"), "Delete", false),
            ("no longer granted", withheld("1"), copy("a/s"), "Delete", false),
            ("made anew without the grant", withheld("2"), copy("a/s"), "Delete", true),
            ("unreachable", Source::Failing(Problem::new("", "")), copy("a/s"), "Delete", false),
        ] {
            let spec = json!({"source": {"namespace": "a", "name": "s"}, "deletionPolicy": policy});
            let resource = serde_json::from_value(json!({"metadata": {"name": "r"}, "spec": spec})).unwrap();
            let step = step(&resource, &source, Some(&serde_json::from_value(copy).unwrap()));
            assert_eq!(matches!(step, Step::Withdraw(_)), removes, "{case}");
        }
    }
}

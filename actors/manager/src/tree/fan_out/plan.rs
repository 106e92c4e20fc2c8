//! What a ClusterHSMSecret needs done in one namespace. Pure.

use hsm_crds::conditions;
use hsm_crds::{
    ClusterHSMSecret, ClusterHSMSecretSpec, ClusterHSMSecretStatus, HSMSecret, NamespaceFailure, reasons,
};
use kube::ResourceExt;
use kube::core::{ObjectMeta, Selector, SelectorExt};

use crate::shared::ownership;
use crate::shared::problem::{Problem, Verdict};

const LISTED_FAILURES: usize = 100;

pub struct Selection<'a> {
    names: &'a [String],
    selector: Option<Selector>,
}

impl<'a> Selection<'a> {
    /// A selector that cannot be read is an error, not one that matches nothing: that would delete every Secret.
    pub fn of(spec: &'a ClusterHSMSecretSpec) -> Result<Self, Problem> {
        let selector = spec.namespace_selector.clone().map(Selector::try_from).transpose();
        let selector = selector
            .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("namespaceSelector: {error}")))?;
        Ok(Self { names: &spec.namespaces, selector })
    }

    pub fn matches(&self, namespace: &ObjectMeta) -> bool {
        let selected =
            |selector: &Selector| selector.matches(namespace.labels.as_ref().unwrap_or(&Default::default()));
        let named = namespace.name.as_ref().is_some_and(|name| self.names.contains(name));
        namespace.deletion_timestamp.is_none() && (named || self.selector.as_ref().is_some_and(selected))
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// The namespace does not match, and holds nothing of ours.
    Ignore,
    /// Create the HSMSecret, or replace it if this has a resourceVersion.
    Write(Box<HSMSecret>),
    Delete,
    Pending,
    Ready,
    Failing(NamespaceFailure),
}

pub fn step(parent: &ClusterHSMSecret, namespace: &str, matches: bool, child: Option<&HSMSecret>) -> Step {
    let failing = |reason: &str, message: &str| {
        Step::Failing(NamespaceFailure {
            namespace: namespace.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
        })
    };
    let mut wanted = child.cloned().unwrap_or_else(|| HSMSecret::new(&parent.name_any(), Default::default()));
    let is_ours = child.is_some_and(|child| ownership::is_child(&child.metadata, parent));
    let may_prune = child.is_some_and(|child| ownership::may_prune(&child.metadata, parent));
    let is_leaving = child.is_some_and(|child| child.metadata.deletion_timestamp.is_some());
    match matches {
        false if may_prune && !is_leaving => return Step::Delete,
        false => return Step::Ignore,
        true if is_leaving => return Step::Pending,
        true if child.is_some() && !is_ours => {
            return failing(
                reasons::NAME_TAKEN,
                "an HSMSecret of this name exists and is not ours; remove it",
            );
        }
        true => ownership::claim(&mut wanted.metadata, parent),
    }
    wanted.spec = parent.spec.hsm_secret_spec.clone();
    let Some(child) = child.filter(|child| **child == wanted) else {
        wanted.metadata.namespace = Some(namespace.to_owned());
        return Step::Write(Box::new(wanted));
    };
    let ready = child.status.as_ref().and_then(|status| conditions::readiness(&status.conditions));
    match ready.filter(|ready| ready.observed_generation == child.metadata.generation) {
        None => Step::Pending,
        Some(ready) if ready.status == "True" => Step::Ready,
        Some(ready) => failing(&ready.reason, &ready.message),
    }
}

pub fn summarize(
    status: &mut ClusterHSMSecretStatus,
    matched: i64,
    ready: i64,
    mut failures: Vec<NamespaceFailure>,
) -> Verdict {
    let failing = failures.len();
    failures.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    failures.truncate(LISTED_FAILURES);
    status.matched_namespaces = matched;
    status.ready_namespaces = ready;
    status.failures = failures;
    if failing > 0 {
        Problem::new(
            reasons::NAMESPACES_FAILING,
            format!("{failing} of {matched} namespaces fail; status.failures says why"),
        )
        .into()
    } else if ready < matched {
        Problem::new(reasons::PENDING, "some HSMSecrets have not synced yet").into()
    } else {
        Verdict::ready(reasons::IN_SYNC, if matched == 0 { "no namespace matches" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parent(mut spec: Value) -> ClusterHSMSecret {
        spec["hsmSecretSpec"] = json!({"path": "shared/ca"});
        let metadata = json!({"name": "ca", "uid": "1", "labels": {"argocd.argoproj.io/instance": "app"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn namespaces_match_by_name_or_label_until_they_are_deleted() {
        let parent =
            parent(json!({"namespaces": ["named"], "namespaceSelector": {"matchLabels": {"ca": "yes"}}}));
        for (namespace, matches) in [
            (json!({"name": "named"}), true),
            (json!({"name": "other", "labels": {"ca": "yes"}}), true),
            (json!({"name": "other"}), false),
            (json!({"name": "named", "deletionTimestamp": "2025-01-01T00:00:00Z"}), false),
        ] {
            assert_eq!(
                Selection::of(&parent.spec).unwrap().matches(&serde_json::from_value(namespace).unwrap()),
                matches
            );
        }
        let typo = self::parent(
            json!({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}),
        );
        assert!(Selection::of(&typo.spec).is_err());
    }

    #[test]
    fn only_our_own_children_are_changed_or_deleted() {
        let parent = parent(json!({}));
        let Step::Write(ours) = step(&parent, "a", true, None) else { panic!("no child is created") };
        assert_eq!((&ours.spec, &ours.metadata.labels), (&parent.spec.hsm_secret_spec, &None));
        assert_eq!(step(&parent, "a", true, Some(&ours)), Step::Pending);
        assert_eq!(step(&parent, "a", false, Some(&ours)), Step::Delete);
        let edited = HSMSecret { spec: Default::default(), ..(*ours).clone() };
        assert_eq!(step(&parent, "a", true, Some(&edited)), Step::Write(ours));

        let Step::Write(mut restored) = step(&parent, "a", true, None) else { panic!("no child is created") };
        restored.metadata.owner_references = None;
        let mut restored_parent = parent.clone();
        restored_parent.metadata.uid = Some("2".into());
        assert!(matches!(step(&restored_parent, "a", true, Some(&restored)), Step::Write(_)));
        assert_eq!(step(&parent, "a", false, Some(&restored)), Step::Ignore, "an orphan is not ours");
        assert_eq!(step(&restored_parent, "a", false, Some(&restored)), Step::Ignore, "nor a namesake's");

        let foreign = HSMSecret::new("ca", Default::default());
        assert!(
            matches!(step(&parent, "a", true, Some(&foreign)), Step::Failing(failure) if failure.reason == reasons::NAME_TAKEN)
        );
        assert_eq!(step(&parent, "a", false, Some(&foreign)), Step::Ignore);
    }
}

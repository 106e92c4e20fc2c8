//! The one access check, for every kind and every route.
//!
//! [`check`] says whether a namespace may use a path. It never looks at the store, so a denial is the same
//! whether or not the path exists. [`WriteLimiter`] then bounds how much and how often a namespace writes.

mod limits;
mod pattern;

use std::collections::BTreeMap;

pub use hsm_crds::Verb;
use hsm_crds::{AccessRule, HSMDevice};
use hsm_proto::SecretPath;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

pub use self::limits::{Growth, LimitExceeded, Reservation, WriteLimiter, check_quota};

/// The namespace that asks.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub namespace: &'a str,
    /// `None` where Namespaces cannot be read. No selector matches then, not even a negative one.
    pub labels: Option<&'a BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error(
        "namespace {namespace} may not {verb} {path}; an administrator can add this to spec.access of HSMDevice {device}: \
         {{namespaces: [{namespace:?}], paths: [\"{path}\"], verbs: [{verb}]}}{}",
        if *.selectors_skipped { " (a namespaceSelector has no effect with --watch-namespaces)" } else { "" }
    )]
    NoRule { namespace: String, verb: Verb, path: SecretPath, device: String, selectors_skipped: bool },
    #[error("{path} keeps the losing side of a conflict, which only the operator's namespace may use")]
    Conflict { path: SecretPath },
    #[error(
        "{path} is kept for sealing keys, which nobody may read or write; see `kubectl hsm sealing-key --help`"
    )]
    SealingKey { path: SecretPath },
    #[error("{field} names another namespace; a resource may refer only to Secrets of its own")]
    OtherNamespace { field: &'static str },
}

/// Whether a resource in `own` may refer to a Secret in `named`, which its spec gives in `field`.
pub fn check_reference(own: &str, named: Option<&str>, field: &'static str) -> Result<(), Denied> {
    if named.is_none_or(|named| named.is_empty() || named == own) {
        Ok(())
    } else {
        Err(Denied::OtherNamespace { field })
    }
}

/// Whether `subject` may use `path` on `device`, which is in the operator's namespace.
pub fn check(device: &HSMDevice, subject: Subject<'_>, verb: Verb, path: &SecretPath) -> Result<(), Denied> {
    if path.is_sealing_key() {
        return Err(Denied::SealingKey { path: path.clone() });
    }
    if is_operator(device, subject.namespace) {
        return Ok(());
    }
    if path.is_conflict() {
        return Err(Denied::Conflict { path: path.clone() });
    }
    let spec = &device.spec;
    if path.namespace() == Some(subject.namespace) && spec.namespace_access.unwrap_or_default().grants(verb) {
        return Ok(());
    }
    let mut rules = spec.access.iter().filter(|rule| {
        rule.grants(verb) && rule.paths.iter().any(|pattern| pattern::matches(pattern, path.as_str()))
    });
    if rules.clone().any(|rule| applies_to(rule, subject)) {
        return Ok(());
    }
    Err(Denied::NoRule {
        namespace: subject.namespace.to_owned(),
        verb,
        path: path.clone(),
        device: device.name_any(),
        selectors_skipped: subject.labels.is_none() && rules.any(|rule| rule.namespace_selector.is_some()),
    })
}

fn is_operator(device: &HSMDevice, namespace: &str) -> bool {
    device.metadata.namespace.as_deref() == Some(namespace)
}

fn applies_to(rule: &AccessRule, subject: Subject<'_>) -> bool {
    let selected = || {
        let selector = Selector::try_from(rule.namespace_selector.clone()?).ok()?;
        Some(selector.matches(subject.labels?))
    };
    rule.namespaces.iter().any(|name| name == "*" || name == subject.namespace) || selected() == Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Verb::{Read, Write};
    use super::*;

    pub fn device(mut spec: Value) -> HSMDevice {
        spec["deviceType"] = json!("SoftHSM");
        serde_json::from_value(json!({"metadata": {"name": "lab", "namespace": "operator"}, "spec": spec}))
            .unwrap()
    }

    fn ask(device: &HSMDevice, namespace: &str, verb: Verb, path: &str) -> Result<(), Denied> {
        check(device, Subject { namespace, labels: None }, verb, &path.parse().unwrap())
    }

    #[test]
    fn by_default_a_namespace_has_only_its_own_paths() {
        let device = device(json!({}));
        for (namespace, path, allowed) in [
            ("team-a", "ns/team-a/db", true),
            ("team-a", "ns/team-a/deep/er", true),
            ("team-a", "ns/team-a", false),
            ("team-a", "ns/team-ab/db", false),
            ("team-ab", "ns/team-a/db", false),
            ("team-a", "x/ns/team-a/db", false),
            ("team-a", "db", false),
            ("operator", "ns/team-a/db", true),
            ("operator", "_conflicts/db/1-1", true),
            ("operator", "_sealing-keys/age1x", false),
            ("operator", "_conflicts/_sealing-keys/age1x/1-1", false),
        ] {
            for verb in [Read, Write] {
                assert_eq!(ask(&device, namespace, verb, path).is_ok(), allowed, "{namespace} {verb} {path}");
            }
        }
    }

    #[test]
    fn namespace_access_narrows_a_namespaces_own_paths() {
        for (access, expected) in
            [("ReadWrite", [true, true]), ("Read", [true, false]), ("None", [false, false])]
        {
            let device = device(json!({"namespaceAccess": access}));
            assert_eq!([Read, Write].map(|verb| ask(&device, "a", verb, "ns/a/db").is_ok()), expected);
        }
    }

    #[test]
    fn a_rule_grants_only_its_namespaces_paths_and_verbs() {
        let device = device(json!({"access": [
            {"namespaces": ["prod"], "paths": ["db", "shared/**"]},
            {"namespaces": ["*"], "paths": ["inbox/*"], "verbs": ["write"]},
            {"namespaces": ["audit"], "paths": ["**"]},
        ]}));
        for (namespace, verb, path, allowed) in [
            ("prod", Read, "db", true),
            ("prod", Read, "shared/a/b", true),
            ("prod", Write, "db", false),
            ("prod", Read, "db-prod", false),
            ("dev", Read, "db", false),
            ("dev", Write, "inbox/x", true),
            ("dev", Read, "inbox/x", false),
            ("audit", Read, "ns/prod/db", true),
            ("audit", Read, "_conflicts/db/1-1", false),
        ] {
            assert_eq!(ask(&device, namespace, verb, path).is_ok(), allowed, "{namespace} {verb} {path}");
        }
    }

    #[test]
    fn a_selector_fails_closed() {
        let rule = |operator| {
            let expression = json!({"key": "tier", "operator": operator, "values": ["dev"]});
            device(
                json!({"access": [{"namespaceSelector": {"matchExpressions": [expression]}, "paths": ["db"]}]}),
            )
        };
        let allows = |device: &HSMDevice, tier: &str| {
            let labels = BTreeMap::from([("tier".to_owned(), tier.to_owned())]);
            check(device, Subject { namespace: "a", labels: Some(&labels) }, Read, &"db".parse().unwrap())
                .is_ok()
        };
        assert!(allows(&rule("NotIn"), "prod"));
        assert!(!allows(&rule("NotIn"), "dev"));
        assert!(!allows(&rule("Typo"), "prod"));
        let unreadable = ask(&rule("NotIn"), "a", Read, "db").unwrap_err();
        assert!(unreadable.to_string().contains("--watch-namespaces"));
    }

    #[test]
    fn a_denial_quotes_the_rule_that_would_allow_it() {
        assert_eq!(
            ask(&device(json!({})), "prod", Read, "db").unwrap_err().to_string(),
            "namespace prod may not read db; an administrator can add this to spec.access of HSMDevice lab: \
             {namespaces: [\"prod\"], paths: [\"db\"], verbs: [read]}"
        );
    }
}

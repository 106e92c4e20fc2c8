//! Checks each link of the chain from a token to a Secret, given the resources' statuses. Pure.

use std::fmt;

use hsm_crds::{HSMPoolStatus, HSMSecret, TokenStatus, conditions, reasons};
use kube::ResourceExt;
use serde::Serialize;

use crate::plugin::output::counted;

/// In the order in which each needs the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    Crds,
    Manager,
    Certificates,
    Discovery,
    Token,
    Admission,
    Pin,
    Agent,
    Store,
    Backup,
    Access,
    Secret,
    Resources,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// One token, node or namespace fails here, and another carries on.
    Warning,
    /// The user may not look.
    Skipped,
    /// Somebody must act, though the later links do not depend on it.
    Failing,
    Broken,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crds => f.write_str("CRDs"),
            Self::Pin => f.write_str("PIN"),
            Self::Secret => f.write_str("Secret"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = format!("{self:?}");
        f.write_str(&if matches!(self, Self::Broken | Self::Failing) {
            word.to_uppercase()
        } else {
            word.to_lowercase()
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub link: Link,
    #[serde(rename = "verdict")]
    pub severity: Severity,
    /// What was found and, if that is bad, the fix.
    pub finding: String,
}

impl Check {
    pub fn new(link: Link, severity: Severity, finding: impl ToString) -> Self {
        Self { link, severity, finding: finding.to_string() }
    }

    pub fn ok(link: Link, finding: impl ToString) -> Self {
        Self::new(link, Severity::Ok, finding)
    }

    pub fn skipped(link: Link, finding: impl ToString) -> Self {
        Self::new(link, Severity::Skipped, finding)
    }

    pub fn failing(link: Link, finding: impl ToString) -> Self {
        Self::new(link, Severity::Failing, finding)
    }

    pub fn broken(link: Link, finding: impl ToString) -> Self {
        Self::new(link, Severity::Broken, finding)
    }
}

pub fn of_crds(served: &[String]) -> Check {
    // The Go operator's HSMDevice has no status, so that also finds CRDs that an upgrade left behind.
    let needed = ["hsmdevices", "hsmdevices/status", "hsmpools", "hsmsecrets"];
    match needed.into_iter().find(|name| !served.iter().any(|found| found == name)) {
        None => Check::ok(Link::Crds, "installed"),
        Some(name) => Check::broken(
            Link::Crds,
            format!(
                "{name} is not served; install the chart, or run `hsm-operator crds | kubectl apply --server-side -f -`"
            ),
        ),
    }
}

/// `problems` has a line for each namespace that is not served.
pub fn of_namespaces(count: usize, problems: Option<String>) -> Vec<Check> {
    // A tenant's own resources show whether theirs is among them.
    let severity = if problems.is_some() { Severity::Failing } else { Severity::Warning };
    let problems = problems.unwrap_or_else(|| {
        format!(
            "it does not serve {}; an administrator's `kubectl hsm doctor` says why",
            counted(count, "namespace")
        )
    });
    problems.lines().map(|problem| Check::new(Link::Manager, severity, problem)).collect()
}

/// The link at which a token is stuck.
fn stuck_at(token: &TokenStatus) -> Option<Link> {
    match token.state.as_str() {
        reasons::READY => None,
        "Lost" | "Removed" | "Unusable" | reasons::TOKEN_UNAVAILABLE | reasons::UNINITIALIZED => {
            Some(Link::Token)
        }
        reasons::PENDING_APPROVAL => Some(Link::Admission),
        reasons::PIN_UNAVAILABLE | reasons::PIN_REJECTED | "WaitingForPin" | "FinalTry" | "Locked" => {
            Some(Link::Pin)
        }
        _ => Some(Link::Agent),
    }
}

pub fn of_pool(device: &str, status: Option<&HSMPoolStatus>) -> Vec<Check> {
    let Some((status, ready)) =
        status.and_then(|status| Some((status, conditions::find(&status.conditions, conditions::READY)?)))
    else {
        let finding = format!(
            "HSMDevice {device} has no pool status yet; see `kubectl describe hsmdevice` and the manager's log"
        );
        return vec![Check::broken(Link::Discovery, finding)];
    };
    let mut checks = vec![of_discovery(device, status, ready)];
    // The tokens that have passed every link so far.
    let mut remaining: Vec<_> = status.tokens.iter().collect();
    if remaining.is_empty() {
        checks.push(Check::broken(Link::Token, format!("{device}: {}", ready.message)));
    }
    for (link, passed) in [
        (Link::Token, "attached"),
        (Link::Admission, "admitted"),
        (Link::Pin, "not refused"),
        (Link::Agent, "serving"),
    ] {
        let (stuck, rest): (Vec<_>, Vec<_>) =
            remaining.into_iter().partition(|token| stuck_at(token) == Some(link));
        remaining = rest;
        let serials = remaining.iter().map(|token| token.serial.as_str()).collect::<Vec<_>>().join(", ");
        if !remaining.is_empty() {
            checks.push(Check::ok(link, format!("{device}: {serials} {passed}")));
        }
        checks.extend(stuck.iter().map(|token| {
            let finding = format!(
                "{device}: {} is {}: {}",
                token.serial,
                token.state,
                token.message.as_deref().unwrap_or_default()
            );
            // A stale or damaged token still serves, and then so does the pool.
            let is_broken = remaining.is_empty() && ready.status != "True";
            Check::new(link, if is_broken { Severity::Broken } else { Severity::Warning }, finding)
        }));
    }
    if ready.status != "True" && !remaining.is_empty() {
        checks.push(Check::broken(Link::Agent, format!("{device}: {}", ready.message)));
    }
    checks.extend(of_backup(device, status));
    checks.extend(status.conditions.iter().filter_map(|condition| of_condition(device, condition)));
    checks
}

/// A pool's other conditions are there only while something is amiss.
fn of_condition(device: &str, condition: &conditions::Condition) -> Option<Check> {
    let (link, severity) = match &*condition.type_ {
        conditions::READY | conditions::DEVICE_AGGREGATION => return None,
        conditions::UNPROTECTED => (Link::Backup, Severity::Warning),
        conditions::BACKUP_FAILING => (Link::Backup, Severity::Failing),
        conditions::PIN_SECRET_OUTDATED => (Link::Pin, Severity::Failing),
        _ => (Link::Store, Severity::Failing),
    };
    let finding = format!("{device}: {}: {}", condition.type_, condition.message);
    (condition.status == "True").then(|| Check::new(link, severity, finding))
}

fn of_backup(device: &str, status: &HSMPoolStatus) -> Option<Check> {
    status.backup.as_ref().map(|backup| {
        let coverage = if backup.up_to_date { "is up to date" } else { "lacks the latest changes" };
        let secrets = counted(backup.secrets.try_into().unwrap_or(0), "secret");
        Check::ok(
            Link::Backup,
            format!("{device}: the last, of {:.0}, has {secrets} and {coverage}", backup.time.0),
        )
    })
}

fn of_discovery(device: &str, status: &HSMPoolStatus, ready: &conditions::Condition) -> Check {
    if ready.reason == reasons::INVALID_SPEC {
        return Check::broken(Link::Discovery, format!("{device}: {}", ready.message));
    }
    let reporting = status.reporting_pods.iter().filter(|pod| pod.fresh).count();
    let failing = status.reporting_pods.iter().find(|pod| !pod.fresh || pod.error.is_some());
    let severity = if status.tokens.is_empty() { Severity::Broken } else { Severity::Warning };
    match failing {
        Some(pod) => {
            let cause = pod.error.as_deref().unwrap_or("it does not report; see `kubectl describe pod`");
            let finding = format!("{device}: {} on node {}: {cause}", pod.pod_name, pod.node_name);
            Check::new(Link::Discovery, severity, finding)
        }
        None if reporting == 0 && status.tokens.is_empty() => Check::broken(
            Link::Discovery,
            format!("{device}: no node runs discovery; check spec.nodeSelector and spec.tolerations"),
        ),
        None => Check::ok(Link::Discovery, format!("{device}: reports from {}", counted(reporting, "node"))),
    }
}

pub fn of_hsm_secret(secret: &HSMSecret, target_exists: Option<bool>) -> Vec<Check> {
    let name = format!("HSMSecret {}/{}", secret.namespace().unwrap_or_default(), secret.name_any());
    let status = secret.status.clone().unwrap_or_default();
    let ready = conditions::readiness(&status.conditions);
    let Some(ready) = ready.filter(|ready| ready.observed_generation == secret.metadata.generation) else {
        let finding = format!(
            "no operator has handled {name}; check its parentRef, or ask an administrator whether the chart's watchNamespaces has its namespace"
        );
        return vec![Check::broken(Link::Access, finding)];
    };
    let finding = format!("{name} is {}: {}", ready.reason, ready.message);
    if [reasons::ACCESS_DENIED, reasons::DEVICE_NOT_FOUND, reasons::DEVICE_AMBIGUOUS]
        .contains(&ready.reason.as_str())
    {
        return vec![Check::broken(Link::Access, finding)];
    }
    let access = Check::ok(
        Link::Access,
        match status.path.as_deref() {
            None if !secret.spec.has_main_path() => format!("{name} has only sealed values"),
            path => format!("{name} may read {}", path.unwrap_or("its paths")),
        },
    );
    let target = match target_exists {
        _ if ready.status != "True" => Check::broken(Link::Secret, finding),
        Some(false) => {
            Check::broken(Link::Secret, format!("the Secret of {name} is gone; see the manager's log"))
        }
        _ => Check::ok(Link::Secret, format!("{} is in sync", secret.target_name())),
    };
    vec![access, target]
}

/// For each link, its first failure and how many more there are.
pub fn of_hsm_secrets(all: &[HSMSecret]) -> Vec<Check> {
    let checks: Vec<_> = all.iter().flat_map(|secret| of_hsm_secret(secret, None)).collect();
    let summarise = |(link, passed): (Link, &str)| {
        let mut broken =
            checks.iter().filter(|check| check.link == link && check.severity == Severity::Broken);
        match (broken.next(), broken.count()) {
            (None, _) => Check::ok(link, format!("{} {passed}", counted(all.len(), "HSMSecret"))),
            (Some(first), 0) => Check::broken(link, &first.finding),
            (Some(first), more) => Check::broken(link, format!("{} (and {more} more)", first.finding)),
        }
    };
    [(Link::Access, "allowed"), (Link::Secret, "in sync")].map(summarise).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_chain_breaks_where_the_last_token_gets_stuck() {
        for (states, broken, warnings) in [
            (&[][..], Some(Link::Token), 0),
            (&["Ready"], None, 0),
            (&["Ready", "Lost", "PinRejected"], None, 2),
            (&["Lost"], Some(Link::Token), 0),
            (&["Lost", "PendingApproval"], Some(Link::Admission), 1),
            (&["PinUnavailable"], Some(Link::Pin), 0),
            (&["Starting"], Some(Link::Agent), 0),
        ] {
            let ready = conditions::new(
                conditions::READY,
                broken.is_none(),
                "Any",
                "",
                None,
                jiff::Timestamp::UNIX_EPOCH,
            );
            let tokens: Vec<_> = states.iter().map(|state| json!({"serial": "s", "state": state})).collect();
            let pod = json!({"podName": "p", "nodeName": "n", "devicesFound": 0, "discoveryStatus": "completed", "fresh": true});
            let status = serde_json::from_value(
                json!({"tokens": tokens, "conditions": [ready], "reportingPods": [pod]}),
            )
            .unwrap();
            let checks = of_pool("lab", Some(&status));
            let with = |severity| checks.iter().filter(move |check| check.severity == severity);
            assert_eq!(
                (with(Severity::Broken).next().map(|check| check.link), with(Severity::Warning).count()),
                (broken, warnings),
                "{states:?}"
            );
        }
    }
}

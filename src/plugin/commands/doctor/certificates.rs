//! Certificates that are near their end, as the manager's actors report them.

use hsm_rest::{ActorQuery, ActorTree};

use super::chain::{Check, Link, Severity};
use crate::plugin::client::Client;

/// Each actor, and how bad it is when its certificate has expired. No Secret depends on the metrics.
const ACTORS: [(&str, Severity); 2] =
    [("certificates", Severity::Broken), ("metrics-certificate", Severity::Warning)];

/// Nothing for an actor that is well, that this manager lacks, or that the user may not see.
pub async fn checks(client: &Client<'_>) -> Vec<Check> {
    let mut checks = Vec::new();
    for (path, if_expired) in ACTORS {
        let query = ActorQuery { path: Some(path.into()), ..ActorQuery::default() };
        let Ok(tree) = client.query::<ActorTree>(&["debug", "actors"], &query).await else { continue };
        let root = tree.root.own;
        if !root.healthy {
            let severity = if root.state == "Expired" { if_expired } else { Severity::Warning };
            let problems = root.last_error.iter().flat_map(|problems| problems.lines());
            let finding = problems.collect::<Vec<_>>().join(". Also, ");
            checks.push(Check { link: Link::Certificates, severity, finding });
        }
    }
    checks
}

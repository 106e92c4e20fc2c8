//! A capability that is turned off has no rights, and makes no request that would need them.

use std::collections::BTreeSet;

use hsm_harness::{Fixture, repo_path, run, tool};

use crate::support::*;

/// The chart's value, its flag, and a resource that only it uses.
const SWITCHES: [(&str, &str, &str); 4] = [
    ("reload", "--enable-reload", "statefulsets"),
    ("fanOut", "--enable-fan-out", "clusterhsmsecrets/status"),
    ("replication", "--enable-replicas", "secretreplicas/status"),
    ("secretServices", "--enable-secret-services", "endpointslices"),
];

#[tokio::test]
async fn each_chart_switch_sets_its_flag_and_drops_its_rules() {
    for (off, ..) in SWITCHES {
        let mut helm = tool("helm");
        helm.args(["template", "test"]).arg(repo_path("charts/hsm-secrets-operator"));
        helm.args(["--set", &format!("image.repository=localhost/operator,{off}.enabled=false")]);
        let rendered = run(helm, b"").await.unwrap();
        for (value, flag, resource) in SWITCHES {
            assert!(rendered.contains(&format!("{flag}={}", value != off)), "{flag} without {off}");
            assert_eq!(rendered.contains(resource), value != off, "{resource} without {off}");
        }
    }
}

#[tokio::test]
async fn a_capability_that_is_off_watches_nothing() {
    let builder = Fixture::prepare(crate::OPERATOR, &[]).await;
    let f = SWITCHES
        .iter()
        .fold(builder, |builder, (_, flag, _)| builder.arg(format!("{flag}=false")))
        .start()
        .await;
    let object =
        f.apply(super::pushes::push(f.tenant(), "p", json!({"push": {"secret": {"secretName": "s"}}}))).await;
    f.await_ready(&object, Some("TokenUnavailable")).await;
    let lists = f.operator_audit().events().into_iter().filter(|event| event.verb == "list");
    let expected = ["hsmdevices", "hsmpools", "hsmpushsecrets", "hsmsecrets", "secrets"].map(String::from);
    assert_eq!(lists.map(|event| event.resource).collect::<BTreeSet<_>>(), expected.into());
}

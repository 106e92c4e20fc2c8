//! The API server's own flow control, set to turn the operator away.

use std::collections::BTreeMap;

use futures::future::join_all;
use hsm_harness::{AuditEvent, Fixture, unique_name};

use crate::{OPERATOR, support::*};

const COUNT: usize = 30;

#[tokio::test]
async fn a_429_is_waited_out_and_fails_no_resource() {
    let mut builder = Fixture::prepare(OPERATOR, &["token-a"]).await;
    let (cluster, tenant, level) =
        (builder.cluster.clone(), builder.tenants[0].clone(), unique_name("throttled"));
    let names: Vec<_> = (0..COUNT).map(|index| format!("s{index}")).collect();
    let secrets = names.iter().map(|name| (format!("ns/{tenant}/{name}"), json!({"k": name})));
    import(&builder.tokens.get("token-a"), secrets.collect()).await;
    let user = builder.account().await.user.clone();
    let flow = |kind, spec| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": level}, "spec": spec});
    let limited = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster.apply(flow("PriorityLevelConfiguration", json!({"type": "Limited", "limited": limited}))).await;
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": user}}],
        "resourceRules": [{"verbs": ["patch"], "apiGroups": ["*"], "resources": ["hsmsecrets/status"], "namespaces": ["*"]}],
    });
    let schema =
        json!({"matchingPrecedence": 100, "priorityLevelConfiguration": {"name": level}, "rules": [rule]});
    let schema = cluster.apply(flow("FlowSchema", schema)).await;
    await_field(&cluster, &schema, "/status/conditions/0/reason", json!("Found")).await;
    let objects = join_all(
        names.iter().map(|name| cluster.apply(with(resource("HSMSecret", &tenant, name), "spec", json!({})))),
    )
    .await;

    let audit = cluster.audit().from_now().by_user(&user);
    let f = builder.start().await;
    eventually("it is turned away", async || audit.events().iter().any(|event| event.code == 429)).await;
    f.delete(&schema).await;
    join_all(objects.iter().map(|object| f.await_ready(object, None))).await;

    let mut by_name = BTreeMap::<_, Vec<AuditEvent>>::new();
    for event in audit.writes_to(&tenant, "hsmsecrets") {
        by_name.entry(event.name.clone()).or_default().push(event);
    }
    for tries in by_name.values() {
        assert_eq!(tries.iter().filter(|event| event.code != 429).count(), 1, "{tries:#?}");
        // The least that the server asks for. Without it, the next try would come after milliseconds.
        let waited = |pair: &[AuditEvent]| pair[1].received.duration_since(pair[0].received).as_secs() >= 1;
        assert!(tries.windows(2).all(waited), "{tries:#?}");
    }
    assert_eq!(audit.writes_to(&tenant, "secrets").len(), COUNT);
    assert_eq!(audit.writes_to(&tenant, "events"), []);
}

//! A SecretReplica tells its tenant nothing about a Secret that was not offered to them.

use hsm_harness::Fixture;

use crate::support::*;

#[tokio::test]
async fn a_forged_copy_fares_the_same_whether_or_not_its_source_exists() {
    let mut builder = Fixture::prepare(crate::OPERATOR, &[]).await;
    let neighbour = builder.add_tenant().await;
    builder.device = None;
    let f = builder.start().await;
    let tenant = f.tenant();
    let replica = |name: &str, source: &str| {
        let spec = json!({"source": {"namespace": neighbour, "name": source}, "target": {"name": name}});
        with(resource("SecretReplica", tenant, name), "spec", spec)
    };
    f.apply(secret_with(&neighbour, "present", &[("k", "1")])).await;
    let grant = json!({"hsm.j5t.io/replicate-to": tenant});
    f.apply(with(secret_with(&neighbour, "offered", &[("k", "1")]), "metadata.annotations", grant)).await;
    f.await_ready(&f.apply(replica("genuine", "offered")).await, None).await;
    let genuine = f.get(&secret(tenant, "genuine")).await.unwrap()["metadata"]["annotations"].take();

    for (style, marks) in [("bare", json!({})), ("imitated", genuine)] {
        let mut outcomes = Vec::new();
        for source in ["present", "absent"] {
            let (name, mut marks) = (format!("{style}-{source}"), marks.clone());
            marks["hsm.j5t.io/owner"] = json!(format!("SecretReplica/{name}"));
            marks["hsm.j5t.io/replica-of"] = json!(format!("{neighbour}/{source}"));
            let forged = f.apply(with(secret(tenant, &name), "metadata.annotations", marks)).await;
            let object = f.await_ready(&f.apply(replica(&name, source)).await, Some("AccessDenied")).await;
            outcomes.push((f.get(&forged).await.is_some(), message(&object).replace(source, "NAME")));
        }
        assert_eq!(outcomes[0], outcomes[1], "{style}");
    }
}

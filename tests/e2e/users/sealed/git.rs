//! The same Git yields the same Secrets, through a failover and in a new cluster.

use hsm_harness::ControlPlane;

use super::*;
use crate::OPERATOR;

async fn cluster(plane: &ControlPlane, serials: &[&str]) -> Fixture {
    let f = Fixture::prepare_on(plane, OPERATOR, serials).await.watching_all_namespaces().start_ready().await;
    for name in ["prod", "dev", "outside"] {
        f.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }
    f
}

async fn await_secrets(f: &Fixture) {
    f.await_secret(
        "prod",
        "db",
        &[("blob", every_byte()), ("empty", Vec::new()), ("password", "s3cret".into())],
    )
    .await;
    for namespace in ["prod", "dev"] {
        f.await_secret(namespace, "registry", &[("token", "shared")]).await;
    }
}

#[tokio::test]
async fn the_same_git_yields_the_same_secrets_after_a_failover_and_in_a_new_cluster() {
    let plane = ControlPlane::start();
    let mut f = cluster(&plane, &["a", "b"]).await;
    for serial in ["a", "b"] {
        f.await_token(serial, "Ready").await;
    }
    let recipient = f.hsm("sealing-key create").await.text().trim().to_owned();
    await_recipient(&f, &recipient).await;
    let recovery = f.age_key("recovery.txt").await;
    f.file("blob", every_byte());
    let seal = async |line: &str| {
        let mut offline = f.plugin(&format!("seal {line} -r {recipient} -r {recovery}"));
        offline.env("KUBECONFIG", "/absent").env_remove("HSM_SERVER");
        Run::of(offline, b"").await.text()
    };
    let db = seal("db --for prod --from-literal password=s3cret --from-literal empty= --from-file blob=blob")
        .await;
    let git =
        format!("{db}---\n{}", seal("registry --namespaces prod,dev --from-literal token=shared").await);
    apply(&f, &git).await;
    await_secrets(&f).await;

    let stock = "kubectl -n prod get hsmsecret db -o jsonpath='{.spec.sealed.password}' | base64 --decode | age --decrypt -i recovery.txt";
    assert_eq!(shell(&f, stock).await.text(), "hsm.j5t.io/sealed/v1 HSMSecret/prod/db/password\ns3cret");
    f.file("git.yaml", &git);
    assert_eq!(f.hsm("unseal git.yaml -i recovery.txt --key blob").await.bytes(), every_byte());
    f.hsm("unseal git.yaml registry -i recovery.txt").await.says("token: c2hhcmVk").hides("password");
    a_tenant_gets_nothing_by_copying_a_child(&f).await;
    flux_gets_its_age_key_from_the_token(&f).await;

    await_silence(&f).await;
    let audit = f.operator_audit().from_now();
    f.restart().await;
    f.await_token("a", "Ready").await;
    await_silence(&f).await;
    assert!(
        audit
            .writes()
            .iter()
            .all(|write| write.namespace == f.namespace || write.resource.ends_with("reviews")),
        "{:?}",
        audit.writes()
    );

    f.token("a").unplug();
    f.await_token("a", "Lost").await;
    f.restart().await;
    f.delete(&secret("prod", "db")).await;
    await_secrets(&f).await;
    f.hsm(&format!("backup store.age -r {recovery}")).await.text();
    f.token("b").unplug();
    f.await_ready(&resource("HSMSecret", "prod", "db"), Some("TokenUnavailable")).await;
    await_secrets(&f).await;
    assert_eq!(f.hsm("sealing-key recipient").await.text().trim(), recipient);

    let files =
        ["store.age", "recovery.txt"].map(|name| (name, std::fs::read(f.home.path().join(name)).unwrap()));
    drop((f, plane));
    let plane = ControlPlane::start();
    let f = cluster(&plane, &["blank"]).await;
    files.into_iter().for_each(|(name, bytes)| drop(f.file(name, bytes)));
    apply(&f, &git).await;
    let waiting = f.await_ready(&resource("HSMSecret", "prod", "db"), Some("SealingKeyUnknown")).await;
    assert!(message(&waiting).contains("restore a backup"));
    f.hsm("restore store.age -i recovery.txt").await.says("restored");
    await_secrets(&f).await;
    await_recipient(&f, &recipient).await;
}

async fn a_tenant_gets_nothing_by_copying_a_child(f: &Fixture) {
    let child = f.await_ready(&resource("HSMSecret", "prod", "registry"), None).await;
    let mut copy = with(resource("HSMSecret", "outside", "registry"), "spec", child["spec"].clone());
    for field in ["annotations", "ownerReferences"] {
        copy["metadata"][field] = child["metadata"][field].clone();
    }
    let refused = f.await_ready(&f.apply(copy).await, Some("SealedForAnother")).await;
    assert!(message(&refused).contains("a ClusterHSMSecret"));
    assert_eq!(f.secret_data("outside", "registry").await, None);

    // An edit is undone before it counts.
    f.patch(&child, json!({"spec": {"secretName": "edited"}})).await;
    await_field(f, &child, "/spec/secretName", Value::Null).await;
    f.await_ready(&child, None).await;
    assert!(!f.operator_audit().writes().iter().any(|write| write.name == "edited"));
}

async fn flux_gets_its_age_key_from_the_token(f: &Fixture) {
    apply_example(f, "dev", "sops-age.yaml").await;
    f.await_ready(&resource("HSMSecret", "dev", "sops-age"), None).await;
    f.file("plain.yaml", "apiVersion: v1\nkind: Secret\nstringData: {password: for-flux}\n");
    let script = r#"
        sops encrypt --age "$(kubectl hsm get sops-age --for dev --key age.agekey.pub)" \
            --encrypted-regex '^(data|stringData)$' plain.yaml >encrypted.yaml
        SOPS_AGE_KEY=$(kubectl -n dev get secret sops-age -o jsonpath='{.data.age\.agekey}' | base64 -d) sops decrypt encrypted.yaml
    "#;
    shell(f, script).await.says("password: for-flux");
    assert!(!read(f, "encrypted.yaml").contains("for-flux"));
}

//! `make test-upgrade`: release 1.0.0 runs with one of everything, and is upgraded and rolled back as the manual says.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(dead_code, reason = "it shares the scenarios' helpers, and needs only some")]

mod installation;
mod node;

use std::{collections::BTreeMap, time::Duration};

use hsm_harness::{condition, eventually, repo_path, resource, stays};
use serde_json::{Value, json};

use crate::installation::{Installation, NAMESPACE, RELEASE, commands_of, is_ready};
use crate::node::{NODE_2, drawer, relocate};

const NEW_PIN: &str = "rotated-by-1.0.0";
/// Longer than a restart is put off to gather changes.
const QUIET: Duration = Duration::from_secs(15);

/// In the release's own checkout, with its plugin and its image.
async fn as_released(installation: &Installation, script: &str) -> String {
    let setting = r#"sudo() { $here/tests/scripts/cluster/node.sh exec 1 "$@"; }
        here=$PWD; cd "$RELEASED"; PATH=$PWD/target/debug:$PATH REPOSITORY=localhost/hsm-released"#;
    installation.shell(&format!("{setting}\n{script}")).await
}

async fn list(installation: &Installation, what: &str) -> Vec<Value> {
    let listed = installation.shell(&format!("kubectl get {what} -o json")).await;
    serde_json::from_value(serde_json::from_str::<Value>(&listed).unwrap()["items"].take()).unwrap()
}

/// What the tenants have, by kind and name. A resourceVersion shows any write at all.
async fn tenants_objects(installation: &Installation) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    // The changelog says that an adopted Secret gets a record beside it.
    let kinds = "secrets,services,deployments,statefulsets,pods -A -l '!hsm.j5t.io/adoption-record'";
    for object in list(installation, kinds).await {
        let (kind, own) = (object["kind"].as_str().unwrap(), &object["metadata"]);
        let (namespace, name) = (own["namespace"].as_str().unwrap(), own["name"].as_str().unwrap());
        let state = match kind {
            // The changelog says that a replica gets an annotation, and a Service two.
            "Secret" if namespace == "shop" => {
                json!([own["uid"], own["labels"], object["type"], object["data"]])
            }
            "Secret" => json!([own["resourceVersion"], own["annotations"], object["data"]]),
            _ => json!([own["uid"], object["spec"]]),
        };
        objects.extend(
            ["prod", "shop"].contains(&namespace).then(|| (format!("{kind} {namespace}/{name}"), state)),
        );
    }
    objects
}

/// Every pod of the operator runs this image, and every resource is ready.
async fn await_running(installation: &Installation, image: &str) {
    eventually(&format!("all runs on {image}"), async || {
        let pods = installation.pods("!job-name").await;
        pods.iter().all(|pod| is_ready(pod) && pod["spec"]["containers"][0]["image"] == image)
    })
    .await;
    let kinds = "hsmdevices,hsmsecrets,hsmpushsecrets,clusterhsmsecrets,secretreplicas,secretservices -A";
    eventually("every resource is ready", async || {
        let unready =
            list(installation, kinds).await.into_iter().find(|it| condition(it, "Ready")["status"] != "True");
        unready.map_or(Ok(()), |it| Err(it.to_string()))
    })
    .await;
}

async fn stays_as(installation: &Installation, before: &BTreeMap<String, Value>) {
    stays(QUIET, "no Secret changes and no workload rolls", async || {
        let now = tenants_objects(installation).await;
        let changed = before.keys().chain(now.keys()).find(|name| before.get(*name) != now.get(*name));
        changed.map_or(Ok(()), |name| {
            Err(format!("{name}: {} is now {}", json!(before.get(name)), json!(now.get(name))))
        })
    })
    .await;
}

/// The Deployment's one pod has this value.
async fn await_in_pod(installation: &Installation, variable: &str, value: &str) {
    let script = format!(
        "k='kubectl -n prod'; [[ $($k get pods -l app=restarted-before -o name | wc -l) == 1 ]]
         $k exec deployment/restarted-before -- sh -c 'printf %s ${variable}'"
    );
    eventually(&format!("the pod has {value}"), async || {
        installation.try_shell(&script).await.as_deref() == Ok(value)
    })
    .await;
}

/// Leaves a pool whose state matters: its PIN Secret is outdated, and a member that is away has missed writes.
async fn install_the_release(installation: &Installation) {
    let released = std::env::var("RELEASED").expect("this test needs the release: run `make test-upgrade`");
    as_released(installation, &commands_of(&format!("{released}/docs/first-token.md"))).await;
    NODE_2.shell("mkdir -p -m 700 /var/lib/hsm-tokens/token-b").await;
    installation.await_token("lab", "token-b", "Uninitialized").await;
    let script = format!(
        "kubectl hsm devices init token-b
         kubectl hsm create backends --for prod --from-literal billing=192.0.2.10:8080
         kubectl hsm create deleted --for prod --from-literal k=v
         kubectl create namespace shop
         kubectl -n prod apply -f {}",
        repo_path("tests/cluster/released.yaml").display()
    );
    as_released(installation, &script).await;
    let mut replica = resource("SecretReplica", "shop", "source");
    replica["spec"] = json!({"source": {"namespace": "prod", "name": "source"}});
    installation.apply(replica).await;
    await_running(installation, "localhost/hsm-released:test").await;
    await_in_pod(installation, "password", "correct-horse").await;
    as_released(installation, "kubectl hsm mirror sync").await;

    relocate(NODE_2.token("token-b"), drawer("token-b"));
    installation.await_token("lab", "token-b", "Lost").await;
    let script = format!(
        "cd; kubectl -n {NAMESPACE} patch hsmpool lab-pool --type merge -p '{{\"spec\": {{\"gracePeriod\": \"1s\"}}}}'
         kubectl -n prod annotate hsmpushsecret generated hsm.j5t.io/rotate=once
         kubectl hsm update orders-db --for prod --from-literal password=last-of-1.0.0
         kubectl hsm delete deleted --for prod --force
         kubectl hsm rotate-pin --force --old-pin 648219 --new-pin {NEW_PIN} || echo 'token-b is away'"
    );
    as_released(installation, &script).await;
    await_in_pod(installation, "password", "last-of-1.0.0").await;
    eventually("the password is rotated", async || {
        installation.secret_data("prod", "generated").await.unwrap().len() == 2
    })
    .await;
    as_released(
        installation,
        "cd; age-keygen -o key.txt; kubectl hsm backup old.age --recipient $(age-keygen -y key.txt)",
    )
    .await;
    await_running(installation, "localhost/hsm-released:test").await;
    // Three Secrets changed, and their restart may come in two steps.
    eventually("all is at rest", async || {
        let before = tenants_objects(installation).await;
        tokio::time::sleep(QUIET / 2).await;
        before == tenants_objects(installation).await
    })
    .await;
}

#[tokio::test]
async fn an_upgrade_from_the_release_changes_no_secret_and_rolls_no_workload() {
    let installation = Installation::empty().await;
    install_the_release(&installation).await;
    let before = tenants_objects(&installation).await;

    installation
        .shell(&format!(
            "helm upgrade {RELEASE} charts/{RELEASE} --namespace {NAMESPACE} --reset-then-reuse-values \
             --set image.repository=$REPOSITORY --set image.tag=$TAG --wait"
        ))
        .await;
    await_running(&installation, "localhost/hsm-operator:test").await;
    stays_as(&installation, &before).await;

    let restored = installation.shell("cd; kubectl hsm restore old.age --identity key.txt").await;
    assert!(restored.contains("0 secrets changed"), "{restored}");
    relocate(drawer("token-b"), NODE_2.token("token-b"));
    eventually("the token that was away has caught up", async || {
        installation.await_token("lab", "token-b", "Ready").await["inSync"] == true
    })
    .await;
    assert!(!installation.shell("kubectl hsm list --for prod").await.contains("deleted"));
    let checked = installation
        .shell(&format!("kubectl hsm rotate-pin --dry-run --old-pin {NEW_PIN} --new-pin 12345678"))
        .await;
    assert!(checked.contains("2 of 2"), "{checked}");
    stays_as(&installation, &before).await;

    installation.shell("kubectl hsm update orders-db --for prod --from-literal password=a-mistake").await;
    await_in_pod(&installation, "password", "a-mistake").await;
    installation.shell("kubectl hsm rollback orders-db --for prod").await;
    await_in_pod(&installation, "password", "last-of-1.0.0").await;
    installation
        .shell(r#"kubectl -n prod patch secret source -p '{"stringData": {"key": "pushed-again"}}'"#)
        .await;
    installation.await_secret("shop", "source", &[("key", "pushed-again")]).await;
    await_in_pod(&installation, "extra", "pushed-again").await;

    let before = tenants_objects(&installation).await;
    installation.shell(&format!("helm rollback {RELEASE} --namespace {NAMESPACE} --wait")).await;
    await_running(&installation, "localhost/hsm-released:test").await;
    stays_as(&installation, &before).await;
}

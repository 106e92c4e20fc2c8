//! The nodes' TPMs: as a pool's tokens, and under the KMS plugin's static pod.

use hsm_harness::{TPM_PIN, eventually, repo_path};
use serde_json::{Value, json};

use crate::installation::{Installation, NAMESPACE, OPERATOR, commands_of, is_ready, pool, resource_of};
use crate::node::{NODE_1, NODE_2};

const SERIALS: [&str; 2] = ["tpm-node-1", "tpm-node-2"];

/// Follows "Set it up" in `docs/tpm.md`.
async fn make_pool(installation: &Installation) {
    let page = commands_of("docs/tpm.md");
    installation.shell(&page[..page.find("hsm-operator token").unwrap()]).await;
    await_mirrored(installation).await;
}

async fn await_mirrored(installation: &Installation) {
    for serial in SERIALS {
        eventually(&format!("{serial} is in sync"), async || {
            installation.await_token("nodes", serial, "Ready").await["inSync"] == true
        })
        .await;
    }
}

/// For a scenario that kills node 1 and starts it again, since that takes long.
pub struct Mirrors<'a>(&'a str);

impl Mirrors<'_> {
    const HSM: &'static str = "kubectl hsm --device nodes";

    pub async fn start(installation: &Installation) -> Self {
        make_pool(installation).await;
        let agent = installation.agent(SERIALS[0], NODE_1, None).await;
        let rights = installation.in_pod(&agent, "grep -E 'CapEff|NoNewPrivs' /proc/1/status").await;
        assert_eq!(rights, "CapEff:\t0000000000000000\nNoNewPrivs:\t1\n");
        installation.shell(&format!("{} create on-tpms --from-literal k=before", Self::HSM)).await;
        Self("before")
    }

    async fn await_value(&self, installation: &Installation) {
        let get = format!("{} get on-tpms --key k", Self::HSM);
        assert_eq!(eventually("a TPM serves", async || installation.try_shell(&get).await).await, self.0);
    }

    pub async fn outlast_node_1(&mut self, installation: &Installation) {
        self.await_value(installation).await;
        installation.shell(&format!("{} update on-tpms --from-literal k=meanwhile", Self::HSM)).await;
        self.0 = "meanwhile";
    }

    /// Node 1 catches up, and then heals node 2, whose directory is deleted under its agent.
    pub async fn finish(self, installation: &Installation) {
        await_mirrored(installation).await;
        NODE_2.shell("rm -r /var/lib/hsm-tpm").await;
        let lost = installation.await_token("nodes", SERIALS[1], "Unusable").await;
        assert!(lost["message"].to_string().contains("directory is missing"), "{lost}");
        self.await_value(installation).await;
        installation.shell(&format!("{} devices init {}", Self::HSM, SERIALS[1])).await;
        await_mirrored(installation).await;
        assert_eq!(installation.get(&pool("nodes")).await.unwrap()["status"]["singleCopySecrets"], 0);
        installation.delete_device("nodes").await;
    }
}

#[tokio::test]
async fn the_manuals_static_pod_serves_from_the_nodes_tpm() {
    let installation = Installation::ready().await;
    NODE_2
        .shell(&format!(
            "mkdir /var/lib/hsm-kms; cd /var/lib/hsm-kms; echo {TPM_PIN} >pin; age-keygen -o recovery.txt
             {OPERATOR} kms init --keyring keyring.json --tpm device:/dev/tpmrm0 --pin-file pin \
               --recovery-recipient $(age-keygen -y recovery.txt)"
        ))
        .await;
    let text = std::fs::read_to_string(repo_path("docs/examples/kms/static-pod.yaml")).unwrap();
    let mut pod: Value = serde_saphyr::from_str(&text).unwrap();
    pod["metadata"]["namespace"] = json!(NAMESPACE);
    pod["spec"]["nodeName"] = json!(NODE_2.name());
    pod["spec"]["containers"][0]["image"] = json!("localhost/hsm-operator:test");
    installation.apply(pod).await;
    let pod = resource_of("v1", "Pod", Some(NAMESPACE), "hsm-kms");
    eventually("the plugin is ready", async || {
        installation.get(&pod).await.is_some_and(|pod| is_ready(&pod))
    })
    .await;
    assert!(
        NODE_2
            .shell(&format!("{OPERATOR} kms status --socket /run/hsm-kms/kms.sock"))
            .await
            .contains("encrypts with")
    );
    installation.delete(&pod).await;
    NODE_2.shell("rm -r /var/lib/hsm-kms").await;
    installation.finish().await;
}

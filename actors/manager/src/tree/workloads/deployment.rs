//! One token's agent.

use std::collections::BTreeMap;

use hsm_crds::{
    HSMDevice,
    names::{OPERATOR, labels},
};
use hsm_proto::{
    discovery::{Attachment, TOKEN_DIRECTORY},
    naming::{MAX_NAME_LENGTH, distinct_name, resource_name, slug},
};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Manifests, agent_flags, label_value,
    manifests::{owned_by, string_map},
    pod::{Mount, Pod},
};

/// The name and component labels of an agent.
pub const AGENT: &str = "hsm-agent";
/// Holds a pod back from the scheduler until its node can give it the token. A kubelet that rejects a pod is
/// sent the next one at once, without end.
pub const GATE: &str = "hsm.j5t.io/token";
/// On an agent's pod and template: its [`Placement`]. The Go operator's agents have none.
const PLACEMENT: &str = "hsm.j5t.io/placement";
/// Time to finish a commit on a slow token.
const TERMINATION_SECONDS: u32 = 60;

/// Which token an agent was made for, and where that was.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub device: String,
    pub serial: String,
    pub node: String,
    pub attachment: Attachment,
}

impl Placement {
    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(PLACEMENT)?).ok()
    }

    /// Whether both agents could reach one and the same token.
    pub fn shares_token_with(&self, other: &Self) -> bool {
        let reachable = self.node == other.node || self.attachment == Attachment::Static;
        self.serial == other.serial && self.attachment == other.attachment && reachable
    }
}

/// The names for a token's Deployment, best first. The last is no other token's.
pub fn agent_names(device: &str, serial: &str) -> Vec<String> {
    let plain = slug(&format!("{AGENT}-{device}-{}", slug(serial)));
    let plain = (plain.len() <= MAX_NAME_LENGTH).then_some(plain);
    plain.into_iter().chain([distinct_name(&[AGENT, device, serial], MAX_NAME_LENGTH)]).collect()
}

impl Manifests {
    pub fn deployment(
        &self,
        device: &HSMDevice,
        name: &str,
        at: &Placement,
    ) -> serde_json::Result<Deployment> {
        let path: String = slug(at.attachment.path()).chars().take(MAX_NAME_LENGTH).collect();
        let labels = string_map([
            ("app", name),
            (labels::APP_INSTANCE, name),
            (labels::APP_NAME, AGENT),
            (labels::APP_COMPONENT, AGENT),
            (labels::APP_PART_OF, OPERATOR),
            (labels::DEVICE, &label_value(&at.device)),
            (labels::SERIAL_NUMBER, &label_value(&at.serial)),
            (labels::DEVICE_PATH, &slug(&path)),
        ]);
        let arguments =
            agent_flags(&at.device, &device.spec, (&at.serial, &at.attachment), Some(TOKEN_DIRECTORY));
        let scratch = [("tmp", "/tmp"), ("pcscd-run", "/run/pcscd"), ("pcscd-lock", "/var/lock/pcsc")];
        let mut mounts =
            Vec::from(scratch.map(|(name, path)| Mount::writable(name, path, json!({"emptyDir": {}}))));
        if let Some(tpm) = device.spec.tpm_settings().filter(|_| at.attachment.is_tpm()) {
            // The TPM remembers that it has held a store, so a new, empty directory deceives nobody.
            let pages = json!({"hostPath": {"path": tpm.pages_dir, "type": "DirectoryOrCreate"}});
            mounts.push(Mount::writable("tpm-pages", TOKEN_DIRECTORY, pages));
        }
        // USB device nodes belong to root.
        let (image, options, user) = (&self.agent_image, &self.agent, 0);
        let mut template =
            Pod { subcommand: "agent", image, options, labels: &labels, arguments, mounts, user }
                .template(self, device);

        template["metadata"]["annotations"][PLACEMENT] = json!(serde_json::to_string(at)?);
        let pod = &mut template["spec"];
        // By name, as a node's hostname label may be anything.
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [at.node]}]});
        pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [term]});
        pod["schedulingGates"] = json!([{"name": GATE}]);
        pod["terminationGracePeriodSeconds"] = json!(TERMINATION_SECONDS);
        if let Attachment::Tpm { group, .. } = at.attachment {
            // The device may belong to the user tss, and without capabilities root is no exception.
            pod["securityContext"]["supplementalGroups"] = json!([group]);
        }
        if at.attachment != Attachment::Static {
            let token = resource_name(&device.namespace().unwrap_or_default(), &at.device, &at.serial);
            pod["containers"][0]["resources"]["limits"][token] = json!("1");
        }
        let spec = json!({
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        });
        owned_by(device, name, &labels, spec)
    }
}

//! One HSMDevice's discovery.

use hsm_crds::{
    HSMDevice, duration,
    names::{OPERATOR, annotations, labels},
};
use hsm_proto::{
    discovery::Selectors,
    naming::{MAX_NAME_LENGTH, distinct_name},
};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use serde_json::json;

use super::{
    Manifests, label_value,
    manifests::{owned_by, string_map},
    pod::{Mount, Pod},
    selectors,
};

/// The component label of discovery.
pub const DISCOVERY: &str = "discovery";
const NOBODY: u32 = 65534;

pub fn daemon_set_name(device: &str) -> String {
    if device.len() <= MAX_NAME_LENGTH {
        format!("{device}-discovery")
    } else {
        distinct_name(&[device, DISCOVERY], MAX_NAME_LENGTH)
    }
}

impl Manifests {
    pub fn daemon_set(&self, device: &HSMDevice) -> serde_json::Result<DaemonSet> {
        let (name, selectors) = (device.name_any(), selectors(&device.spec));
        // The Go operator's, because a selector cannot be changed.
        let labels = string_map([
            (labels::APP_NAME, OPERATOR),
            (labels::APP_COMPONENT, DISCOVERY),
            (labels::DEVICE, &label_value(&name)),
        ]);
        let mut arguments = vec![
            format!("--device-name={name}"),
            format!("--selectors={}", serde_json::to_string(&selectors)?),
            format!("--sync-interval={}", duration::format(self.scan_interval)),
        ];
        let permissions = device.spec.selectors().device_path.and_then(|path| path.permissions);
        arguments.extend(
            // The Go operator ignored it, so a manifest may hold anything, such as "0666".
            permissions
                .filter(|text| !text.is_empty() && text.chars().all(|letter| "rwm".contains(letter)))
                .map(|text| format!("--device-permissions={text}")),
        );

        let test_mode = device.annotations().get(annotations::TEST_MODE).is_some_and(|value| value == "true");
        let (user, mounts) =
            if test_mode { (NOBODY, Vec::new()) } else { (0, self.host_mounts(&selectors, &mut arguments)) };
        let (image, options) = (&self.discovery_image, &self.discovery);
        let pod = Pod { subcommand: DISCOVERY, image, options, labels: &labels, arguments, mounts, user };
        let mut template = pod.template(self, device);
        template["spec"]["nodeSelector"] = json!(device.spec.node_selector);

        // Agents run on while discovery rolls, and any lower limit would let dead nodes hold up the rest.
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}});
        let spec =
            json!({"selector": {"matchLabels": labels}, "updateStrategy": strategy, "template": template});
        owned_by(device, &daemon_set_name(&name), &labels, spec)
    }

    /// Only what these selectors need.
    fn host_mounts(&self, selectors: &Selectors, arguments: &mut Vec<String>) -> Vec<Mount> {
        let host = |path: &str, kind: &str| json!({"hostPath": {"path": path, "type": kind}});
        let mut mounts = Vec::new();
        if selectors.auto_discovery || !selectors.usb.is_empty() {
            arguments.push("--sysfs-root=/sysfs".into());
            mounts.push(Mount::read_only("sysfs", "/sysfs", host(&self.sysfs_root, "Directory")));
        }
        let tokens = selectors.device_path.as_deref().map(directory_to_mount);
        let tpm =
            selectors.tpm.as_ref().map(|_| "/dev".to_owned()).filter(|dev| tokens.as_ref() != Some(dev));
        if tokens.is_some() || tpm.is_some() {
            arguments.push("--host-root=/host".into());
        }
        for (name, directory) in [("tokens", tokens), ("tpm", tpm)] {
            let mount = |directory: String| {
                Mount::read_only(name, &format!("/host{directory}"), host(&directory, "DirectoryOrCreate"))
            };
            mounts.extend(directory.map(mount));
        }
        if !mounts.is_empty() {
            let source = host(&self.device_plugin_dir, "Directory");
            mounts.push(Mount::writable("device-plugins", "/var/lib/kubelet/device-plugins", source));
        }
        mounts
    }
}

/// The deepest directory that holds every match, and stays when they go.
pub(super) fn directory_to_mount(pattern: &str) -> String {
    let mut segments: Vec<_> = pattern.split('/').filter(|segment| !segment.is_empty()).collect();
    segments.pop();
    let fixed: Vec<_> =
        segments.into_iter().take_while(|segment| !segment.contains(['*', '?', '['])).collect();
    // udev removes and remakes the directories below /dev, and fills them with links that lead out of them.
    if fixed.first() == Some(&"dev") { "/dev".into() } else { format!("/{}", fixed.join("/")) }
}

use hsm_crds::HSMDevice;
use hsm_proto::{
    discovery::Attachment,
    naming::{MAX_NAME_LENGTH, slug},
};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{daemon_set::directory_to_mount, manifests::string_map, *};

pub fn device(name: &str, spec: Value) -> HSMDevice {
    let mut device = HSMDevice::new(name, serde_json::from_value(spec).unwrap());
    (device.metadata.namespace, device.metadata.uid) = (Some("ns".into()), Some(format!("uid-{name}")));
    device
}

fn host_paths(device: &HSMDevice) -> Vec<Value> {
    let workloads =
        Manifests { sysfs_root: "/sys".into(), device_plugin_dir: "/plugins".into(), ..Default::default() };
    let volumes = json!(workloads.daemon_set(device).unwrap())["spec"]["template"]["spec"]["volumes"].take();
    volumes.as_array().unwrap().iter().map(|volume| volume["hostPath"]["path"].clone()).collect()
}

#[test]
fn discovery_mounts_only_what_its_selectors_need() {
    for (discovery, expected) in [
        (json!({"usb": [{"vendorId": "2e8a"}]}), &["/sys", "/plugins"][..]),
        (json!({"devicePath": {"path": "/srv/tokens/*"}}), &["/srv/tokens", "/plugins"]),
        (json!({"static": [{"serial": "a", "nodeName": "n"}]}), &[]),
    ] {
        let mut device = device("lab", json!({"deviceType": "Generic", "discovery": discovery}));
        assert_eq!(host_paths(&device), expected);
        device.metadata.annotations = Some(string_map([("hsm.j5t.io/test-mode", "true")]));
        assert_eq!(host_paths(&device), [""; 0]);
    }
    for (pattern, directory) in [
        ("/srv/one", "/srv"),
        ("/srv/a*/b/*", "/srv"),
        ("/srv/x/*/", "/srv/x"),
        ("/dev/serial/by-id/*", "/dev"),
    ] {
        assert_eq!(directory_to_mount(pattern), directory);
    }
}

#[test]
fn the_administrators_options_and_a_hostile_serial_reach_the_pod_as_they_are() {
    let options = json!({
        "tolerations": [{"key": "chart"}],
        "imagePullSecrets": [{"name": "pull"}],
        "podLabels": {"app": "mine", "team": "a"},
        "resources": {"limits": {"memory": "1Gi"}},
    });
    let workloads = Manifests { agent: serde_json::from_value(options).unwrap(), ..Default::default() };
    let device = device("lab", json!({"deviceType": "PicoHSM", "tolerations": [{"key": "device"}]}));
    let attachment = Attachment::Usb { path: "/dev/bus/usb/001/015".into() };
    let at = Placement { device: "lab".into(), serial: "$(POD_IP) x".into(), node: "n".into(), attachment };
    let template = json!(workloads.deployment(&device, "name", &at).unwrap())["spec"]["template"].take();
    let (labels, pod) = (&template["metadata"]["labels"], &template["spec"]);
    assert_eq!((&labels["app"], &labels["team"]), (&json!("name"), &json!("a")));
    let tolerated: Vec<_> =
        pod["tolerations"].as_array().unwrap().iter().map(|one| one["key"].clone()).collect();
    assert_eq!(tolerated, ["hsm-node", "device", "chart"]);
    assert_eq!(pod["imagePullSecrets"][0]["name"], "pull");
    assert_eq!(pod["containers"][0]["resources"]["limits"].as_object().unwrap().len(), 2);
    assert!(pod["containers"][0]["args"].as_array().unwrap().contains(&json!("--serial=$$(POD_IP) x")));
}

#[test]
fn long_names_do_not_collide() {
    assert_eq!(agent_names("pico-hsm", "E661 4C_")[0], "hsm-agent-pico-hsm-e661-4c");
    let device = "d".repeat(52);
    assert_ne!(agent_names(&device, "first")[0], agent_names(&device, "second")[0]);
}

proptest! {
    #[test]
    fn any_device_and_serial_give_valid_names_and_labels(device in "[a-z][a-z.-]{0,200}[a-z]", serial in ".{1,90}") {
        for name in agent_names(&device, &serial) {
            prop_assert!(name.len() <= MAX_NAME_LENGTH && slug(&name) == name, "{}", name);
        }
        let label = label_value(&serial);
        prop_assert!(!label.is_empty() && label.is_ascii() && label_value(&label) == label);
    }
}

#[test]
fn each_pod_has_its_own_image_and_no_credential_or_privilege() {
    let workloads =
        Manifests { agent_image: "agent".into(), discovery_image: "discovery".into(), ..Default::default() };
    let device = device("lab", json!({"deviceType": "PicoHSM"}));
    let at = Placement {
        device: "lab".into(),
        serial: "a".into(),
        node: "n".into(),
        attachment: Attachment::Static,
    };
    let agent = json!(workloads.deployment(&device, "name", &at).unwrap());
    assert_eq!(agent["spec"]["strategy"]["type"], "Recreate");
    for (workload, image) in [(agent, "agent"), (json!(workloads.daemon_set(&device).unwrap()), "discovery")]
    {
        let pod = &workload["spec"]["template"]["spec"];
        let (container, context) = (&pod["containers"][0], &pod["containers"][0]["securityContext"]);
        assert_eq!(container["image"], image);
        assert!(pod["automountServiceAccountToken"] == false && pod["serviceAccountName"].is_null());
        assert!(context["privileged"] == false && context["capabilities"] == json!({"drop": ["ALL"]}));
    }
}

#[test]
fn permissions_that_only_the_go_operator_accepted_do_not_reach_discovery() {
    for (permissions, passed) in [("r", true), ("0666", false)] {
        let path = json!({"path": "/dev/token*", "permissions": permissions});
        let device = device("lab", json!({"deviceType": "Generic", "discovery": {"devicePath": path}}));
        let discovery = json!(Manifests::default().daemon_set(&device).unwrap()).to_string();
        assert_eq!(discovery.contains("--device-permissions"), passed);
    }
}

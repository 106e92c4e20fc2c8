//! USB devices: a sysfs fixture, and device nodes in the node's own `/dev`.

use std::path::Path;
use std::process::Command;

use hsm_harness::{Process, eventually};
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SendFlags, SocketType};
use serde_json::json;

use crate::installation::{Installation, NAMESPACE, OPERATOR, deployment, pool, vendor_device};
use crate::node::{NODE_2, Node, cluster_directory, relocate};

const SERIAL: &str = "E6614C311B2F";

/// They have the numbers of /dev/zero: reading one shows that the device cgroup allows it.
pub async fn make_device_nodes(node: Node) {
    node.shell(
        "mkdir -p /dev/bus/usb/001; cd /dev/bus/usb/001; for n in 005 006; do cp -af /dev/zero $n; done",
    )
    .await;
}

pub fn enumerate(sysfs: &Path, serial: &str, number: &str) {
    let (staged, device) = (sysfs.join("staged"), sysfs.join("bus/usb/devices/1-2"));
    std::fs::create_dir_all(&staged).unwrap();
    let attributes = [
        ("idVendor", "2e8a"),
        ("idProduct", "10fd"),
        ("serial", serial),
        ("busnum", "1"),
        ("devnum", number),
    ];
    for (name, value) in attributes {
        std::fs::write(staged.join(name), format!("{value}\n")).unwrap();
    }
    std::fs::remove_dir_all(&device).ok();
    relocate(staged, device);
}

#[tokio::test]
async fn a_re_enumerated_device_gets_a_new_pod() {
    let installation = Installation::ready().await;
    let sysfs = NODE_2.var_lib("sysfs-fixture");
    make_device_nodes(NODE_2).await;
    enumerate(&sysfs, SERIAL, "5");
    // By libccid's list in the image, on node 2 alone.
    let mut device = vendor_device("pico", NODE_2, json!({"autoDiscovery": true})).await;
    device["spec"]["nodeSelector"] = json!({"hsm.j5t.io/enabled": "true"});
    installation.kubectl(&["label", "node", "node-2", "hsm.j5t.io/enabled=true"]).await.unwrap();
    installation.apply(device).await;

    let look = "head -c 1 /dev/bus/usb/*/* >/dev/null; ls /dev/bus/usb/*/*";
    let first = installation.agent(SERIAL, NODE_2, None).await;
    assert_eq!(installation.in_pod(&first, look).await, "/dev/bus/usb/001/005\n");
    installation.await_token("pico", SERIAL, "Ready").await;
    let status = installation.get(&pool("pico")).await.unwrap()["status"].take();
    assert_eq!((&status["phase"], &status["expectedPods"]), (&json!("Ready"), &json!(1)));
    assert_eq!(status["aggregatedDevices"][0]["deviceInfo"]["vendor-id"], "2e8a");

    enumerate(&sysfs, SERIAL, "6");
    let second = installation.agent(SERIAL, NODE_2, Some(&first)).await;
    assert_eq!(installation.in_pod(&second, look).await, "/dev/bus/usb/001/006\n");
    installation.await_token("pico", SERIAL, "Ready").await;
    let labels =
        installation.get(&deployment("hsm-agent-pico-e6614c311b2f")).await.unwrap()["metadata"]["labels"]
            .take();
    assert_eq!(labels["hsm.j5t.io/device-path"], "dev-bus-usb-001-006");

    installation.delete_device("pico").await;
    installation.finish().await;
}

#[tokio::test]
async fn a_uevent_prompts_a_scan() {
    // Insists on the cluster: the event below reaches only this network namespace, which must be the test's own.
    let sysfs = cluster_directory().join("uevent-sysfs");
    std::fs::create_dir_all(sysfs.join("bus/usb/devices")).unwrap();
    let mut command = Command::new(OPERATOR);
    command.args([
        "discovery",
        "--node-name=n",
        "--device-name=d",
        "--namespace",
        NAMESPACE,
        "--sync-interval=1h",
    ]);
    command.arg(r#"--selectors={"usb":[{"vendorId":"2e8a"}]}"#).arg("--device-plugin-dir").arg(&sysfs);
    command.arg("--sysfs-root").arg(&sysfs);
    let mut discovery = Process::spawn("discovery", command);
    eventually("the first scan", async || discovery.log().contains("tokens on this node")).await;

    enumerate(&sysfs, SERIAL, "7");
    let socket =
        rustix::net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(KOBJECT_UEVENT)).unwrap();
    let event = b"add@/devices/usb1/1-2\0ACTION=add\0SUBSYSTEM=usb\0DEVNAME=bus/usb/001/007\0";
    eventually("the device is found", async || {
        rustix::net::sendto(&socket, event, SendFlags::empty(), &SocketAddrNetlink::new(0, 1)).ok();
        discovery.log().contains("/dev/bus/usb/001/007")
    })
    .await;
    assert!(discovery.terminate().await.success());
    std::fs::remove_dir_all(sysfs).unwrap();
}

//! Yubico's module: other applications on the device, missing rights, and forced audit.

use hsm_devices::Capability::*;
use hsm_proto::wire::agent_v1::TokenState;

use super::{Module, Rig};
use crate::{
    offline::{failed, text},
    served::{EAGER, Served},
};

#[track_caller]
fn names_only(rig: &Rig, line: &str, cause: &str) {
    let output = rig.run(line);
    failed(&output, cause);
    assert!(
        ["restore", "encryption", "Damaged", "pulled"].iter().all(|word| !text(&output).contains(word)),
        "{}",
        text(&output)
    );
}

#[test]
fn a_missing_capability_is_named() {
    let rig = Rig::new(Module::YubiHsm);
    let (device, put) = (rig.yubihsm(), "put a --from-literal k=2");
    let blank = device.device().clone();
    rig.ok("put a --from-literal k=1");
    let used = device.device().clone();
    for (start, capability, name, lines) in [
        (&blank, GenerateAsymmetricKey, "generate-asymmetric-key", &[put][..]),
        (&blank, DeriveEcdh, "derive-ecdh", &[put, put]),
        (&blank, PutOpaque, "put-opaque", &[put]),
        (&used, GetOpaque, "get-opaque", &["get a", "check", put]),
        (&used, DeriveEcdh, "derive-ecdh", &["get a", "check"]),
        (&used, PutOpaque, "put-opaque", &[put]),
        (&used, DeleteOpaque, "delete-opaque", &[put, "check", "delete a"]),
    ] {
        *device.device() = start.clone();
        device.device().lacks = Some(capability);
        lines.iter().for_each(|line| names_only(&rig, line, name));
        device.device().lacks = None;
        rig.ok("put a --from-literal k=3");
        assert_eq!(device.device().labels().len(), used.labels().len(), "{capability:?}");
    }
    failed(&rig.run_with_pin("0003long-password", "list"), "no authentication key has the id");
}

#[tokio::test]
async fn an_agent_names_a_full_audit_log_or_a_missing_right_and_recovers() {
    let rig = Rig::new(Module::YubiHsm);
    let agent = Served::open(&rig, EAGER).await;
    for (lacks, log_room, says) in
        [(None, Some(10), "audit log is full"), (Some(GetOpaque), None, "get-opaque")]
    {
        let mut device = rig.yubihsm().device().clone();
        (device.lacks, device.log_room) = (lacks, log_room);
        *rig.yubihsm().device() = device;
        // A probe reads no value, so the missing right shows at the next load.
        if lacks.is_some() {
            assert!(
                agent
                    .client()
                    .check(hsm_proto::wire::agent_v1::Empty {})
                    .await
                    .unwrap_err()
                    .message()
                    .contains(says)
            );
            rig.yubihsm().device().plant("theirs", b"1", false);
        }
        let status = agent.until(says, |status| status.message.contains(says)).await;
        assert_eq!((status.state(), &*status.reason), (TokenState::Unusable, "TokenRefuses"));
        assert!(!status.message.contains("lost"));
        rig.yubihsm().device().lacks = None;
        rig.yubihsm().device().log_room = None;
        agent.until_state(TokenState::Open).await;
    }
}

#[test]
fn other_applications_objects_are_neither_served_nor_touched() {
    let rig = Rig::new(Module::YubiHsm);
    rig.yubihsm().device().plant("payroll/signing-seed", b"theirs", false);
    rig.ok("put a --from-literal k=1");
    assert_eq!(rig.ok("list"), "a\n");
    rig.fails("get payroll", "no secret");
    rig.ok("put payroll --adopt --from-literal k=1");
    rig.ok("migrate --adopt");
    assert!(rig.yubihsm().device().labels().contains(&"payroll/signing-seed".into()));
}

#[test]
fn a_device_that_other_domains_fill_can_always_delete() {
    let rig = Rig::new(Module::YubiHsm);
    let hide = |size: usize| rig.yubihsm().device().plant("unseen", &vec![0; size], true);
    assert!((0..30).all(|_| hide(2000)));
    let held = rig.fill_up(12, "ran out of memory before its budget");
    for number in 0..4 {
        while hide(1000) || hide(100) {}
        rig.ok(&format!("put s9 --from-literal k={}", number.to_string().repeat(1500)));
        rig.ok(&format!("delete s{number} {}", if number % 2 == 0 { "" } else { "--max-bytes 50000" }));
    }
    assert_eq!(rig.secrets().len(), held - 4);
}

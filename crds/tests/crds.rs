//! The committed YAML, and manifests in the Go operator's shapes.

#![allow(clippy::unwrap_used)]

use std::path::Path;

use hsm_crds::{HSMDeviceSpec, HSMSecretSpec, all_crds, crd_file_name, crd_yaml};
use serde_json::{Value, json};

fn device(spec: Value) -> HSMDeviceSpec {
    serde_json::from_value(spec).unwrap()
}

/// The chart holds the only copy, as it can use no file outside its directory. `UPDATE_CRDS=1` rewrites it first.
#[test]
fn the_committed_yaml_matches_the_types() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/hsm-secrets-operator/crds");
    for crd in all_crds() {
        let (file, yaml) = (directory.join(crd_file_name(&crd)), crd_yaml(&crd).unwrap());
        if std::env::var_os("UPDATE_CRDS").is_some() {
            std::fs::write(&file, &yaml).unwrap();
        }
        let committed = std::fs::read_to_string(&file).unwrap_or_default();
        assert!(committed == yaml, "{} is stale: run UPDATE_CRDS=1 cargo test -p hsm-crds", file.display());
    }
    let files = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(files.filter(|file| file.extension().is_some_and(|e| e == "yaml")).count(), all_crds().len());
}

/// Calls `check` with the path and schema of every field under `schema`.
fn walk(path: &str, schema: &Value, check: &mut impl FnMut(&str, &Value)) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        check(&path, field);
        walk(&path, field, check);
    }
    if let Some(items) = schema.get("items") {
        walk(&format!("{path}[]"), items, check);
    }
}

#[test]
fn every_kind_has_a_status_descriptions_and_no_default_inside_a_list() {
    for crd in all_crds() {
        assert_eq!(crd.spec.names.categories, Some(vec!["hsm".to_owned()]));
        let version = serde_json::to_value(&crd.spec.versions[0]).unwrap();
        assert!(version["subresources"]["status"].is_object());
        let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
        assert_eq!(status["properties"]["observedGeneration"]["type"], "integer");
        assert_eq!(status["default"], json!({"observedGeneration": -1}));
        walk(&crd.spec.names.kind, &version["schema"]["openAPIV3Schema"], &mut |path, field| {
            assert!(field["description"].is_string(), "{path} has no description");
            assert!(!path.contains("[]") || field.get("default").is_none(), "{path} has a default");
        });
    }
}

#[test]
fn usb_is_read_in_every_shape() {
    let pico = json!({"vendorId": "2e8a", "productId": "10fd", "serialNumber": "S1"});
    for spec in [
        json!({"deviceType": "PicoHSM", "discovery": {"usb": [pico]}}),
        json!({"deviceType": "PicoHSM", "discovery": {"usb": pico}}),
        json!({"deviceType": "PicoHSM", "usb": pico}),
    ] {
        let spec = device(spec);
        assert_eq!(serde_json::to_value(spec.selectors().usb).unwrap(), json!([pico]));
        assert!(!spec.selectors().auto_discovery);
        assert!(spec.names_serial("S1") && !spec.names_serial("S2"));
    }
    let malformed = device(json!({"deviceType": "PicoHSM", "discovery": {"usb": "2e8a:10fd"}}));
    assert_eq!(malformed.selectors(), Default::default());
    assert_eq!(malformed.notes().len(), 1);
}

#[test]
fn only_an_absent_discovery_block_means_auto_discovery() {
    assert!(device(json!({"deviceType": "PicoHSM"})).selectors().auto_discovery);
    assert_eq!(device(json!({"deviceType": "PicoHSM", "discovery": {}})).selectors(), Default::default());
    let yubi = device(json!({"deviceType": "YubiHSM"})).selectors();
    assert_eq!((yubi.auto_discovery, yubi.usb[0].vendor_id.as_str()), (false, "1050"));
}

#[test]
fn older_fields_and_go_zero_values_are_folded_in() {
    let old = device(json!({
        "deviceType": "SoftHSM", "pkcs11LibraryPath": "/old.so", "devicePath": {"path": "/t/*"}, "maxDevices": 0,
        "pkcs11": {"slotId": 0, "tokenLabel": ""}, "mirroring": {"policy": "None", "syncInterval": 60},
    }));
    let pkcs11 = old.pkcs11_settings();
    assert_eq!((pkcs11.library_path.as_str(), pkcs11.slot_id, pkcs11.token_label), ("/old.so", None, None));
    assert_eq!(old.selectors().device_path.unwrap().path, "/t/*");
    assert_eq!((old.device_limit(), old.mirrors(), old.min_copies(), old.notes().len()), (None, true, 1, 2));

    let secret: HSMSecretSpec = serde_json::from_value(json!({"hsmPath": "a/b", "syncInterval": 0})).unwrap();
    assert_eq!((secret.explicit_path(), secret.check_interval().as_secs()), (Some("a/b"), 30));
}

#[test]
fn the_quota_is_on_by_default_and_zero_lifts_it() {
    let default = device(json!({"deviceType": "PicoHSM"}));
    assert_eq!((default.quota_bytes(Some(64_000)), default.writes_per_minute()), (Some(16_000), Some(600)));
    assert_eq!(default.quota_bytes(None), Some(16 << 20));
    let lifted =
        device(json!({"deviceType": "PicoHSM", "namespaceQuota": {"bytes": 0, "writesPerMinute": 0}}));
    assert_eq!((lifted.quota_bytes(Some(64_000)), lifted.writes_per_minute()), (None, None));
}

//! An HSMDevice's spec, as discovery and agents take it.

use hsm_crds::{Encryption, HSMDeviceSpec};
use hsm_proto::discovery::{Selectors, UsbSelector};

pub fn selectors(spec: &HSMDeviceSpec) -> Selectors {
    let written = spec.selectors();
    let usb = |selector: hsm_crds::UsbSelector| UsbSelector {
        serial: selector.serial_number.unwrap_or_default(),
        vendor_id: selector.vendor_id,
        product_id: selector.product_id,
    };
    Selectors {
        usb: written.usb.into_iter().map(usb).collect(),
        auto_discovery: written.auto_discovery,
        device_path: written.device_path.map(|device| device.path),
        static_nodes: written
            .static_tokens
            .into_iter()
            .map(|token| (token.serial, token.node_name))
            .collect(),
        max_devices: spec.device_limit(),
    }
}

/// The flags that say which token to open, and how. Each is `--name=value`, so no value is taken for a flag.
pub fn agent_flags(device: &str, spec: &HSMDeviceSpec, serial: &str) -> Vec<String> {
    let settings = spec.pkcs11_settings();
    let listed = spec.selectors().static_tokens.into_iter().find(|token| token.serial == serial);
    let discovered = listed.is_none().then(|| "--discovered".to_owned());
    let flags = [
        ("device-name", Some(device.to_owned())),
        ("serial", Some(serial.to_owned())),
        ("token-serial", listed.and_then(|token| token.token_serial)),
        ("pkcs11-library", Some(settings.library_path)),
        ("token-label", settings.token_label),
        ("slot-id", settings.slot_id.map(|slot| slot.to_string())),
        ("profile", settings.profile.map(|profile| profile.name().to_lowercase())),
        ("encryption", (settings.encryption == Encryption::None).then(|| "none".into())),
        ("max-objects", settings.max_objects.map(|count| count.to_string())),
        ("max-bytes", settings.max_bytes.map(|bytes| bytes.to_string())),
        ("page-size", settings.page_bytes.map(|bytes| bytes.to_string())),
    ];
    flags
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
        .chain(discovered)
        .collect()
}

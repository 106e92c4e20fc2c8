//! An HSMDevice's spec, as discovery and agents take it.

use hsm_crds::{Encryption, HSMDeviceSpec};
use hsm_proto::{
    Tcti,
    discovery::{Attachment, Selectors, UsbSelector},
};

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
        tpm: spec.tpm_settings().map(|tpm| match tpm.tcti {
            Tcti::Device(path) => path.display().to_string(),
            Tcti::Swtpm { .. } => String::new(),
        }),
        max_devices: spec.device_limit(),
    }
}

/// The flags that say which token to open, and how. Each is `--name=value`, so no value is taken for a flag.
/// `mounted` is where the agent sees the token's directory, if not where its node has it.
pub fn agent_flags(
    device: &str,
    spec: &HSMDeviceSpec,
    (serial, attachment): (&str, &Attachment),
    mounted: Option<&str>,
) -> Vec<String> {
    let settings = spec.pkcs11_settings();
    let listed = spec.selectors().static_tokens.into_iter().find(|token| token.serial == serial);
    let discovered = listed.is_none().then(|| "--discovered".to_owned());
    let seen_at = |path: &str| mounted.unwrap_or(path).to_owned();
    let mut flags = vec![("device-name", Some(device.to_owned())), ("serial", Some(serial.to_owned()))];
    match spec.tpm_settings().filter(|_| attachment.is_tpm()) {
        Some(tpm) => {
            flags.extend([("tpm", Some(tpm.tcti.to_string())), ("pages-dir", Some(seen_at(&tpm.pages_dir)))])
        }
        None => flags.extend([
            ("token-serial", listed.and_then(|token| token.token_serial)),
            ("pkcs11-library", Some(settings.library_path)),
            ("token-label", settings.token_label),
            ("slot-id", settings.slot_id.map(|slot| slot.to_string())),
            ("profile", settings.profile.map(|profile| profile.name().to_lowercase())),
            ("encryption", (settings.encryption == Encryption::None).then(|| "none".into())),
        ]),
    }
    // In a pool of both kinds, the budgets are for the kind that deviceType names.
    if spec.is_of_tpms() == attachment.is_tpm() {
        flags.extend([
            ("max-objects", settings.max_objects.map(|count| count.to_string())),
            ("max-bytes", settings.max_bytes.map(|bytes| bytes.to_string())),
            ("page-size", settings.page_bytes.map(|bytes| bytes.to_string())),
        ]);
    }
    let directory = match attachment {
        Attachment::Directory { path, .. } => Some(format!("--softhsm-token-dir={}", seen_at(path))),
        _ => None,
    };
    flags
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
        .chain(discovered)
        .chain(directory)
        .collect()
}

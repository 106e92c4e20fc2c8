//! USB devices, from sysfs. It answers from what the kernel cached at enumeration, and wakes no device.
//!
//! Ids can be read at any time. Strings cannot, so only those of a device that may be a token are asked for.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hsm_proto::discovery::{Attachment, FoundToken, Report, UsbSelector};

use super::ccid::KnownReaders;
use super::explicit;
use super::usb_strings::{Enumeration, Strings, UsbStrings, attribute};

const HUB_CLASS: &str = "09";

pub(super) fn scan(
    sysfs: &Path,
    selectors: &[UsbSelector],
    ccid: Option<&KnownReaders>,
    strings: &mut UsbStrings,
    found: &mut Report,
) {
    for id in selectors.iter().flat_map(|selector| [&selector.vendor_id, &selector.product_id]) {
        if !id.is_empty() && (id.len() != 4 || !id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            found
                .problems
                .push(format!("the USB id {id:?} matches nothing: give four hex digits, without 0x"));
        }
    }
    let directory = sysfs.join("bus/usb/devices");
    let entries = match std::fs::read_dir(&directory) {
        Ok(entries) => entries,
        // A machine without USB.
        Err(error) if error.kind() == ErrorKind::NotFound && sysfs.exists() => return,
        Err(error) => return found.problems.push(format!("cannot read {}: {error}", directory.display())),
    };
    let is_reader =
        |device: &UsbDevice| ccid.is_some_and(|known| known.contains(&device.vendor_id, &device.product_id));
    // Interfaces are listed beside devices, but have no ids of their own.
    let devices: Vec<_> = (entries.flatten().filter_map(|entry| UsbDevice::read(entry.path())))
        .filter(|device| is_reader(device) || selectors.iter().any(|selector| device.has_ids_of(selector)))
        .collect();
    strings.read(devices.iter().map(|device| &device.enumeration));
    for device in devices {
        let passed_over = |cause: &str| {
            format!(
                "passed over {}:{} at {}: {cause}",
                device.vendor_id, device.product_id, device.enumeration.path
            )
        };
        let Some(strings) = strings.get(&device.enumeration) else {
            found.problems.push(passed_over("the kernel is busy with it, and has not given its serial yet"));
            continue;
        };
        let selected = selectors.iter().any(|selector| {
            device.has_ids_of(selector)
                && (selector.serial.is_empty() || selector.serial.trim() == strings.serial)
        });
        if !selected && !is_reader(&device) {
            continue;
        }
        if !strings.serial.is_empty() {
            found.tokens.push(FoundToken { automatic: !selected, ..device.into_token(strings.clone()) });
        } else if device.enumeration.directory.exists() {
            found.problems.push(passed_over("it has no USB serial"));
        }
    }
}

struct UsbDevice {
    vendor_id: String,
    product_id: String,
    enumeration: Enumeration,
}

impl UsbDevice {
    /// `None` for a hub, which is no token, and is busy whenever a device behind it is.
    fn read(directory: PathBuf) -> Option<Self> {
        if attribute(&directory, "bDeviceClass").is_some_and(|class| class == HUB_CLASS) {
            return None;
        }
        let number = |name| attribute(&directory, name)?.parse::<u16>().ok();
        Some(Self {
            vendor_id: attribute(&directory, "idVendor")?.to_ascii_lowercase(),
            product_id: attribute(&directory, "idProduct")?.to_ascii_lowercase(),
            enumeration: Enumeration {
                path: format!("/dev/bus/usb/{:03}/{:03}", number("busnum")?, number("devnum")?),
                inode: directory.metadata().ok()?.ino(),
                directory,
            },
        })
    }

    fn has_ids_of(&self, selector: &UsbSelector) -> bool {
        let id_matches = |wanted: &str, id: &str| wanted.is_empty() || wanted.eq_ignore_ascii_case(id);
        id_matches(&selector.vendor_id, &self.vendor_id) && id_matches(&selector.product_id, &self.product_id)
    }

    fn into_token(self, strings: Strings) -> FoundToken {
        let mut token = explicit(&strings.serial, Attachment::Usb { path: self.enumeration.path }, "usb");
        let details = [
            ("vendor-id", self.vendor_id),
            ("product-id", self.product_id),
            ("manufacturer", strings.manufacturer),
            ("product", strings.product),
        ];
        token.info.extend(details.into_iter().filter(|(_, v)| !v.is_empty()).map(|(k, v)| (k.to_owned(), v)));
        token
    }
}

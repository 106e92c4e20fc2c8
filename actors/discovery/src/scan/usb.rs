//! USB devices, from sysfs. It answers from what the kernel cached at enumeration, and wakes no device.

use std::io::ErrorKind;
use std::path::Path;

use hsm_proto::discovery::{Attachment, FoundToken, Report, UsbSelector};

use super::ccid::KnownReaders;
use super::explicit;

pub(super) fn scan(sysfs: &Path, selectors: &[UsbSelector], ccid: Option<&KnownReaders>, found: &mut Report) {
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
    // Interfaces are listed beside devices, but have no ids of their own.
    for device in entries.flatten().filter_map(|entry| UsbDevice::read(&entry.path())) {
        let selected = selectors.iter().any(|selector| device.matches(selector));
        if !selected && !ccid.is_some_and(|known| known.contains(&device.vendor_id, &device.product_id)) {
            continue;
        }
        if device.serial.is_empty() {
            let UsbDevice { vendor_id, product_id, path, .. } = device;
            found
                .problems
                .push(format!("passed over {vendor_id}:{product_id} at {path}: it has no USB serial"));
        } else {
            found.tokens.push(FoundToken { automatic: !selected, ..device.into_token() });
        }
    }
}

struct UsbDevice {
    vendor_id: String,
    product_id: String,
    serial: String,
    manufacturer: String,
    product: String,
    path: String,
}

impl UsbDevice {
    fn read(directory: &Path) -> Option<Self> {
        let attribute = |name| {
            let bytes = std::fs::read(directory.join(name)).ok()?;
            Some(String::from_utf8_lossy(&bytes).trim().to_owned())
        };
        let number = |name| attribute(name)?.parse::<u16>().ok();
        Some(Self {
            vendor_id: attribute("idVendor")?.to_ascii_lowercase(),
            product_id: attribute("idProduct")?.to_ascii_lowercase(),
            serial: attribute("serial").unwrap_or_default(),
            manufacturer: attribute("manufacturer").unwrap_or_default(),
            product: attribute("product").unwrap_or_default(),
            // Last, so that a device that vanishes midway is not mistaken for one without a serial.
            path: format!("/dev/bus/usb/{:03}/{:03}", number("busnum")?, number("devnum")?),
        })
    }

    fn matches(&self, selector: &UsbSelector) -> bool {
        let id_matches = |wanted: &str, id: &str| wanted.is_empty() || wanted.eq_ignore_ascii_case(id);
        id_matches(&selector.vendor_id, &self.vendor_id)
            && id_matches(&selector.product_id, &self.product_id)
            && (selector.serial.is_empty() || selector.serial.trim() == self.serial)
    }

    fn into_token(self) -> FoundToken {
        let mut token = explicit(&self.serial, Attachment::Usb { path: self.path }, "usb");
        let details = [
            ("vendor-id", self.vendor_id),
            ("product-id", self.product_id),
            ("manufacturer", self.manufacturer),
            ("product", self.product),
        ];
        token.info.extend(details.into_iter().filter(|(_, v)| !v.is_empty()).map(|(k, v)| (k.to_owned(), v)));
        token
    }
}

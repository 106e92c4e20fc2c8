//! The USB ids that libccid can drive, from its `Info.plist`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

const USUAL_PLACES: [&str; 5] = [
    "/usr/lib/pcsc/drivers/ifd-ccid.bundle/Contents/Info.plist",
    "/usr/lib/*/pcsc/drivers/ifd-ccid.bundle/Contents/Info.plist",
    "/usr/lib64/pcsc/drivers/ifd-ccid.bundle/Contents/Info.plist",
    "/usr/local/lib/pcsc/drivers/ifd-ccid.bundle/Contents/Info.plist",
    "/etc/libccid_Info.plist",
];

#[derive(Debug, Default)]
pub(super) struct KnownReaders(HashSet<(String, String)>);

impl KnownReaders {
    /// Fails with words for the report.
    pub(super) fn load(path: Option<&Path>) -> Result<Self, String> {
        let path = path.map(PathBuf::from).or_else(installed).ok_or_else(|| {
            "autoDiscovery finds nothing without libccid: install it, or use a usb selector".to_owned()
        })?;
        let failed = |cause: String| format!("autoDiscovery cannot use {}: {cause}", path.display());
        let text = std::fs::read_to_string(&path).map_err(|error| failed(error.to_string()))?;
        match (ids(&text, "ifdVendorID"), ids(&text, "ifdProductID")) {
            (Some(vendors), Some(products)) if vendors.len() == products.len() => {
                Ok(Self(vendors.into_iter().zip(products).collect()))
            }
            _ => {
                Err(failed("its ifdVendorID and ifdProductID arrays are missing or differ in length".into()))
            }
        }
    }

    /// Takes ids in lower case.
    pub(super) fn contains(&self, vendor_id: &str, product_id: &str) -> bool {
        self.0.contains(&(vendor_id.to_owned(), product_id.to_owned()))
    }
}

fn installed() -> Option<PathBuf> {
    USUAL_PLACES.iter().filter_map(|pattern| glob::glob(pattern).ok()).flatten().flatten().next()
}

/// The strings of the array that follows `key`.
fn ids(plist: &str, key: &str) -> Option<Vec<String>> {
    let (_, after_key) = plist.split_once(&format!("<key>{key}</key>"))?;
    let (array, _) = after_key.split_once("</array>")?;
    let strings = array.split("<string>").skip(1).map(|item| item.split_once("</string>"));
    strings
        .map(|item| Some(item?.0.trim().to_ascii_lowercase().trim_start_matches("0x").to_owned()))
        .collect()
}

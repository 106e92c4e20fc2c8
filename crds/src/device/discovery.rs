//! How an HSMDevice finds its tokens.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{HSMDeviceSpec, Profile, non_empty};

/// How to find the tokens. A token that matches any selector is a candidate.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Discovery {
    /// USB devices to use: a list of {vendorId, productId, serialNumber}, or one such object.
    pub usb: Option<UsbSelectors>,
    /// Also consider every device that libccid can drive. These wait for approval.
    pub auto_discovery: Option<bool>,
    /// Device nodes or, for SoftHSM, token directories.
    pub device_path: Option<DevicePath>,
    /// Tokens that cannot be discovered, such as network HSMs.
    #[serde(default, rename = "static", skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["serial"]))]
    pub static_tokens: Vec<StaticToken>,
}

/// A list of selectors, or the single object of older manifests.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
#[serde(untagged)]
pub enum UsbSelectors {
    List(Vec<UsbSelector>),
    One(UsbSelector),
    /// A schema that allows two types cannot refuse a third. Failing to decode it would stop the whole watch.
    Malformed(serde_json::Value),
}

impl JsonSchema for UsbSelectors {
    fn schema_name() -> Cow<'static, str> {
        "UsbSelectors".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let selector = UsbSelector::json_schema(generator);
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": selector.get("properties"),
            "items": selector,
        })
    }
}

/// Matches USB devices. An empty field matches anything.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct UsbSelector {
    /// Four hex digits without 0x, in quotes, such as "2e8a".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vendor_id: String,
    /// Four hex digits without 0x, in quotes, such as "10fd".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub product_id: String,
    /// Match only this serial, and admit that token.
    pub serial_number: Option<String>,
}

impl UsbSelector {
    pub fn serial(&self) -> Option<&str> {
        non_empty(&self.serial_number)
    }
}

/// Finds tokens by their path on the node.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct DevicePath {
    /// A glob, such as /var/lib/hsm-tokens/*. The last segment of each match is that token's serial.
    pub path: String,
    /// The agent's access to a device node: some of r, w and m. Default: rw.
    pub permissions: Option<String>,
}

/// A token that is taken to be reachable from one node.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct StaticToken {
    /// The name of this token in the pool. Unless tokenSerial is set, the token must show it as its serial.
    #[schemars(length(min = 1))]
    pub serial: String,
    /// The serial that the token shows, if its name is another; "" if it shows none. No other token gets the PIN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_serial: Option<String>,
    /// The node on which its agent runs.
    #[schemars(length(min = 1))]
    pub node_name: String,
}

/// An HSMDevice's selectors, with older shapes and defaults folded in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selectors {
    pub usb: Vec<UsbSelector>,
    pub auto_discovery: bool,
    pub device_path: Option<DevicePath>,
    pub static_tokens: Vec<StaticToken>,
}

impl HSMDeviceSpec {
    pub fn selectors(&self) -> Selectors {
        let discovery = self.discovery.as_ref();
        let mut selectors = Selectors {
            usb: match self.usb_selectors() {
                Some(UsbSelectors::List(list)) => list.clone(),
                Some(UsbSelectors::One(one)) => vec![one.clone()],
                Some(UsbSelectors::Malformed(_)) | None => Vec::new(),
            },
            auto_discovery: discovery.and_then(|discovery| discovery.auto_discovery).unwrap_or(false),
            device_path: discovery
                .and_then(|d| d.device_path.as_ref())
                .or(self.device_path.as_ref())
                .cloned(),
            static_tokens: discovery.map(|discovery| discovery.static_tokens.clone()).unwrap_or_default(),
        };
        let names_tokens = self.usb_selectors().is_some()
            || selectors.device_path.is_some()
            || !selectors.static_tokens.is_empty();
        if !names_tokens {
            if self.family() == Profile::YubiHsm {
                // Not a CCID device, so auto-discovery would never see it.
                let vendor_id = "1050".to_owned();
                let product_id = "0030".to_owned();
                selectors.usb.push(UsbSelector { vendor_id, product_id, serial_number: None });
            } else if discovery.is_none() && !self.is_of_tpms() {
                selectors.auto_discovery = true;
            }
        }
        selectors
    }

    pub(super) fn usb_selectors(&self) -> Option<&UsbSelectors> {
        self.discovery.as_ref().and_then(|discovery| discovery.usb.as_ref()).or(self.usb.as_ref())
    }
}

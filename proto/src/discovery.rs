//! What to look for on a node, and what was found there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::wire::discovery_v1 as wire;

/// A USB string descriptor holds at most 126 characters, and a file name 255 bytes.
const MAX_SERIAL_BYTES: usize = 255;

/// Where an agent's container finds the token directory that the device plugin gave it, or a TPM's pages.
pub const TOKEN_DIRECTORY: &str = "/var/lib/hsm-token";

/// What to look for. A token that matches any selector is reported.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Selectors {
    pub usb: Vec<UsbSelector>,
    /// Every USB device on libccid's list.
    pub auto_discovery: bool,
    /// A glob of device nodes or token directories.
    pub device_path: Option<String>,
    /// The node of each token that cannot be discovered, by serial.
    pub static_nodes: BTreeMap<String, String>,
    /// The device node of the node's TPM; empty for a simulator, which is taken to be there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm: Option<String>,
    /// The most tokens to report on one node.
    pub max_devices: Option<usize>,
}

/// An empty field matches anything.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct UsbSelector {
    pub vendor_id: String,
    pub product_id: String,
    pub serial: String,
}

/// One scan of one node.
#[derive(Serialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// In order of serial, each serial once.
    pub tokens: Vec<FoundToken>,
    /// What the scan could not do, or passed over, in words for a person.
    pub problems: Vec<String>,
}

#[derive(Serialize, Clone, Debug, PartialEq, Eq)]
pub struct FoundToken {
    pub serial: String,
    pub attachment: Attachment,
    /// Found by auto-discovery alone: no explicit selector asked for it.
    pub automatic: bool,
    /// `discovery-type` and, for USB, `vendor-id`, `product-id`, `manufacturer` and `product`.
    pub info: BTreeMap<String, String>,
}

/// How a token is attached to its node. A pod holds what it was given at its start, so when this changes the
/// token's agent must be replaced.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Attachment {
    /// Such as `/dev/bus/usb/001/015`.
    Usb { path: String },
    /// Any other device node, and its device number.
    DeviceNode { path: String, number: u64 },
    /// A SoftHSM token directory. A copy under the same name has another inode.
    Directory { path: String, inode: u64 },
    /// A TPM's device node, and the group that may open it. A simulator has no path.
    Tpm { path: String, group: u32 },
    /// Reached over the network.
    Static,
}

impl Attachment {
    pub fn is_tpm(&self) -> bool {
        matches!(self, Self::Tpm { .. })
    }

    /// The path on the node; empty for a static token.
    pub fn path(&self) -> &str {
        match self {
            Self::Usb { path }
            | Self::DeviceNode { path, .. }
            | Self::Directory { path, .. }
            | Self::Tpm { path, .. } => path,
            Self::Static => "",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReportError {
    #[error("a serial must be 1 to {MAX_SERIAL_BYTES} bytes without control characters")]
    Serial,
    #[error(
        "token {0:?} has an unknown kind of attachment: is the discovery image newer than the manager's?"
    )]
    Kind(String),
    #[error("token {0:?} is reported twice")]
    Repeated(String),
}

/// Checks text that a device or a file name offers as a serial.
pub fn check_serial(serial: &str) -> Result<(), ReportError> {
    let valid = (1..=MAX_SERIAL_BYTES).contains(&serial.len()) && !serial.contains(char::is_control);
    valid.then_some(()).ok_or(ReportError::Serial)
}

impl Report {
    /// With the serials that the kubelet can allocate.
    pub fn to_wire(&self, offered: Vec<String>) -> wire::WatchReply {
        let tokens = self.tokens.iter().map(FoundToken::to_wire).collect();
        wire::WatchReply { tokens, problems: self.problems.clone(), offered }
    }
}

impl TryFrom<wire::WatchReply> for Report {
    type Error = ReportError;

    fn try_from(reply: wire::WatchReply) -> Result<Self, ReportError> {
        let mut tokens = BTreeMap::new();
        for token in reply.tokens {
            if let Some(first) = tokens.insert(token.serial.clone(), FoundToken::try_from(token)?) {
                return Err(ReportError::Repeated(first.serial));
            }
        }
        Ok(Self { tokens: tokens.into_values().collect(), problems: reply.problems })
    }
}

impl FoundToken {
    fn to_wire(&self) -> wire::Token {
        let (kind, instance) = match self.attachment {
            Attachment::Usb { .. } => (wire::Kind::Usb, 0),
            Attachment::DeviceNode { number, .. } => (wire::Kind::DeviceNode, number),
            Attachment::Directory { inode, .. } => (wire::Kind::Directory, inode),
            Attachment::Tpm { group, .. } => (wire::Kind::Tpm, group.into()),
            Attachment::Static => (wire::Kind::Static, 0),
        };
        wire::Token {
            serial: self.serial.clone(),
            kind: kind.into(),
            path: self.attachment.path().into(),
            instance,
            automatic: self.automatic,
            info: self.info.clone(),
        }
    }
}

impl TryFrom<wire::Token> for FoundToken {
    type Error = ReportError;

    fn try_from(token: wire::Token) -> Result<Self, ReportError> {
        check_serial(&token.serial)?;
        let attachment = match token.kind() {
            wire::Kind::Usb => Attachment::Usb { path: token.path },
            wire::Kind::DeviceNode => Attachment::DeviceNode { path: token.path, number: token.instance },
            wire::Kind::Directory => Attachment::Directory { path: token.path, inode: token.instance },
            wire::Kind::Tpm => Attachment::Tpm { path: token.path, group: token.instance as u32 },
            wire::Kind::Static => Attachment::Static,
            wire::Kind::Unspecified => return Err(ReportError::Kind(token.serial)),
        };
        Ok(Self { serial: token.serial, attachment, automatic: token.automatic, info: token.info })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> Report {
        let attachments = [
            Attachment::Usb { path: "/dev/bus/usb/001/015".into() },
            Attachment::DeviceNode { path: "/dev/hsm0".into(), number: 7 },
            Attachment::Directory { path: "/srv/a".into(), inode: 9 },
            Attachment::Tpm { path: "/dev/tpmrm0".into(), group: 113 },
            Attachment::Static,
        ];
        let token = |(index, attachment)| FoundToken {
            serial: format!("token-{index}"),
            attachment,
            automatic: index == 0,
            info: [("product".into(), "Pico".into())].into(),
        };
        Report {
            tokens: attachments.into_iter().enumerate().map(token).collect(),
            problems: vec!["x".into()],
        }
    }

    #[test]
    fn a_report_survives_the_wire() {
        assert_eq!(Report::try_from(report().to_wire(vec![])), Ok(report()));
    }

    #[test]
    fn a_malformed_report_is_refused() {
        let damaged = |damage: fn(&mut wire::Token)| {
            let mut reply = report().to_wire(vec![]);
            damage(&mut reply.tokens[1]);
            Report::try_from(reply).unwrap_err()
        };
        assert_eq!(damaged(|token| token.serial.clear()), ReportError::Serial);
        assert_eq!(damaged(|token| token.serial.push('\n')), ReportError::Serial);
        assert_eq!(damaged(|token| token.kind = 99), ReportError::Kind("token-1".into()));
        assert_eq!(damaged(|token| token.serial = "token-0".into()), ReportError::Repeated("token-0".into()));
    }
}

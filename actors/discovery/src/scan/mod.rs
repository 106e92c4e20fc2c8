//! One look at a node: which tokens match the selectors right now.

mod ccid;
mod paths;
#[cfg(test)]
mod tests;
mod tpm;
mod usb;
mod usb_strings;

use std::collections::BTreeMap;
use std::path::PathBuf;

use hsm_proto::discovery::{Attachment, FoundToken, Report, Selectors, check_serial};

/// The node, as this process sees it.
#[derive(Clone, Debug)]
pub struct Host {
    pub node_name: String,
    /// Where the node's `/sys` is.
    pub sysfs: PathBuf,
    /// Where the node's `/` is, for `devicePath`.
    pub root: PathBuf,
    /// libccid's `Info.plist`; `None` looks in the usual places.
    pub ccid_list: Option<PathBuf>,
}

impl Host {
    /// The machine that this process runs on.
    pub fn local(node_name: impl Into<String>) -> Self {
        Self { node_name: node_name.into(), sysfs: "/sys".into(), root: "/".into(), ccid_list: None }
    }
}

/// Remembers its last result, so that a newcomer never displaces a token that is in use.
#[derive(Debug)]
pub struct Scanner {
    selectors: Selectors,
    host: Host,
    ccid: Result<ccid::KnownReaders, String>,
    usb_strings: usb_strings::UsbStrings,
    previous: Vec<FoundToken>,
}

impl Scanner {
    pub fn new(selectors: Selectors, host: Host) -> Self {
        let ccid = match selectors.auto_discovery {
            true => ccid::KnownReaders::load(host.ccid_list.as_deref()),
            false => Ok(ccid::KnownReaders::default()),
        };
        Self { selectors, host, ccid, usb_strings: Default::default(), previous: Vec::new() }
    }

    /// Blocks on the file system. One selector's trouble is a problem in the report, and hides no other's tokens.
    pub fn scan(&mut self) -> Report {
        let mut found = Report::default();
        found.problems.extend(self.ccid.as_ref().err().cloned());
        if self.selectors.auto_discovery || !self.selectors.usb.is_empty() {
            let (readers, strings) = (self.ccid.as_ref().ok(), &mut self.usb_strings);
            usb::scan(&self.host.sysfs, &self.selectors.usb, readers, strings, &mut found);
        }
        if let Some(pattern) = &self.selectors.device_path {
            paths::scan(&self.host.root, pattern, &mut found);
        }
        if let Some(path) = &self.selectors.tpm {
            tpm::scan(&self.host, path, &mut found);
        }
        let here = self.selectors.static_nodes.iter().filter(|(_, node)| **node == self.host.node_name);
        found.tokens.extend(here.map(|(serial, _)| explicit(serial, Attachment::Static, "static")));

        let report = choose(found, &self.previous, self.selectors.max_devices);
        self.previous.clone_from(&report.tokens);
        report
    }
}

fn explicit(serial: &str, attachment: Attachment, discovery_type: &str) -> FoundToken {
    let info = [("discovery-type".to_owned(), discovery_type.to_owned())].into();
    FoundToken { serial: serial.into(), attachment, automatic: false, info }
}

/// Keeps one token for each valid serial, up to the limit.
fn choose(found: Report, previous: &[FoundToken], limit: Option<usize>) -> Report {
    let Report { tokens: candidates, mut problems } = found;
    let mut by_serial = BTreeMap::<_, Vec<_>>::new();
    for token in candidates {
        match check_serial(&token.serial) {
            Ok(()) => by_serial.entry(token.serial.clone()).or_default().push(token),
            Err(error) => problems.push(format!("passed over {:?}: {error}", token.attachment.path())),
        }
    }

    let mut tokens = Vec::new();
    for (serial, mut twins) in by_serial {
        if twins.len() > 1 {
            let mut paths: Vec<_> = twins.iter().map(|token| token.attachment.path()).collect();
            paths.sort_unstable();
            problems.push(format!("{} share the serial {serial:?}: remove all but one", paths.join(" and ")));
            twins.retain(|twin| previous.iter().any(|token| token.attachment == twin.attachment));
        }
        tokens.extend(twins.into_iter().next());
    }

    if let Some(limit) = limit.filter(|limit| tokens.len() > *limit) {
        tokens.sort_by_key(|token| {
            (!previous.iter().any(|known| known.serial == token.serial), token.automatic)
        });
        let surplus: Vec<_> = tokens.drain(limit..).map(|token| token.serial).collect();
        problems.push(format!("passed over {}: raise maxDevices above {limit}", surplus.join(", ")));
        tokens.sort_by(|a, b| a.serial.cmp(&b.serial));
    }
    problems.sort();
    Report { tokens, problems }
}

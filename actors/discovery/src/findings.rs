//! The latest knowledge of the node, which outlives the actors that produce it.

use std::collections::BTreeSet;
use std::convert::Infallible;

use hsm_proto::discovery::{Attachment, Report};
use hsm_supervisor::Address;
use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone)]
pub(crate) struct Scan {
    pub report: Report,
    pub started: Instant,
}

#[derive(Default)]
pub(crate) struct Findings {
    pub scanner: Address<Infallible>,
    /// Sent after every scan, changed or not.
    pub scan: watch::Sender<Option<Scan>>,
    /// The serials that the kubelet knows to be present.
    pub offered: watch::Sender<BTreeSet<String>>,
}

impl Findings {
    /// By the latest scan.
    pub fn attachment(&self, serial: &str) -> Option<Attachment> {
        let scan = self.scan.borrow();
        let token = scan.as_ref()?.report.tokens.iter().find(|token| token.serial == serial)?;
        Some(token.attachment.clone())
    }

    /// By a scan that starts after this call.
    pub async fn attachment_now(&self, serial: &str) -> Option<Attachment> {
        let asked = Instant::now();
        let mut scans = self.scan.subscribe();
        self.scanner.wake();
        scans.wait_for(|scan| scan.as_ref().is_some_and(|scan| scan.started >= asked)).await.ok()?;
        self.attachment(serial)
    }

    pub fn set_offered(&self, serial: &str, offered: bool) {
        self.offered
            .send_if_modified(|all| if offered { all.insert(serial.into()) } else { all.remove(serial) });
    }
}

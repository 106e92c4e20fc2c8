//! When the operator's own certificates end.

use jiff::Timestamp;

use super::{Scrape, labels};
use crate::tree::Manager;

pub(super) fn collect(scrape: &mut Scrape, manager: &Manager) {
    let (expiries, now) = (manager.expiries.get(), Timestamp::now());
    let each = || expiries.iter().map(|(name, expiry)| (labels(&[("certificate", name)]), expiry));
    scrape.gauge(
        "certificate_expiry_timestamp_seconds",
        "When a certificate, or its CA, expires",
        each().map(|(labels, expiry)| (labels, expiry.at.as_second() as f64)),
    );
    scrape.gauge(
        "certificate_renewal_overdue",
        "Whether a certificate should have been renewed by now",
        each().map(|(labels, expiry)| (labels, f64::from(now >= expiry.overdue_at))),
    );
}

//! The actor that scans.

use std::convert::Infallible;
use std::sync::Arc;

use hsm_supervisor::{Context, Outcome, Worker};
use tokio::time::Instant;

use crate::Scanner;
use crate::findings::Scan;
use crate::root::Shared;

pub(crate) struct ScannerActor {
    shared: Arc<Shared>,
    /// Away while a scan runs on another thread.
    scanner: Option<Scanner>,
}

impl ScannerActor {
    pub fn new(shared: Arc<Shared>) -> Self {
        let scanner = Scanner::new(shared.settings.selectors.clone(), shared.settings.host.clone());
        Self { shared, scanner: Some(scanner) }
    }
}

impl Worker for ScannerActor {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let started = Instant::now();
        let mut scanner = self.scanner.take().ok_or("the previous scan never ended")?;
        let (report, scanner) = tokio::task::spawn_blocking(move || (scanner.scan(), scanner)).await?;
        self.scanner = Some(scanner);

        if report.problems.is_empty() {
            cx.report().healthy("Watching");
        } else {
            cx.report().troubled("Watching", report.problems.join("; "));
        }
        let previous = self.shared.findings.scan.send_replace(Some(Scan { report: report.clone(), started }));
        if previous.is_none_or(|previous| previous.report.tokens != report.tokens) {
            let tokens: Vec<_> = report.tokens.iter().map(|t| (&t.serial, t.attachment.path())).collect();
            tracing::info!(?tokens, "tokens on this node");
        }
        cx.wake_after("scan", self.shared.settings.scan_interval);
        Ok(())
    }
}

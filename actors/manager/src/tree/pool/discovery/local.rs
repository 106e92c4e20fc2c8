//! Scans this machine for one HSMDevice's tokens.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hsm_proto::discovery::Selectors;
use hsm_supervisor::{Child, Context, Outcome, Published, Worker};

use super::{NodeSurvey, Survey};
use crate::{
    shared::PoolObjects,
    tree::workloads::{Local, Scan, selectors},
};

/// A scan reads a few directories, and a person at the machine waits for it.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub fn discovery(local: Arc<Local>, pool: PoolObjects, survey: Arc<Published<Survey>>) -> Child<Infallible> {
    Child::new("discovery", move || Discovery {
        local: local.clone(),
        pool: pool.clone(),
        survey: survey.clone(),
        scanner: None,
    })
}

struct Discovery {
    local: Arc<Local>,
    pool: PoolObjects,
    survey: Arc<Published<Survey>>,
    scanner: Option<(Selectors, Scan)>,
}

impl Worker for Discovery {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.pool.subscribe_device(cx.waker())]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.device() else { return Ok(()) };
        let (wanted, node) = (selectors(&device.spec), self.local.node.clone());
        let current = self.scanner.take().filter(|(own, _)| *own == wanted);
        let mut scan = current.map_or_else(|| (self.local.scanner)(wanted.clone(), &node), |(_, scan)| scan);
        let (report, scan) = tokio::task::spawn_blocking(move || (scan(), scan)).await?;
        self.scanner = Some((wanted, scan));
        match report.problems.first() {
            Some(problem) => cx.report().troubled("Scanning", problem),
            None => cx.report().healthy("Scanning"),
        }
        let here =
            NodeSurvey { node, pod: "standalone".into(), report: Some(report), ..NodeSurvey::default() };
        self.survey.set(Survey { complete: true, expected: 1, nodes: vec![here], ..Survey::default() });
        cx.wake_after("scan", SCAN_INTERVAL);
        Ok(())
    }
}

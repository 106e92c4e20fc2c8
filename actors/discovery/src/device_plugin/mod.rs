//! The kubelet device plugin: one extended resource for each token, so that a pod gets exactly the token
//! it asks for, with the device cgroup's permission and no privilege.

mod service;
#[cfg(test)]
mod tests;
mod token;

mod api {
    tonic::include_proto!("v1beta1");
}

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hsm_proto::discovery::Attachment;
use hsm_supervisor::{Child, Context, Outcome, Waker, Worker};
use tokio::time::Instant;

use self::token::Endpoint;
use crate::root::Shared;

/// A lost token stays registered, as unhealthy, for this long: a replug is then no more than a change of health.
const LINGER: Duration = Duration::from_secs(15 * 60);

pub(crate) struct DevicePlugin {
    shared: Arc<Shared>,
    last_seen: HashMap<String, Instant>,
}

impl DevicePlugin {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, last_seen: HashMap::new() }
    }
}

impl Worker for DevicePlugin {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.run(wake_on_scans(self.shared.clone(), cx.waker()));
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if let Some(scan) = &*self.shared.findings.scan.borrow() {
            let attached = scan.report.tokens.iter().filter(|token| token.attachment != Attachment::Static);
            self.last_seen.extend(attached.map(|token| (token.serial.clone(), Instant::now())));
        }
        self.last_seen.retain(|_, seen| seen.elapsed() < LINGER);
        cx.retain_children("token/", |serial| self.last_seen.contains_key(serial));
        for serial in self.last_seen.keys() {
            let name = format!("token/{serial}");
            let shared = self.shared.clone();
            let serial = serial.clone();
            cx.spawn(Child::new(name, move || Endpoint::new(shared.clone(), serial.clone())).one_of_many())
                .await;
        }
        Ok(())
    }
}

async fn wake_on_scans(shared: Arc<Shared>, waker: Waker) -> Outcome {
    let mut scans = shared.findings.scan.subscribe();
    loop {
        waker.wake();
        scans.changed().await?;
    }
}

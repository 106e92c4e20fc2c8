//! Notices changes, and runs a pass when one is due.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::BackupSettings;
use hsm_proto::{StoreId, VersionVector};
use hsm_store::Store;
use hsm_supervisor::{Child, Context, Outcome, Published, Retry, Subscription, Worker};
use tokio::time::Instant;

use super::{BackupReport, pass::Pass, plan};
use crate::shared::PoolObjects;

/// Someone may have emptied the destination. Looking only reads.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(3600);

pub fn backer(pool: PoolObjects, store: Store, report: Arc<Published<BackupReport>>) -> Child<Infallible> {
    let make = move || Backer {
        pool: pool.clone(),
        store: store.clone(),
        report: report.clone(),
        settled: None,
        changed_at: None,
        written_at: None,
        retry: Retry::default(),
        _credentials: None,
    };
    Child::new("backup", make).stop_within(Duration::ZERO)
}

/// While this stays the same, so does what a backup would hold. It costs no walk of the store.
#[derive(PartialEq)]
struct Inputs {
    settings: BackupSettings,
    credentials_version: Option<String>,
    store: (StoreId, bool, usize),
    writes: [VersionVector; 2],
}

struct Backer {
    pool: PoolObjects,
    store: Store,
    report: Arc<Published<BackupReport>>,
    /// What the last pass that succeeded began with, and when.
    settled: Option<(Inputs, Instant)>,
    changed_at: Option<Instant>,
    written_at: Option<Instant>,
    retry: Retry,
    _credentials: Option<Subscription>,
}

impl Worker for Backer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.pool.subscribe_device(cx.waker()), self.store.subscribe_all(cx.waker())]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(settings) = self.pool.device().and_then(|device| device.spec.backup.clone()) else {
            (self.settled, self.changed_at) = (None, None);
            self.report.set(BackupReport::default());
            cx.report().healthy("Off");
            return Ok(());
        };
        if !self.store.has_started() {
            return Ok(());
        }
        let (inputs, now) = (self.inputs(settings, cx), Instant::now());
        if let Some((settled, at)) = &self.settled {
            if *settled == inputs && now < *at + LOOK_AGAIN_AFTER {
                cx.wake_after("due", *at + LOOK_AGAIN_AFTER - now);
                return Ok(());
            }
            if settled.writes != inputs.writes {
                self.report.set(BackupReport { is_up_to_date: false, ..self.report.get() });
            }
            self.settled = None;
        }
        let due = plan::due(*self.changed_at.get_or_insert(now), self.written_at);
        if now < due {
            cx.wake_after("due", due - now);
        } else if !self.retry.is_waiting() {
            self.pass(inputs, cx).await;
        }
        Ok(())
    }
}

impl Backer {
    fn inputs(&mut self, settings: BackupSettings, cx: &Context) -> Inputs {
        let (cluster, lineage) = (&self.pool.cluster, self.store.lineage());
        let secret = settings.credentials_secret.as_ref().map(|secret| cluster.home_key(&secret.name));
        self._credentials = secret.clone().map(|key| cluster.caches.secrets.subscribe(key, cx.waker()));
        Inputs {
            settings,
            credentials_version: secret
                .and_then(|key| cluster.caches.secrets.get(&key)?.metadata.resource_version.clone()),
            store: (self.store.id(), lineage.is_whole, self.store.most_paths()),
            writes: [lineage.seen, lineage.purge_horizon],
        }
    }

    async fn pass(&mut self, inputs: Inputs, cx: &mut Context) {
        let (mut report, began) = (self.report.get(), Instant::now());
        let (cluster, store, settings) = (&self.pool.cluster, &self.store, &inputs.settings);
        let mut pass = Pass { cluster, store, settings, report: &mut report, wrote: false };
        let outcome = pass.run().await;
        if pass.wrote {
            self.written_at = Some(began);
        }
        match &outcome {
            Ok(()) => {
                self.retry.succeeded(cx);
                (self.settled, self.changed_at) = (Some((inputs, began)), None);
                cx.wake_after("due", LOOK_AGAIN_AFTER);
                cx.report().healthy("Idle");
            }
            Err(problem) => {
                self.retry.failed(cx);
                cx.report().troubled(problem.reason, &problem.message);
            }
        }
        // A pool that is stopping has no tokens, and that is no failure to report.
        if self.store.has_started() {
            self.report.set(BackupReport { problem: outcome.err(), ..report });
        }
    }
}

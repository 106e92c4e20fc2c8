//! Tells an HSMDevice outside the operator's namespace why nothing happens.

use std::{convert::Infallible, time::Duration};

use hsm_crds::reasons;
use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::tree::pool::status;
use crate::{kube::RETRY, tree::Manager};
use hsm_supervisor::Subscription;

pub fn misplaced(manager: &Manager) -> Child<Infallible> {
    let manager = manager.clone();
    Child::new("misplaced", move || Misplaced { manager: manager.clone(), _devices: None })
        .stop_within(Duration::ZERO)
}

struct Misplaced {
    manager: Manager,
    _devices: Option<Subscription>,
}

impl Worker for Misplaced {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._devices = Some(self.manager.caches.devices.subscribe_all(cx.waker()));
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let home = &self.manager.settings.namespace;
        let message =
            format!("HSMDevices are honoured only in the operator's namespace; move this one to {home}");
        cx.report().healthy("Running");
        for (key, device) in self.manager.caches.devices.list() {
            // One that has a status may be another instance's, which is not to be argued with.
            let unclaimed = device.status.as_ref().is_none_or(|status| status.conditions.is_empty());
            if *key.namespace != **home
                && unclaimed
                && let Err(error) =
                    status::refuse(&self.manager, &device, reasons::WRONG_NAMESPACE, &message).await
            {
                cx.report().troubled(
                    reasons::API_ERROR,
                    format!("cannot write the status of HSMDevice {key}: {error}"),
                );
                cx.wake_after("retry", RETRY.longest);
            }
        }
        Ok(())
    }
}

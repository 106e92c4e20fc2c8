//! The `namespaces` actor: suspends a namespace whose actors take too much memory, and tells of each that is not served.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Instant};

use hsm_crds::reasons;
use hsm_supervisor::{Child, Context, Outcome, Worker};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::EventType;

use crate::{kube::Suspension, shared::Cluster};

const MOST_NAMED: usize = 10;

pub fn child(cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    Child::new(hsm_rest::NAMESPACES_ACTOR, move || Namespaces {
        cluster: cluster.clone(),
        told: BTreeMap::new(),
    })
}

struct Namespaces {
    cluster: Cluster,
    /// The suspensions that have had their Event.
    told: BTreeMap<Arc<str>, Suspension>,
}

impl Worker for Namespaces {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.cluster.ledger.subscribe(cx.waker())]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (ledger, now) = (&self.cluster.ledger, Instant::now());
        ledger.settle(now);
        let (suspended, mut problems) = (ledger.suspended(now), ledger.failures());
        for (namespace, suspension) in &suspended {
            let note = explain(suspension, ledger.allowance);
            if self.told.get(namespace) != Some(suspension) {
                let (events, about, note) =
                    (self.cluster.events.clone(), reference_to(namespace), note.clone());
                cx.run(async move {
                    events.publish(about, EventType::Warning, reasons::NAMESPACE_SUSPENDED, &note).await;
                    Ok(())
                });
            }
            problems.insert(namespace.clone(), note);
        }
        if let Some(first_end) = suspended.values().map(|suspension| suspension.until).min() {
            cx.wake_after("return", first_end - now);
        }
        self.told = suspended;
        let describe = |(namespace, why): (&Arc<str>, &String)| match &**namespace {
            "" => format!("all namespaces: {why}"),
            namespace => format!("namespace {namespace}: {why}"),
        };
        match Vec::from_iter(problems.iter().take(MOST_NAMED).map(describe)).join("\n") {
            none if none.is_empty() => cx.report().healthy("Serving"),
            problems => cx.report().troubled("Failing", problems),
        }
        Ok(())
    }
}

fn explain(suspension: &Suspension, allowance: usize) -> String {
    format!(
        "it is suspended, since its resources and Secrets take {} MiB or more of the {} MiB that the manager has for all \
         namespaces; its Secrets stay as they are, and it returns by itself once you delete some, or raise \
         controllerManager.resources.limits.memory",
        suspension.bytes.div_ceil(1 << 20),
        allowance >> 20
    )
}

/// The Event goes into the namespace itself, where its tenant can see it.
fn reference_to(namespace: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Namespace".into()),
        namespace: Some(namespace.into()),
        name: Some(namespace.into()),
        ..ObjectReference::default()
    }
}

//! Gives each ClusterGenerator a status.

use std::convert::Infallible;

use hsm_crds::reasons;
use hsm_supervisor::{Child, Context, Outcome, Subscription, Worker};

use crate::shared::retry::NoteOutcome;
use crate::shared::{
    Cluster,
    driver::publish,
    generator::settings,
    problem::{Problem, Verdict},
};
use hsm_supervisor::Retry;

pub fn child(cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    let make = move || Generators { cluster: cluster.clone(), subscription: None, retry: Retry::default() };
    Child::new("generators", make).budget(None)
}

struct Generators {
    cluster: Cluster,
    subscription: Option<Subscription>,
    retry: Retry,
}

impl Worker for Generators {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let generators = &self.cluster.caches.generators;
        self.subscription.get_or_insert_with(|| generators.subscribe_all(cx.waker()));
        cx.report().healthy("Watching");
        let mut result = Ok(());
        for (_, generator) in generators.list() {
            let verdict = match settings(&generator) {
                Ok(_) => Verdict::ready(reasons::READY, ""),
                Err(problem) => Problem::new(reasons::INVALID_SPEC, problem).into(),
            };
            let mut status = generator.status.clone().unwrap_or_default();
            verdict.set_in(&mut status.conditions, generator.metadata.generation);
            result = result.and(publish(&self.cluster, generators, &generator, &status).await);
        }
        self.retry.note(result, cx);
        Ok(())
    }
}

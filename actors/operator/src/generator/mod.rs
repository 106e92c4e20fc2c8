//! ClusterGenerators: the values that they make, and the actor that gives them a status.

mod random;
mod recipe;

use std::convert::Infallible;
use std::time::Duration;

use hsm_crds::{ClusterGenerator, duration, reasons};
use hsm_supervisor::{Child, Context, Outcome, Worker};

pub use self::random::{Random, SEED_BYTES};
pub use self::recipe::Recipe;
use crate::Manager;
use crate::reconcile::{Problem, Retry, Verdict, publish};
use crate::signal::Subscription;

/// Each rotation wears the token's flash.
const MIN_ROTATION: Duration = Duration::from_secs(1);

/// A generator's recipe and its own rotation period, or what is wrong with it.
pub fn settings(generator: &ClusterGenerator) -> Result<(Recipe, Option<Duration>), String> {
    let recipe = Recipe::of(&generator.spec).map_err(|error| error.to_string())?;
    Ok((recipe, rotation_period(generator.spec.rotate_every.as_deref())?))
}

pub fn rotation_period(rotate_every: Option<&str>) -> Result<Option<Duration>, String> {
    match rotate_every.map(duration::parse).transpose() {
        Ok(Some(period)) if period < MIN_ROTATION => {
            Err("rotateEvery must be 1s or more; leave it out for never".into())
        }
        other => other.map_err(|error| format!("rotateEvery: {error}")),
    }
}

pub fn child(manager: &Manager) -> Child<Infallible> {
    let manager = manager.clone();
    let make =
        move || Generators { manager: manager.clone(), subscription: None, retry: Retry::new("retry") };
    Child::new("generators", make).budget(None)
}

struct Generators {
    manager: Manager,
    subscription: Option<Subscription>,
    retry: Retry,
}

impl Worker for Generators {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let generators = &self.manager.caches.generators;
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
            result = result.and(publish(&self.manager, generators, &generator, &status).await);
        }
        self.retry.note(result, cx);
        Ok(())
    }
}

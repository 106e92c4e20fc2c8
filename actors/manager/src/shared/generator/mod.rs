//! The values that ClusterGenerators make.

mod key_pair;
mod random;
mod recipe;

use std::time::Duration;

use hsm_crds::{ClusterGenerator, duration};

pub use self::key_pair::public_key;
pub use self::random::{Random, SEED_BYTES};
pub use self::recipe::Recipe;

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

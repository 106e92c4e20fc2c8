//! Gives a status to the resources that no pool serves, and lets them be deleted.

mod actor;
mod device;
mod push;
mod secret;

pub use actor::child;

use crate::shared::{Cluster, driver::Inputs, problem::Problem};

/// Why `deviceRef` leads to no pool.
fn observe_binding(
    cluster: &Cluster,
    device_ref: Option<&str>,
    inputs: &mut Inputs,
) -> Result<Problem, &'static str> {
    inputs.watch_all(&cluster.caches.devices);
    let why = cluster.bind(device_ref).err().ok_or("Bound")?;
    let problem = Problem::new(why.reason(), why);
    inputs.note(&problem);
    Ok(problem)
}

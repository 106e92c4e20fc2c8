//! Stores a Secret's keys, and generated ones, on the token, for each HSMPushSecret.

mod actor;
mod deletion;
mod evidence;
mod feedback;
mod pass;
mod plan;
mod verdict;
mod wanted;

pub use actor::Push;
pub use deletion::{finalizer, give_up, time_left};
use hsm_crds::HSMPushSecret;
use kube::ResourceExt;

use crate::kube::Key;

/// How the token names this resource as a key's owner.
fn owner_name(resource: &HSMPushSecret) -> String {
    format!("{}/{}", resource.namespace().unwrap_or_default(), resource.name_any())
}

fn source_key(resource: &HSMPushSecret) -> Option<Key> {
    let source = resource.spec.push.secret.as_ref()?;
    Some(Key::new(resource.metadata.namespace.as_deref()?, &source.secret_name))
}

//! Which values of the force-sync annotation are old. Git or an etcd restore can bring any of them back, and that
//! must not pass for a person's decision to overwrite something.

use hsm_crds::names::annotations;
use hsm_proto::naming::short_hash;
use kube::ResourceExt;

const MOST_REMEMBERED: usize = 32;

fn digest(resource: &impl ResourceExt) -> Option<String> {
    resource.annotations().get(annotations::FORCE_SYNC).map(|request| short_hash(request, 12))
}

pub fn is_new(resource: &impl ResourceExt, seen: &[String]) -> bool {
    digest(resource).is_some_and(|digest| !seen.contains(&digest))
}

pub fn note(resource: &impl ResourceExt, seen: &mut Vec<String>) {
    if is_new(resource, seen) {
        seen.extend(digest(resource));
        // The first stays, as it is the one that Git is likeliest to have.
        seen.drain(1..1 + seen.len().saturating_sub(MOST_REMEMBERED));
    }
}

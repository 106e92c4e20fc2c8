//! What keeps the takeover of a Secret from losing anything. Each of the two is a Secret beside it.
//!
//! - A copy holds data that was not ours, and is made before that is replaced. It is the user's to delete.
//! - A record holds what an adopted Secret had besides its data, so that it can return as it was. Annotations
//!   may hold values or their digests, which is why this is not in a status.

mod copy;
mod plan;
mod record;

pub(super) use self::plan::displaced;
pub use self::record::lacks_record;
use crate::kube::Key;

/// Leaves room for a suffix in a name of 253 characters.
const MAX_STEM_BYTES: usize = 220;

fn named_after(namespace: &str, stem: &str, suffix: &str) -> Key {
    let stem = hsm_crds::names::stem(stem, MAX_STEM_BYTES);
    Key::new(namespace, &format!("{stem}-{suffix}"))
}

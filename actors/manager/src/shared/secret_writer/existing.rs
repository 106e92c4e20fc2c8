//! A Secret as it was found, and whose it is.

use kube::core::ObjectMeta;

use super::{Data, Owner, marks};

/// What a Secret's metadata does not show, and a write cannot change back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub type_: String,
    pub immutable: bool,
}

/// The Secret as it stands, as far as it is known.
#[derive(Clone, Debug)]
pub struct Existing {
    pub meta: ObjectMeta,
    pub shape: Option<Shape>,
    pub data: Option<Data>,
    /// This process wrote this very object whole, whatever became of its marks since.
    pub written_by_us: bool,
}

/// Whether writing the whole Secret would make it `owner`'s.
pub fn is_adopting(owner: &Owner, existing: &Existing) -> bool {
    marks::holder(&existing.meta).map_or(!existing.written_by_us, |holder| holder != owner.holder)
}

/// Whether this very resource has looked after the whole Secret since it last wrote it. The Go operator's Secret
/// and an orphan can name it as their writer, and still hold what someone else put there.
pub fn is_own_data(owner: &Owner, existing: &Existing) -> bool {
    let meta = &existing.meta;
    let unbroken =
        marks::controller(meta).is_some() || (meta.uid.is_some() && meta.uid == owner.last_written);
    !is_adopting(owner, existing) && (existing.written_by_us || (marks::names_a_writer(meta) && unbroken))
}

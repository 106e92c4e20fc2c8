//! Says what to remove from a card whose objects fill OpenSC's table.

use super::{Budget, Listing};
use crate::format::label;

/// OpenSC's table has no place left for a new page.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the card holds {held} objects, and OpenSC's table has too few places left; {advice}")]
pub struct Crowded {
    held: u64,
    advice: String,
}

impl Crowded {
    const NAMES_SHOWN: usize = 12;

    /// `None` while a deletion has room. `held` leaves out the ballast, which makes way by itself.
    pub(super) fn of(budget: &Budget, held: u64, listing: &Listing) -> Option<Self> {
        (held + 2 > budget.table_size?).then(|| Self::at(budget, held, listing))
    }

    pub(super) fn at(budget: &Budget, held: u64, listing: &Listing) -> Self {
        let excess = (held + 2).saturating_sub(budget.utmost().objects).max(1);
        let data = listing.labels.iter().filter(|label| !label.starts_with(label::PREFIX));
        let mut names =
            listing.strangers.iter().cloned().chain(data.map(|label| format!("data object {label:?}")));
        let shown = Vec::from_iter(names.by_ref().take(Self::NAMES_SHOWN)).join(", ");
        let more = Some(names.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
        let advice = match shown.is_empty() {
            true => "export a backup, and restore it onto a blank token".into(),
            false => format!(
                "with pkcs11-tool, remove at least {excess} of these, after saving any that is an only copy: {shown}{}",
                more.unwrap_or_default()
            ),
        };
        Self { held, advice }
    }
}

//! Plans a write without making it.

use hsm_proto::{Content, Origin, Record, SecretPath, Value, Version, VersionVector, now_millis};

use super::{Change, Precondition, Shortage, Store, plan::Plan};
use crate::error::StoreError;

/// More than any hardware token holds. Beyond it stand-ins would cost too much memory, and a sum is near enough.
const STAND_IN_BYTES: usize = 2 << 20;

impl Store {
    /// Fails as a write of `changes` would, also on a token that is not set up, and touches nothing.
    pub fn rehearse(&self, changes: &[Change]) -> Result<(), StoreError> {
        self.check_encryption()?;
        Ok(Plan::new(&self.layout_once_set_up()?).add(&self.edits(changes, false)?, None)?)
    }

    /// The same for records of which only the sizes are known.
    pub fn rehearse_sizes(&self, sizes: &[(SecretPath, usize)]) -> Result<(), StoreError> {
        let total: usize = sizes.iter().map(|(_, size)| size).sum();
        if total > STAND_IN_BYTES {
            let held = sizes
                .iter()
                .filter_map(|(path, _)| self.in_pages(path))
                .map(|entry| u64::from(entry.summary().size));
            let (needed, room) =
                ((total as u64).saturating_sub(held.sum()), self.layout_once_set_up()?.room());
            return if needed <= room.free_bytes {
                Ok(())
            } else {
                Err(Shortage::Records { needed, reserve: 0, room }.into())
            };
        }
        let version =
            Version { clock: self.highest_clock().saturating_add(1).max(now_millis()), write_id: u64::MAX };
        let stand_in = |(path, size): &(SecretPath, usize)| {
            let holding = |length| {
                let content = Content::new("k".parse().ok().map(|key| (key, Value::new(vec![0; length]))));
                Record::written(
                    path.clone(),
                    version,
                    Origin(u32::MAX),
                    VersionVector::default(),
                    Some(content),
                )
            };
            let overhead = holding(*size).encoded().len().saturating_sub(*size);
            Change {
                record: holding(size.saturating_sub(overhead)),
                precondition: Precondition::None,
                history: Vec::new(),
            }
        };
        self.rehearse(&Vec::from_iter(sizes.iter().map(stand_in)))
    }
}

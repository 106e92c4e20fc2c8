//! Giving a batch of writes its version, and its first copy.

use std::{collections::BTreeMap, time::Duration};

use hsm_proto::{Version, VersionVector, now_millis};
use hsm_secrets::edit::mint;
use parking_lot::Mutex;

use super::{Serial, Store, StoreError, commit::Change, queue::Queued, read::hedged, write_plan::Route};

/// A write that its origin has not committed by now is begun on the next token as well.
const HEDGE_AFTER: Duration = Duration::from_secs(3);

/// Where a write began.
#[derive(Debug, Clone, PartialEq)]
pub struct Origination {
    pub version: Version,
    pub origin: Serial,
    /// The paths whose replaced values found no room in that token's history.
    pub unkept: Vec<String>,
}

impl Store {
    /// Commits the batch, under one new version, on the first of its origins that takes it.
    pub(super) async fn originate(&self, batch: &[(Queued, Route)]) -> Result<Origination, StoreError> {
        let highest = batch.iter().map(|(_, route)| route.above).max().unwrap_or(0);
        let version = mint(highest, batch.iter().map(|(queued, _)| &queued.write.body), now_millis())?;
        let origins = batch.first().map_or(&[][..], |(_, route)| &route.origins);
        let held = |serial: &Serial| -> Vec<_> {
            let view = &self.0.state.read().view;
            batch.iter().map(|(queued, _)| Some(view.entry(serial, &queued.write.path)?.version)).collect()
        };
        // As the routes saw it: a later attempt must fail if its token has changed since.
        let held: BTreeMap<_, _> = origins.iter().map(|serial| (serial, held(serial))).collect();
        {
            let marks = &mut self.0.state.write().view.marks;
            marks.clock = marks.clock.max(version.clock);
        }
        // An earlier attempt may yet land, so a later one counts as having seen it.
        let attempts = &Mutex::new(VersionVector::default());
        let attempt = |serial: Serial| {
            let held = held.get(&serial).cloned().unwrap_or_default();
            async move {
                let token_id = self.set_up(&serial).await?;
                let origin =
                    self.0.state.read().view.catalogs.get(&serial).and_then(|catalog| catalog.origin);
                let own = VersionVector::from(vec![(origin.ok_or(StoreError::Interrupted)?, version.clock)]);
                attempts.lock().join(&own);
                let change = |((Queued { write, .. }, route), held): (&(Queued, Route), _)| {
                    let record =
                        write.body.to_record(&write.path, version, &route.replaces, &attempts.lock());
                    let (record, history) = write.provenance.attach(&write.body, record);
                    Change { record, held, history }
                };
                let changes: Vec<_> = batch.iter().zip(held).map(change).collect();
                let unkept = self.commit(&serial, token_id, &changes, &own, None).await?;
                Ok((serial, own, unkept))
            }
        };
        let (origin, own, unkept) = hedged(origins, HEDGE_AFTER, attempt).await?;
        let mut state = self.0.state.write();
        state.view.marks.members.entry(origin.clone()).or_default().seen.join(&own);
        for passed_over in origins.iter().take_while(|serial| **serial != origin) {
            state.connections.entry(passed_over.clone()).and_modify(|connection| connection.slow = true);
        }
        drop(state);
        self.announce();
        Ok(Origination { version, origin, unkept })
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::StoreId;

    use super::*;
    use crate::{Unknown, view::HighWaterMarks};

    #[tokio::test]
    async fn a_write_routed_before_the_clock_rose_does_not_lower_it() {
        let ahead = now_millis() * 2;
        let store =
            Store::new(HighWaterMarks { clock: ahead, ..HighWaterMarks::new(StoreId::random().unwrap()) });
        assert_eq!(store.originate(&[]).await, Err(Unknown::NoToken.into()));
        assert_eq!(store.marks_to_save().clock, ahead);
    }
}

//! Changing the PIN of all of a pool's tokens.
//!
//! This only records the new PIN. Each device actor changes its own token when it finds it open with
//! a retired one, so a crash, or a token that is away, needs no special case.

use std::collections::BTreeMap;

use hsm_proto::Pin;

use super::{
    Pool,
    admin::refused,
    state::{PoolState, Rotation, StoredPin},
};
use hsm_store::{Serial, StoreError, agent};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PinChange {
    Changed,
    /// It is not open now, and will be changed when it is.
    Deferred,
    /// Why it keeps its old PIN.
    Failed(String),
}

impl PoolState {
    fn working_pins(&self) -> impl Iterator<Item = &StoredPin> {
        self.members.keys().filter_map(|serial| self.pins.get(serial)?.working.as_ref())
    }

    /// Checks `old` against what is known to work, so that a wrong one costs no try.
    fn begin_rotation(&mut self, old: StoredPin, new: StoredPin) -> Result<(), StoreError> {
        let mut retired = self.rotation.as_ref().map(|rotation| rotation.retired.clone()).unwrap_or_default();
        if new.0.is_empty() || new == old {
            return Err(refused("the new PIN must differ from the old one, and not be empty"));
        }
        // A token that missed a rotation still opens with a retired PIN, but knowing that one must not be enough to start a rotation.
        let repeated =
            self.rotation.as_ref().is_some_and(|rotation| rotation.pin == new && retired.contains(&old));
        let current = |pin: &StoredPin| {
            !retired.contains(pin)
                && (self.working_pins().any(|working| working == pin)
                    || self.rotation.as_ref().is_some_and(|rotation| rotation.pin == *pin))
        };
        if !repeated && !current(&old) {
            return Err(refused(
                "the old PIN is not the one that the tokens were opened with; no try was spent",
            ));
        }
        let replaced =
            self.working_pins().cloned().chain(self.rotation.iter().map(|rotation| rotation.pin.clone()));
        for pin in replaced.collect::<Vec<_>>() {
            if !retired.contains(&pin) {
                retired.push(pin);
            }
        }
        retired.retain(|pin| *pin != new);
        self.pins.values_mut().for_each(|history| history.refused_change = None);
        self.rotation = Some(Rotation { pin: new, retired });
        Ok(())
    }
}

impl Pool {
    /// Returns what became of each member. If no token takes the new PIN, the rotation is called off.
    pub async fn rotate_pin(
        &self,
        old: Pin,
        new: Pin,
        dry_run: bool,
    ) -> Result<BTreeMap<Serial, PinChange>, StoreError> {
        let _one_at_a_time = self.rotating.lock().await;
        let (old, new) = (StoredPin(old), StoredPin(new));
        let open: Vec<Serial> = self.tokens.read(|tokens| {
            let serving = tokens.iter().filter(|(_, token)| token.state.is_serving());
            serving.map(|(serial, _)| serial.clone()).collect()
        });
        if open.is_empty() {
            return Err(hsm_store::Unknown::NoToken.into());
        }
        let mut trial = self.state.read(PoolState::clone);
        let previous = trial.rotation.clone();
        trial.begin_rotation(old.clone(), new.clone())?;
        if dry_run {
            let outcome =
                |serial| if open.contains(serial) { PinChange::Changed } else { PinChange::Deferred };
            return Ok(trial.members.keys().map(|serial| (serial.clone(), outcome(serial))).collect());
        }
        // A device actor saves the state again before it touches its token.
        self.state.modify(|state| state.begin_rotation(old, new.clone()))?;
        let outcome = |state: &PoolState, serial: &Serial| match state.pins.get(serial) {
            Some(history) if history.working.as_ref() == Some(&new) => PinChange::Changed,
            Some(history) if history.refused_change.as_ref() == Some(&new) => PinChange::Failed(
                "the token does not take a PIN of that length or form, or cannot change its PIN".into(),
            ),
            _ => PinChange::Deferred,
        };
        let answered = |state: &PoolState| {
            open.iter().all(|serial| outcome(state, serial) != PinChange::Deferred).then_some(())
        };
        self.state.wait_for(agent::QUICK * 3, answered).await;
        let outcomes: BTreeMap<_, _> = self.state.read(|state| {
            state.members.keys().map(|serial| (serial.clone(), outcome(state, serial))).collect()
        });
        if open.iter().all(|serial| matches!(outcomes.get(serial), Some(PinChange::Failed(_)))) {
            self.state.modify(|state| state.rotation = previous);
        }
        self.state.save().await.map_err(refused)?;
        Ok(outcomes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pin(text: &str) -> StoredPin {
        StoredPin(Pin::new(text))
    }

    #[test]
    fn only_the_current_pin_starts_a_rotation() {
        let mut state = PoolState::default();
        for serial in ["present", "in-the-safe"] {
            state.members.entry(serial.into()).or_default();
            state.pins.entry(serial.into()).or_default().working = Some(pin("first"));
        }
        assert!(state.begin_rotation(pin("guess"), pin("second")).is_err());
        assert!(state.begin_rotation(pin("first"), pin("first")).is_err());
        assert_eq!(state.rotation, None);

        state.begin_rotation(pin("first"), pin("second")).unwrap();
        state.pins.get_mut("present").unwrap().working = Some(pin("second"));
        state.begin_rotation(pin("first"), pin("second")).unwrap();
        assert!(state.begin_rotation(pin("first"), pin("mine")).is_err());
        state.begin_rotation(pin("second"), pin("third")).unwrap();
        assert_eq!(
            state.rotation,
            Some(Rotation { pin: pin("third"), retired: vec![pin("first"), pin("second")] })
        );
    }
}

//! Which PIN a token may be given, if any. Pure.
//!
//! A token locks at the third wrong PIN, and nothing here may bring that about: a PIN that is not
//! known to work is recorded before it is tried, on one token first, and never tried twice.

use hsm_proto::Pin;

use crate::tree::pool::state::{Attempt, AttemptResult, PinHistory, PoolState, StoredPin};
use hsm_store::Serial;

/// Old rejections are dropped beyond this, by when a person has long been involved.
const ATTEMPTS_KEPT: usize = 32;

/// The token's own warnings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub count_low: bool,
    pub final_try: bool,
}

impl Flags {
    fn are_clear(self) -> bool {
        self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Login {
    /// It has just worked, and the token shows no failed try since.
    Proven(Pin),
    /// The attempt must be saved first.
    Unproven(Pin),
    Blocked(Block),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Block {
    NoPin,
    Rejected,
    FinalTry,
    /// The only PIN that is left is being tried on that token, or was rejected by it.
    TriedOn {
        serial: Serial,
        rejected: bool,
    },
}

/// What an open token needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Upkeep {
    /// The agent opened it before this manager knew; asking whether it was with this PIN costs no try.
    Confirm(Vec<Pin>),
    Change(Pin),
}

impl AttemptResult {
    fn is_unanswered(self) -> bool {
        matches!(self, Self::Unanswered | Self::UnansweredTwice)
    }
}

impl PinHistory {
    /// The PINs that the member may have, the likeliest first. A change that was begun has most likely been finished.
    pub fn own(&self) -> impl Iterator<Item = &StoredPin> + Clone {
        self.changing_to.iter().chain(&self.working).chain(&self.displaced)
    }

    fn attempt(&self, pin: &StoredPin) -> Option<AttemptResult> {
        self.attempts.iter().find(|attempt| attempt.pin == *pin).map(|attempt| attempt.result)
    }

    fn record(&mut self, pin: &Pin, result: Option<AttemptResult>) {
        self.attempts.retain(|attempt| attempt.pin.0 != *pin);
        self.attempts.extend(result.map(|result| Attempt { pin: StoredPin(pin.clone()), result }));
        self.attempts.drain(..self.attempts.len().saturating_sub(ATTEMPTS_KEPT));
    }

    fn may_try(&self, pin: &StoredPin, flags: Flags) -> bool {
        match self.attempt(pin) {
            None => true,
            // The token would show a failed try, so there was none.
            Some(AttemptResult::Unanswered) => flags.are_clear(),
            Some(_) => false,
        }
    }

    /// Returns what was recorded before, for [`not_tried`](Self::not_tried).
    pub fn begin_attempt(&mut self, pin: &Pin) -> Option<AttemptResult> {
        let before = self.attempt(&StoredPin(pin.clone()));
        let again = before.is_some_and(AttemptResult::is_unanswered);
        let result = if again { AttemptResult::UnansweredTwice } else { AttemptResult::Unanswered };
        self.record(pin, Some(result));
        before
    }

    pub fn not_tried(&mut self, pin: &Pin, before: Option<AttemptResult>) {
        self.record(pin, before);
    }

    pub fn rejected(&mut self, pin: &Pin, flags: Flags) {
        self.record(
            pin,
            Some(if flags.are_clear() { AttemptResult::Rejected } else { AttemptResult::RejectedAndCounted }),
        );
    }

    /// The agent logged in by itself after a reset, and the token rejected its PIN.
    pub fn kept_pin_rejected(&mut self, flags: Flags) {
        if let Some(working) = self
            .working
            .clone()
            .filter(|working| self.changing_to.is_none() && self.attempt(working).is_none())
        {
            self.rejected(&working.0, flags);
        }
    }

    /// The token that rejected one of the member's PINs showed the failed try. If this one shows none, that may have
    /// been a stranger with the same serial. It is noted at once, since a try with a wrong PIN would hide it.
    pub fn saw(&mut self, flags: Flags) {
        if flags.are_clear() {
            let own = Vec::from_iter(self.own().cloned());
            self.attempts
                .retain(|it| it.result != AttemptResult::RejectedAndCounted || !own.contains(&it.pin));
        }
    }

    /// That the token rejected this PIN before says nothing once it may have been changed to it.
    pub fn begin_change(&mut self, pin: &Pin) {
        self.record(pin, None);
        self.changing_to = Some(StoredPin(pin.clone()));
    }

    pub fn accepted(&mut self, pin: &Pin) {
        self.record(pin, None);
        self.displaced = self.own().filter(|own| own.0 != *pin).cloned().collect();
        self.working = Some(StoredPin(pin.clone()));
        self.changing_to = None;
        self.stranger_left = false;
    }

    pub fn unplugged(&mut self) {
        self.stranger_left = !self.displaced.is_empty();
    }

    pub fn member_opened(&mut self) {
        self.displaced.clear();
        self.stranger_left = false;
    }

    /// The open token was opened with none of the PINs whose answers were lost.
    pub fn settle_unanswered(&mut self) {
        for attempt in self.attempts.iter_mut().filter(|attempt| attempt.result.is_unanswered()) {
            attempt.result = AttemptResult::Rejected;
        }
    }
}

impl PoolState {
    /// The PINs that a token new to the pool may have, the likeliest first.
    pub(crate) fn offered_pins(&self, secret: Option<&Pin>) -> Vec<StoredPin> {
        let mut pins: Vec<_> = secret.cloned().map(StoredPin).into_iter().collect();
        if let Some(rotation) = self.rotation.as_ref().filter(|rotation| !pins.contains(&rotation.pin)) {
            let outdated = pins.iter().all(|pin| rotation.retired.contains(pin));
            pins.insert(if outdated { 0 } else { pins.len() }, rotation.pin.clone());
        }
        pins
    }
}

/// For a token that waits for its PIN.
pub fn login(state: &PoolState, serial: &str, flags: Flags, secret: Option<&Pin>) -> Login {
    let history = state.pins.get(serial).cloned().unwrap_or_default();
    if flags.final_try {
        return Login::Blocked(Block::FinalTry);
    }
    let own = history.own();
    // A try whose answer was lost goes first. A wrong PIN before it would hide that the token showed no failure.
    let unanswered = history.attempts.last().filter(|last| last.result.is_unanswered()).map(|last| &last.pin);
    let first = own.clone().filter(|pin| Some(*pin) == unanswered);
    // The PIN that opened a stranger goes last, unless this is still that token: it has stayed, with no failed try.
    let next = history.displaced.iter().filter(|_| history.stranger_left || !flags.are_clear());
    if let Some(pin) = first.chain(next).chain(own.clone()).find(|pin| history.may_try(pin, flags)) {
        let proven = flags.are_clear()
            && history.changing_to.is_none()
            && history.displaced.is_empty()
            && history.attempt(pin).is_none();
        return if proven { Login::Proven(pin.0.clone()) } else { Login::Unproven(pin.0.clone()) };
    }
    let mut block = if own.count() == 0 { Block::NoPin } else { Block::Rejected };
    let others =
        || state.pins.iter().filter(|(other, _)| ***other != *serial && state.members.contains_key(*other));
    for pin in state.offered_pins(secret) {
        let proven =
            others().any(|(_, other)| other.working.as_ref() == Some(&pin) && other.attempt(&pin).is_none());
        let trial =
            others().filter(|_| !proven).find_map(|(other, history)| Some((other, history.attempt(&pin)?)));
        match trial {
            _ if !history.may_try(&pin, flags) => block = Block::Rejected,
            None => return Login::Unproven(pin.0),
            Some((other, result)) => {
                let rejected = matches!(result, AttemptResult::Rejected | AttemptResult::RejectedAndCounted);
                return Login::Blocked(Block::TriedOn { serial: other.clone(), rejected });
            }
        }
    }
    Login::Blocked(block)
}

/// For a token that is open.
pub fn upkeep(state: &PoolState, serial: &str, secret: Option<&Pin>) -> Option<Upkeep> {
    let history = state.pins.get(serial).cloned().unwrap_or_default();
    let unanswered = history.attempts.iter().filter(|attempt| attempt.result.is_unanswered());
    let mut unsure: Vec<_> =
        unanswered.map(|attempt| attempt.pin.clone()).chain(history.changing_to.clone()).collect();
    if !unsure.is_empty() || history.working.as_ref().is_none_or(|working| history.attempt(working).is_some())
    {
        unsure.extend(history.working.into_iter().chain(state.offered_pins(secret)));
        return Some(Upkeep::Confirm(unsure.into_iter().map(|pin| pin.0).collect()));
    }
    let rotation =
        state.rotation.as_ref().filter(|rotation| history.refused_change.as_ref() != Some(&rotation.pin))?;
    history
        .working
        .is_some_and(|working| rotation.retired.contains(&working))
        .then(|| Upkeep::Change(rotation.pin.0.clone()))
}

#[cfg(test)]
mod tests;

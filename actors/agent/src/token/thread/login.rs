//! Everything that sends a PIN to the token.

use hsm_proto::{
    Pin, TokenId,
    wire::agent_v1::{PinOutcome, PinReply},
};

use super::{ResetOnError, State, TokenThread};
use crate::{
    error::{StoreError, TokenError},
    hardware::{FinalTry, Initiative},
    token::{
        Attempt, Refusal,
        handle::{Reply, answer},
    },
};

impl TokenThread<'_> {
    /// Also gives what became of the PIN; `None` if the token was lost while it judged it.
    pub(super) fn log_in(&mut self, pin: &Pin, final_try: FinalTry) -> (Option<PinOutcome>, ResetOnError) {
        let mut token = match self.take_state() {
            State::Waiting(token, _) => token,
            other => {
                self.state = other;
                return (Some(PinOutcome::NotTried), Ok(()));
            }
        };
        let logged_in = token.log_in(pin, final_try);
        if token.pin().is_some() {
            self.memory.pins.accepted(&token.description().identity, pin);
            self.memory.pause = self.memory.login_retry.next_delay();
            return (
                Some(PinOutcome::Accepted),
                logged_in.map_err(Into::into).and_then(|()| self.open(token)),
            );
        }
        let error = logged_in.err().unwrap_or(TokenError::LoggedOut);
        let outcome = match error {
            TokenError::PinRejected | TokenError::PinForm(_) => {
                self.memory.pins.rejected(&token.description().identity, pin, token.description().tries);
                PinOutcome::Rejected
            }
            TokenError::Uninitialized | TokenError::Locked | TokenError::FinalTry => PinOutcome::NotTried,
            TokenError::Call { function: "C_Login", .. } => {
                self.memory.pause = self.memory.login_retry.next_delay();
                return (None, Err(error.into()));
            }
            _ => return (Some(PinOutcome::NotTried), Err(error.into())),
        };
        self.state = State::Waiting(token, (outcome == PinOutcome::Rejected).then_some(error));
        (Some(outcome), Ok(()))
    }

    fn answer_pin(&self, reply: Reply<PinReply>, outcome: PinOutcome, message: Option<String>) {
        self.publish();
        answer(reply, Ok(self.handle.view().pin_reply(outcome, message)));
    }

    pub(super) fn unlock(
        &mut self,
        pin: &Pin,
        attempt: Attempt,
        member: Option<TokenId>,
        reply: Reply<PinReply>,
    ) -> ResetOnError {
        // The caller has given up, and would not learn that a try was spent.
        if reply.is_closed() {
            return Ok(());
        }
        if matches!(self.state, State::Absent(_)) {
            self.find();
        }
        let rejected = |why: &str| (Some(PinOutcome::Rejected), Some(why.to_owned()), Ok(()));
        let (outcome, message, result) = match (&self.state, attempt) {
            (State::Open(token, _) | State::Unusable(token, _), _) if token.pin() == Some(pin) => {
                (Some(PinOutcome::Accepted), None, Ok(()))
            }
            (State::Open(..) | State::Unusable(..), _) => {
                rejected("the token is open with another PIN; no try was spent")
            }
            (_, Attempt::Confirm) => (Some(PinOutcome::NotTried), None, Ok(())),
            (State::Waiting(token, _), Attempt::Automatic { has_worked })
                if !self.memory.pins.may_try(
                    &token.description().identity,
                    pin,
                    token.description().tries,
                    has_worked,
                ) =>
            {
                rejected("the token rejected this PIN before, so it was not tried again; correct it")
            }
            _ => {
                let final_try =
                    if let Attempt::ByPerson(final_try) = attempt { final_try } else { FinalTry::Refuse };
                let (outcome, result) = self.log_in(pin, final_try);
                let opened = if let State::Open(_, store) = &self.state { store.token_id() } else { None };
                if outcome == Some(PinOutcome::Accepted) && member.is_some() && opened != member {
                    self.memory.pins.may_have_opened_a_stranger();
                }
                (outcome, result.as_ref().err().map(ToString::to_string), result)
            }
        };
        if result.is_err() {
            drop(self.take_state());
        }
        match outcome {
            Some(outcome) => self.answer_pin(reply, outcome, message),
            None => answer(reply, Err(Refusal::Interrupted)),
        }
        result
    }

    pub(super) fn change_pin(&mut self, pin: &Pin, token_id: &[u8], reply: Reply<PinReply>) -> ResetOnError {
        // The kept PIN may have opened another token under the same serial since the sender looked.
        if token_id != self.handle.view().status.token_id {
            self.answer_pin(reply, PinOutcome::NotTried, Some("another token has taken its place".into()));
            return Ok(());
        }
        let (State::Open(token, _) | State::Unusable(token, _)) = &mut self.state else {
            self.answer_pin(reply, PinOutcome::NotTried, None);
            return Ok(());
        };
        if let Err(error) = token.probe() {
            self.answer_pin(reply, PinOutcome::NotTried, Some(error.to_string()));
            return Err(error.into());
        }
        let identity = token.description().identity.clone();
        let old = token.pin().cloned();
        match if old.as_ref() == Some(pin) { Ok(()) } else { token.change_pin(pin) } {
            Ok(()) => {
                self.memory.pins.accepted(&identity, pin);
                self.answer_pin(reply, PinOutcome::Accepted, None);
            }
            Err(error @ (TokenError::PinForm(_) | TokenError::Refused { .. } | TokenError::FixedPin)) => {
                self.answer_pin(reply, PinOutcome::Rejected, Some(error.to_string()))
            }
            Err(error @ (TokenError::FinalTry | TokenError::Locked)) => {
                self.answer_pin(reply, PinOutcome::NotTried, Some(error.to_string()))
            }
            Err(error) => {
                match (&error, old) {
                    (TokenError::PinRejected, Some(old)) => {
                        self.memory.pins.rejected(&identity, &old, token.description().tries)
                    }
                    _ if error.needs_reset() => self.memory.pins.change_was_cut_short(&identity, pin),
                    _ => {}
                }
                let error = StoreError::from(error);
                answer(reply, Err(error.clone().into()));
                return if error.needs_reset() { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }

    pub(super) fn provision(
        &mut self,
        pin: &Pin,
        so_pin: &Pin,
        initiative: Initiative,
        reply: Reply,
    ) -> ResetOnError {
        let refusal = match &self.state {
            State::Absent(_) => Some(self.not_open()),
            State::Waiting(token, _) if !token.description().tries.has_pin => {
                let why = "a token has been open under this serial, so only a person may initialise it";
                (initiative == Initiative::Automatic && self.memory.pins.has_kept())
                    .then(|| StoreError::from(TokenError::NotProvisioned(why.into())).into())
            }
            _ => Some(StoreError::from(TokenError::has_pin_already()).into()),
        };
        if let Some(refusal) = refusal {
            answer(reply, Err(refusal));
            return Ok(());
        }
        drop(self.take_state());
        let outcome = self.handle.0.driver.provision((pin, so_pin), initiative, |_| Ok(()));
        if let Ok(Some(remark)) = &outcome {
            tracing::info!("{remark}");
        }
        self.find();
        let revision = self.publish();
        answer(reply, outcome.map(|_| revision).map_err(|error| StoreError::from(error).into()));
        Ok(())
    }
}

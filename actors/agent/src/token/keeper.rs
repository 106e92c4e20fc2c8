//! The token's thread: finds the token, logs in, probes it and serves requests, one call at a time.

use std::{
    collections::VecDeque,
    mem,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use hsm_proto::{
    Pin,
    wire::agent_v1::{PinOutcome, PinReply},
};
use hsm_supervisor::Backoff;

use super::{
    Attempt, Handle, Refusal, Request, View,
    handle::{Job, Reply, answer},
    pins::Pins,
};
use crate::{
    error::{StoreError, TokenError, Unusable},
    pkcs11::{self, FinalTry, Initiative, Token},
    store::{Medium, Store, Write},
};

/// Looking for a token that is not there costs next to nothing.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Each login wears a card's memory, so one that leads nowhere is repeated ever more slowly.
const FRUITLESS_LOGINS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(300));

/// What outlives a reset.
#[derive(Default)]
pub struct Memory {
    pins: Pins,
    fruitless_logins: usize,
}

enum State {
    Absent(TokenError),
    /// With why the last PIN did not open it.
    Waiting(Token, Option<TokenError>),
    Unusable(Token, Unusable),
    Open(Token, Box<Store>),
}

/// An error here is one that needs a reset.
type Turn<T = ()> = Result<T, StoreError>;

pub struct Keeper<'a> {
    handle: &'a Handle,
    memory: &'a mut Memory,
    state: State,
}

impl Keeper<'_> {
    /// Ends well when the actor stops, and with the cause when the token needs a reset.
    pub fn run(handle: &Handle, inbox: &Receiver<Request>, is_wanted: &dyn Fn() -> bool) -> Turn {
        let mut memory = handle.0.memory.lock();
        let mut keeper =
            Keeper { handle, memory: &mut memory, state: State::Absent(TokenError::Absent(String::new())) };
        let mut waiting = VecDeque::new();
        let ended = keeper.serve(inbox, &mut waiting, is_wanted);
        handle.publish(
            ended.as_ref().map_or_else(|error| View::lost(&error.to_string()), |()| View::starting()),
        );
        // Their senders must learn that nothing was tried: an unanswered PIN counts as a spent try.
        waiting.into_iter().chain(inbox.try_iter()).for_each(|request| request.refuse(keeper.not_open()));
        ended
    }

    fn serve(
        &mut self,
        inbox: &Receiver<Request>,
        waiting: &mut VecDeque<Request>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Turn {
        let pause =
            self.memory.fruitless_logins.checked_sub(2).map(|earlier| FRUITLESS_LOGINS.delay(earlier));
        let mut due = Instant::now() + pause.unwrap_or_default();
        while is_wanted() {
            if Instant::now() >= due {
                self.probe()?;
                self.publish();
                let interval = self.handle.timing().probe_interval;
                let is_unplugged = matches!(self.state, State::Absent(TokenError::Absent(_)));
                due = Instant::now() + if is_unplugged { interval.min(LOOK_INTERVAL) } else { interval };
            }
            match waiting
                .pop_front()
                .map_or_else(|| inbox.recv_timeout(due.saturating_duration_since(Instant::now())), Ok)
            {
                Ok(request) => {
                    waiting.extend(inbox.try_iter());
                    self.handle(request, waiting)?;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }

    fn handle(&mut self, request: Request, waiting: &mut VecDeque<Request>) -> Turn {
        match request {
            Request::Write(write, reply) => {
                let mut batch = vec![(write, reply)];
                while let Some(Request::Write(write, reply)) =
                    waiting.pop_front_if(|next| matches!(next, Request::Write(..)))
                {
                    batch.push((write, reply));
                }
                self.write(batch)
            }
            Request::Run(job, reply) => self.run_job(job, reply),
            Request::Unlock(pin, attempt, reply) => self.unlock(&pin, attempt, reply),
            Request::ChangePin(pin, reply) => self.change_pin(&pin, reply),
            Request::Provision { pin, so_pin, initiative, reply } => {
                self.provision(&pin, &so_pin, initiative, reply)
            }
        }
    }

    fn publish(&self) -> u64 {
        self.handle.publish(match &self.state {
            State::Absent(error) => View::absent(error),
            State::Waiting(token, obstacle) => {
                let (token, pins) = (token.sighting(), &self.memory.pins);
                let is_rejected = pins
                    .kept_for(&token.identity)
                    .is_some_and(|pin| !pins.may_try(&token.identity, pin, token.tries));
                let remembered = if is_rejected {
                    Some(TokenError::PinRejected)
                } else {
                    pins.is_kept_for_another(&token.identity).then_some(TokenError::Replaced)
                };
                View::waiting(token, obstacle.as_ref().or(remembered.as_ref()), is_rejected)
            }
            State::Unusable(token, why) => View::unusable(token.sighting(), why),
            State::Open(token, store) => View::open(token.sighting(), store),
        })
    }

    fn not_open(&self) -> Refusal {
        Refusal::NotOpen(self.handle.view().status.message.clone())
    }

    fn take_state(&mut self) -> State {
        mem::replace(&mut self.state, State::Absent(TokenError::LoggedOut))
    }

    fn find(&mut self) {
        // The old life of the module must end before the new one begins.
        drop(self.take_state());
        let found = Token::find_among_others(&self.handle.0.library, &self.handle.0.config);
        self.state = found.map_or_else(State::Absent, |token| State::Waiting(token, None));
    }

    fn probe(&mut self) -> Turn {
        match &mut self.state {
            State::Open(token, _) | State::Unusable(token, _) => return Ok(token.probe()?),
            State::Waiting(token, _) if token.sighting().tries.has_pin => token.check_present()?,
            // A module goes on showing a blank token after it has got its PIN.
            State::Absent(_) | State::Waiting(..) => self.find(),
        }
        let State::Waiting(token, _) = &self.state else { return Ok(()) };
        let (token, pins) = (token.sighting(), &self.memory.pins);
        match pins
            .kept_for(&token.identity)
            .filter(|pin| pins.may_try(&token.identity, pin, token.tries))
            .cloned()
        {
            Some(pin) => self.log_in(&pin, FinalTry::Refuse).1,
            None => Ok(()),
        }
    }

    /// Also gives what became of the PIN; `None` if the token was lost while it judged it.
    fn log_in(&mut self, pin: &Pin, final_try: FinalTry) -> (Option<PinOutcome>, Turn) {
        let mut token = match self.take_state() {
            State::Waiting(token, _) => token,
            other => {
                self.state = other;
                return (Some(PinOutcome::NotTried), Ok(()));
            }
        };
        let logged_in = token.log_in(pin, final_try);
        if token.pin().is_some() {
            self.memory.pins.accepted(&token.sighting().identity, pin);
            self.memory.fruitless_logins += 1;
            return (
                Some(PinOutcome::Accepted),
                logged_in.map_err(Into::into).and_then(|()| self.open(token)),
            );
        }
        let error = logged_in.err().unwrap_or(TokenError::LoggedOut);
        let outcome = match error {
            TokenError::PinRejected | TokenError::PinForm(_) => {
                self.memory.pins.rejected(&token.sighting().identity, pin, token.sighting().tries);
                PinOutcome::Rejected
            }
            TokenError::Uninitialized | TokenError::Locked | TokenError::FinalTry => PinOutcome::NotTried,
            TokenError::Call { function: "C_Login", .. } => {
                self.memory.fruitless_logins += 1;
                return (None, Err(error.into()));
            }
            _ => return (Some(PinOutcome::NotTried), Err(error.into())),
        };
        self.state = State::Waiting(token, (outcome == PinOutcome::Rejected).then_some(error));
        (Some(outcome), Ok(()))
    }

    fn open(&mut self, mut token: Token) -> Turn {
        let settings = token.settings();
        match Store::load(&mut token, settings) {
            Ok(mut store) => {
                let recovered = store.recover(&mut token);
                self.state = State::Open(token, Box::new(store));
                self.survive(&recovered)?;
                if let Err(error) = recovered {
                    tracing::warn!("cannot tidy the token after an interrupted write: {error}");
                }
            }
            Err(StoreError::Unusable(why)) => self.state = State::Unusable(token, why),
            Err(error) => {
                self.state = State::Waiting(token, None);
                return self.survive(&Err::<(), _>(error));
            }
        }
        self.memory.fruitless_logins = 0;
        Ok(())
    }

    /// Passes on an error that needs a reset. The store logs in again by itself, so it may be a rejection.
    fn survive<T>(&mut self, outcome: &Result<T, StoreError>) -> Turn {
        let Err(error) = outcome else { return Ok(()) };
        if *error == TokenError::PinRejected.into()
            && let State::Open(token, _) | State::Waiting(token, _) = &self.state
            && let Some(pin) = self.memory.pins.kept_for(&token.sighting().identity).cloned()
        {
            self.memory.pins.rejected(&token.sighting().identity, &pin, token.sighting().tries);
        }
        if error.needs_reset() { Err(error.clone()) } else { Ok(()) }
    }

    /// Publishes what the work left behind, and then answers.
    fn conclude(&mut self, outcomes: Vec<(Result<(), StoreError>, Reply)>) -> Turn {
        let turn = outcomes.iter().try_for_each(|(outcome, _)| self.survive(outcome));
        let revision = match &turn {
            Ok(()) => self.publish(),
            Err(error) => self.handle.publish(View::lost(&error.to_string())),
        };
        outcomes
            .into_iter()
            .for_each(|(outcome, reply)| answer(reply, outcome.map(|()| revision).map_err(Into::into)));
        turn
    }

    fn write(&mut self, mut batch: Vec<(Write, Reply)>) -> Turn {
        batch.retain(|(_, reply)| !reply.is_closed());
        let (writes, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let State::Open(token, store) = &mut self.state else {
            replies.into_iter().for_each(|reply| answer(reply, Err(self.not_open())));
            return Ok(());
        };
        let outcomes = store.write_each(token, &writes);
        self.conclude(outcomes.into_iter().zip(replies).collect())
    }

    fn run_job(&mut self, job: Job, reply: Reply) -> Turn {
        match &mut self.state {
            State::Open(token, store) => {
                let outcome = job(store, token);
                return self.conclude(vec![(outcome, reply)]);
            }
            State::Unusable(_, why) => answer(reply, Err(StoreError::from(why.clone()).into())),
            _ => answer(reply, Err(self.not_open())),
        }
        Ok(())
    }

    fn answer_pin(&self, reply: Reply<PinReply>, outcome: PinOutcome, message: Option<String>) {
        let revision = self.publish();
        let message = message.unwrap_or_else(|| self.handle.view().status.message.clone());
        answer(reply, Ok(PinReply { outcome: outcome.into(), message, revision }));
    }

    fn unlock(&mut self, pin: &Pin, attempt: Attempt, reply: Reply<PinReply>) -> Turn {
        // Its sender no longer stands behind it, and would not learn that a try was spent.
        if reply.is_closed() {
            return Ok(());
        }
        if matches!(self.state, State::Absent(_)) {
            self.find();
        }
        let rejected = |why: &str| (Some(PinOutcome::Rejected), Some(why.to_owned()), Ok(()));
        let (outcome, message, turn) = match &self.state {
            State::Open(token, _) | State::Unusable(token, _) if token.pin() == Some(pin) => {
                (Some(PinOutcome::Accepted), None, Ok(()))
            }
            State::Open(..) | State::Unusable(..) => {
                rejected("the token is open with another PIN; no try was spent")
            }
            _ if attempt == Attempt::Confirm => (Some(PinOutcome::NotTried), None, Ok(())),
            State::Waiting(token, _)
                if attempt == Attempt::Automatic
                    && !self.memory.pins.may_try(&token.sighting().identity, pin, token.sighting().tries) =>
            {
                rejected("the token rejected this PIN before, so it was not tried again; correct it")
            }
            _ => {
                let final_try =
                    if let Attempt::ByPerson(final_try) = attempt { final_try } else { FinalTry::Refuse };
                let (outcome, turn) = self.log_in(pin, final_try);
                (outcome, turn.as_ref().err().map(ToString::to_string), turn)
            }
        };
        if turn.is_err() {
            drop(self.take_state());
        }
        match outcome {
            Some(outcome) => self.answer_pin(reply, outcome, message),
            None => answer(reply, Err(Refusal::Interrupted)),
        }
        turn
    }

    fn change_pin(&mut self, pin: &Pin, reply: Reply<PinReply>) -> Turn {
        let (State::Open(token, _) | State::Unusable(token, _)) = &mut self.state else {
            self.answer_pin(reply, PinOutcome::NotTried, None);
            return Ok(());
        };
        if let Err(error) = token.probe() {
            self.answer_pin(reply, PinOutcome::NotTried, Some(error.to_string()));
            return Err(error.into());
        }
        let (identity, old) = (token.sighting().identity.clone(), token.pin().cloned());
        match if old.as_ref() == Some(pin) { Ok(()) } else { token.change_pin(pin) } {
            Ok(()) => {
                self.memory.pins.accepted(&identity, pin);
                self.answer_pin(reply, PinOutcome::Accepted, None);
            }
            Err(error @ TokenError::PinForm(_)) => {
                self.answer_pin(reply, PinOutcome::Rejected, Some(error.to_string()))
            }
            Err(error @ (TokenError::FinalTry | TokenError::Locked)) => {
                self.answer_pin(reply, PinOutcome::NotTried, Some(error.to_string()))
            }
            Err(error) => {
                match (&error, old) {
                    (TokenError::PinRejected, Some(old)) => {
                        self.memory.pins.rejected(&identity, &old, token.sighting().tries)
                    }
                    _ if error.needs_reset() => self.memory.pins.forget_kept(),
                    _ => {}
                }
                let error = StoreError::from(error);
                answer(reply, Err(error.clone().into()));
                return if error.needs_reset() { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }

    fn provision(&mut self, pin: &Pin, so_pin: &Pin, initiative: Initiative, reply: Reply) -> Turn {
        let refusal = match &self.state {
            State::Absent(_) => Some(self.not_open()),
            State::Waiting(token, _) if !token.sighting().tries.has_pin => None,
            _ => Some(StoreError::from(TokenError::has_pin_already()).into()),
        };
        if let Some(refusal) = refusal {
            answer(reply, Err(refusal));
            return Ok(());
        }
        drop(self.take_state());
        let outcome = pkcs11::provision(
            &self.handle.0.library,
            &self.handle.0.config,
            (pin, so_pin),
            initiative,
            || Ok(()),
        );
        self.find();
        let revision = self.publish();
        answer(reply, outcome.map(|_| revision).map_err(|error| StoreError::from(error).into()));
        Ok(())
    }
}

//! The token's thread: finds the token, logs in, probes it and serves requests, one call at a time.

mod login;

use std::{
    collections::VecDeque,
    mem,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use hsm_supervisor::{Backoff, Retry};

use super::{
    Handle, Refusal, Request, View,
    handle::{Job, Reply, answer},
    pins::Pins,
};
use crate::{
    error::{StoreError, TokenError, Unusable},
    hardware::{FinalTry, Token},
    store::{Store, Write},
};

/// Looking for a token that is not there costs next to nothing.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Each login wears a card's memory, so one after which the store does not open is repeated ever more slowly.
const LOGIN_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(300));

/// What outlives a reset.
pub struct Memory {
    pins: Pins,
    login_retry: Retry,
    /// How long the next life waits before it looks for the token.
    pause: Duration,
}

impl Default for Memory {
    fn default() -> Self {
        Self { pins: Pins::default(), login_retry: Retry::new(LOGIN_BACKOFF), pause: Duration::ZERO }
    }
}

enum State {
    Absent(TokenError),
    /// Found, and not logged in to. The error is why the last PIN did not open it.
    Waiting(Box<dyn Token>, Option<TokenError>),
    Unusable(Box<dyn Token>, Unusable),
    Open(Box<dyn Token>, Box<Store>),
}

/// An error here is one that needs a reset.
type ResetOnError = Result<(), StoreError>;

pub struct TokenThread<'a> {
    handle: &'a Handle,
    memory: &'a mut Memory,
    state: State,
}

impl TokenThread<'_> {
    /// Ends well when the actor stops, and with the cause when the token needs a reset.
    pub fn run(handle: &Handle, inbox: &Receiver<Request>, is_wanted: &dyn Fn() -> bool) -> ResetOnError {
        let mut memory = handle.0.memory.lock();
        let mut thread = TokenThread {
            handle,
            memory: &mut memory,
            state: State::Absent(TokenError::Absent(String::new())),
        };
        let mut waiting = VecDeque::new();
        let ended = thread.serve(inbox, &mut waiting, is_wanted);
        handle.publish(ended.as_ref().map_or_else(View::lost, |()| View::starting()));
        // Their senders must learn that nothing was tried: an unanswered PIN counts as a spent try.
        waiting.into_iter().chain(inbox.try_iter()).for_each(|request| request.refuse(thread.not_open()));
        ended
    }

    fn serve(
        &mut self,
        inbox: &Receiver<Request>,
        waiting: &mut VecDeque<Request>,
        is_wanted: &dyn Fn() -> bool,
    ) -> ResetOnError {
        let mut due = Instant::now() + self.memory.pause;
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

    fn handle(&mut self, request: Request, waiting: &mut VecDeque<Request>) -> ResetOnError {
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
            Request::Unlock { pin, attempt, member, reply } => self.unlock(&pin, attempt, member, reply),
            Request::ChangePin { pin, token_id, reply } => self.change_pin(&pin, &token_id, reply),
            Request::Provision { pin, so_pin, initiative, reply } => {
                self.provision(&pin, &so_pin, initiative, reply)
            }
        }
    }

    fn publish(&self) -> u64 {
        self.handle.publish(match &self.state {
            State::Absent(error) => View::absent(error),
            State::Waiting(token, obstacle) => {
                let token = token.description();
                let pins = &self.memory.pins;
                let is_rejected = pins.is_kept_rejected(&token.identity, token.tries);
                let remembered = if is_rejected {
                    Some(TokenError::PinRejected)
                } else {
                    pins.is_kept_for_another(&token.identity).then_some(TokenError::Replaced)
                };
                View::waiting(&token, obstacle.as_ref().or(remembered.as_ref()), is_rejected)
            }
            State::Unusable(token, why) => View::unusable(&token.description(), why),
            State::Open(token, store) => View::open(&**token, store),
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
        let found = self.handle.0.driver.find_among_others();
        self.state = found.map_or_else(State::Absent, |token| State::Waiting(token, None));
    }

    fn probe(&mut self) -> ResetOnError {
        match &mut self.state {
            State::Open(token, _) | State::Unusable(token, _) => return Ok(token.probe()?),
            State::Waiting(token, _) if token.description().tries.has_pin => token.check_present()?,
            // A module goes on showing a blank token after it has got its PIN.
            State::Absent(_) | State::Waiting(..) => self.find(),
        }
        let State::Waiting(token, _) = &self.state else { return Ok(()) };
        let token = token.description();
        self.memory.pins.saw(&token.identity, token.tries);
        match self.memory.pins.kept_to_try_unasked(&token.identity).cloned() {
            Some(pin) => self.log_in(&pin, FinalTry::Refuse).1,
            None => Ok(()),
        }
    }

    fn open(&mut self, mut token: Box<dyn Token>) -> ResetOnError {
        let settings = token.settings();
        match Store::load(&mut *token, settings) {
            Ok(mut store) => {
                let recovered = store.recover(&mut *token);
                self.state = State::Open(token, Box::new(store));
                self.check_for_reset(&recovered)?;
                if let Err(error) = recovered {
                    tracing::warn!("cannot tidy the token after an interrupted write: {error}");
                }
            }
            Err(StoreError::Unusable(why)) => self.state = State::Unusable(token, why),
            Err(error) => {
                self.state = State::Waiting(token, None);
                // Whatever it was, it is tried again after a pause.
                return self.check_for_reset(&Err::<(), _>(error.clone())).and(Err(error));
            }
        }
        self.memory.login_retry.reset();
        self.memory.pause = Duration::ZERO;
        Ok(())
    }

    /// Passes on an error that needs a reset. The store logs in again by itself, so it may be a rejection.
    fn check_for_reset<T>(&mut self, outcome: &Result<T, StoreError>) -> ResetOnError {
        let Err(error) = outcome else { return Ok(()) };
        if error.token_error() == Some(&TokenError::PinRejected)
            && let State::Open(token, _) | State::Waiting(token, _) = &self.state
            && let Some(pin) = self.memory.pins.kept_for(&token.description().identity).cloned()
        {
            self.memory.pins.rejected(&token.description().identity, &pin, token.description().tries);
        }
        if error.needs_reset() { Err(error.clone()) } else { Ok(()) }
    }

    /// Publishes what the work left behind, and then answers.
    fn conclude(&mut self, outcomes: Vec<(Result<(), StoreError>, Reply)>) -> ResetOnError {
        let result = outcomes.iter().try_for_each(|(outcome, _)| self.check_for_reset(outcome));
        let revision = match &result {
            Ok(()) => self.publish(),
            Err(error) => self.handle.publish(View::lost(error)),
        };
        outcomes
            .into_iter()
            .for_each(|(outcome, reply)| answer(reply, outcome.map(|()| revision).map_err(Into::into)));
        result
    }

    fn write(&mut self, mut batch: Vec<(Write, Reply)>) -> ResetOnError {
        batch.retain(|(_, reply)| !reply.is_closed());
        let (writes, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let State::Open(token, store) = &mut self.state else {
            replies.into_iter().for_each(|reply| answer(reply, Err(self.not_open())));
            return Ok(());
        };
        let outcomes = store.write_each(&mut **token, &writes);
        self.conclude(outcomes.into_iter().zip(replies).collect())
    }

    fn run_job(&mut self, job: Job, reply: Reply) -> ResetOnError {
        match &mut self.state {
            State::Open(token, store) => {
                let outcome = job(store, &mut **token);
                return self.conclude(vec![(outcome, reply)]);
            }
            State::Unusable(_, why) => answer(reply, Err(StoreError::from(why.clone()).into())),
            _ => answer(reply, Err(self.not_open())),
        }
        Ok(())
    }
}

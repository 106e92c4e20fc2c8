//! The device actor's messages and life.

use std::{sync::Arc, time::Duration};

use hsm_crds::{DEFAULT_GRACE_PERIOD, HSMDevice};
use hsm_proto::{Pin, TokenId, wire::agent_v1 as wire};
use hsm_supervisor::{Backoff, Child, Context, Outcome, Reply, Worker};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    TokenState,
    link::{Contact, Heard, Link},
    pin_plan::{self, Block, Login, Upkeep},
    presence::{self, Last, Presence},
    report::{self, Observed},
    unlock::{Asker, Keys, PinError},
};
use crate::tree::pool::{
    Pool, admission,
    platform::{Reach, Seat},
    state::LedgerError,
};
use hsm_store::{Acceptance, Serial, agent::Agent};
use hsm_supervisor::Subscription;

pub const PREFIX: &str = "device/";
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// What a person asks for. It passes through the actor so that it cannot cross the actor's own work.
pub enum Request {
    Approve { merge: bool, reply: Reply<Result<(), LedgerError>> },
    Forget(Reply<Result<(), LedgerError>>),
    Initialize(Reply<Result<String, PinError>>),
    Unlock { pin: Option<Pin>, final_try: bool, reply: Reply<Result<(), PinError>> },
}

pub fn device(pool: &Pool, serial: &Serial) -> Child<Request> {
    let address = pool.devices.lock().entry(serial.clone()).or_default().clone();
    let (pool, serial) = (pool.clone(), serial.clone());
    let name = format!("{PREFIX}{serial}");
    let make = move || Device {
        pool: pool.clone(),
        seat: Arc::new(Seat {
            serial: serial.clone(),
            wanted: Default::default(),
            reach: Default::default(),
        }),
        reach: Reach::NotYet,
        link: None,
        setback: None,
        unconfirmed: Vec::new(),
        _inputs: Vec::new(),
    };
    Child::new(name, make).at(&address).one_of_many().stop_within(Duration::from_secs(22))
}

/// A request to the agent that failed.
struct Setback {
    why: String,
    in_a_row: usize,
    retry_at: Instant,
}

struct Device {
    pool: Pool,
    seat: Arc<Seat>,
    /// What `link` was opened on.
    reach: Reach,
    link: Option<Link>,
    setback: Option<Setback>,
    /// PINs that the open token was asked about in vain.
    unconfirmed: Vec<Pin>,
    _inputs: Vec<Subscription>,
}

impl Worker for Device {
    type Message = Request;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let pool = &self.pool;
        self._inputs = vec![
            pool.subscribe_device(cx.waker()),
            pool.subscribe_resource(cx.waker()),
            pool.survey.subscribe(cx.waker()),
            pool.secret_pin.subscribe(cx.waker()),
            pool.ledger.subscribe(cx.waker()),
            self.seat.reach.subscribe(cx.waker()),
        ];
        cx.spawn(pool.manager.platform.agent(pool, &self.seat)).await;
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.device() else { return Ok(()) };
        let (presence, admitted) = self.place(&device, cx);
        self.connect(&device, admitted, cx);
        let block = match self.link.as_ref().and_then(Link::heard) {
            Some(heard) => self.tend(&device, &heard, cx).await,
            None => None,
        };
        self.publish(&device, &presence, admitted, block, cx);
        Ok(())
    }

    async fn handle(&mut self, request: Request, cx: &mut Context) -> Outcome {
        // A caller that has given up needs no answer.
        match request {
            Request::Approve { merge, reply } => drop(reply.send(self.approve(merge).await)),
            Request::Forget(reply) => drop(reply.send(self.forget().await)),
            Request::Initialize(reply) => {
                drop(reply.send(async { self.keys()?.provision(true).await }.await))
            }
            Request::Unlock { pin, final_try, reply } => drop(reply.send(self.unlock(pin, final_try).await)),
        }
        self.setback = None;
        cx.waker().wake();
        Ok(())
    }
}

impl Device {
    fn keys(&self) -> Result<Keys<'_>, PinError> {
        let link = self.link.as_ref().filter(|link| link.heard().is_some()).ok_or(PinError::NoAgent)?;
        Ok(Keys { pool: &self.pool, serial: &self.seat.serial, link })
    }

    /// Tells the platform where the agent belongs, and remembers that for the next manager.
    fn place(&self, device: &HSMDevice, cx: &mut Context) -> (Presence, bool) {
        let (serial, now) = (&self.seat.serial, Timestamp::now());
        let grace =
            self.pool.resource().and_then(|pool| pool.spec.grace().ok()).unwrap_or(DEFAULT_GRACE_PERIOD);
        let survey = self.pool.survey.get();
        let (presence, admitted) = self.pool.ledger.change(|state| {
            admission::admit(&device.spec, &survey, state);
            let member = state.members.get_mut(serial);
            let last = member
                .as_ref()
                .map(|member| Last { node: member.node.as_deref(), lost_since: member.lost_since });
            let presence = presence::presence(
                survey.sightings(serial),
                survey.complete,
                last.unwrap_or_default(),
                grace,
                now,
            );
            match (member, &presence) {
                (Some(member), Presence::Present { at, .. }) => {
                    (member.node, member.lost_since) = (Some(at.node.clone()), None)
                }
                (Some(member), Presence::Lost { since, .. } | Presence::Removed { since }) => {
                    member.lost_since = Some(*since)
                }
                _ => {}
            }
            (presence, admission::is_admitted(&device.spec, state, serial))
        });
        match presence {
            Presence::Lost { deadline, .. } => {
                cx.wake_after("grace", deadline.duration_since(now).unsigned_abs())
            }
            _ => cx.cancel_timer("grace"),
        }
        self.seat.wanted.set(presence.wanted(admitted));
        (presence, admitted)
    }

    fn connect(&mut self, device: &HSMDevice, admitted: bool, cx: &Context) {
        let serial = &self.seat.serial.clone();
        let reach = if admitted { self.seat.reach.get() } else { Reach::NotYet };
        let terms = self.pool.ledger.read(|state| admission::terms(&device.spec, state, serial));
        let turned_away = |heard: Heard| {
            matches!(heard.standing, Acceptance::Replaced | Acceptance::Foreign(_)) && heard.terms != terms
        };
        if reach != self.reach || self.link.as_ref().and_then(Link::heard).is_some_and(turned_away) {
            self.disconnect();
            if let Reach::At(channel) = &reach {
                self.link = Some(Link::open(&self.pool, serial, Agent { channel: channel.clone() }, cx));
            }
            self.reach = reach;
        }
    }

    /// The next wake-up connects again.
    fn disconnect(&mut self) {
        (self.link, self.reach, self.setback) = (None, Reach::NotYet, None);
        self.unconfirmed.clear();
    }

    /// Does what the token needs next, or says why no PIN may be tried.
    async fn tend(&mut self, device: &HSMDevice, heard: &Heard, cx: &mut Context) -> Option<Block> {
        if heard.standing == Acceptance::Serving {
            self.bind(heard.status.token_id.as_slice().try_into().ok());
        }
        if !matches!(heard.status.state(), wire::TokenState::Absent | wire::TokenState::Uninitialized) {
            self.pool.ledger.change(|state| admission::note_use(state, &self.seat.serial));
        }
        if let Some(wait) =
            self.setback.as_ref().and_then(|setback| setback.retry_at.checked_duration_since(Instant::now()))
        {
            cx.wake_after("retry", wait);
            return None;
        }
        let (secret, serial) = (self.pool.secret_pin.get(), self.seat.serial.clone());
        let keys = Keys { pool: &self.pool, serial: &serial, link: self.link.as_ref()? };
        let outcome = match heard.status.state() {
            wire::TokenState::NeedsPin => {
                let flags = pin_plan::Flags::from(&heard.status);
                // Planned and recorded in one step, so that two tokens cannot both go first.
                let (login, recorded) = self.pool.ledger.change(|state| {
                    if heard.status.kept_pin_rejected {
                        state.pins.entry(serial.clone()).or_default().kept_pin_rejected(flags);
                    }
                    let login = pin_plan::login(state, &serial, flags, secret.pin());
                    let pin = if let Login::Unproven(pin) = &login { Some(pin) } else { None };
                    let recorded =
                        pin.map(|pin| state.pins.entry(serial.clone()).or_default().begin_attempt(pin));
                    (login, recorded)
                });
                match login {
                    Login::Blocked(block) => return Some(block),
                    Login::Proven(pin) | Login::Unproven(pin) => {
                        keys.log_in(&pin, recorded, Asker::Operator).await
                    }
                }
            }
            wire::TokenState::Uninitialized if heard.status.proven_blank && self.may_provision(device) => {
                keys.provision(false).await.map(|place| {
                    tracing::info!("gave token {serial} its PINs; the SO PIN is in {place}");
                })
            }
            wire::TokenState::Open => {
                match self.pool.ledger.read(|state| pin_plan::upkeep(state, &serial, secret.pin())) {
                    Some(Upkeep::Confirm(pins)) if pins != self.unconfirmed => {
                        let confirmed = keys.confirm(&pins).await;
                        let unknown = matches!(
                            self.pool.ledger.read(|state| pin_plan::upkeep(state, &serial, secret.pin())),
                            Some(Upkeep::Confirm(_))
                        );
                        self.unconfirmed = if confirmed.is_ok() && unknown { pins } else { Vec::new() };
                        confirmed
                    }
                    // A stranger must not learn the new PIN.
                    Some(Upkeep::Change(pin)) if heard.standing == Acceptance::Serving => {
                        keys.change(&pin).await
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        };
        self.setback = match outcome {
            Ok(()) | Err(PinError::Rejected(_)) => None,
            Err(error) => {
                let in_a_row = self.setback.as_ref().map_or(0, |setback| setback.in_a_row + 1);
                cx.waker().wake();
                Some(Setback {
                    why: error.to_string(),
                    in_a_row,
                    retry_at: Instant::now() + RETRY.delay(in_a_row),
                })
            }
        };
        None
    }

    fn was_used(&self) -> bool {
        self.pool.ledger.read(|state| admission::was_used(state, &self.seat.serial))
    }

    fn may_provision(&self, device: &HSMDevice) -> bool {
        device.spec.pkcs11_settings().auto_provision && !self.was_used()
    }

    fn bind(&self, token_id: Option<TokenId>) {
        let serial = &self.seat.serial;
        let previous = self
            .pool
            .ledger
            .change(|state| std::mem::replace(&mut state.members.get_mut(serial)?.token_id, token_id));
        if previous.is_some_and(|previous| Some(previous) != token_id) {
            self.pool.store.note_replacement(serial);
        }
    }

    fn publish(
        &self,
        device: &HSMDevice,
        presence: &Presence,
        admitted: bool,
        block: Option<Block>,
        cx: &Context,
    ) {
        let serial = &self.seat.serial;
        let contact = self.link.as_ref().map(|link| link.contact.get()).unwrap_or_default();
        let mut report = report::report(&Observed {
            serial,
            admitted,
            presence,
            last_node: self.pool.ledger.read(|state| state.members.get(serial)?.node.clone()),
            reach: &self.reach,
            contact: &contact,
            block,
            secret_pin: &self.pool.secret_pin.get(),
            failure: self.setback.as_ref().map(|setback| &*setback.why),
            auto_provision: self.may_provision(device),
            was_used: self.was_used(),
        });
        report.agent = self
            .link
            .as_ref()
            .filter(|_| matches!(contact, Contact::Heard(_)))
            .map(|link| link.agent.clone());
        match &report.message {
            Some(message) => cx.report().troubled(report.state.as_str(), message),
            None => cx.report().healthy(report.state.as_str()),
        }
        self.pool.tokens.update(|tokens| tokens.insert(serial.clone(), report.clone()) != Some(report));
    }

    /// Drops the link, and what was said of the token, so that a caller sees how it fares anew.
    fn start_over(&mut self) {
        self.disconnect();
        self.pool.tokens.modify(|tokens| {
            tokens
                .entry(self.seat.serial.clone())
                .and_modify(|token| (token.state, token.message) = (TokenState::Starting, None));
        });
    }

    async fn approve(&mut self, merge: bool) -> Result<(), LedgerError> {
        let serial = self.seat.serial.clone();
        let heard = self.link.as_ref().and_then(Link::heard);
        let is_new = heard
            .as_ref()
            .is_some_and(|heard| heard.standing == Acceptance::Replaced || heard.status.proven_blank);
        if is_new {
            self.bind(None);
        }
        self.pool.ledger.change(|state| {
            let member = state.members.entry(serial).or_default();
            (member.approved, member.may_merge) = (true, merge);
        });
        if heard.is_none_or(|heard| heard.standing != Acceptance::Serving) {
            self.start_over();
        }
        self.pool.save().await.map(drop)
    }

    async fn forget(&mut self) -> Result<(), LedgerError> {
        self.start_over();
        self.pool.store.forget(&self.seat.serial);
        self.pool.ledger.change(|state| state.members.remove(&self.seat.serial));
        self.pool.save().await.map(drop)
    }

    async fn unlock(&self, pin: Option<Pin>, final_try: bool) -> Result<(), PinError> {
        let (keys, secret) = (self.keys()?, self.pool.secret_pin.get());
        if keys.link.heard().is_some_and(|heard| heard.status.state() == wire::TokenState::Open) {
            return Ok(());
        }
        let offered = || {
            self.pool
                .ledger
                .read(|state| state.offered_pins(secret.pin()))
                .into_iter()
                .next()
                .map(|pin| pin.0)
        };
        let pin = pin.or_else(offered).ok_or(PinError::NoPin)?;
        let recorded = keys.history(|history| history.begin_attempt(&pin));
        keys.log_in(&pin, Some(recorded), Asker::Person { final_try }).await
    }
}

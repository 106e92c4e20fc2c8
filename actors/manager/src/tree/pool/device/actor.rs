//! The device actor's messages and life.

use std::{sync::Arc, time::Duration};

use hsm_crds::HSMDevice;
use hsm_proto::{Pin, STORE_LOST, TokenId, wire::agent_v1 as wire};
use hsm_supervisor::{Backoff, Child, Context, Outcome, Reply, Retry, Worker};
use jiff::Timestamp;

use hsm_store::{Acceptance, Serial, agent::Agent};

use super::{
    Handles, TokenState,
    agent::{Control, agent},
    agent_status::{AgentStatus, StreamState},
    plan::{self, Block, Login, Upkeep},
    presence::{self, Last, Presence},
    report::{self, Observed},
    stream::CatalogStream,
    unlock::{Asker, PinError, PinRequests},
};
use crate::tree::{
    pool::{
        discovery::Reach,
        state::{PinHistory, StateError, admission},
    },
    workloads::Platform,
};

pub const PREFIX: &str = "device/";
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// What a person asks for. It passes through the actor so that it cannot cross the actor's own work.
pub enum Request {
    Approve { merge: bool, reply: Reply<Result<(), StateError>> },
    Forget(Reply<Result<(), StateError>>),
    Initialize(Reply<Result<Option<String>, PinError>>),
    Unlock { pin: Option<Pin>, final_try: bool, reply: Reply<Result<(), PinError>> },
}

pub fn device(pool: &Handles, platform: &Platform, serial: &Serial) -> Child<Request> {
    let (pool, platform, serial) = (pool.clone(), platform.clone(), serial.clone());
    let name = format!("{PREFIX}{serial}");
    let make = move || Device {
        pool: pool.clone(),
        platform: platform.clone(),
        control: Arc::new(Control { serial: serial.clone(), ..Control::default() }),
        reach: Reach::NotYet,
        stream: None,
        failure: None,
        retry: Retry::new(BACKOFF),
        unconfirmed: Vec::new(),
    };
    Child::new(name, make).one_of_many().stop_within(Duration::from_secs(22))
}

struct Device {
    pool: Handles,
    platform: Platform,
    control: Arc<Control>,
    /// What `stream` was opened on.
    reach: Reach,
    stream: Option<CatalogStream>,
    /// Why the last request to the agent failed.
    failure: Option<String>,
    retry: Retry,
    /// PINs that the open token has not confirmed, so that it is not asked again.
    unconfirmed: Vec<Pin>,
}

impl Worker for Device {
    type Message = Request;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let pool = &self.pool;
        cx.keep([
            pool.subscribe_device(cx.waker()),
            pool.subscribe_resource(cx.waker()),
            pool.survey.subscribe(cx.waker()),
            pool.secret_pin.subscribe(cx.waker()),
            pool.state.subscribe(cx.waker()),
            self.control.reach.subscribe(cx.waker()),
        ]);
        cx.spawn(agent(&self.platform, pool.objects.clone(), self.control.clone())).await;
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.device() else { return Ok(()) };
        let (presence, admitted) = self.place(&device, cx);
        self.connect(&device, admitted, cx);
        let block = match self.latest() {
            Some(latest) => self.act(&device, &latest, cx).await,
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
            Request::Initialize(reply) => drop(reply.send(self.initialize().await)),
            Request::Unlock { pin, final_try, reply } => drop(reply.send(self.unlock(pin, final_try).await)),
        }
        self.failure = None;
        self.retry.reset();
        cx.waker().wake();
        Ok(())
    }
}

impl Device {
    fn latest(&self) -> Option<AgentStatus> {
        self.stream.as_ref()?.latest()
    }

    fn requests(&self) -> Result<PinRequests<'_>, PinError> {
        let stream =
            self.stream.as_ref().filter(|stream| stream.latest().is_some()).ok_or(PinError::NoAgent)?;
        Ok(PinRequests { pool: &self.pool, serial: &self.control.serial, stream })
    }

    /// Tells the `agent` child where it belongs, and remembers that for the next manager.
    fn place(&self, device: &HSMDevice, cx: &mut Context) -> (Presence, bool) {
        let (serial, now) = (&self.control.serial, Timestamp::now());
        let grace = self.pool.grace();
        let survey = self.pool.survey.get();
        let (presence, admitted) = self.pool.state.modify(|state| {
            admission::admit(&device.spec, &survey, state);
            let member = state.members.get_mut(serial);
            let last = member
                .as_ref()
                .map(|member| Last { node: member.node.as_deref(), lost_since: member.lost_since });
            let presence = presence::presence(
                survey.locations(serial),
                survey.complete,
                last.unwrap_or_default(),
                grace,
                now,
            );
            match (member, &presence) {
                (Some(member), Presence::Present { at, .. }) => {
                    member.node = Some(at.node.clone());
                    member.lost_since = None;
                }
                (Some(member), Presence::Lost { since, .. } | Presence::Removed { since }) => {
                    member.lost_since = Some(*since);
                    state.pins.get_mut(serial).into_iter().for_each(PinHistory::unplugged);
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
        let state = self.latest().map(|latest| latest.status.state());
        self.control
            .is_looking
            .set(matches!(state, Some(wire::TokenState::Absent | wire::TokenState::NeedsPin)));
        self.control.wanted.set(presence.wanted(admitted));
        (presence, admitted)
    }

    fn connect(&mut self, device: &HSMDevice, admitted: bool, cx: &Context) {
        let serial = &self.control.serial.clone();
        let reach = if admitted { self.control.reach.get() } else { Reach::NotYet };
        let admission = self.pool.state.read(|state| admission::of(&device.spec, state, serial));
        let refused_under_old_admission = |latest: AgentStatus| {
            matches!(latest.acceptance, Acceptance::Replaced | Acceptance::Foreign(_))
                && latest.admission != admission
        };
        if reach != self.reach || self.latest().is_some_and(refused_under_old_admission) {
            self.disconnect();
            if let Reach::At(channel) = &reach {
                self.stream =
                    Some(CatalogStream::open(&self.pool, serial, Agent { channel: channel.clone() }, cx));
            }
            self.reach = reach;
        }
    }

    /// The next wake-up connects again.
    fn disconnect(&mut self) {
        self.stream = None;
        self.reach = Reach::NotYet;
        self.failure = None;
        self.retry.reset();
        self.unconfirmed.clear();
    }

    /// Does what the token needs next, or says why no PIN may be tried.
    async fn act(&mut self, device: &HSMDevice, latest: &AgentStatus, cx: &mut Context) -> Option<Block> {
        if latest.acceptance == Acceptance::Serving {
            self.bind(latest.status.token_id.as_slice().try_into().ok());
        }
        if !matches!(latest.status.state(), wire::TokenState::Absent | wire::TokenState::Uninitialized) {
            self.pool.state.modify(|state| admission::note_use(state, &self.control.serial));
        }
        if self.retry.is_waiting() {
            return None;
        }
        let (secret, serial) = (self.pool.secret_pin.get(), self.control.serial.clone());
        let requests = PinRequests { pool: &self.pool, serial: &serial, stream: self.stream.as_ref()? };
        let outcome = match latest.status.state() {
            wire::TokenState::NeedsPin => {
                let flags = plan::Flags::from(&latest.status);
                // Planned and recorded in one step, so that two tokens cannot both go first.
                let (login, recorded) = self.pool.state.modify(|state| {
                    let history = state.pins.entry(serial.clone()).or_default();
                    history.saw(flags);
                    if latest.status.kept_pin_rejected {
                        history.kept_pin_rejected(flags);
                    }
                    let login = plan::login(state, &serial, flags, secret.pin());
                    let pin = if let Login::Unproven(pin) = &login { Some(pin) } else { None };
                    let recorded =
                        pin.map(|pin| state.pins.entry(serial.clone()).or_default().begin_attempt(pin));
                    (login, recorded)
                });
                match login {
                    Login::Blocked(block) => return Some(block),
                    Login::Proven(pin) | Login::Unproven(pin) => {
                        requests.log_in(&pin, recorded, Asker::Operator).await
                    }
                }
            }
            wire::TokenState::Uninitialized if latest.status.proven_blank && self.may_provision(device) => {
                requests.provision(false).await.map(|place| match place {
                    Some(place) => tracing::info!("gave token {serial} its PINs; the SO PIN is in {place}"),
                    None => tracing::info!("gave token {serial} its PIN"),
                })
            }
            wire::TokenState::Open => {
                match latest.acceptance {
                    Acceptance::Serving => requests.history(PinHistory::member_opened),
                    // So the rejections were this token's. The member may not show that, if it has a failed try.
                    Acceptance::Replaced => requests.history(|history| history.saw((&latest.status).into())),
                    _ => {}
                }
                let upkeep = || self.pool.state.read(|state| plan::upkeep(state, &serial, secret.pin()));
                match upkeep() {
                    Some(Upkeep::Confirm(pins)) if pins != self.unconfirmed => {
                        let confirmed = requests.confirm(&pins).await;
                        let unknown = matches!(upkeep(), Some(Upkeep::Confirm(_)));
                        self.unconfirmed = if confirmed.is_ok() && unknown { pins } else { Vec::new() };
                        confirmed
                    }
                    // A token that the store has refused must not learn the new PIN.
                    Some(Upkeep::Change(pin)) if latest.acceptance == Acceptance::Serving => {
                        requests.change(&pin, &latest.status.token_id).await
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        };
        self.failure = match outcome {
            Ok(()) | Err(PinError::Rejected(_)) => None,
            Err(error) => Some(error.to_string()),
        };
        if self.failure.is_some() {
            self.retry.failed(cx);
        } else {
            self.retry.succeeded(cx);
        }
        None
    }

    fn was_used(&self) -> bool {
        self.pool.state.read(|state| admission::was_used(state, &self.control.serial))
    }

    fn may_provision(&self, device: &HSMDevice) -> bool {
        let status = self.latest().map(|latest| latest.status).unwrap_or_default();
        device.spec.provisions(status.is_of_tpm()) && status.reason != STORE_LOST && !self.was_used()
    }

    /// Records which token is the member under this serial.
    fn bind(&self, token_id: Option<TokenId>) {
        let serial = &self.control.serial;
        let previous = self
            .pool
            .state
            .modify(|state| std::mem::replace(&mut state.members.get_mut(serial)?.token_id, token_id));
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
        let serial = &self.control.serial;
        let stream_state = self.stream.as_ref().map(|stream| stream.state.get()).unwrap_or_default();
        let mut report = report::report(&Observed {
            serial,
            admitted,
            presence,
            last_node: self.pool.state.read(|state| state.members.get(serial)?.node.clone()),
            reach: &self.reach,
            stream_state: &stream_state,
            block,
            secret_pin: &self.pool.secret_pin.get(),
            failure: self.failure.as_deref(),
            auto_provision: self.may_provision(device),
            was_used: self.was_used(),
        });
        if let (Some(stream), StreamState::Receiving(_)) = (&self.stream, &stream_state) {
            report.agent = Some(stream.agent.clone());
        }
        match &report.message {
            Some(message) => cx.report().troubled(report.state.as_str(), message),
            None => cx.report().healthy(report.state.as_str()),
        }
        self.pool.tokens.update(|tokens| tokens.insert(serial.clone(), report.clone()) != Some(report));
    }

    /// Drops the stream and resets the token's report, so that a caller can wait for a fresh one.
    fn start_over(&mut self) {
        self.disconnect();
        self.pool.tokens.modify(|tokens| {
            if let Some(token) = tokens.get_mut(&self.control.serial) {
                token.state = TokenState::Starting;
                token.message = None;
            }
        });
    }

    async fn approve(&mut self, merge: bool) -> Result<(), StateError> {
        let serial = self.control.serial.clone();
        let latest = self.latest();
        let is_new = latest
            .as_ref()
            .is_some_and(|latest| latest.acceptance == Acceptance::Replaced || latest.status.proven_blank);
        if is_new {
            self.bind(None);
        }
        self.pool.state.modify(|state| {
            let member = state.members.entry(serial).or_default();
            member.approved = true;
            member.may_merge = merge;
        });
        if latest.is_none_or(|latest| latest.acceptance != Acceptance::Serving) {
            self.start_over();
        }
        self.pool.state.save().await.map(drop)
    }

    async fn initialize(&mut self) -> Result<Option<String>, PinError> {
        let is_tpm = self.latest().is_some_and(|latest| latest.status.is_of_tpm());
        let place = self.requests()?.provision(true).await?;
        // A node's TPM that starts afresh is no stranger, and the person has just said so.
        if is_tpm {
            self.bind(None);
            self.start_over();
            self.pool.state.save().await?;
        }
        Ok(place)
    }

    async fn forget(&mut self) -> Result<(), StateError> {
        self.start_over();
        self.pool.store.forget(&self.control.serial);
        self.pool.state.modify(|state| state.members.remove(&self.control.serial));
        self.pool.state.save().await.map(drop)
    }

    async fn unlock(&self, pin: Option<Pin>, final_try: bool) -> Result<(), PinError> {
        let requests = self.requests()?;
        if requests.stream.latest().is_some_and(|latest| latest.status.state() == wire::TokenState::Open) {
            return Ok(());
        }
        let pin = pin.or_else(|| self.pool.likeliest_pin()).ok_or(PinError::NoPin)?;
        let recorded = requests.history(|history| history.begin_attempt(&pin));
        requests.log_in(&pin, Some(recorded), Asker::Person { final_try }).await
    }
}

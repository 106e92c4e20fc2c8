//! The requests that carry a PIN to a token, each with what must be saved before it.

use hsm_proto::{
    Pin, TokenId, random_bytes,
    wire::agent_v1::{
        ChangePinRequest, PinOutcome, PinReply, ProvisionRequest, TokenState, TokenStatus, UnlockRequest,
    },
};

use hsm_store::{
    Serial,
    agent::{self, AgentError},
};

use super::{Handles, plan::Flags, report::OLD_AGENT, stream::CatalogStream};
use crate::tree::pool::state::{AttemptResult, PinHistory, StateError, StoredPin, so_pin_key};

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error(transparent)]
    NotSaved(#[from] StateError),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error("{0}")]
    NotTried(String),
    #[error("{0}")]
    Rejected(String),
    #[error("the token was not initialised: {0}")]
    NotBlank(String),
    #[error("there is no PIN to give it; set spec.pkcs11.pinSecret, and create that Secret")]
    NoPin,
    #[error("it has no agent that answers; the HSMPool's status says why")]
    NoAgent,
}

/// Who wants a PIN tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Operator,
    Person { final_try: bool },
}

pub struct PinRequests<'a> {
    pub pool: &'a Handles,
    pub serial: &'a Serial,
    pub stream: &'a CatalogStream,
}

impl From<&TokenStatus> for Flags {
    fn from(status: &TokenStatus) -> Self {
        let locked = status.state() == TokenState::Locked;
        Self { count_low: status.pin_count_low, final_try: status.pin_final_try || locked }
    }
}

impl PinRequests<'_> {
    pub fn history<R>(&self, change: impl FnOnce(&mut PinHistory) -> R) -> R {
        self.pool.state.modify(|state| change(state.pins.entry(self.serial.clone()).or_default()))
    }

    async fn offer(&self, pin: &Pin, asker: Asker) -> Result<PinReply, AgentError> {
        let is_own = |history: &PinHistory| history.own().any(|own| own.0 == *pin);
        let member = self.pool.state.read(|state| state.members.get(self.serial)?.token_id);
        let request = UnlockRequest {
            confirm_only: false,
            member_id: member.map(TokenId::to_vec).unwrap_or_default(),
            has_worked: self.pool.state.read(|state| state.pins.get(self.serial).is_some_and(is_own)),
            pin: pin.expose().to_vec(),
            by_person: asker != Asker::Operator,
            final_try: asker == Asker::Person { final_try: true },
        };
        let reply = agent::within(agent::SLOW, self.stream.agent.client().unlock(request)).await?;
        self.stream.wait_for_revision(reply.revision).await;
        Ok(reply)
    }

    /// `recorded` is what `begin_attempt` returned, unless the PIN is proven and has no attempt.
    pub async fn log_in(
        &self,
        pin: &Pin,
        recorded: Option<Option<AttemptResult>>,
        asker: Asker,
    ) -> Result<(), PinError> {
        let take_back =
            || recorded.into_iter().for_each(|before| self.history(|history| history.not_tried(pin, before)));
        if recorded.is_some() {
            self.pool.state.save().await.inspect_err(|_| take_back())?;
        }
        let reply = self.offer(pin, asker).await?;
        match reply.outcome() {
            PinOutcome::Accepted => self.history(|history| history.accepted(pin)),
            PinOutcome::Rejected => {
                let flags = reply.status.as_ref().map(Flags::from).unwrap_or_default();
                self.history(|history| history.rejected(pin, flags));
                self.pool.state.save().await?;
                return Err(PinError::Rejected(reply.message));
            }
            PinOutcome::NotTried => {
                take_back();
                return Err(PinError::NotTried(reply.message));
            }
        }
        Ok(())
    }

    /// Finds out which of these the open token was opened with.
    pub async fn confirm(&self, pins: &[Pin]) -> Result<(), PinError> {
        for pin in pins {
            let mut request = UnlockRequest::default();
            (request.pin, request.confirm_only) = (pin.expose().to_vec(), true);
            let outcome =
                agent::within(agent::SLOW, self.stream.agent.client().unlock(request)).await?.outcome();
            if outcome == PinOutcome::NotTried {
                return Err(PinError::NotTried("the token has closed".into()));
            }
            if outcome == PinOutcome::Accepted {
                self.history(|history| {
                    history.accepted(pin);
                    history.settle_unanswered();
                });
                break;
            }
        }
        Ok(())
    }

    pub async fn change(&self, pin: &Pin, token_id: &[u8]) -> Result<(), PinError> {
        self.history(|history| history.begin_change(pin));
        self.pool.state.save().await?;
        let request = ChangePinRequest { new_pin: pin.expose().to_vec(), token_id: token_id.to_vec() };
        let reply = agent::within(agent::SLOW, self.stream.agent.client().change_pin(request)).await?;
        self.stream.wait_for_revision(reply.revision).await;
        match reply.outcome() {
            PinOutcome::Accepted => self.history(|history| history.accepted(pin)),
            PinOutcome::Rejected => {
                self.history(|history| history.refused_change = history.changing_to.take())
            }
            PinOutcome::NotTried => {
                self.history(|history| history.changing_to = None);
                return Err(PinError::NotTried(reply.message));
            }
        }
        self.pool.state.save().await?;
        Ok(())
    }

    /// Returns where the SO PIN is kept. A TPM has none.
    pub async fn provision(&self, by_person: bool) -> Result<Option<String>, PinError> {
        let status = self.stream.latest().ok_or(PinError::NoAgent)?.status;
        if !status.proven_blank {
            return Err(PinError::NotBlank(match status.state() {
                TokenState::Absent => status.message,
                TokenState::Uninitialized => OLD_AGENT.into(),
                _ => "it has a user PIN already, and initialising it would wipe it".into(),
            }));
        }
        let state = &self.pool.state;
        let pin = self.pool.likeliest_pin().ok_or(PinError::NoPin)?;
        let fresh = StoredPin(Pin::new(hex::encode(random_bytes::<8>().map_err(StateError::from)?)));
        // An earlier attempt may have got as far as setting the one that is saved.
        let StoredPin(so_pin) = match status.is_of_tpm() {
            true => fresh,
            false => state.modify(|state| state.so_pins.entry(self.serial.clone()).or_insert(fresh).clone()),
        };
        self.pool.state.save().await?;
        let request =
            ProvisionRequest { pin: pin.expose().to_vec(), so_pin: so_pin.expose().to_vec(), by_person };
        let done = agent::within(agent::SLOW, self.stream.agent.client().provision(request)).await?;
        self.history(|history| history.accepted(&pin));
        self.stream.wait_for_revision(done.revision).await;
        let namespace = &self.pool.cluster.settings.namespace;
        Ok((!status.is_of_tpm())
            .then(|| format!("Secret {namespace}/{}, key {}", state.secret_name, so_pin_key(self.serial))))
    }
}

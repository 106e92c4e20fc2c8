//! What an administrator can ask of a pool's tokens.

use hsm_proto::wire::agent_v1::{CheckReport, Empty, Info};

use hsm_store::{
    Migration, Serial, StoreError,
    agent::{self, Agent},
};

use super::{
    Pool,
    device::{Request, TokenReport, TokenState},
    state::admission,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Approval {
    /// The token's report once it had been opened, or had taken too long to. With `foreign_entries`
    /// it still waits, for an approval that allows merging.
    pub token: TokenReport,
    /// What `spec.serials` should be, to record the approval in Git.
    pub serials: Vec<String>,
}

pub(super) fn refused(why: impl ToString) -> StoreError {
    StoreError::Refused(why.to_string())
}

impl Pool {
    fn known(&self, serial: &str) -> Result<Serial, StoreError> {
        let devices = self.devices.lock();
        devices.get_key_value(serial).map(|(serial, _)| serial.clone()).ok_or_else(|| {
            let known: Vec<_> = devices.keys().map(|serial| &**serial).collect();
            refused(format!(
                "HSMDevice {} knows no token {serial}; it knows: {}",
                self.name,
                known.join(", ")
            ))
        })
    }

    /// Passes a request to the token's device actor.
    async fn ask<T, E: ToString>(
        &self,
        serial: &str,
        request: impl FnOnce(hsm_supervisor::Reply<Result<T, E>>) -> Request,
    ) -> Result<T, StoreError> {
        let serial = self.known(serial)?;
        let device = self.devices.lock().get(&serial).cloned().ok_or(StoreError::Interrupted)?;
        device.call(agent::SLOW * 2, request).await.map_err(|_| StoreError::Interrupted)?.map_err(refused)
    }

    /// The token's agent, whether or not the token is open.
    pub(crate) fn agent(&self, serial: &str) -> Result<Agent, StoreError> {
        let serial = self.known(serial)?;
        let token = self.tokens.read(|tokens| tokens.get(&serial).cloned()).unwrap_or_default();
        token.agent.ok_or_else(|| StoreError::Token {
            serial,
            message: token.message.unwrap_or_else(|| "its agent is starting".into()),
        })
    }

    /// The token's own description, usage and call counts.
    pub async fn info(&self, serial: &str) -> Result<Info, StoreError> {
        let info = agent::within(agent::QUICK, self.agent(serial)?.client().get_info(Empty {})).await;
        let mut info = info.map_err(|error| StoreError::at(&serial.into(), error))?;
        info.status.iter_mut().for_each(|status| status.token_id.clear());
        Ok(info)
    }

    /// Admits the token that is under this serial now. Another store's secrets are merged in only
    /// with `merge`; the later of two differing values then counts, and the other is kept.
    pub async fn approve(&self, serial: &str, merge: bool) -> Result<Approval, StoreError> {
        self.ask(serial, |reply| Request::Approve { merge, reply }).await?;
        let opened = |token: &TokenReport| token.state != TokenState::Starting;
        let token = self
            .tokens
            .wait_for(agent::QUICK * 3, |tokens| tokens.get(serial).filter(|token| opened(token)).cloned())
            .await;
        let token =
            token.or_else(|| self.tokens.read(|tokens| tokens.get(serial).cloned())).unwrap_or_default();
        let mut serials = self.device().map(|device| device.spec.serials.clone()).unwrap_or_default();
        self.state.read(|state| {
            let approved = state.members.iter().filter(|(_, member)| member.approved);
            serials.extend(approved.map(|(serial, _)| serial.to_string()));
        });
        serials.sort();
        serials.dedup();
        Ok(Approval { token, serials })
    }

    /// Retires a member, and accepts the loss of what only it held. A token that is attached and
    /// that the spec names then joins again as a new one.
    pub async fn forget(&self, serial: &str) -> Result<(), StoreError> {
        self.ask(serial, Request::Forget).await
    }

    /// Frees every tombstone, and returns how many there were. Every member must be present and in sync.
    pub async fn purge(&self) -> Result<usize, StoreError> {
        let device = self.device().ok_or(StoreError::Interrupted)?;
        let members = Vec::from_iter(self.state.read(|state| admission::admitted(&device.spec, state)));
        self.store.purge(&members).await
    }

    /// Gives a blank token the pool's PIN and a new SO PIN, and returns where the SO PIN is kept. A TPM has none.
    pub async fn initialize(&self, serial: &str) -> Result<Option<String>, StoreError> {
        self.ask(serial, Request::Initialize).await
    }

    /// Tries a PIN because a person asked: `pin`, or else the pool's, even if it was rejected before.
    pub async fn unlock(
        &self,
        serial: &str,
        pin: Option<hsm_proto::Pin>,
        final_try: bool,
    ) -> Result<(), StoreError> {
        self.ask(serial, |reply| Request::Unlock { pin, final_try, reply }).await
    }

    /// Reads the whole token again. With `accept_loss` it then gives up on damaged pages.
    pub async fn check(&self, serial: &str, accept_loss: bool) -> Result<CheckReport, StoreError> {
        let serial = self.known(serial)?;
        let check = async || {
            agent::within(agent::SLOW, self.agent(&serial)?.client().check(Empty {}))
                .await
                .map_err(|error| StoreError::at(&serial, error))
        };
        let report = check().await?;
        if !accept_loss || report.usage.as_ref().is_none_or(|usage| usage.damaged_pages == 0) {
            return Ok(report);
        }
        self.store.drop_damage(&serial).await?;
        check().await
    }

    pub async fn migrate(&self, serial: &str, dry_run: bool, adopt: bool) -> Result<Migration, StoreError> {
        self.store.migrate(&self.known(serial)?, dry_run, adopt).await
    }
}

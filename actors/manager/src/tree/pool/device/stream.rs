//! Follows one agent's catalog stream into the store.

use std::{sync::Arc, time::Duration};

use hsm_supervisor::{Backoff, Context, Published, Retry, Subscription, Task};

use hsm_store::{
    Serial,
    agent::{self, Agent, AgentError},
};

use super::Handles;
use super::agent_status::{AgentStatus, StreamState};
use crate::tree::pool::state::admission;

const RECONNECT: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// The token is out of the store once this is dropped.
pub struct CatalogStream {
    pub agent: Agent,
    pub state: Arc<Published<StreamState>>,
    follower: Arc<Follower>,
    _task: Task,
    _changes: Subscription,
}

struct Follower {
    pool: Handles,
    serial: Serial,
    agent: Agent,
    state: Arc<Published<StreamState>>,
    /// False once the stream is dropped. Locked while the store is touched, as a cancelled task can still be running.
    wanted: parking_lot::Mutex<bool>,
}

impl CatalogStream {
    pub fn open(pool: &Handles, serial: &Serial, agent: Agent, cx: &Context) -> Self {
        let state = Arc::new(Published::default());
        let follower = Arc::new(Follower {
            pool: pool.clone(),
            serial: serial.clone(),
            agent: agent.clone(),
            state: state.clone(),
            wanted: true.into(),
        });
        let (changes, own) = (state.subscribe(cx.waker()), follower.clone());
        let task = cx.task(async move {
            own.follow_for_ever().await;
            Ok(())
        });
        Self { agent, state, follower, _task: task, _changes: changes }
    }

    pub fn latest(&self) -> Option<AgentStatus> {
        self.state.read(|state| {
            if let StreamState::Receiving(latest) = state { Some((**latest).clone()) } else { None }
        })
    }

    /// Waits until the stream shows what a reply announced.
    pub async fn wait_for_revision(&self, revision: u64) {
        let reached = |state: &StreamState| {
            (!matches!(state, StreamState::Receiving(latest) if latest.revision < revision)).then_some(())
        };
        self.state.wait_for(agent::QUICK, reached).await;
    }
}

impl Drop for CatalogStream {
    fn drop(&mut self) {
        self.follower.withdraw(false);
    }
}

impl Follower {
    fn withdraw(&self, still_wanted: bool) {
        let mut wanted = self.wanted.lock();
        if *wanted {
            self.pool.store.withdraw(&self.serial);
        }
        *wanted &= still_wanted;
    }

    async fn follow_for_ever(&self) {
        let mut retry = Retry::new(RECONNECT);
        loop {
            let ended = self.follow(&mut retry).await;
            self.withdraw(true);
            self.state.set(match ended {
                Ok(()) => StreamState::Connecting,
                Err(error) => StreamState::Broken(error.to_string()),
            });
            tokio::time::sleep(retry.next_delay()).await;
        }
    }

    /// `Ok` asks for a new stream, which begins with the whole catalog.
    async fn follow(&self, retry: &mut Retry) -> Result<(), AgentError> {
        let mut stream = self.agent.watch_catalog().await?;
        while let Some(update) = stream.next_update().await? {
            retry.reset();
            let wanted = self.wanted.lock();
            let Some(device) = self.pool.device().filter(|_| *wanted) else { return Ok(()) };
            let admission = self.pool.state.read(|state| admission::of(&device.spec, state, &self.serial));
            let (status, revision) = (update.status.clone(), update.revision);
            let Some(acceptance) = self.pool.store.observe(&self.serial, &self.agent, update, admission)
            else {
                return Ok(());
            };
            self.state.set(StreamState::Receiving(Box::new(AgentStatus {
                status,
                acceptance,
                admission,
                revision,
            })));
        }
        Err(AgentError::Unavailable("the agent has stopped".into()))
    }
}

//! Follows one agent's catalog stream into the store.

use std::{sync::Arc, time::Duration};

use hsm_proto::wire::agent_v1::TokenStatus;
use hsm_supervisor::{Backoff, Context, Task};

use crate::tree::pool::{Pool, admission};
use hsm_store::{
    Acceptance, Admission, Serial,
    agent::{self, Agent, AgentError},
};
use hsm_supervisor::{Published, Subscription};

const RECONNECT: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

#[derive(Debug, Clone, PartialEq)]
pub struct Heard {
    pub status: TokenStatus,
    pub standing: Acceptance,
    /// The terms under which the store gave it that standing.
    pub terms: Admission,
    pub revision: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Contact {
    #[default]
    Connecting,
    Broken(String),
    Heard(Box<Heard>),
}

/// The token is out of the store once this is dropped.
pub struct Link {
    pub agent: Agent,
    pub contact: Arc<Published<Contact>>,
    follower: Arc<Follower>,
    _task: Task,
    _changes: Subscription,
}

struct Follower {
    pool: Pool,
    serial: Serial,
    agent: Agent,
    contact: Arc<Published<Contact>>,
    /// Held while the store is touched: a cancelled task can be in the middle of a poll.
    wanted: parking_lot::Mutex<bool>,
}

impl Link {
    pub fn open(pool: &Pool, serial: &Serial, agent: Agent, cx: &Context) -> Self {
        let contact = Arc::new(Published::default());
        let follower = Arc::new(Follower {
            pool: pool.clone(),
            serial: serial.clone(),
            agent: agent.clone(),
            contact: contact.clone(),
            wanted: true.into(),
        });
        let (changes, own) = (contact.subscribe(cx.waker()), follower.clone());
        let task = cx.task(async move {
            own.follow_for_ever().await;
            Ok(())
        });
        Self { agent, contact, follower, _task: task, _changes: changes }
    }

    pub fn heard(&self) -> Option<Heard> {
        self.contact
            .read(|contact| if let Contact::Heard(heard) = contact { Some((**heard).clone()) } else { None })
    }

    /// Waits until the stream shows what a reply announced.
    pub async fn reach(&self, revision: u64) {
        let reached = |contact: &Contact| {
            (!matches!(contact, Contact::Heard(heard) if heard.revision < revision)).then_some(())
        };
        self.contact.wait_for(agent::QUICK, reached).await;
    }
}

impl Drop for Link {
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
        let mut failures = 0;
        loop {
            let ended = self.follow(&mut failures).await;
            self.withdraw(true);
            self.contact
                .set(ended.map_or_else(|error| Contact::Broken(error.to_string()), |()| Contact::Connecting));
            tokio::time::sleep(RECONNECT.delay(failures)).await;
            failures += 1;
        }
    }

    /// `Ok` asks for a new stream, which begins with the whole catalog.
    async fn follow(&self, failures: &mut usize) -> Result<(), AgentError> {
        let mut stream = self.agent.watch_catalog().await?;
        while let Some(mut event) = stream.message().await? {
            *failures = 0;
            let wanted = self.wanted.lock();
            let Some(device) = self.pool.device().filter(|_| *wanted) else { return Ok(()) };
            let terms = self.pool.ledger.read(|state| admission::terms(&device.spec, state, &self.serial));
            let observed = self.pool.store.observe(&self.serial, &self.agent, &event, terms);
            let Some(standing) = observed.map_err(|error| AgentError::Refused(error.to_string()))? else {
                return Ok(());
            };
            let status = event.status.take().unwrap_or_default();
            self.contact.set(Contact::Heard(Box::new(Heard {
                status,
                standing,
                terms,
                revision: event.revision,
            })));
        }
        Err(AgentError::Unavailable("the agent has stopped".into()))
    }
}

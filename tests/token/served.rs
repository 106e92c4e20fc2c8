//! An agent on an `OfflineToken`, and a client that plays the manager.

use std::{process::Command, time::Duration};

use hsm_harness::{Process, eventually, free_port};
use hsm_proto::{
    Content, HistoryEntry, Note, Origin, Record, Value, Version, VersionVector,
    wire::{
        MAX_MESSAGE_BYTES,
        agent_v1::{self as wire, PinOutcome, TokenState, TokenStatus, agent_client::AgentClient},
        tree_v1::{SnapshotRequest, tree_client::TreeClient},
    },
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use crate::offline::OfflineToken;

pub const STORE: [u8; 16] = [7; 16];
/// Probes so often that a test never waits long for one.
pub const EAGER: &str = "--probe-interval 50ms";
/// Makes no call that the test does not ask for.
pub const QUIET: &str = "--probe-interval 1h";
/// For "nothing more happens": several probes and restarts.
pub const A_WHILE: Duration = Duration::from_millis(600);

pub struct Served {
    pub process: Process,
    pub channel: Channel,
    health_port: u16,
}

/// Without a value, a tombstone.
pub fn record(path: &str, clock: u64, value: Option<&[u8]>) -> Record {
    let content = value.map(|value| Content::new([("k".parse().unwrap(), Value::new(value))]));
    Record::written(
        path.parse().unwrap(),
        Version { clock, write_id: 1 },
        Origin(1),
        VersionVector::default(),
        content,
    )
}

impl Served {
    /// Returns once the agent has looked for its token.
    pub async fn start(offline: &OfflineToken, flags: &str) -> Self {
        Self::start_within(offline, flags, |command| command).await
    }

    /// The same, for an agent that another program runs.
    pub async fn start_within(
        offline: &OfflineToken,
        flags: &str,
        wrap: impl FnOnce(Command) -> Command,
    ) -> Self {
        let (port, health_port) = (free_port(), free_port());
        let command = offline.operator(&format!(
            "agent --bind-address 127.0.0.1 --port {port} --health-port {health_port} {flags}"
        ));
        let channel = Endpoint::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect_lazy();
        let served = Self { process: Process::spawn("agent", wrap(command)), channel, health_port };
        served.until("it has looked", |status| status.reason != "Starting").await;
        served
    }

    /// Unlocked and set up.
    pub async fn open(offline: &OfflineToken, flags: &str) -> Self {
        let served = Self::start(offline, flags).await;
        assert_eq!(served.unlock(offline.pin).await, PinOutcome::Accepted);
        served.client().set_up(wire::SetUpRequest { store_id: STORE.into() }).await.unwrap();
        served
    }

    pub fn client(&self) -> AgentClient<Channel> {
        AgentClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    async fn try_status(&self) -> Result<TokenStatus, Status> {
        Ok(self.client().get_info(wire::Empty {}).await?.into_inner().status.unwrap())
    }

    pub async fn status(&self) -> TokenStatus {
        self.try_status().await.unwrap()
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&TokenStatus) -> bool) -> TokenStatus {
        let look = async || {
            let status = self.try_status().await.map_err(|error| error.to_string())?;
            if holds(&status) { Ok(status) } else { Err(format!("{status:?}")) }
        };
        eventually(what, look).await
    }

    pub async fn until_state(&self, state: TokenState) -> TokenStatus {
        self.until(state.as_str_name(), |status| status.state() == state).await
    }

    pub async fn unlock(&self, pin: &str) -> PinOutcome {
        self.unlock_as(pin, false, false).await
    }

    pub async fn change_pin(&self, pin: &str) -> Result<wire::PinReply, tonic::Status> {
        let request =
            wire::ChangePinRequest { new_pin: pin.into(), token_id: self.try_status().await?.token_id };
        Ok(self.client().change_pin(request).await?.into_inner())
    }

    pub async fn unlock_as(&self, pin: &str, by_person: bool, final_try: bool) -> PinOutcome {
        self.client()
            .unlock(wire::UnlockRequest {
                confirm_only: false,
                has_worked: false,
                member_id: Vec::new(),
                pin: pin.into(),
                by_person,
                final_try,
            })
            .await
            .unwrap()
            .get_ref()
            .outcome()
    }

    pub async fn request(&self, records: &[Record]) -> wire::WriteRequest {
        let note = Note::new(r#"user "someone@example.com""#, &["password".parse().unwrap()]);
        wire::WriteRequest {
            retention: None,
            token_id: self.status().await.token_id,
            store_id: STORE.into(),
            changes: records
                .iter()
                .map(|record| wire::Change {
                    record: record.encoded().expose().into(),
                    precondition: None,
                    history: vec![HistoryEntry::noting(record, note.clone()).encoded().into()],
                })
                .collect(),
            seen: records.iter().map(Record::seen).collect::<VersionVector>().to_wire(),
        }
    }

    pub async fn write(&self, records: &[Record]) -> Result<u64, Status> {
        Ok(self.client().write(self.request(records).await).await?.get_ref().revision)
    }

    pub async fn read(&self, path: &str) -> Result<Option<Record>, Status> {
        let reply = self.client().read(wire::ReadRequest { paths: vec![path.into()] }).await?;
        Ok(reply.get_ref().records.first().map(|bytes| Record::decode(bytes).unwrap()))
    }

    /// The HTTP status of a health probe.
    pub async fn probe(&self, path: &str) -> u16 {
        let (mut connection, mut reply) =
            (tokio::net::TcpStream::connect(("127.0.0.1", self.health_port)).await.unwrap(), String::new());
        connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        connection.read_to_string(&mut reply).await.unwrap();
        reply.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub async fn tree(&self) -> String {
        TreeClient::new(self.channel.clone()).snapshot(SnapshotRequest {}).await.unwrap().into_inner().json
    }

    /// How often the supervisor has restarted the token actor.
    pub async fn restarts(&self) -> u32 {
        let root: hsm_supervisor::Snapshot = serde_json::from_str(&self.tree().await).unwrap();
        root.children.iter().find(|child| child.path == "token").unwrap().restarts
    }
}

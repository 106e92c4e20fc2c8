//! The manager's end of the protocol with one agent.

use std::{sync::Arc, time::Duration};

use hsm_proto::{
    HistoryEntry, Record, RecordError, SecretPath, Summary,
    wire::{MAX_MESSAGE_BYTES, agent_v1 as wire, agent_v1::agent_client::AgentClient},
};
use tonic::{Code, Response, Status, Streaming, transport::Channel};

/// An agent answers these from memory.
pub const QUICK: Duration = Duration::from_secs(10);
/// A commit that has to reload a full card can take a quarter of a minute.
pub const SLOW: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AgentError {
    /// A write may have landed all the same.
    #[error("{0}")]
    Unavailable(String),
    #[error("the token holds another version by now")]
    Changed,
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Refused(String),
}

impl From<Status> for AgentError {
    fn from(status: Status) -> Self {
        let message = status.message().to_owned();
        match status.code() {
            Code::Aborted => Self::Changed,
            Code::ResourceExhausted => Self::Full(message),
            Code::FailedPrecondition | Code::InvalidArgument | Code::DataLoss => Self::Refused(message),
            _ => Self::Unavailable(message),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Agent {
    pub channel: Arc<Channel>,
}

impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.channel, &other.channel)
    }
}

impl Agent {
    pub fn client(&self) -> AgentClient<Channel> {
        AgentClient::new((*self.channel).clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn watch_catalog(&self) -> Result<CatalogUpdates, AgentError> {
        within(QUICK, self.client().watch_catalog(wire::Empty {})).await.map(CatalogUpdates)
    }

    pub async fn read(&self, paths: &[SecretPath]) -> Result<Vec<Record>, AgentError> {
        let paths = paths.iter().map(SecretPath::to_string).collect();
        let reply = within(QUICK, self.client().read(wire::ReadRequest { paths })).await?;
        let records: Result<_, _> = reply.records.iter().map(|bytes| Record::decode(bytes)).collect();
        Ok(records?)
    }

    /// Also says for how many of the first paths it answers.
    pub async fn history(
        &self,
        request: wire::HistoryRequest,
    ) -> Result<(Vec<HistoryEntry>, usize), AgentError> {
        let nothing = wire::HistoryReply { entries: Vec::new(), covered: u32::MAX };
        let call = async {
            match self.client().history(request).await {
                // While an upgrade rolls the agents.
                Err(status) if status.code() == Code::Unimplemented => Ok(Response::new(nothing)),
                other => other,
            }
        };
        let reply = within(QUICK, call).await?;
        let entries: Result<_, _> = reply.entries.iter().map(|bytes| HistoryEntry::decode(bytes)).collect();
        Ok((entries?, reply.covered as usize))
    }
}

impl From<RecordError> for AgentError {
    fn from(error: RecordError) -> Self {
        Self::Refused(error.to_string())
    }
}

/// One event of a token's catalog, with all of its parts.
#[derive(Debug, Default)]
pub struct CatalogUpdate {
    pub revision: u64,
    pub status: wire::TokenStatus,
    /// `entries` replaces the catalog instead of amending it.
    pub whole: bool,
    pub entries: Vec<(SecretPath, Summary)>,
    pub removed: Vec<SecretPath>,
}

pub struct CatalogUpdates(Streaming<wire::CatalogEvent>);

impl CatalogUpdates {
    /// `None` once the agent has stopped. Never a part alone, whose missing paths would seem absent.
    pub async fn next_update(&mut self) -> Result<Option<CatalogUpdate>, AgentError> {
        let mut update = CatalogUpdate::default();
        while let Some(part) = self.0.message().await? {
            update.whole |= part.whole;
            for entry in &part.entries {
                update.entries.push(Summary::from_wire(entry)?);
            }
            update.removed.extend(part.removed.iter().filter_map(|path| path.parse().ok()));
            if let Some(status) = part.status {
                return Ok(Some(CatalogUpdate { revision: part.revision, status, ..update }));
            }
        }
        Ok(None)
    }
}

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, AgentError> {
    let late = |_| AgentError::Unavailable("it did not answer in time".into());
    Ok(tokio::time::timeout(limit, Box::pin(call)).await.map_err(late)??.into_inner())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{future, stream};
    use hsm_proto::tls::Dialer;
    use tonic::{
        body::Body,
        server::Grpc,
        transport::{Server, server::TcpIncoming},
    };
    use tonic_prost::ProstCodec;
    use tower::service_fn;

    use super::*;

    /// A real agent cannot be made to stop between two parts.
    fn agent_that_announces(parts: Vec<wire::CatalogEvent>) -> Agent {
        let announce = service_fn(move |_: tonic::Request<wire::Empty>| {
            future::ok(Response::new(stream::iter(parts.clone().into_iter().map(Ok))))
        });
        let service = service_fn(move |request: http::Request<Body>| {
            let announce = announce.clone();
            async move {
                Ok::<_, Infallible>(
                    Grpc::new(ProstCodec::default()).server_streaming(announce, request).await,
                )
            }
        });
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let channel = Dialer::Plaintext.channel(incoming.local_addr().unwrap()).unwrap();
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        Agent { channel: channel.into() }
    }

    #[tokio::test]
    async fn a_catalog_in_parts_is_taken_whole_or_not_at_all() {
        let part = |path: &str, whole, is_last: bool| wire::CatalogEvent {
            entries: vec![wire::CatalogEntry {
                path: path.into(),
                version: Some(Default::default()),
                ..Default::default()
            }],
            status: is_last.then(Default::default),
            whole,
            ..Default::default()
        };
        let parts = vec![part("a", true, false), part("b", false, true), part("c", true, false)];
        let mut updates = agent_that_announces(parts).watch_catalog().await.unwrap();
        let update = updates.next_update().await.unwrap().unwrap();
        assert_eq!((update.whole, update.entries.len()), (true, 2));
        assert!(updates.next_update().await.unwrap().is_none());
    }
}

//! The manager's end of the protocol with one agent.

use std::{sync::Arc, time::Duration};

use hsm_proto::{
    Record, SecretPath,
    wire::{MAX_MESSAGE_BYTES, agent_v1 as wire, agent_v1::agent_client::AgentClient},
};
use tonic::{Code, Response, Status, Streaming, transport::Channel};

/// An agent answers these from memory.
pub const QUICK: Duration = Duration::from_secs(10);
/// A commit under OpenSC reloads the whole token, which can take a quarter of a minute.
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

    pub async fn watch_catalog(&self) -> Result<Streaming<wire::CatalogEvent>, AgentError> {
        // The whole catalog is one message, which only the token's capacity bounds.
        let mut client = self.client().max_decoding_message_size(usize::MAX);
        within(QUICK, client.watch_catalog(wire::Empty {})).await
    }

    pub async fn read(&self, paths: &[SecretPath]) -> Result<Vec<Record>, AgentError> {
        let paths = paths.iter().map(SecretPath::to_string).collect();
        let reply = within(QUICK, self.client().read(wire::ReadRequest { paths })).await?;
        let records: Result<_, _> = reply.records.iter().map(|bytes| Record::decode(bytes)).collect();
        records.map_err(|error| AgentError::Refused(error.to_string()))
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

    /// Filling a real token this far would take minutes.
    fn agent_that_announces(event: wire::CatalogEvent) -> Agent {
        let announce = service_fn(move |_: tonic::Request<wire::Empty>| {
            future::ok(Response::new(stream::iter([Ok(event.clone())])))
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
    async fn a_catalog_may_be_larger_than_any_other_message() {
        let entry = wire::CatalogEntry { path: "p".repeat(512), ..Default::default() };
        let count = MAX_MESSAGE_BYTES / entry.path.len() + 1;
        let agent =
            agent_that_announces(wire::CatalogEvent { entries: vec![entry; count], ..Default::default() });
        let event = agent.watch_catalog().await.unwrap().message().await.unwrap().unwrap();
        assert_eq!(event.entries.len(), count);
    }
}

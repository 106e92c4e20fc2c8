//! Follows one discovery pod's reports. A report holds only as long as its stream.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hsm_proto::{
    discovery::Report,
    wire::discovery_v1::{WatchRequest, discovery_client::DiscoveryClient},
};
use hsm_supervisor::{Backoff, Context, Published, Retry, Subscription, Task};
use tonic::transport::Channel;

use hsm_store::agent::{self, AgentError};

const RECONNECT: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
/// A report follows every scan. One this much overdue means that the scanner hangs.
const OVERDUE: Duration = Duration::from_secs(30);

#[derive(Clone, Default, PartialEq)]
pub enum Latest {
    #[default]
    NotYet,
    Report {
        report: Report,
        offered: BTreeSet<String>,
    },
    Failed(String),
}

pub struct Reports {
    pub channel: Arc<Channel>,
    pub latest: Arc<Published<Latest>>,
    _changes: Subscription,
    _task: Task,
}

impl Reports {
    /// Each change wakes `cx`.
    pub fn follow(channel: Channel, scan_interval: Duration, cx: &Context) -> Self {
        let (channel, latest) = (Arc::new(channel), Arc::new(Published::default()));
        let (own_channel, own_latest, _changes) =
            (channel.clone(), latest.clone(), latest.subscribe(cx.waker()));
        let _task = cx.task(async move {
            let mut retry = Retry::new(RECONNECT);
            loop {
                let Err(error) = listen(&own_channel, scan_interval + OVERDUE, &own_latest).await;
                // The first cause stays: later ones alternate, and each would rewrite the status.
                if !own_latest.read(|latest| matches!(latest, Latest::Failed(_))) {
                    retry.reset();
                    own_latest.set(Latest::Failed(error.to_string()));
                }
                tokio::time::sleep(retry.next_delay()).await;
            }
        });
        Self { channel, latest, _changes, _task }
    }
}

async fn listen(
    channel: &Channel,
    timeout: Duration,
    latest: &Published<Latest>,
) -> Result<std::convert::Infallible, AgentError> {
    let mut stream =
        agent::within(agent::QUICK, DiscoveryClient::new(channel.clone()).watch(WatchRequest {})).await?;
    let silent = |why: &str| AgentError::Unavailable(why.into());
    loop {
        let next = tokio::time::timeout(timeout, stream.message())
            .await
            .map_err(|_| silent("its scans have stopped"))?;
        let mut reply = next?.ok_or_else(|| silent("it has stopped"))?;
        let offered = std::mem::take(&mut reply.offered).into_iter().collect();
        let report = Report::try_from(reply).map_err(|error| AgentError::Refused(error.to_string()))?;
        latest.set(Latest::Report { report, offered });
    }
}

#[cfg(test)]
mod tests {
    use futures::stream::{self, BoxStream, StreamExt};
    use hsm_proto::{
        tls::Dialer,
        wire::discovery_v1::{
            WatchReply,
            discovery_server::{Discovery, DiscoveryServer},
        },
    };
    use tonic::{
        Request, Response, Status,
        transport::{Server, server::TcpIncoming},
    };

    use super::*;

    /// Reports once, and then only keeps the stream open.
    struct Hung;

    #[tonic::async_trait]
    impl Discovery for Hung {
        type WatchStream = BoxStream<'static, Result<WatchReply, Status>>;

        async fn watch(&self, _: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
            Ok(Response::new(stream::iter([Ok(WatchReply::default())]).chain(stream::pending()).boxed()))
        }
    }

    #[tokio::test]
    async fn a_report_expires_when_the_scans_stop() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = Dialer::Plaintext.channel(listener.local_addr().unwrap()).unwrap();
        tokio::spawn(
            Server::builder().serve_with_incoming(DiscoveryServer::new(Hung), TcpIncoming::from(listener)),
        );
        let latest = Published::default();
        let Err(error) = listen(&channel, Duration::from_secs(1), &latest).await;
        assert!(matches!(latest.get(), Latest::Report { .. }));
        assert_eq!(error.to_string(), "its scans have stopped");
    }
}

//! Follows one discovery pod's reports. A report holds only as long as its stream.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hsm_proto::{
    discovery::Report,
    wire::discovery_v1::{WatchRequest, discovery_client::DiscoveryClient},
};
use hsm_supervisor::{Backoff, Context, Task};
use tonic::transport::Channel;

use hsm_store::agent::{self, AgentError};
use hsm_supervisor::{Published, Subscription};

const RECONNECT: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
/// A report follows every scan. One this much overdue means that the scanner hangs.
const OVERDUE: Duration = Duration::from_secs(30);

#[derive(Clone, Default, PartialEq)]
pub enum Heard {
    #[default]
    NotYet,
    Report {
        report: Report,
        offered: BTreeSet<String>,
    },
    Silence(String),
}

pub struct Reports {
    pub channel: Arc<Channel>,
    pub heard: Arc<Published<Heard>>,
    _changes: Subscription,
    _task: Task,
}

impl Reports {
    /// Each change wakes `cx`.
    pub fn follow(channel: Channel, scan_interval: Duration, cx: &Context) -> Self {
        let (channel, heard) = (Arc::new(channel), Arc::new(Published::default()));
        let (own_channel, own_heard, _changes) =
            (channel.clone(), heard.clone(), heard.subscribe(cx.waker()));
        let _task = cx.task(async move {
            let mut failures = 0;
            loop {
                let Err(error) = listen(&own_channel, scan_interval + OVERDUE, &own_heard).await;
                own_heard.update(|heard| {
                    failures = if matches!(heard, Heard::Report { .. }) { 0 } else { failures + 1 };
                    // The first cause stays: later ones alternate, and each would rewrite the status.
                    let first = !matches!(heard, Heard::Silence(_));
                    if first {
                        *heard = Heard::Silence(error.to_string());
                    }
                    first
                });
                tokio::time::sleep(RECONNECT.delay(failures)).await;
            }
        });
        Self { channel, heard, _changes, _task }
    }
}

async fn listen(
    channel: &Channel,
    patience: Duration,
    heard: &Published<Heard>,
) -> Result<std::convert::Infallible, AgentError> {
    let mut stream =
        agent::within(agent::QUICK, DiscoveryClient::new(channel.clone()).watch(WatchRequest {})).await?;
    let silent = |why: &str| AgentError::Unavailable(why.into());
    loop {
        let next = tokio::time::timeout(patience, stream.message())
            .await
            .map_err(|_| silent("its scans have stopped"))?;
        let mut reply = next?.ok_or_else(|| silent("it has stopped"))?;
        let offered = std::mem::take(&mut reply.offered).into_iter().collect();
        let report = Report::try_from(reply).map_err(|error| AgentError::Refused(error.to_string()))?;
        heard.set(Heard::Report { report, offered });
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
        let heard = Published::default();
        let Err(error) = listen(&channel, Duration::from_secs(1), &heard).await;
        assert!(matches!(heard.get(), Heard::Report { .. }));
        assert_eq!(error.to_string(), "its scans have stopped");
    }
}

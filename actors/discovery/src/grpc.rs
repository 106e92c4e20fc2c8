//! The gRPC server that the manager dials.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use hsm_proto::TreeService;
use hsm_proto::wire::discovery_v1::discovery_server::{Discovery, DiscoveryServer};
use hsm_proto::wire::discovery_v1::{WatchReply, WatchRequest};
use hsm_supervisor::Outcome;
use tokio::net::TcpListener;
use tokio_stream::wrappers::WatchStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::root::Shared;

struct Server(Arc<Shared>);

pub(crate) async fn serve(shared: Arc<Shared>) -> Outcome {
    let listener = listen(shared.settings.grpc_address).await?;
    let router = tonic::transport::Server::builder()
        .add_service(DiscoveryServer::new(Server(shared.clone())))
        .add_service(TreeService::server(&shared.inspector));
    match shared.settings.tls.clone() {
        Some(files) => router.serve_with_incoming(hsm_proto::tls::incoming(listener, files)?).await?,
        None => router.serve_with_incoming(TcpIncoming::from(listener)).await?,
    }
    Ok(())
}

pub(crate) async fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}

#[tonic::async_trait]
impl Discovery for Server {
    type WatchStream = BoxStream<'static, Result<WatchReply, Status>>;

    async fn watch(&self, _: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let shared = self.0.clone();
        let scans = WatchStream::new(shared.findings.scan.subscribe()).map(drop);
        let offers = WatchStream::from_changes(shared.findings.offered.subscribe()).map(drop);
        let replies = stream::select(scans, offers).filter_map(move |()| {
            let offered = shared.findings.offered.borrow().iter().cloned().collect();
            let reply = shared.findings.scan.borrow().as_ref().map(|scan| Ok(scan.report.to_wire(offered)));
            std::future::ready(reply)
        });
        Ok(Response::new(replies.boxed()))
    }
}

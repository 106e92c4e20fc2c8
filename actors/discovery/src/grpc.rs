//! The gRPC server that the manager dials.

use std::convert::Infallible;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use hsm_listener::{Limits, Port, grpc};
use hsm_proto::TreeService;
use hsm_proto::wire::discovery_v1::discovery_server::{Discovery, DiscoveryServer};
use hsm_proto::wire::discovery_v1::{WatchReply, WatchRequest};
use hsm_supervisor::{Child, Outcome};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use crate::root::Shared;

struct Server(Arc<Shared>);

pub(crate) fn child(shared: &Arc<Shared>) -> Child<Infallible> {
    let shared = shared.clone();
    Child::from_fn("grpc", move |cx| {
        cx.run(serve(shared.clone()));
        Ok(())
    })
}

async fn serve(shared: Arc<Shared>) -> Outcome {
    let port = Port::bind(shared.settings.grpc_address, Limits::GRPC)?;
    let services = grpc::server()
        .add_service(DiscoveryServer::new(Server(shared.clone())))
        .add_service(TreeService::server(&shared.inspector));
    grpc::serve(port, shared.settings.tls.clone(), services).await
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

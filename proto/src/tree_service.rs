//! The introspection service, for any process that has a tree.

use tonic::{Request, Response, Status};

use crate::wire::tree_v1::{
    RestartReply, RestartRequest, SnapshotReply, SnapshotRequest,
    tree_server::{Tree, TreeServer},
};

type Restart = dyn Fn(&str) -> bool + Send + Sync;

pub struct TreeService {
    snapshot_json: Box<dyn Fn() -> String + Send + Sync>,
    restart: Box<Restart>,
}

impl TreeService {
    /// `restart` says whether an actor has the path.
    pub fn server(
        snapshot_json: impl Fn() -> String + Send + Sync + 'static,
        restart: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> TreeServer<Self> {
        TreeServer::new(Self { snapshot_json: Box::new(snapshot_json), restart: Box::new(restart) })
    }
}

#[tonic::async_trait]
impl Tree for TreeService {
    async fn snapshot(&self, _: Request<SnapshotRequest>) -> Result<Response<SnapshotReply>, Status> {
        Ok(Response::new(SnapshotReply { json: (self.snapshot_json)() }))
    }

    async fn restart(&self, request: Request<RestartRequest>) -> Result<Response<RestartReply>, Status> {
        if (self.restart)(&request.get_ref().path) {
            Ok(Response::new(RestartReply {}))
        } else {
            Err(Status::not_found("no actor has that path"))
        }
    }
}

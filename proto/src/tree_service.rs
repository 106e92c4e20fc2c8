//! The introspection service, for any process that has a tree.

use hsm_supervisor::Inspector;
use tonic::{Request, Response, Status};

use crate::wire::tree_v1::{
    RestartReply, RestartRequest, SnapshotReply, SnapshotRequest,
    tree_server::{Tree, TreeServer},
};

pub struct TreeService(Inspector);

impl TreeService {
    pub fn server(inspector: &Inspector) -> TreeServer<Self> {
        TreeServer::new(Self(inspector.clone()))
    }
}

#[tonic::async_trait]
impl Tree for TreeService {
    async fn snapshot(&self, _: Request<SnapshotRequest>) -> Result<Response<SnapshotReply>, Status> {
        Ok(Response::new(SnapshotReply { json: self.0.snapshot_json() }))
    }

    async fn restart(&self, request: Request<RestartRequest>) -> Result<Response<RestartReply>, Status> {
        if self.0.restart(&request.get_ref().path) {
            Ok(Response::new(RestartReply {}))
        } else {
            Err(Status::not_found("no actor has that path"))
        }
    }
}

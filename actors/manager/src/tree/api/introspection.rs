//! The routes that show the live tree and restart its actors.

use std::sync::Arc;

use crate::tree::RestartError;
use axum::{body::Body, extract::State, http::Uri};
use jiff::Timestamp;

use super::{
    Api,
    error::{ApiError, Result, ok},
    request::{self, Shape},
};
use hsm_rest::{ActorPath, ActorQuery, ActorTree, Success};

/// The live supervision tree, with those of agents and discovery pods
#[utoipa::path(get, path = "/api/v1/debug/actors", params(ActorQuery), responses((status = 200, body = Success<ActorTree>)))]
pub async fn tree(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    let query: ActorQuery = request::query(&uri)?;
    let root = api.manager.tree(query.path.as_deref().unwrap_or_default().trim_matches('/')).await;
    let root = root.ok_or_else(|| {
        ApiError::not_found(
            "actor_not_found",
            "no actor has that path; it joins the names below the root with /",
        )
    })?;
    ok("The supervision tree", ActorTree::new(root, &query, Timestamp::now()))
}

/// Restart an actor, and all below it
#[utoipa::path(post, path = "/api/v1/debug/actors/restart", request_body = ActorPath,
    responses((status = 200, body = Success<ActorPath>)))]
pub async fn restart(State(api): State<Arc<Api>>, body: Body) -> Result {
    let actor: ActorPath = Shape::small(r#"{"path": "pool/lab-pool/catalog"}"#).read(body).await?;
    api.manager.restart_actor(actor.path.trim_matches('/')).await.map_err(|error| match error {
        RestartError::NoSuchActor => ApiError::not_found("actor_not_found", error),
        RestartError::Unreachable(_) => ApiError::unavailable("no_agents", error),
    })?;
    tracing::info!(target: "audit", actor = actor.path, "restart requested");
    ok("The actor is restarting", actor)
}

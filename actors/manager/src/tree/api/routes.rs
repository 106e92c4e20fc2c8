//! Which route is behind which check. Handlers carry their own OpenAPI description, so the two cannot drift.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::State,
    http::{StatusCode, header},
    middleware::{from_fn, from_fn_with_state},
    response::IntoResponse,
    routing::{any, get},
};
use hsm_crds::names::OPERATOR;
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api, Peer, admin,
    auth::Caller,
    backup, devices,
    error::{ApiError, Result, ok},
    forward, gate, introspection, openapi,
    request::Shape,
    resources, restore, rights, sealing,
    secrets::{fit, history, import, list, reach, read, write},
    tokens,
};
use hsm_rest::{Info, IssuedToken, Success, TokenExchange};

const DESCRIPTION: &str = "Keeps secrets on PKCS#11 tokens";

impl Api {
    pub(super) fn routes(self: &Arc<Self>) -> Router {
        let administration = OpenApiRouter::new()
            .routes(routes!(introspection::tree))
            .routes(routes!(introspection::restart))
            .routes(routes!(admin::change_pin))
            .routes(routes!(admin::mirror))
            .routes(routes!(admin::purge))
            .routes(routes!(backup::dump))
            .routes(routes!(restore::restore))
            .routes(routes!(sealing::list, sealing::create))
            .routes(routes!(sealing::publish))
            .routes(routes!(sealing::retire))
            .routes(routes!(tokens::approve))
            .routes(routes!(tokens::forget))
            .routes(routes!(tokens::init))
            .routes(routes!(tokens::check))
            .routes(routes!(tokens::migrate))
            .routes(routes!(tokens::unlock))
            .route_layer(from_fn_with_state(self.clone(), gate::admin));
        let missing =
            |code| any(async move || ApiError::bad_request(code, "the URL ends where a name should be"));
        let guarded = OpenApiRouter::new()
            .routes(routes!(info))
            .routes(routes!(devices::all))
            .routes(routes!(devices::infos))
            .routes(routes!(devices::connections))
            .routes(routes!(rights::general))
            .routes(routes!(rights::on_path))
            .routes(routes!(resources::list))
            .routes(routes!(reach::reach))
            .routes(routes!(list::list))
            .routes(routes!(fit::fit))
            .routes(routes!(import::import))
            .routes(routes!(read::values, write::write, write::delete))
            .routes(routes!(read::metadata))
            .routes(routes!(read::checksum))
            .routes(routes!(write::delete_key))
            .routes(routes!(history::changes))
            .routes(routes!(history::versions, history::destroy))
            .routes(routes!(history::rollback))
            .routes(routes!(backup::encrypted))
            .routes(routes!(sealing::recipient))
            .routes(routes!(sealing::reseal))
            // Keys may have these names too.
            .route("/api/v1/hsm/secrets/{path}/metadata", axum::routing::delete(write::delete_key))
            .route("/api/v1/hsm/secrets/{path}/checksum", axum::routing::delete(write::delete_key))
            .route("/api/v1/hsm/secrets/", missing("missing_path"))
            .route("/api/v1/hsm/secrets/{path}/", missing("missing_key"))
            .merge(administration)
            .fallback(async || no_route(StatusCode::NOT_FOUND))
            .layer(from_fn_with_state(self.clone(), gate::authenticate));
        let open = OpenApiRouter::with_openapi(openapi::Frame::openapi())
            .routes(routes!(devices::health))
            .routes(routes!(exchange));
        let (router, document) = open.merge(guarded).split_for_parts();
        let document = openapi::finish(document);
        router
            .method_not_allowed_fallback(async || no_route(StatusCode::METHOD_NOT_ALLOWED))
            .layer(from_fn(gate::measure))
            .layer(from_fn_with_state(self.clone(), forward::to_leader))
            .route(
                "/api/v1/openapi.json",
                get(async move || ([(header::CONTENT_TYPE, "application/json")], document)),
            )
            .with_state(self.clone())
            .merge(super::console::routes())
            .layer(axum::middleware::map_response(gate::harden))
    }
}

/// In the usual envelope, since the Go operator's plugin shows nothing else.
fn no_route(status: StatusCode) -> ApiError {
    ApiError::new(status, "no_such_route", "no such route; write the slashes of a secret's path as %2F")
}

/// Trade a Kubernetes token for one that only this API takes
#[utoipa::path(post, path = "/api/v1/auth/token", security(()), request_body = TokenExchange,
    responses((status = 200, body = IssuedToken)))]
async fn exchange(State(api): State<Arc<Api>>, Extension(Peer(peer)): Extension<Peer>, body: Body) -> Result {
    let shape = Shape { code: "INVALID_REQUEST", ..Shape::small(r#"{"k8s_token": "..."}"#) };
    let TokenExchange { k8s_token } = shape.read(body).await?;
    match str::from_utf8(k8s_token.0.expose()).unwrap_or_default().trim() {
        "" => Err(ApiError::bad_request(shape.code, "k8s_token is empty")),
        token => Ok(Json(api.guard.exchange(token, peer).await?).into_response()),
    }
}

/// The service, and who is calling
#[utoipa::path(get, path = "/api/v1/info", responses((status = 200, body = Success<Info>)))]
async fn info(Extension(caller): Extension<Arc<Caller>>) -> Result {
    let info = Info {
        service: OPERATOR.into(),
        version: "v1alpha1".into(),
        mode: "proxy".into(),
        description: DESCRIPTION.into(),
        release: env!("CARGO_PKG_VERSION").into(),
        user: caller.username.clone(),
    };
    ok("Service information", info)
}

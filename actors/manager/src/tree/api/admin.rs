//! Administration of a whole store: its PIN, its mirrors and its tombstones.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::tree::pool::PinChange;
use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, Uri},
};
use futures::future::join_all;
use hsm_proto::Pin;
use serde_json::json;

use super::{
    Api, DeviceQuery, devices,
    error::{ApiError, Result, ok, reply},
    request::Shape,
};
use hsm_rest::{MirrorRequest, Mirrored, PinChanged, PinRequest, Purged, Success, Text};

/// Inside the 30 s that the Go plugin waits.
const MIRROR_DEADLINE: Duration = Duration::from_secs(20);

/// Without the line ending that `echo` leaves, which would cost a try.
pub fn pin(text: &Text) -> Pin {
    let line = text.0.expose();
    Pin::new(line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line)))
}

/// Change the PIN of every token, of those that are away when they return
#[utoipa::path(post, path = "/api/v1/hsm/change-pin", params(DeviceQuery), request_body = PinRequest,
    responses((status = 200, body = Success<PinChanged>), (status = 206, description = "Not every token yet", body = Success<PinChanged>)))]
pub async fn change_pin(State(api): State<Arc<Api>>, uri: Uri, body: Body) -> Result {
    let request: PinRequest = Shape::small(r#"{"old_pin": "...", "new_pin": "..."}"#).read(body).await?;
    let old = pin(&request.old_pin);
    let new = pin(&request.new_pin);
    if old.is_empty() {
        return Err(ApiError::bad_request("missing_old_pin", "old_pin is empty"));
    } else if new.is_empty() {
        return Err(ApiError::bad_request("missing_new_pin", "new_pin is empty"));
    } else if old == new {
        return Err(ApiError::bad_request("invalid_pin_change", "the new PIN must differ from the old one"));
    }
    if hsm_secrets::pin::read(new.expose()).as_ref() != Ok(&new) {
        let cause = "no PIN Secret could hold the new PIN; choose one line with no space at either end";
        return Err(ApiError::bad_request("invalid_pin_change", cause));
    }
    api.pin_guesses.admit((), Instant::now())?;
    let (pool, device) = api.pool(&uri).await?;
    let outcomes = pool.rotate_pin(old, new, request.dry_run).await;
    let outcomes = outcomes.map_err(|error| ApiError::of_store(error, "pin_change_failed"))?;
    let errors = outcomes.iter().filter_map(|(serial, outcome)| match outcome {
        PinChange::Changed => None,
        PinChange::Deferred => {
            Some(format!("token {serial}: it is not open now, and will be changed when it is"))
        }
        PinChange::Failed(cause) => Some(format!("token {serial}: {cause}")),
    });
    let errors: Vec<_> = errors.collect();
    let total_count = outcomes.len();
    let success_count = outcomes.len() - errors.len();
    if success_count == 0 && outcomes.values().any(|outcome| matches!(outcome, PinChange::Failed(_))) {
        let message = format!("no token took the new PIN: {}", errors.join("; "));
        return Err(ApiError::new(StatusCode::CONFLICT, "pin_change_failed", message)
            .with_details(json!({"errors": errors})));
    }
    let message = match device.spec.pkcs11_settings().pin_secret.filter(|_| !request.dry_run) {
        Some(secret) => format!(
            "The PIN is changed on {success_count} of {total_count} tokens. Now put the new PIN in key {} of Secret {}/{}.",
            secret.key,
            secret.namespace_or(api.namespace()),
            secret.name
        ),
        None if request.dry_run => {
            format!("The old PIN is right. It would be changed on {success_count} of {total_count} tokens.")
        }
        None => format!("The PIN is changed on {success_count} of {total_count} tokens."),
    };
    let status = if errors.is_empty() { StatusCode::OK } else { StatusCode::PARTIAL_CONTENT };
    reply(status, &message.clone(), PinChanged { success_count, total_count, message, errors })
}

/// Retry failing mirrors now, and report how each token stands
#[utoipa::path(post, path = "/api/v1/hsm/mirror/sync", params(DeviceQuery), request_body = Option<MirrorRequest>,
    responses((status = 200, body = Success<Mirrored>)))]
pub async fn mirror(State(api): State<Arc<Api>>, uri: Uri, body: Body) -> Result {
    let MirrorRequest { force } = Shape::small(r#"{"force": true}"#).read(body).await?;
    let (pool, device) = api.pool(&uri).await?;
    let unavailable = |cause: String| ApiError::unavailable("mirror_unavailable", cause);
    if !device.spec.mirrors() {
        return Err(unavailable(format!("mirroring.policy of HSMDevice {} is Disabled", pool.name)));
    }
    if force {
        let serials: Vec<_> = pool.store.summary().tokens.into_keys().collect();
        // A token that fails this shows so in its state below.
        join_all(serials.iter().map(|serial| pool.check(serial, false)).collect::<Vec<_>>()).await;
    }
    let store = pool.store.mirror_now(MIRROR_DEADLINE).await;
    if let Some(outage) = store.outage {
        return Err(unavailable(outage.to_string()));
    }
    let tokens = devices::tokens(&pool, &store);
    let in_sync = tokens.iter().filter(|token| token.in_sync == Some(true)).count();
    let message = format!("{in_sync} of {} tokens hold every secret.", tokens.len());
    let reason = if force { "manual_api_force" } else { "manual_api" }.into();
    ok(&message.clone(), Mirrored { triggered: true, reason, force, message, tokens })
}

/// Free every tombstone; all members must be present and in sync
#[utoipa::path(post, path = "/api/v1/hsm/purge", params(DeviceQuery), responses((status = 200, body = Success<Purged>)))]
pub async fn purge(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    let tombstones =
        api.pool(&uri).await?.0.purge().await.map_err(|error| ApiError::of_store(error, "purge_failed"))?;
    ok("Purged", Purged { tombstones })
}

//! Administration of one token.

use std::sync::Arc;

use crate::tree::pool::Pool;
use axum::{
    body::Body,
    extract::{FromRequestParts, Path, State},
    http::request::Parts,
};
use hsm_store::StoreError;
use utoipa::IntoParams;

use super::{
    Api, DeviceQuery, admin, devices,
    error::{ApiError, Result, ok},
    request::Shape,
};
use hsm_rest::{
    ApproveRequest, Approved, CheckRequest, Checked, Done, MigrateRequest, Migrated, Settled, Success,
    UnlockRequest,
};

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct InUrl {
    /// The token's serial. Without `device`, it also picks the HSMDevice.
    serial: String,
}

pub struct Member {
    pool: Pool,
    serial: String,
}

impl FromRequestParts<Arc<Api>> for Member {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let parameters = Path::<InUrl>::from_request_parts(parts, api).await;
        let Path(InUrl { serial }) =
            parameters.map_err(|error| ApiError::bad_request("invalid_request", error.body_text()))?;
        api.started().await?;
        let knows = |pool: &Pool| pool.tokens.read(|tokens| tokens.contains_key(serial.as_str()));
        let knowing: Vec<_> = api.manager.pools.get().into_values().filter(knows).collect();
        let pool = match (&knowing[..], DeviceQuery::of(&parts.uri)?) {
            ([], _) => None,
            ([only], None) => Some(only.clone()),
            _ => Some(api.pool(&parts.uri).await?.0).filter(knows),
        };
        let unknown = || {
            ApiError::not_found(
                "token_not_found",
                format!("no token {serial} is known; see `kubectl hsm devices`"),
            )
        };
        Ok(Self { pool: pool.ok_or_else(unknown)?, serial })
    }
}

fn failed(error: StoreError) -> ApiError {
    ApiError::of_store(error, "token_refused")
}

fn done(message: String) -> Result {
    ok(&message.clone(), Done { message })
}

/// Admit a token: it gets the PIN and copies of the secrets
#[utoipa::path(post, path = "/api/v1/hsm/tokens/{serial}/approve", params(InUrl, DeviceQuery), request_body = Option<ApproveRequest>,
    responses((status = 200, body = Success<Approved>)))]
pub async fn approve(Member { pool, serial }: Member, body: Body) -> Result {
    let ApproveRequest { merge } = Shape::small(r#"{"merge": true}"#).read(body).await?;
    let approval = pool.approve(&serial, merge).await.map_err(failed)?;
    let foreign_entries = approval.token.foreign_entries;
    let token = devices::token(&serial, approval.token, None);
    ok(
        "Approved",
        Approved { device: pool.name.to_string(), token, foreign_entries, serials: approval.serials },
    )
}

/// Retire a token, and accept the loss of what only it held
#[utoipa::path(post, path = "/api/v1/hsm/tokens/{serial}/forget", params(InUrl, DeviceQuery), responses((status = 200, body = Success<Done>)))]
pub async fn forget(Member { pool, serial }: Member) -> Result {
    pool.forget(&serial).await.map_err(failed)?;
    let named = pool.device().is_some_and(|device| device.spec.names_serial(&serial));
    let caveat = if named {
        " The HSMDevice's spec still admits it, so it joins again whenever it is attached."
    } else {
        ""
    };
    done(format!("Token {serial} is forgotten.{caveat}"))
}

/// Give a blank token the pool's PIN and a new SO PIN
#[utoipa::path(post, path = "/api/v1/hsm/tokens/{serial}/init", params(InUrl, DeviceQuery), responses((status = 200, body = Success<Done>)))]
pub async fn init(Member { pool, serial }: Member) -> Result {
    let place = pool.initialize(&serial).await.map_err(failed)?;
    let so_pin = place.map(|place| format!(" Its SO PIN is in {place}; keep a copy outside the cluster."));
    done(format!("Token {serial} has the pool's PIN.{}", so_pin.unwrap_or_default()))
}

/// Read the whole token again, and report what is wrong
#[utoipa::path(post, path = "/api/v1/hsm/tokens/{serial}/check", params(InUrl, DeviceQuery), request_body = Option<CheckRequest>,
    responses((status = 200, body = Success<Checked>)))]
pub async fn check(Member { pool, serial }: Member, body: Body) -> Result {
    let CheckRequest { accept_loss } = Shape::small(r#"{"acceptLoss": true}"#).read(body).await?;
    let report = pool.check(&serial, accept_loss).await.map_err(failed)?;
    let usage = report.usage.unwrap_or_default();
    let checked = Checked {
        secrets: report.secrets,
        tombstones: report.tombstones,
        old_layout: report.old_layout,
        pages: report.pages,
        used_bytes: usage.used_bytes,
        free_bytes: usage.free_bytes,
        problems: report.problems,
    };
    ok("Checked", checked)
}

/// Move what the Go operator wrote into encrypted pages
#[utoipa::path(post, path = "/api/v1/hsm/tokens/{serial}/migrate", params(InUrl, DeviceQuery), request_body = Option<MigrateRequest>,
    responses((status = 200, body = Success<Migrated>)))]
pub async fn migrate(Member { pool, serial }: Member, body: Body) -> Result {
    let MigrateRequest { dry_run, adopt } =
        Shape::small(r#"{"dryRun": true, "adopt": false}"#).read(body).await?;
    let migration = pool.migrate(&serial, dry_run, adopt).await.map_err(failed)?;
    let settled = migration.settled.into_iter().map(|settled| Settled {
        path: settled.path.to_string(),
        winner: settled.winner.to_string(),
        kept: settled.kept.iter().map(ToString::to_string).collect(),
    });
    let migrated = migration.report.migrated;
    let skipped = migration.report.skipped.into_iter().collect();
    ok("Migrated", Migrated { migrated, skipped, settled: settled.collect() })
}

/// Try a PIN on a token, even one that it has rejected before
#[utoipa::path(post, path = "/api/v1/hsm/tokens/{serial}/unlock", params(InUrl, DeviceQuery), request_body = Option<UnlockRequest>,
    responses((status = 200, body = Success<Done>)))]
pub async fn unlock(State(api): State<Arc<Api>>, Member { pool, serial }: Member, body: Body) -> Result {
    let UnlockRequest { pin, final_try } =
        Shape::small(r#"{"pin": "...", "finalTry": false}"#).read(body).await?;
    api.pin_guesses.admit((), std::time::Instant::now())?;
    pool.unlock(&serial, pin.as_ref().map(admin::pin), final_try).await.map_err(failed)?;
    done(format!("Token {serial} is unlocked."))
}

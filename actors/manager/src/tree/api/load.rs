//! Bounds the requests in progress, and the memory that their bodies and replies take, for each tenant and for all.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use hsm_listener::Protection;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::{
    auth::Caller,
    error::{ApiError, Result},
};
use crate::shared::fair::{Fair, Held};

/// Fewer than a port has connections, so that a newcomer can always be given one.
const REQUESTS: u32 = 192;
const REQUESTS_OF_A_TENANT: u32 = 64;
const BYTES: u32 = 24 << 20;
/// The largest body, and what is parsed from it.
const BYTES_OF_A_TENANT: u32 = 8 << 20;
/// A request that needs no more never waits behind large ones. The number of requests bounds these.
const SMALL_BYTES: usize = 64 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Load {
    requests: Fair,
    bytes: Arc<Fair>,
}

/// One request, from its authentication until its reply has left the process.
pub struct Visit {
    tenant: Arc<str>,
    bytes: Arc<Fair>,
    reserved: Mutex<Option<Held>>,
    _place: Held,
    _connection: Option<Protection>,
}

impl Load {
    pub fn new() -> Self {
        let bytes = Arc::new(Fair::new(BYTES, BYTES_OF_A_TENANT));
        Self { requests: Fair::new(REQUESTS, REQUESTS_OF_A_TENANT), bytes }
    }

    pub fn admit(&self, caller: &Caller, connection: Option<Protection>) -> Result<Arc<Visit>> {
        // Whoever has one ServiceAccount of a namespace can often make more.
        let tenant: Arc<str> = match caller.service_account() {
            Some((namespace, _)) => format!("namespace {namespace}").into(),
            None => format!("user {}", caller.username).into(),
        };
        let place = self.requests.try_take(&tenant).ok_or_else(|| {
            let message = format!(
                "too many requests are in progress: {tenant} may have {REQUESTS_OF_A_TENANT}, and all callers \
                 {REQUESTS}; try again shortly"
            );
            ApiError::rate_limited(message, RETRY_AFTER)
        })?;
        let (bytes, reserved) = (self.bytes.clone(), Mutex::default());
        Ok(Arc::new(Visit { tenant, bytes, reserved, _place: place, _connection: connection }))
    }
}

impl Visit {
    /// Waits for the memory that the request is about to take. Call it once.
    pub async fn reserve(&self, bytes: usize) -> Result<()> {
        if bytes <= SMALL_BYTES {
            return Ok(());
        }
        let held =
            tokio::time::timeout(LONGEST_WAIT, self.bytes.take(&self.tenant, bytes)).await.map_err(|_| {
                let message = format!(
                    "too many large requests are in progress: those of {} may take {} MiB; try again shortly",
                    self.tenant,
                    BYTES_OF_A_TENANT >> 20
                );
                ApiError::rate_limited(message, RETRY_AFTER)
            })?;
        *self.reserved.lock() = Some(held);
        Ok(())
    }
}

/// Keeps `held` until the last byte of the reply is written. The server drops a body as soon as it has queued it.
pub fn hold_until_sent(response: Response, held: Arc<impl Send + Sync + 'static>) -> Response {
    struct Chunk<T>(Bytes, #[expect(dead_code, reason = "it is only kept")] Arc<T>);

    impl<T> AsRef<[u8]> for Chunk<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let (mut parts, body) = response.into_parts();
    // A mapped body no longer knows its length.
    if let Some(length) = axum::body::HttpBody::size_hint(&body).exact().filter(|length| *length > 0) {
        parts.headers.insert(axum::http::header::CONTENT_LENGTH, length.into());
    }
    let tie = move |bytes| Bytes::from_owner(Chunk(bytes, held.clone()));
    Response::from_parts(parts, Body::new(body.map_frame(move |frame| frame.map_data(&tie))))
}

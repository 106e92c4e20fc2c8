//! Replies: the envelope, and each failure's status and code.

use std::time::Duration;

use crate::shared::access::{Denied, LimitExceeded};
use crate::shared::problem::Reason;
use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use hsm_proto::{ContentError, PathError};
use hsm_store::StoreError;
use serde::Serialize;

use hsm_rest::{ErrorBody, Failure, Success};

pub type Result<T = Response> = std::result::Result<T, ApiError>;

pub fn reply(status: StatusCode, message: &str, data: impl Serialize) -> Result {
    Ok((status, Json(Success { success: true, message: message.to_owned(), data })).into_response())
}

pub fn ok(message: &str, data: impl Serialize) -> Result {
    reply(StatusCode::OK, message, data)
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    message: String,
    details: Option<Box<serde_json::Value>>,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string(), details: None, retry_after: None }
    }

    pub fn bad_request(code: &'static str, message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn not_found(code: &'static str, message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    pub fn unavailable(code: &'static str, message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    pub fn rate_limited(message: impl ToString, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message) }
    }

    pub fn with_details(self, details: serde_json::Value) -> Self {
        Self { details: Some(Box::new(details)), ..self }
    }

    pub fn into_body(self) -> ErrorBody {
        let Self { code, message, details, .. } = self;
        ErrorBody { code: code.to_owned(), message, details: details.map(|details| *details) }
    }

    /// `code` is the route's own, for a failure that is not an outage.
    pub fn of_store(error: StoreError, code: &'static str) -> Self {
        let (status, code) = match &error {
            StoreError::Content(content) => return content.clone().into(),
            StoreError::Unknown(_)
            | StoreError::Token { .. }
            | StoreError::Interrupted
            | StoreError::NotSaved => (StatusCode::SERVICE_UNAVAILABLE, "no_agents"),
            StoreError::TooFewTokens { .. } | StoreError::TooFewCopies { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "too_few_copies")
            }
            StoreError::Full { .. } => (StatusCode::INSUFFICIENT_STORAGE, code),
            StoreError::Changed | StoreError::Refused(_) => (StatusCode::CONFLICT, code),
            StoreError::Random(_) => (StatusCode::INTERNAL_SERVER_ERROR, code),
        };
        let reason = serde_json::json!({"reason": error.reason()});
        Self::new(status, code, error).with_details(reason)
    }
}

impl From<PathError> for ApiError {
    fn from(error: PathError) -> Self {
        Self::bad_request(if error == PathError::Empty { "missing_path" } else { "invalid_path" }, error)
    }
}

impl From<ContentError> for ApiError {
    fn from(error: ContentError) -> Self {
        match error {
            ContentError::TooLarge(_) | ContentError::TooDescriptive(_) | ContentError::TooManyKeys => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", error)
            }
            _ => Self::bad_request("invalid_secret", error),
        }
    }
}

impl From<Denied> for ApiError {
    fn from(error: Denied) -> Self {
        Self::new(StatusCode::FORBIDDEN, "access_denied", error)
    }
}

impl From<LimitExceeded> for ApiError {
    fn from(error: LimitExceeded) -> Self {
        match error {
            LimitExceeded::Quota { .. } => Self::new(StatusCode::FORBIDDEN, "quota_exceeded", error),
            LimitExceeded::Rate { retry_after, .. } => Self::rate_limited(error, retry_after),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, retry_after, error) = (self.status, self.retry_after, self.into_body());
        let mut response = (status, Json(Failure { success: false, error })).into_response();
        let headers = response.headers_mut();
        headers.extend(retry_after.map(|wait| (header::RETRY_AFTER, HeaderValue::from(wait.as_secs() + 1))));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

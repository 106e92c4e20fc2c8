//! Reading a request's query and body. No error quotes the body: it holds values and PINs.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::Query,
    http::{StatusCode, Uri},
};
use hsm_proto::Value;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::error::Category;
use tokio::time::{Instant, timeout_at};
use zeroize::Zeroizing;

use super::error::{ApiError, Result};
use hsm_rest::Object;

/// The largest secret in base64, with its metadata and room to spare.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// For bodies that hold a token, a PIN or a few flags.
const MAX_SMALL_BODY_BYTES: usize = 64 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(60);

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    let parsed = Query::try_from_uri(uri).map(|Query(query)| query);
    parsed.map_err(|error| ApiError::bad_request("invalid_request", error.body_text()))
}

/// How one route takes its JSON body.
pub struct Shape {
    /// The route's code for a body that it cannot read.
    pub code: &'static str,
    pub example: &'static str,
    pub limit: usize,
}

impl Shape {
    pub const fn small(example: &'static str) -> Self {
        Self { code: "invalid_request", example, limit: MAX_SMALL_BODY_BYTES }
    }

    pub async fn read<T: DeserializeOwned>(&self, body: Body) -> Result<T> {
        self.parse(self.receive(body).await?)
    }

    fn too_large(&self) -> ApiError {
        let message = format!("the request's body is over the limit of {} bytes", self.limit);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    /// The length that the body has declared, or else the limit.
    pub fn most_bytes(&self, body: &Body) -> Result<usize> {
        let declared = body.size_hint().exact().map_or(Ok(self.limit), usize::try_from);
        declared.ok().filter(|length| *length <= self.limit).ok_or_else(|| self.too_large())
    }

    pub async fn receive(&self, mut body: Body) -> Result<Value> {
        // It never grows, so it leaves no copy behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(self.most_bytes(&body)?));
        let cut_short = || ApiError::bad_request(self.code, "the request's body did not arrive whole");
        let deadline = Instant::now() + BODY_DEADLINE;
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| cut_short())? {
            let data = frame.map_err(|_| cut_short())?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > self.limit {
                return Err(self.too_large());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(Value::new(std::mem::take(&mut *bytes)))
    }

    /// No body counts as `{}`, and the Content-Type is ignored: scripts send all sorts.
    pub fn parse<T: DeserializeOwned>(&self, bytes: Value) -> Result<T> {
        let json = bytes.expose().strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes.expose());
        let parsed = serde_json::from_slice(if json.is_empty() { b"{}" } else { json });
        parsed.map(|Object(request)| request).map_err(|error| {
            let fault =
                if error.classify() == Category::Data { "has the wrong shape" } else { "is not valid JSON" };
            let line = error.line();
            let column = error.column();
            let example = self.example;
            let message = format!("the body {fault} at line {line}, column {column}; expected {example}");
            ApiError::bad_request(self.code, &message).with_details(serde_json::json!({"error": message}))
        })
    }
}

//! Who is calling, and what Kubernetes RBAC lets them do.

mod jwt;
mod memo;
mod review;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Instant};

use axum::http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::review::Right;
use self::{jwt::Issuer, review::Reviewer};
use super::{
    error::{ApiError, Result},
    rate::RateLimit,
};
use hsm_rest::{IssuedToken, Text, USER_HEADER};

/// Tokens not seen before cost a TokenReview each, and anyone who can connect can send them.
const NEW_TOKENS_PER_SECOND: u32 = 50;
/// A longer name could push the account out of a version's note.
const MAX_CLAIM_BYTES: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub username: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl Caller {
    /// The namespace and name, for a ServiceAccount.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        self.username.strip_prefix("system:serviceaccount:")?.split_once(':')
    }

    /// For the history and the audit log. A token does not tell who asked for it, so whoever acts through a shared
    /// account names themselves. That is only a claim, so the account always stands beside it.
    pub fn author_name(&self, headers: &HeaderMap) -> String {
        let claimed = headers.get(USER_HEADER).and_then(|name| str::from_utf8(name.as_bytes()).ok());
        let claimed = claimed.map(|name| format!("{name:?}")).filter(|name| name.len() <= MAX_CLAIM_BYTES);
        match claimed.zip(self.service_account()) {
            Some((user, (namespace, account))) => format!("user {user} via {namespace}/{account}"),
            None => format!("user {:?}", self.username),
        }
    }
}

pub struct Guard {
    pub reviewer: Reviewer,
    issuer: Issuer,
    new_tokens: RateLimit<IpAddr>,
    callers: RateLimit<String>,
}

fn unauthorized(code: &'static str, message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, code, message)
}

impl Guard {
    pub fn new(client: kube::Client, namespace: &str, requests_per_second: u32) -> Self {
        Self {
            issuer: Issuer::new(kube::Api::namespaced(client.clone(), namespace)),
            reviewer: Reviewer::new(client),
            new_tokens: RateLimit::new(NEW_TOKENS_PER_SECOND),
            callers: RateLimit::new(requests_per_second),
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap, peer: IpAddr) -> Result<Arc<Caller>> {
        let missing =
            || unauthorized("MISSING_AUTH_HEADER", "send a Kubernetes token as Authorization: Bearer TOKEN");
        let header = headers.get(header::AUTHORIZATION).ok_or_else(missing)?;
        let token = match header.to_str().ok().and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty() => {
                token.trim()
            }
            _ => {
                return Err(unauthorized(
                    "INVALID_AUTH_FORMAT",
                    "the Authorization header must be Bearer TOKEN",
                ));
            }
        };
        let caller = match jwt::is_ours(token) {
            true => self.issuer.key().await?.verify(token, Timestamp::now()).map(Arc::new),
            false => self.review(token, peer).await?,
        };
        let caller = caller.ok_or_else(|| {
            let hint = "get a new one with `kubectl create token ACCOUNT`";
            unauthorized("INVALID_TOKEN", "the token is not valid or has expired")
                .with_details(json!({"hint": hint}))
        })?;
        self.callers.admit(caller.username.clone(), Instant::now())?;
        Ok(caller)
    }

    /// Trades a Kubernetes token for one that only this API takes.
    pub async fn exchange(&self, token: &str, peer: IpAddr) -> Result<IssuedToken> {
        let caller = self.review(token, peer).await?.ok_or_else(|| {
            let message = "Kubernetes does not accept this token; it may have expired";
            unauthorized("TOKEN_GENERATION_FAILED", message).with_details(json!({"error": message}))
        })?;
        self.callers.admit(caller.username.clone(), Instant::now())?;
        let (token, expires_at) = self.issuer.key().await?.sign(&caller, token, Timestamp::now());
        tracing::info!(target: "audit", user = ?caller.username, %peer, "token issued");
        Ok(IssuedToken { token: Text(token), expires_at, token_type: "Bearer".to_owned() })
    }

    async fn review(&self, token: &str, peer: IpAddr) -> Result<Option<Arc<Caller>>> {
        self.reviewer.identify(token, || self.new_tokens.admit(peer, Instant::now())).await
    }
}

//! The tokens of the exchange: HS256, with a key in a Secret so that they outlive a change of leader.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use hsm_crds::names::{OPERATOR, labels};
use hsm_proto::{Value, random_bytes};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::ObjectMeta};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{Caller, review::ask};
use crate::tree::api::error::{ApiError, Result};

const KEY_SECRET: &str = "hsm-api-signing-key";
const KEY_BYTES: usize = 32;
const LIFETIME_SECONDS: i64 = 30 * 60;
/// `{"alg":"HS256","typ":"JWT"}` and its dot. It is the only header we write, so it is the only one we read.
const HEADER: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.";

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    namespace: String,
    iss: String,
    iat: i64,
    nbf: i64,
    exp: i64,
    /// Access is reviewed for this identity on every request.
    user: Caller,
}

/// The claims of any JWT, unverified.
fn claims_of<T: serde::de::DeserializeOwned>(token: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

pub fn is_ours(token: &str) -> bool {
    token.starts_with(HEADER) && claims_of::<Claims>(token).is_some_and(|claims| claims.iss == OPERATOR)
}

pub struct Key(hmac::Key);

impl Key {
    /// The new token does not outlive the Kubernetes token that it was traded for.
    pub fn sign(&self, caller: &Caller, traded: &str, now: Timestamp) -> (Value, Timestamp) {
        let theirs = claims_of::<serde_json::Value>(traded).and_then(|claims| claims["exp"].as_i64());
        let now = now.as_second();
        let user = caller.clone();
        let exp = theirs.unwrap_or(i64::MAX).min(now + LIFETIME_SECONDS);
        let (namespace, name) = caller.service_account().unwrap_or(("", &caller.username));
        let claims = Claims {
            sub: name.into(),
            namespace: namespace.into(),
            iss: OPERATOR.into(),
            iat: now,
            nbf: now,
            exp,
            user,
        };
        let signed =
            format!("{HEADER}{}", URL_SAFE_NO_PAD.encode(serde_json::to_vec(&claims).unwrap_or_default()));
        let signature = URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, signed.as_bytes()));
        (Value::new(format!("{signed}.{signature}")), Timestamp::from_second(exp).unwrap_or_default())
    }

    /// `nbf` is not checked: the next leader's clock may be behind, and no token is issued ahead of time.
    pub fn verify(&self, token: &str, now: Timestamp) -> Option<Caller> {
        let (signed, signature) = token.rsplit_once('.')?;
        hmac::verify(&self.0, signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        claims_of::<Claims>(signed).filter(|claims| now.as_second() < claims.exp).map(|claims| claims.user)
    }
}

pub struct Issuer {
    secrets: Api<Secret>,
    key: OnceCell<Key>,
}

impl Issuer {
    pub fn new(secrets: Api<Secret>) -> Self {
        Self { secrets, key: OnceCell::new() }
    }

    /// The first use makes the Secret.
    pub async fn key(&self) -> Result<&Key> {
        let unusable = |cause: String| ApiError::unavailable("auth_unavailable", cause);
        let load = async || {
            let fresh = random_bytes::<KEY_BYTES>().map_err(|error| unusable(error.to_string()))?;
            let secret = ask("keep its signing key in a Secret", self.find_or_create(fresh.into())).await?;
            let bytes = secret.data.and_then(|mut data| data.remove("key")).map(|bytes| Value::new(bytes.0));
            let bytes = bytes.filter(|bytes| bytes.len() >= KEY_BYTES);
            let bytes = bytes
                .ok_or_else(|| unusable(format!("Secret {KEY_SECRET} holds no usable key; delete it")))?;
            Ok(Key(hmac::Key::new(hmac::HMAC_SHA256, bytes.expose())))
        };
        self.key.get_or_try_init(load).await
    }

    async fn find_or_create(&self, fresh: Vec<u8>) -> kube::Result<Secret> {
        let labels = Some([(labels::APP_MANAGED_BY.to_owned(), OPERATOR.to_owned())].into());
        let secret = Secret {
            metadata: ObjectMeta { name: Some(KEY_SECRET.to_owned()), labels, ..ObjectMeta::default() },
            data: Some([("key".to_owned(), ByteString(fresh))].into()),
            immutable: Some(true),
            ..Secret::default()
        };
        match self.secrets.get_opt(KEY_SECRET).await? {
            Some(found) => Ok(found),
            None => self.secrets.create(&Default::default(), &secret).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_only_under_its_key_unaltered_and_until_it_or_its_origin_expires() {
        let key = |byte| Key(hmac::Key::new(hmac::HMAC_SHA256, &[byte; KEY_BYTES]));
        let at = |second| Timestamp::from_second(second).unwrap();
        let caller = |name: &str| Caller {
            username: name.into(),
            uid: None,
            groups: vec!["g".into()],
            extra: [].into(),
        };
        let sign = |name, traded: &str| {
            String::from_utf8(key(1).sign(&caller(name), traded, at(0)).0.expose().into()).unwrap()
        };

        let token = sign("system:serviceaccount:prod:app", "opaque");
        assert!(is_ours(&token));
        assert_eq!(
            claims_of::<Claims>(&token).map(|claims| [claims.namespace, claims.sub]).unwrap(),
            ["prod", "app"]
        );
        assert_eq!(key(1).verify(&token, at(1799)), Some(caller("system:serviceaccount:prod:app")));
        assert_eq!(key(1).verify(&token, at(1800)), None);
        assert_eq!(key(2).verify(&token, at(0)), None);

        let other = sign("admin", "opaque");
        let spliced = format!("{}.{}", other.rsplit_once('.').unwrap().0, token.rsplit_once('.').unwrap().1);
        assert_eq!(key(1).verify(&spliced, at(0)), None);

        let short = sign("admin", &format!("h.{}.s", URL_SAFE_NO_PAD.encode(r#"{"exp":600}"#)));
        assert_eq!([599, 600].map(|second| key(1).verify(&short, at(second)).is_some()), [true, false]);
    }
}

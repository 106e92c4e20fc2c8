//! The routes for sealing keys and sealed values. None returns a private key or a value.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::{Path, State, rejection::PathRejection},
    http::{HeaderMap, StatusCode, Uri},
};
use hsm_rest::{
    Done, MadeSealingKey, NewSealingKey, ResealRequest, Resealed, RetireRequest, SealingKeyList,
    SealingRecipient, Success,
};
use hsm_secrets::sealed::{Holder, Keyring, SealingKey};
use hsm_store::StoreError;
use utoipa::IntoParams;

use super::{
    Api, DeviceQuery,
    auth::{Caller, Right},
    error::{ApiError, Result, ok},
    load::Visit,
    request::Shape,
};
use crate::tree::pool::sealing;

/// More than etcd takes for one object.
const MAX_RESEAL_BYTES: usize = 2 << 20;
/// A value is held as it arrives, parsed, decoded and encoded again.
const BYTES_PER_BODY_BYTE: usize = 4;

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct InUrl {
    /// The sealing key's age public key.
    recipient: String,
}

type Named = std::result::Result<Path<InUrl>, PathRejection>;

fn recipient_in(url: Named) -> Result<String> {
    url.map(|Path(url)| url.recipient)
        .map_err(|_| ApiError::bad_request("invalid_request", "the URL is not UTF-8"))
}

fn failed(error: StoreError) -> ApiError {
    ApiError::of_store(error, "sealing_key_refused")
}

fn current(ring: &Keyring) -> Result<&SealingKey> {
    let why = match ring.keys() {
        [] => {
            "the store has no sealing key; an administrator makes one with `kubectl hsm sealing-key create`"
        }
        _ => {
            "the store's sealing key waits for a second copy; an administrator can attach a mirror, or take a backup"
        }
    };
    ring.current().ok_or_else(|| ApiError::not_found("no_sealing_key", why))
}

/// The age public key to seal values to. Every caller may read it
#[utoipa::path(get, path = "/api/v1/hsm/sealing-recipient", params(DeviceQuery), responses((status = 200, body = Success<SealingRecipient>)))]
pub async fn recipient(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    let (pool, device) = api.pool(&uri).await?;
    let recipient = match (
        sealing::read(&pool.store).await,
        device.status.as_ref().and_then(|it| it.sealing_recipient.clone()),
    ) {
        (Ok(ring), _) => current(&ring)?.recipient.clone(),
        // Sealing needs no token.
        (Err(_), Some(published)) => published,
        (Err(error), None) => return Err(failed(error)),
    };
    ok("Recipient read", SealingRecipient { recipient })
}

/// The sealing keys, and which resources need each
#[utoipa::path(get, path = "/api/v1/hsm/sealing-keys", params(DeviceQuery), responses((status = 200, body = Success<SealingKeyList>)))]
pub async fn list(State(api): State<Arc<Api>>, uri: Uri) -> Result {
    ok("Keys listed", api.pool(&uri).await?.0.sealing_keys().await.map_err(failed)?)
}

/// Make the store's sealing key unless it has one, or with `rotate` the next
#[utoipa::path(post, path = "/api/v1/hsm/sealing-keys", params(DeviceQuery), request_body = Option<NewSealingKey>,
    responses((status = 200, body = Success<MadeSealingKey>)))]
pub async fn create(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let request = Shape::small(r#"{"rotate": true}"#).read(body).await?;
    let made = api.pool(&uri).await?.0.make_sealing_key(&caller.author_name(&headers), &request).await;
    ok("Key stored", made.map_err(failed)?)
}

/// Publish a pending sealing key, once a backup with it has been saved
#[utoipa::path(post, path = "/api/v1/hsm/sealing-keys/{recipient}/publish", params(InUrl, DeviceQuery),
    responses((status = 200, body = Success<SealingRecipient>)))]
pub async fn publish(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    url: Named,
    uri: Uri,
    headers: HeaderMap,
) -> Result {
    let (recipient, (pool, _)) = (recipient_in(url)?, api.pool(&uri).await?);
    sealing::publish(&pool.store, &caller.author_name(&headers), &recipient).await.map_err(failed)?;
    ok("Key published", SealingRecipient { recipient })
}

/// Remove a sealing key that nothing needs, or bring one back
#[utoipa::path(post, path = "/api/v1/hsm/sealing-keys/{recipient}/retire", params(InUrl, DeviceQuery),
    request_body = Option<RetireRequest>, responses((status = 200, body = Success<Done>)))]
pub async fn retire(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    url: Named,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let RetireRequest { force, undo } = Shape::small(r#"{"force": true}"#).read(body).await?;
    let (recipient, (pool, _), author) =
        (recipient_in(url)?, api.pool(&uri).await?, caller.author_name(&headers));
    let (done, message) = match undo {
        true => (pool.reinstate_sealing_key(&author, &recipient).await, "The key opens values again."),
        false => (
            pool.retire_sealing_key(&author, &recipient, force).await,
            "The key is retired. While the history keeps it, --undo brings it back.",
        ),
    };
    done.map_err(failed)?;
    ok(message, Done { message: message.into() })
}

/// Move sealed values to the current sealing key. Their other recipients stay
///
/// It takes the right to update values in the resource's namespace, or for a ClusterHSMSecret in the operator's.
#[utoipa::path(post, path = "/api/v1/hsm/reseal", params(DeviceQuery), request_body = ResealRequest,
    responses((status = 200, body = Success<Resealed>)))]
pub async fn reseal(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    Extension(visit): Extension<Arc<Visit>>,
    uri: Uri,
    body: Body,
) -> Result {
    let shape = Shape {
        limit: MAX_RESEAL_BYTES,
        ..Shape::small(r#"{"namespace": "prod", "name": "db", "sealed": {"KEY": "..."}}"#)
    };
    visit.reserve(shape.most_bytes(&body)? * BYTES_PER_BODY_BYTE).await?;
    let ResealRequest { namespace, name, sealed } = shape.read(body).await?;
    if namespace
        .iter()
        .chain([&name])
        .chain(sealed.keys())
        .any(|name| name.parse::<hsm_proto::KeyName>().is_err())
    {
        return Err(ApiError::bad_request(
            shape.code,
            "the namespace, the name or a key is not a valid name",
        ));
    }
    api.guard
        .reviewer
        .require(&caller, Right::values("update", namespace.as_deref().unwrap_or(api.namespace()), ""))
        .await?;
    let ring = sealing::read(&api.pool(&uri).await?.0.store).await.map_err(failed)?;
    let holder = Holder { namespace, name };
    let work = move || {
        let (to, mut moved) = (current(&ring)?, BTreeMap::new());
        for (key, text) in sealed {
            let value =
                text.parse().and_then(|value| ring.reseal(&value, &holder, &key, to)).map_err(|error| {
                    ApiError::new(
                        StatusCode::UNPROCESSABLE_ENTITY,
                        "reseal_failed",
                        format!("the sealed value of {key} {error}"),
                    )
                })?;
            moved.extend(value.map(|value| (key, value.to_string())));
        }
        ok("Values resealed", Resealed { recipient: to.recipient.clone(), sealed: moved })
    };
    tokio::task::spawn_blocking(work).await.map_err(|_| failed(StoreError::Interrupted))?
}

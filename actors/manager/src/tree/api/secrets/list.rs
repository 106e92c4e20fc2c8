//! Listing, cut down to what the caller may see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{shared::access::Verb, tree::pool::Pool};
use axum::{Extension, extract::State, http::Uri};
use hsm_store::{Listed, PathState};

use super::{Users, filter::Filter};
use crate::tree::api::{
    Api, DeviceQuery,
    auth::{Caller, Right},
    error::{ApiError, Result, ok},
    load::Visit,
    request,
};
use hsm_rest::{ListQuery, SecretItem, SecretList, Success};

/// A Role's resourceNames can be found only by asking about each path, and any caller can cause the asking.
const MOST_PATHS_ASKED_ABOUT: usize = 200;
const BY_NAME: &str = "paths that a Role grants by name may show only under a narrower prefix";
/// Its entry in the listing, the right that is asked about, and its part of the reply.
const BYTES_PER_PATH: usize = 512;

/// The paths that the caller may list
#[utoipa::path(get, path = "/api/v1/hsm/secrets", params(ListQuery, DeviceQuery), responses((status = 200, body = Success<SecretList>)))]
pub async fn list(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    Extension(visit): Extension<Arc<Visit>>,
    uri: Uri,
) -> Result {
    let query: ListQuery = request::query(&uri)?;
    let filter = Filter::of(&query)?;
    let prefix = query.prefix.filter(|prefix| !prefix.is_empty());
    let wanted = prefix.as_deref().unwrap_or_default();
    let is_listed = |state| matches!(state, PathState::Deleted(_)) == (query.deleted == Some(true));
    let verb = if filter.is_some() { "get" } else { "list" };
    let Visible { pool, mut found, warnings } =
        Visible::to(&api, (&caller, &visit), &uri, verb, wanted, is_listed).await?;
    let expiries = match filter {
        Some(filter) => filter.apply(&pool.store, &mut found).await?,
        None => BTreeMap::new(),
    };

    let size = query.page_size.filter(|size| *size > 0);
    let start = match &query.after {
        Some(after) => found.partition_point(|listed| listed.path.as_str() <= after.as_str()),
        None => size.unwrap_or(0).saturating_mul(query.page.unwrap_or(1).saturating_sub(1)),
    };
    let rest = found.get(start..).unwrap_or_default();
    let (page, later) = rest.split_at(size.map_or(rest.len(), |size| size.min(rest.len())));
    let mut users = (query.details == Some(true)).then(|| Users::of(&pool));
    let item = |listed: &Listed| {
        let version = listed.state.version();
        let expires = expiries.get(&listed.path).cloned().unwrap_or_default();
        Some(SecretItem { expires, ..users.as_mut()?.item(&listed.path, version, listed.copies) })
    };
    let list = SecretList {
        secrets: page.iter().map(|listed| listed.path.to_string()).collect(),
        count: page.len(),
        total: found.len(),
        prefix,
        after: page.last().filter(|_| !later.is_empty()).map(|last| last.path.to_string()),
        items: page.iter().filter_map(item).collect(),
        warnings,
    };
    ok("Secrets listed", list)
}

/// The paths on which a caller has a right.
pub(super) struct Visible {
    pub pool: Pool,
    pub found: Vec<Listed>,
    pub warnings: Vec<String>,
}

impl Visible {
    pub async fn to(
        api: &Arc<Api>,
        (caller, visit): (&Arc<Caller>, &Visit),
        uri: &Uri,
        verb: &'static str,
        prefix: &str,
        is_wanted: impl Fn(PathState) -> bool,
    ) -> Result<Self> {
        let bound = api.pool(uri).await;
        if bound.as_ref().is_err_and(|error| error.status.is_client_error()) {
            // That error names the HSMDevices, which is not for a caller without rights.
            keep_visible(api, caller, verb, prefix, &mut Vec::new()).await?;
        }
        let (pool, device) = bound?;
        visit.reserve(pool.store.most_paths() * BYTES_PER_PATH).await?;
        let mut found = pool.store.list().await.map_err(|error| ApiError::of_store(error, "list_failed"))?;
        found.retain(|listed| is_wanted(listed.state) && listed.path.as_str().starts_with(prefix));
        let mut warnings = keep_visible(api, caller, verb, prefix, &mut found).await?;
        found.retain(|listed| {
            pool.secrets.may(&device, namespace_of(api, listed), Verb::Read, &listed.path).is_ok()
        });
        if !pool.store.lineage().is_whole {
            warnings.push(
                "a token is damaged or away, so secrets may be missing until an administrator mends that"
                    .into(),
            );
        }
        Ok(Self { pool, found, warnings })
    }
}

fn namespace_of<'a>(api: &'a Api, listed: &'a Listed) -> &'a str {
    listed.path.namespace().unwrap_or(api.namespace())
}

/// Asks about the whole cluster, then each namespace, then each path. A caller with no right at all is refused.
async fn keep_visible(
    api: &Arc<Api>,
    caller: &Arc<Caller>,
    verb: &'static str,
    prefix: &str,
    found: &mut Vec<Listed>,
) -> Result<Vec<String>> {
    let reviewer = &api.guard.reviewer;
    let right = |namespace: &str, name: &str| Right::values(verb, namespace, name);
    if reviewer.allows(caller, right("", "")).await? {
        return Ok(Vec::new());
    }
    // These are asked afresh, and even if they hold nothing, so that an empty list is not taken for a refusal.
    let of_prefix =
        prefix.strip_prefix("ns/").and_then(|rest| rest.split('/').next()).filter(|name| !name.is_empty());
    let likely = [Some(api.namespace()), of_prefix, caller.service_account().map(|(namespace, _)| namespace)];
    for namespace in likely.into_iter().flatten() {
        reviewer.allows(caller, right(namespace, "")).await?;
    }
    let namespaces = found.iter().map(|listed| namespace_of(api, listed)).chain(likely.into_iter().flatten());
    let rights =
        BTreeMap::from_iter(namespaces.map(|namespace| (namespace.to_owned(), right(namespace, ""))));
    let namespaces = reviewer.granted(caller, rights).await?;

    let others = found.iter().filter(|listed| !namespaces.contains(namespace_of(api, listed)));
    let others: Vec<_> = others
        .map(|listed| (listed.path.to_string(), right(namespace_of(api, listed), listed.path.as_str())))
        .collect();
    let too_many = others.len() > MOST_PATHS_ASKED_ABOUT;
    let paths = if too_many { BTreeSet::new() } else { reviewer.granted(caller, others).await? };
    if namespaces.is_empty() && paths.is_empty() {
        // Always with the hint, or it would tell a caller without rights how many paths there are.
        let denied = right(of_prefix.unwrap_or(api.namespace()), "").denied_to(caller);
        return Err(ApiError::new(denied.status, denied.code, format!("{denied}; {BY_NAME}")));
    }
    found.retain(|listed| {
        namespaces.contains(namespace_of(api, listed)) || paths.contains(listed.path.as_str())
    });
    Ok(Vec::from_iter(too_many.then(|| BY_NAME.to_owned())))
}

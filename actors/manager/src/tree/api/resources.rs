//! The resources of every kind that the caller may see, from the caches.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Extension, extract::State, http::Uri};
use hsm_crds::conditions::{self, Condition};
use hsm_rest::{ResourceItem, ResourceQuery, Resources, Success, has_words};
use kube::Resource;

use super::{
    Api,
    auth::{Caller, Right},
    error::{Result, ok},
    load::Visit,
    request,
};
use crate::kube::Cache;

const DEFAULT_LIMIT: usize = 200;
/// Its item, with a message, and its part of the reply.
const BYTES_PER_RESOURCE: usize = 1024;
/// Those that are true while something is wrong, though the resource is ready.
const TROUBLES: [&str; 5] = [
    conditions::DEGRADED,
    conditions::BACKUP_FAILING,
    conditions::PIN_SECRET_OUTDATED,
    conditions::CONFLICTS,
    conditions::UNPROTECTED,
];

/// The resources that the caller may see, failing ones first
///
/// It sees a kind where it may list that kind, and HSMSecrets and HSMPushSecrets also where it may list `hsmvalues`.
/// Whoever may get `actors` sees all.
#[utoipa::path(get, path = "/api/v1/hsm/resources", params(ResourceQuery), responses((status = 200, body = Success<Resources>)))]
pub async fn list(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    Extension(visit): Extension<Arc<Visit>>,
    uri: Uri,
) -> Result {
    let ResourceQuery { search, limit } = request::query(&uri)?;
    api.started().await?;
    let caches = &api.manager.caches;
    visit.reserve(caches.hsm_secrets.list().len() * BYTES_PER_RESOURCE).await?;
    let sees_all = api.guard.reviewer.allows(&caller, Right::admin("get", api.namespace(), "actors")).await?;
    let mut found = Found { api: &api, caller: &caller, sees_all, items: Vec::new() };
    found.add(&caches.devices, false, |it| Some(&it.status.as_ref()?.conditions)).await?;
    found.add(&caches.hsm_secrets, true, |it| Some(&it.status.as_ref()?.conditions)).await?;
    found.add(&caches.pushes, true, |it| Some(&it.status.as_ref()?.conditions)).await?;
    found.add(&caches.replicas, false, |it| Some(&it.status.as_ref()?.conditions)).await?;
    found.add(&caches.secret_services, false, |it| Some(&it.status.as_ref()?.conditions)).await?;
    found.add(&caches.fan_outs, false, |it| Some(&it.status.as_ref()?.conditions)).await?;
    found.add(&caches.generators, false, |it| Some(&it.status.as_ref()?.conditions)).await?;

    let mut resources = found.items;
    let (total, failing) = (resources.len(), resources.iter().filter(|it| !it.ready).count());
    let search = search.unwrap_or_default();
    resources
        .retain(|it| has_words(&search, &[&it.kind, &format!("{}/{}", it.namespace, it.name), &it.reason]));
    let matching = resources.len();
    resources.sort_by_key(|it| it.ready);
    resources.truncate(limit.unwrap_or(DEFAULT_LIMIT));

    let mut unknown = BTreeSet::from_iter(api.manager.unknown_namespaces());
    if !sees_all {
        unknown = api.guard.reviewer.granted_in(&caller, unknown, list_values).await?;
    }
    let warning =
        |name| format!("the operator cannot follow namespace {name} now, so its resources are not known");
    ok(
        "Resources",
        Resources { resources, total, failing, matching, warnings: unknown.iter().map(warning).collect() },
    )
}

fn list_values(namespace: &str) -> Right {
    Right::values("list", namespace, "")
}

struct Found<'a> {
    api: &'a Api,
    caller: &'a Arc<Caller>,
    sees_all: bool,
    items: Vec<ResourceItem>,
}

impl Found<'_> {
    async fn add<K: Resource<DynamicType = ()>>(
        &mut self,
        cache: &Cache<K>,
        with_values: bool,
        conditions_of: fn(&K) -> Option<&Vec<Condition>>,
    ) -> Result<()> {
        let (mut all, reviewer) = (cache.list(), &self.api.guard.reviewer);
        if !self.sees_all {
            let namespaces = BTreeSet::from_iter(all.iter().map(|(key, _)| key.namespace.to_string()));
            let mut open = BTreeSet::new();
            if with_values {
                open = reviewer.granted_in(self.caller, namespaces.clone(), list_values).await?;
            }
            open.extend(reviewer.granted_in(self.caller, &namespaces - &open, Right::list::<K>).await?);
            all.retain(|(key, _)| open.contains(&*key.namespace));
        }
        self.items.extend(all.iter().map(|(key, resource)| {
            let conditions = conditions_of(resource).map_or(&[][..], Vec::as_slice);
            let (ready, reason, message) = verdict(conditions, resource.meta().generation);
            let (namespace, name) = (key.namespace.to_string(), key.name.to_string());
            ResourceItem { kind: K::kind(&()).into(), namespace, name, ready, reason, message }
        }));
        Ok(())
    }
}

/// Whether all is well, the reason, and if not, the message.
fn verdict(all: &[Condition], generation: Option<i64>) -> (bool, String, String) {
    let Some(ready) = conditions::readiness(all).filter(|ready| ready.observed_generation == generation)
    else {
        let message = "no operator has handled this spec yet; if that lasts, check its parentRef, or ask an \
                       administrator whether the operator serves it";
        return (false, "Unhandled".into(), message.into());
    };
    let mut troubles = TROUBLES.iter().filter_map(|name| conditions::find(all, name));
    let trouble = if ready.status == "True" { troubles.find(|it| it.status == "True") } else { Some(ready) };
    match trouble {
        Some(trouble) => (false, trouble.reason.clone(), trouble.message.clone()),
        None => (true, ready.reason.clone(), String::new()),
    }
}

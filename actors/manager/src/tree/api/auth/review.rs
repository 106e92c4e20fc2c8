//! TokenReview and SubjectAccessReview. A review that fails is an outage, never a refusal.

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc, time::Duration};

use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt, stream};
use hsm_crds::names::GROUP;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
        SubjectAccessReview, SubjectAccessReviewSpec,
    },
};
use kube::{Api, Client};
use ring::digest::{SHA256, digest};

use super::{Caller, memo::Memo};
use crate::tree::api::error::{ApiError, Result};

const DEADLINE: Duration = Duration::from_secs(15);
/// Without that answer, each path is reviewed.
const RULES_DEADLINE: Duration = Duration::from_secs(2);
const REVIEWS_AT_ONCE: usize = 8;
const VALUES: &str = "hsmvalues";

/// Something that a Role can grant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Right {
    /// An empty namespace means all, and an empty name any.
    Resource {
        verb: &'static str,
        group: Cow<'static, str>,
        resource: Cow<'static, str>,
        namespace: String,
        name: String,
    },
    Metrics,
}

impl Right {
    fn ours(verb: &'static str, resource: &'static str, namespace: &str, name: &str) -> Self {
        let (group, resource) = (GROUP.into(), resource.into());
        Self::Resource { verb, group, resource, namespace: namespace.into(), name: name.into() }
    }

    pub fn values(verb: &'static str, namespace: &str, name: &str) -> Self {
        Self::ours(verb, VALUES, namespace, name)
    }

    pub fn admin(verb: &'static str, namespace: &str, name: &str) -> Self {
        Self::ours(verb, "hsmadmin", namespace, name)
    }

    /// What `kubectl get` of that kind takes.
    pub fn list<K: kube::Resource<DynamicType = ()>>(namespace: &str) -> Self {
        let (group, resource) = (K::group(&()), K::plural(&()));
        Self::Resource { verb: "list", group, resource, namespace: namespace.into(), name: String::new() }
    }

    /// For a right to one secret, the same right to all of its namespace.
    fn for_every_path(&self) -> Option<Self> {
        match self {
            Self::Resource { verb, resource, namespace, name, .. }
                if resource == VALUES && !name.is_empty() =>
            {
                Some(Self::values(verb, namespace, ""))
            }
            _ => None,
        }
    }

    pub fn denied_to(&self, caller: &Caller) -> ApiError {
        ApiError::new(StatusCode::FORBIDDEN, "forbidden", format!("{} may not {self}", caller.username))
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Resource { verb, group, resource, namespace, name } = self else {
            return f.write_str("get /metrics; bind the chart's metrics-reader ClusterRole");
        };
        let role = match (&**resource, *verb) {
            ("hsmadmin", _) => "admin",
            (_, "get" | "list") => "reader",
            _ => "writer",
        };
        let name = if name.is_empty() { String::new() } else { format!(" {name:?}") };
        write!(
            f,
            "{verb} {resource}.{group}{name} in namespace {namespace}; an administrator can bind the chart's {role} ClusterRole there"
        )
    }
}

pub struct Reviewer {
    client: Client,
    /// By the token's digest.
    callers: Memo<Vec<u8>, Arc<Caller>>,
    decisions: Memo<(Arc<Caller>, Right), bool>,
    is_rbac_alone: Memo<(), bool>,
}

/// Runs a request that authentication depends on. The cause goes to the log: the caller may be anyone.
pub(super) async fn ask<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let cause = match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(other)) => hsm_supervisor::describe(&other),
        Err(_) => "no answer in time".to_owned(),
    };
    tracing::warn!(%cause, "cannot {what}");
    Err(ApiError::unavailable("auth_unavailable", format!("the operator cannot {what}; its log says why")))
}

impl Reviewer {
    pub(super) fn new(client: Client) -> Self {
        Self { client, callers: Memo::new(), decisions: Memo::new(), is_rbac_alone: Memo::new() }
    }

    /// `before_review` may refuse a token that would cost a request.
    pub(super) async fn identify(
        &self,
        token: &str,
        before_review: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Arc<Caller>>> {
        let key = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        if let Some(known) = self.callers.get(&key) {
            return Ok(Some(known));
        }
        before_review()?;
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: None };
        let reviews = Api::all(self.client.clone());
        let review = TokenReview { spec, ..TokenReview::default() };
        let status = ask("review tokens", reviews.create(&Default::default(), &review)).await?.status;
        let Some(user) =
            status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user)
        else {
            return Ok(None);
        };
        let caller = Arc::new(Caller {
            username: user.username.unwrap_or_default(),
            uid: user.uid,
            groups: user.groups.unwrap_or_default(),
            extra: user.extra.unwrap_or_default(),
        });
        self.callers.put(key, caller.clone());
        Ok(Some(caller))
    }

    pub async fn require(&self, caller: &Arc<Caller>, right: Right) -> Result<()> {
        if self.allows(caller, right.clone()).await? { Ok(()) } else { Err(right.denied_to(caller)) }
    }

    /// Asks again after a refusal, so a new binding works at once.
    pub async fn allows(&self, caller: &Arc<Caller>, right: Right) -> Result<bool> {
        let key = (caller.clone(), right);
        Ok(self.decisions.get(&key) == Some(true)
            || self.allows_every_path(caller, &key.1).await?
            || self.review(key).await?)
    }

    /// Like `allows`, but a recent refusal is reused too, since a listing asks about many paths.
    pub async fn allows_cached(&self, caller: &Arc<Caller>, right: Right) -> Result<bool> {
        let key = (caller.clone(), right);
        match self.decisions.get(&key) {
            Some(allowed) => Ok(allowed),
            None => Ok(self.allows_every_path(caller, &key.1).await? || self.review(key).await?),
        }
    }

    /// Most callers may use a whole namespace. One review then serves all of its paths, where one for each path would
    /// take longer than the read itself.
    async fn allows_every_path(&self, caller: &Arc<Caller>, right: &Right) -> Result<bool> {
        let Some(wider) = right.for_every_path() else { return Ok(false) };
        let key = (caller.clone(), wider);
        match (self.is_rbac_alone().await, self.decisions.get(&key)) {
            (false, _) => Ok(false),
            (true, Some(allowed)) => Ok(allowed),
            (true, None) => self.review(key).await,
        }
    }

    /// RBAC only adds rights, but a webhook may allow a namespace and deny one name in it. The API server cannot list
    /// a webhook's rules, and then calls its list incomplete.
    async fn is_rbac_alone(&self) -> bool {
        if let Some(known) = self.is_rbac_alone.get(&()) {
            return known;
        }
        let spec = SelfSubjectRulesReviewSpec { namespace: Some(self.client.default_namespace().into()) };
        let (reviews, review) =
            (Api::all(self.client.clone()), SelfSubjectRulesReview { spec, ..Default::default() });
        let answer = tokio::time::timeout(RULES_DEADLINE, reviews.create(&Default::default(), &review)).await;
        let status = answer.ok().and_then(|answer| answer.ok()?.status);
        let is_alone = status.is_some_and(|status| !status.incomplete);
        self.is_rbac_alone.put((), is_alone);
        is_alone
    }

    /// The names whose right the caller has.
    pub async fn granted(
        &self,
        caller: &Arc<Caller>,
        rights: impl IntoIterator<Item = (String, Right)>,
    ) -> Result<BTreeSet<String>> {
        let reviews: Vec<_> = (rights.into_iter())
            .map(|(name, right)| async move {
                Ok::<_, ApiError>(self.allows_cached(caller, right).await?.then_some(name))
            })
            .collect();
        let answers: Vec<_> = stream::iter(reviews).buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Those of the namespaces in which the caller has a right. One review settles it if that is everywhere.
    pub async fn granted_in(
        &self,
        caller: &Arc<Caller>,
        namespaces: BTreeSet<String>,
        right: fn(&str) -> Right,
    ) -> Result<BTreeSet<String>> {
        if namespaces.is_empty() || self.allows_cached(caller, right("")).await? {
            return Ok(namespaces);
        }
        let rights = Vec::from_iter(namespaces.into_iter().map(|name| (name.clone(), right(&name))));
        self.granted(caller, rights).await
    }

    async fn review(&self, key: (Arc<Caller>, Right)) -> Result<bool> {
        let Caller { username, uid, groups, extra } = Caller::clone(&key.0);
        let mut spec = SubjectAccessReviewSpec {
            user: Some(username),
            uid,
            groups: Some(groups),
            extra: Some(extra),
            ..SubjectAccessReviewSpec::default()
        };
        match key.1.clone() {
            Right::Resource { verb, group, resource, namespace, name } => {
                spec.resource_attributes = Some(ResourceAttributes {
                    group: Some(group.into()),
                    resource: Some(resource.into()),
                    verb: Some(verb.into()),
                    namespace: Some(namespace),
                    name: Some(name),
                    ..ResourceAttributes::default()
                });
            }
            Right::Metrics => {
                let attributes =
                    NonResourceAttributes { path: Some("/metrics".into()), verb: Some("get".into()) };
                spec.non_resource_attributes = Some(attributes);
            }
        }
        let reviews = Api::all(self.client.clone());
        let review = SubjectAccessReview { spec, ..Default::default() };
        let status = ask("review access", reviews.create(&Default::default(), &review)).await?.status;
        let allowed = status.is_some_and(|status| status.allowed);
        self.decisions.put(key, allowed);
        Ok(allowed)
    }
}

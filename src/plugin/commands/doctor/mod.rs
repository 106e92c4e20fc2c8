//! `doctor`. It reads the resources rather than the API, so it works while the manager is down.

mod access_rules;
mod certificates;
mod chain;
mod resources;

use hsm_crds::{HSMDevice, HSMPool, HSMSecret, names::pool_name};
use hsm_rest::{ActorQuery, ActorTree, NAMESPACES_ACTOR};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde_json::json;

use self::chain::{Check, Link, Severity};
use crate::plugin::{
    client::Client,
    cluster::Cluster,
    error::{Error, Result},
    options::Options,
    output::{row, table},
};

#[derive(clap::Args)]
pub struct Doctor {
    /// An HSMSecret to follow the chain to [default namespace: that of --for, else the context's]
    #[arg(value_name = "[NAMESPACE/]HSMSECRET")]
    hsm_secret: Option<String>,
    /// Only print a merge patch for the HSMDevice that lets today's HSMSecrets read their paths; needs no manager
    #[arg(long, conflicts_with = "hsm_secret")]
    access_rules: bool,
}

impl Doctor {
    pub async fn run(self, options: &Options) -> Result {
        let cluster = Cluster::connect(options).await?;
        let as_yaml = |patch: &serde_json::Value| serde_saphyr::to_string(patch).unwrap_or_default();
        if self.access_rules {
            let patch = access_rules::patch(options, &cluster).await?;
            return options.output.print(&patch, || as_yaml(&patch));
        }
        let mut checks = Vec::new();
        self.walk(options, &cluster, &mut checks).await?;
        let broken = checks.iter().position(|check| check.severity == Severity::Broken);
        // Without a token, every resource fails for that one reason.
        let hides_the_rest = broken.filter(|first| checks[*first].link < Link::Access);
        checks.truncate(hides_the_rest.map_or(checks.len(), |first| first + 1));
        let broken = broken.or(checks.iter().position(|check| check.severity == Severity::Failing));
        let broken = broken.map(|first| checks[first].link);
        let rows = checks.iter().map(|check| row![check.severity, check.link, check.finding]);
        // With HSMDevices but without our CRDs, this is the Go operator's cluster.
        let upgrade =
            if broken == Some(Link::Crds) { access_rules::patch(options, &cluster).await.ok() } else { None };
        options.output.print(&json!({"checks": checks, "broken": broken, "accessRules": upgrade}), || {
            let advice = upgrade.as_ref().map(|patch| {
                format!(
                    "\nThese CRDs are the Go operator's. After the upgrade, its HSMDevice needs:\n{}",
                    as_yaml(patch)
                )
            });
            table(rows) + &advice.unwrap_or_default()
        })?;
        broken.map_or(Ok(()), |link| Err(Error::stopped(format!("the first broken link is: {link}"))))
    }

    async fn walk(&self, options: &Options, cluster: &Cluster, checks: &mut Vec<Check>) -> Result {
        let sound = |checks: &[Check]| checks.iter().all(|check| check.severity != Severity::Broken);
        checks.push(crds(cluster).await?);
        if !sound(checks) {
            return Ok(());
        }
        let (manager, namespace, has_token) = manager(options, cluster).await;
        checks.extend(manager);
        let followed = self.followed(options, cluster).await?;
        if let Some(namespace) = namespace.filter(|_| sound(checks)) {
            let of_secret = followed
                .as_ref()
                .and_then(|secret| secret.spec.device().or(secret.status.as_ref()?.device.as_deref()));
            match devices(cluster, &namespace, of_secret.or(options.device.as_deref())).await {
                Err(error) if error.is_forbidden() => checks.push(match has_token {
                    Some(true) => Check::ok(Link::Token, "one serves; only an administrator sees more"),
                    Some(false) => Check::broken(Link::Token, "no token is available; tell an administrator"),
                    None => Check::skipped(Link::Discovery, error),
                }),
                other => checks.extend(other?),
            }
        }
        match followed {
            Some(secret) => {
                checks.extend(chain::of_hsm_secret(&secret, target_exists(cluster, &secret).await))
            }
            None => checks.extend(resources::checks(options, cluster).await?),
        }
        Ok(())
    }

    async fn followed(&self, options: &Options, cluster: &Cluster) -> Result<Option<HSMSecret>> {
        let Some(name) = &self.hsm_secret else { return Ok(None) };
        let (namespace, name) = cluster.qualify(name, options);
        let found = Api::namespaced(cluster.client.clone(), namespace).get(name).await;
        found.map(Some).map_err(Error::kubernetes(format!("read HSMSecret {namespace}/{name}")))
    }
}

async fn crds(cluster: &Cluster) -> Result<Check> {
    let served = match cluster.client.list_api_group_resources("hsm.j5t.io/v1alpha1").await {
        Ok(list) => list.resources.into_iter().map(|resource| resource.name).collect(),
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(Error::kubernetes("ask the cluster for its resource types")(error)),
    };
    Ok(chain::of_crds(&served))
}

/// Also the operator's namespace and whether a token serves, where that can be learnt.
async fn manager(options: &Options, cluster: &Cluster) -> (Vec<Check>, Option<String>, Option<bool>) {
    let health = async {
        let client = Client::connect(options).await?;
        Ok::<_, Error>((client.health().await?, client))
    };
    match health.await {
        Ok((health, client)) => {
            let mut checks =
                vec![Check::ok(Link::Manager, format!("it answers, in namespace {}", health.namespace))];
            if health.failing_namespaces > 0 {
                let problems = namespace_problems(&client).await;
                checks.extend(chain::of_namespaces(health.failing_namespaces, problems));
            }
            checks.extend(certificates::checks(&client).await);
            (checks, Some(health.namespace), Some(health.hsm_connected))
        }
        Err(error) => {
            let service = cluster.find_service(options).await;

            let check = if error.is_forbidden() {
                Check::skipped(Link::Manager, error)
            } else {
                Check::broken(Link::Manager, error)
            };
            (
                vec![check],
                service.ok().and_then(|service| service.namespace()).or(options.namespace.clone()),
                None,
            )
        }
    }
}

/// `None` if the user may not see the actors.
async fn namespace_problems(client: &Client<'_>) -> Option<String> {
    let query = ActorQuery { path: Some(NAMESPACES_ACTOR.into()), ..ActorQuery::default() };
    client.query::<ActorTree>(&["debug", "actors"], &query).await.ok()?.root.own.last_error
}

async fn devices(cluster: &Cluster, namespace: &str, wanted: Option<&str>) -> Result<Vec<Check>> {
    let devices = cluster.api::<HSMDevice>(Some(namespace)).list(&Default::default()).await;
    let mut names: Vec<_> =
        devices.map_err(Error::kubernetes("list HSMDevices"))?.iter().map(HSMDevice::name_any).collect();
    names.retain(|name| wanted.is_none_or(|wanted| wanted == name));
    if names.is_empty() {
        let name = wanted.map(|name| format!(" {name}")).unwrap_or_default();
        return Ok(vec![Check::broken(
            Link::Discovery,
            format!("there is no HSMDevice{name} in namespace {namespace}; create it"),
        )]);
    }
    let mut checks = Vec::new();
    for name in names {
        let pool = cluster.api::<HSMPool>(Some(namespace)).get_opt(&pool_name(&name)).await;
        let status = pool.map_err(Error::kubernetes("read HSMPools"))?.and_then(|pool| pool.status);
        checks.extend(chain::of_pool(&name, status.as_ref()));
    }
    checks.sort_by_key(|check| check.link);
    Ok(checks)
}

/// `None` if the user may not look. Only metadata is fetched.
async fn target_exists(cluster: &Cluster, secret: &HSMSecret) -> Option<bool> {
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), &secret.namespace()?);
    let name = secret.status.as_ref()?.secret_ref.as_ref()?.name.as_deref()?;
    secrets.get_metadata_opt(name).await.ok().map(|found| found.is_some())
}

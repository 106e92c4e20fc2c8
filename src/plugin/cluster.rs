//! The Kubernetes side: the kubeconfig, finding the operator, and the port-forward to it.

use std::{net::SocketAddr, sync::Arc};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Portforwarder},
    client::retry::RetryPolicy,
    core::NamespaceResourceScope,
};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tower::retry::RetryLayer;

use super::{
    error::{Error, Result},
    options::Options,
    trust,
};
use crate::kubeconfig::{Connection, Target};
use hsm_rest::PORT;

const DEFAULT_NAMESPACE: &str = "hsm-secrets-operator-system";
const SERVICE_LABEL: &str = "hsm.j5t.io/api=true";
/// On the API's Service: the account that the chart made for this plugin.
const ACCOUNT_ANNOTATION: &str = "hsm.j5t.io/plugin-service-account";

pub struct Cluster {
    pub connection: Connection,
    pub client: kube::Client,
}

/// Where an operator runs.
pub struct Install {
    pub namespace: String,
    pub plugin_account: Option<String>,
    pub manager_account: Option<String>,
}

impl Cluster {
    pub async fn connect(options: &Options) -> Result<Self> {
        let mut target = Target::find(options.kubeconfig.as_deref(), options.context.as_deref()).await?;
        if let Some(token) = &options.token {
            target.use_token(token);
        }
        target.config.read_timeout = Some(options.request_timeout);
        let connection = target.log_in()?;
        // An API server turns away the first list of a kind that nobody has asked for yet.
        let patient = RetryLayer::new(RetryPolicy::default());
        Ok(Self { client: connection.client()?.with_layer(&patient).build(), connection })
    }

    /// Splits `[NAMESPACE/]NAME`. The default is the namespace of `--for`, else the context's.
    pub fn qualify<'a>(&'a self, name: &'a str, options: &'a Options) -> (&'a str, &'a str) {
        name.split_once('/')
            .unwrap_or((options.tenant.as_ref().unwrap_or(&self.connection.config.default_namespace), name))
    }

    /// The objects of a kind in one namespace, or with `None` in all.
    pub fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    async fn api_services(&self, namespace: Option<&str>) -> Result<Vec<Service>> {
        let found = self.api(namespace).list(&ListParams::default().labels(SERVICE_LABEL)).await;
        let action = "look for the operator's Service (-n names its namespace)";
        Ok(found.map_err(Error::kubernetes(action))?.items)
    }

    /// Finds only a Service that `trust` accepts, since tokens, PINs and values are sent to it.
    pub async fn find_service(&self, options: &Options) -> Result<Service> {
        let found = match self.api_services(options.namespace.as_deref()).await {
            Err(error) if error.is_forbidden() && options.namespace.is_none() => {
                self.api_services(Some(DEFAULT_NAMESPACE)).await?
            }
            other => other?,
        };
        let mut found = trust::genuine(&self.client, found).await?;
        if found.len() > 1 {
            let namespaces: Vec<_> = found.iter().filter_map(ResourceExt::namespace).collect();
            return Err(Error::stopped(format!(
                "there are operators in {}; choose one with -n",
                namespaces.join(", ")
            )));
        }
        found.pop().ok_or_else(|| {
            Error::stopped(match &options.namespace {
                Some(namespace) => format!(
                    "no operator serves an API in namespace {namespace}; -n names the operator's namespace, \
                     and --for the namespace that a secret belongs to"
                ),
                None => "no operator serves an API in this cluster; install the chart with api.enabled, \
                         or give the --server of `hsm-operator standalone`"
                    .to_owned(),
            })
        })
    }

    /// Finds a manager and forwards a free local port to it.
    pub async fn reach_operator(&self, options: &Options) -> Result<(Install, Forward)> {
        let service = self.find_service(options).await?;
        let namespace = service.namespace().unwrap_or_default();
        let selector = service.spec.iter().flat_map(|spec| spec.selector.iter().flatten());
        let selector = selector.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",");
        let pods = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let pod = find_manager(&pods, &namespace, &selector).await?;
        options.trace(format!("Forwarding to pod {namespace}/{}", pod.name_any()));
        let forward = Forward::start(Managers {
            pods,
            namespace: namespace.clone(),
            selector,
            chosen: pod.name_any().into(),
        })
        .await?;
        let plugin_account = service.annotations().get(ACCOUNT_ANNOTATION).cloned();
        let manager_account = pod.spec.and_then(|spec| spec.service_account_name);
        Ok((Install { namespace, plugin_account, manager_account }, forward))
    }
}

async fn find_manager(pods: &Api<Pod>, namespace: &str, selector: &str) -> Result<Pod> {
    let managers = pods.list(&ListParams::default().labels(selector)).await;
    let managers = managers.map_err(Error::kubernetes("list the manager's pods"))?;
    managers.into_iter().filter(is_running).max_by_key(is_ready).ok_or_else(|| {
        Error::stopped(format!(
            "no manager pod is running; see `kubectl -n {namespace} describe pods -l {selector}`"
        ))
    })
}

/// The pods behind the operator's Service.
struct Managers {
    pods: Api<Pod>,
    namespace: String,
    selector: String,
    chosen: Mutex<String>,
}

impl Managers {
    /// Moves on to another pod when its own has gone, since a console's drafts live and die with its local port.
    async fn tunnel(&self) -> Result<Portforwarder> {
        let open = async |pod: String| {
            let action = format!("port-forward to pod {pod} (the chart's connect Role allows it)");
            self.pods.portforward(&pod, &[PORT]).await.map_err(Error::kubernetes(action))
        };
        let chosen = self.chosen.lock().clone();
        let failure = match open(chosen.clone()).await {
            Ok(tunnel) => return Ok(tunnel),
            Err(failure) => failure,
        };
        let next = find_manager(&self.pods, &self.namespace, &self.selector).await?.name_any();
        if next == chosen {
            return Err(failure);
        }
        self.chosen.lock().clone_from(&next);
        open(next).await
    }
}

fn is_running(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    phase == Some("Running") && pod.metadata.deletion_timestamp.is_none()
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Lasts until the process ends.
pub struct Forward {
    pub address: SocketAddr,
    /// To the HTTP client a failed forward is only a closed connection; this is the reason.
    pub failure: Arc<Mutex<Option<Error>>>,
}

impl Forward {
    async fn start(managers: Managers) -> Result<Self> {
        let managers = Arc::new(managers);
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let forward = Self { address: listener.local_addr()?, failure: Arc::default() };
        let failure = forward.failure.clone();
        tokio::spawn(async move {
            while let Ok((mut local, _)) = listener.accept().await {
                let managers = managers.clone();
                let failure = failure.clone();
                tokio::spawn(async move {
                    match managers.tunnel().await {
                        Ok(mut tunnel) => {
                            if let Some(mut remote) = tunnel.take_stream(PORT) {
                                // A broken tunnel surfaces as the failure of the request in it.
                                let _ = tokio::io::copy_bidirectional(&mut local, &mut remote).await;
                            }
                            tunnel.abort();
                        }
                        Err(error) => *failure.lock() = Some(error),
                    }
                });
            }
        });
        Ok(forward)
    }
}

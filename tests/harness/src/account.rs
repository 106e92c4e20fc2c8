//! The identity of a manager under test: a ServiceAccount with the chart's RBAC, and no other right.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::{AuditEvent, AuditLog, Cluster, repo_path, run, tool};

/// The manager's flags that the chart sets from a value, and that change its rules.
const SWITCHES: [(&str, &str); 4] = [
    ("enable-reload", "reload.enabled"),
    ("enable-fan-out", "fanOut.enabled"),
    ("enable-replicas", "replication.enabled"),
    ("enable-secret-services", "secretServices.enabled"),
];

/// Longer than any soak.
const TOKEN_SECONDS: i64 = 30 * 24 * 3600;

/// When dropped, it fails the test if the manager asked for something that the chart does not grant. The manager
/// shrugs off some refusals, of an Event for one, so the test itself might never notice.
pub struct ManagerAccount {
    /// Its name to the API server.
    pub user: String,
    pub token: String,
    pub kubeconfig: PathBuf,
    roles: Vec<Value>,
    audit: AuditLog,
}

impl ManagerAccount {
    /// Installs the RBAC that the chart would give a manager with `command`'s flags in `namespace`, and makes
    /// `command` use it. Accounts with different names are told apart in the audit log.
    pub async fn install(cluster: &Cluster, namespace: &str, name: &str, command: &mut Command) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{name}");
        let audit = cluster.audit().from_now().by_user(&user);
        let mut helm = tool("helm");
        helm.args(["template", "test", "--namespace", namespace, "--show-only=templates/rbac.yaml"]);
        helm.arg(repo_path("charts/hsm-secrets-operator")).arg("--set=image.repository=none");
        helm.arg(format!("--set=fullnameOverride={namespace}-{name},serviceAccount.name={name}"));
        helm.args(chart_values(command).iter().map(|value| format!("--set={value}")));
        let objects: Vec<Value> = serde_saphyr::from_multiple(&run(helm, b"").await.unwrap()).unwrap();
        for object in &objects {
            cluster.apply(object.clone()).await;
        }

        let mut roles = Vec::new();
        for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
            let (reference, scope) = (&binding["roleRef"], &binding["metadata"]["namespace"]);
            let metadata = json!({"name": reference["name"], "namespace": scope});
            let role =
                json!({"apiVersion": binding["apiVersion"], "kind": reference["kind"], "metadata": metadata});
            let role = cluster.get(&role).await.unwrap();
            let rule = &role["rules"][0];
            let request = json!({
                "namespace": scope, "group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0],
            });
            cluster.await_allowed(&user, json!({"resourceAttributes": request})).await;
            roles.push(role);
        }

        let token = cluster.issue_token(namespace, name, TOKEN_SECONDS).await;
        let kubeconfig = cluster.kubeconfig_for_token(&token);
        command.env("KUBECONFIG", &kubeconfig);
        Self { user, token, kubeconfig, roles, audit }
    }

    /// Its requests since it was installed.
    pub fn audit(&self) -> AuditLog {
        self.audit.clone()
    }

    /// Makes a manager that has not started yet reach the API server through a proxy.
    pub fn connect_through(&self, url: &str) {
        let mut settings: Value = serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        settings["clusters"][0]["cluster"]["server"] = json!(url);
        std::fs::write(&self.kubeconfig, settings.to_string()).unwrap();
    }

    /// The requests that were refused for want of a rule. An API server that is starting also refuses others.
    pub fn missing_rights(&self) -> BTreeSet<String> {
        // Kubernetes itself grants every account a review of its own rules.
        let refused = self.audit.refusals().into_iter().filter(|it| it.resource != "selfsubjectrulesreviews");
        let missing = refused.filter(|request| !self.roles.iter().any(|role| grants(role, request)));
        missing.map(|request| format!("{} {}", request.verb, request.uri)).collect()
    }
}

impl Drop for ManagerAccount {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let missing = self.missing_rights();
            assert!(missing.is_empty(), "the chart's RBAC does not let the manager {missing:#?}");
        }
    }
}

fn grants(role: &Value, request: &AuditEvent) -> bool {
    let resource = format!("{}/{}", request.resource, request.subresource);
    let has = |list: &Value, item: &str| list.as_array().is_some_and(|list| list.contains(&json!(item)));
    role["metadata"]["namespace"].as_str().is_none_or(|namespace| namespace == request.namespace)
        && role["rules"].as_array().unwrap().iter().any(|rule| {
            has(&rule["verbs"], &request.verb)
                && has(&rule["resources"], resource.trim_end_matches('/'))
                && (rule["resourceNames"].is_null() || has(&rule["resourceNames"], &request.name))
        })
}

/// The chart's values that stand for the command's flags.
fn chart_values(command: &Command) -> Vec<String> {
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_str().unwrap()).collect();
    // `--name=value`, `--name value` or a bare `--name`, with one dash or two.
    let flag = |name: &str| {
        arguments.iter().enumerate().find_map(|(index, argument)| {
            match argument.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name)? {
                "" => {
                    arguments.get(index + 1).copied().filter(|next| !next.starts_with('-')).or(Some("true"))
                }
                rest => rest.strip_prefix('='),
            }
        })
    };
    let serves_api = match arguments[0] {
        "standalone" => flag("api-port").is_some(),
        _ => flag("enable-api") != Some("false"),
    };
    let mut values = vec![
        format!("api.enabled={serves_api}"),
        format!("metrics.enabled={}", flag("metrics-bind-address").is_some_and(|address| address != "0")),
        format!("leaderElection.enabled={}", flag("leader-elect").unwrap_or("true")),
        "controllerManager.replicas=1".into(),
    ];
    values.extend(flag("watch-namespaces").map(|namespaces| format!("watchNamespaces={{{namespaces}}}")));
    values.extend(SWITCHES.iter().filter_map(|(name, value)| Some(format!("{value}={}", flag(name)?))));
    values
}

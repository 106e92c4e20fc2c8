//! What agents' and discovery's pods have in common.

use std::collections::BTreeMap;

use hsm_crds::HSMDevice;
use serde_json::{Value, json};

use super::{Manifests, PodOptions};

pub const GRPC_PORT: u16 = 9090;
const HEALTH_PORT: u16 = 8093;
const TLS_DIRECTORY: &str = "/etc/hsm/tls";

/// One container of our image, named for its subcommand, with no privilege and no Kubernetes credential.
pub(super) struct Pod<'a> {
    pub subcommand: &'a str,
    pub image: &'a str,
    pub options: &'a PodOptions,
    pub labels: &'a BTreeMap<String, String>,
    /// Taken literally.
    pub arguments: Vec<String>,
    pub mounts: Vec<Mount>,
    pub user: u32,
}

/// A volume, and its mount in the container.
pub(super) struct Mount {
    volume: Value,
    mount: Value,
}

impl Mount {
    pub fn writable(name: &str, path: &str, mut source: Value) -> Self {
        source["name"] = json!(name);
        Self { volume: source, mount: json!({"name": name, "mountPath": path}) }
    }

    pub fn read_only(name: &str, path: &str, source: Value) -> Self {
        let mut this = Self::writable(name, path, source);
        this.mount["readOnly"] = json!(true);
        this
    }
}

impl Pod<'_> {
    pub fn template(mut self, manifests: &Manifests, device: &HSMDevice) -> Value {
        self.arguments.extend([format!("--port={GRPC_PORT}"), format!("--health-port={HEALTH_PORT}")]);
        self.arguments.extend(manifests.log_flags.iter().cloned());
        self.add_tls(manifests.tls_secret.as_deref());
        let options = self.options;

        let mut labels = options.pod_labels.clone();
        labels.extend(self.labels.clone());
        let mut tolerations = vec![json!({"key": "hsm-node", "operator": "Exists", "effect": "NoSchedule"})];
        tolerations.extend(device.spec.tolerations.iter().chain(&options.tolerations).map(|one| json!(one)));
        let volumes = self.mounts.iter().map(|mount| mount.volume.clone());
        let volumes: Vec<_> =
            volumes.chain(options.extra_volumes.iter().map(|volume| json!(volume))).collect();
        json!({
            "metadata": {"labels": labels, "annotations": options.pod_annotations},
            "spec": {
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "imagePullSecrets": options.image_pull_secrets,
                "priorityClassName": options.priority_class_name,
                "tolerations": tolerations,
                "securityContext": {
                    "runAsUser": self.user, "runAsGroup": self.user, "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [self.container()],
                "volumes": volumes,
            },
        })
    }

    fn add_tls(&mut self, secret: Option<&str>) {
        let Some(secret) = secret else { return self.arguments.push("--allow-plaintext".into()) };
        let files = [("cert", "tls.crt"), ("key", "tls.key"), ("client-ca", "ca.crt")];
        self.arguments.extend(files.map(|(flag, file)| format!("--tls-{flag}-file={TLS_DIRECTORY}/{file}")));
        // The files belong to root.
        let mode = if self.user == 0 { 0o400 } else { 0o444 };
        let source = json!({"secret": {"secretName": secret, "defaultMode": mode}});
        self.mounts.push(Mount::read_only("agent-mtls", TLS_DIRECTORY, source));
    }

    fn container(&self) -> Value {
        let options = self.options;
        // The kubelet expands $(NAME) in arguments, and turns $$ back into $.
        let mut arguments = vec![self.subcommand.to_owned(), "--bind-address=$(POD_IP)".into()];
        arguments.extend(self.arguments.iter().map(|argument| argument.replace('$', "$$")));
        let fields = [
            ("POD_IP", "status.podIP"),
            ("POD_NAMESPACE", "metadata.namespace"),
            ("NODE_NAME", "spec.nodeName"),
        ];
        let env = fields
            .iter()
            .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
        let mounts = self.mounts.iter().map(|mount| mount.mount.clone());
        let probe = |path, period, failures| {
            let get = json!({"path": path, "port": "health"});
            json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        json!({
            "name": self.subcommand,
            "image": self.image,
            "imagePullPolicy": options.image_pull_policy,
            "args": arguments,
            "env": env.chain(options.extra_env.iter().map(|one| json!(one))).collect::<Vec<_>>(),
            "ports": [{"name": "grpc", "containerPort": GRPC_PORT}, {"name": "health", "containerPort": HEALTH_PORT}],
            "resources": options.resources,
            "volumeMounts": mounts.chain(options.extra_volume_mounts.iter().map(|one| json!(one))).collect::<Vec<_>>(),
            "livenessProbe": probe("/healthz", 20, 3),
            "readinessProbe": probe("/readyz", 5, 4),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "privileged": false,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }
}

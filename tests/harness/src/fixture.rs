//! One test's own operator: namespaces, tokens, an HSMDevice and a `standalone` process.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{
    AuditLog, Cluster, ControlPlane, PIN, Process, Token, Tokens, eventually, free_port, softhsm_module,
};

/// Dereferences to its [`Cluster`].
pub struct Fixture {
    // First, so that it is gone before its tokens are.
    pub operator: Process,
    pub cluster: Cluster,
    /// The operator's namespace, with the HSMDevice `lab` and the Secret `hsm-pin`.
    pub namespace: String,
    /// The other namespaces that the operator watches.
    pub tenants: Vec<String>,
    pub tokens: Tokens,
    pub health_port: u16,
    pub api_port: Option<u16>,
}

/// A fixture whose namespaces and tokens exist, so a test can fill them before the operator starts.
pub struct FixtureBuilder {
    pub cluster: Cluster,
    pub namespace: String,
    pub tenants: Vec<String>,
    pub tokens: Tokens,
    /// The HSMDevice's spec, which admits every serial; `None` starts without an HSMDevice.
    pub device: Option<Value>,
    command: Command,
    api_port: Option<u16>,
    watch_all: bool,
}

impl Fixture {
    /// One tenant and the empty token `token-a`. `binary` is `env!("CARGO_BIN_EXE_hsm-operator")`.
    pub async fn start(binary: &str) -> Self {
        Self::prepare(binary, &["token-a"]).await.start().await
    }

    /// One tenant and these tokens, on the shared control plane.
    pub async fn prepare(binary: &str, serials: &[&str]) -> FixtureBuilder {
        Self::prepare_on(ControlPlane::shared(), binary, serials).await
    }

    pub async fn prepare_on(plane: &ControlPlane, binary: &str, serials: &[&str]) -> FixtureBuilder {
        let cluster = plane.connect().await;
        let tokens = Tokens::inside(binary, plane.directory());
        for serial in serials {
            tokens.create(serial).await;
        }
        let device = json!({
            "deviceType": "SoftHSM",
            "discovery": {"devicePath": {"path": tokens.pattern()}},
            "pkcs11": {"libraryPath": softhsm_module(), "pinSecret": {"name": "hsm-pin", "key": "pin"}},
            "serials": ["*"],
        });
        let namespace = cluster.namespace("operator").await;
        let metadata = json!({"name": "hsm-pin", "namespace": namespace});
        let pin =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"pin": PIN}});
        cluster.apply(pin).await;
        let tenants = vec![cluster.namespace("tenant").await];
        let mut command = Command::new(PathBuf::from(binary));
        command.args(["standalone", "--namespace", &namespace]);
        let device = Some(device);
        FixtureBuilder {
            cluster,
            namespace,
            tenants,
            tokens,
            device,
            command,
            api_port: None,
            watch_all: false,
        }
    }

    /// The first tenant namespace.
    pub fn tenant(&self) -> &str {
        &self.tenants[0]
    }

    pub fn token(&self, serial: &str) -> Token {
        self.tokens.get(serial)
    }

    /// Names the HSMDevice, for [`Cluster::get`], [`Cluster::patch`] and [`Cluster::await_ready`].
    pub fn device(&self) -> Value {
        resource("HSMDevice", &self.namespace, "lab")
    }

    /// Names the HSMPool.
    pub fn pool(&self) -> Value {
        resource("HSMPool", &self.namespace, "lab-pool")
    }

    /// Applies an HSMSecret, and returns it as stored.
    pub async fn hsm_secret(&self, namespace: &str, name: &str, spec: Value) -> Value {
        let mut object = resource("HSMSecret", namespace, name);
        object["spec"] = spec;
        self.apply(object).await
    }

    /// The API requests of this operator alone.
    pub fn operator_audit(&self) -> AuditLog {
        self.audit().by_user(&operator_user(&self.namespace))
    }

    /// Kills the operator if it still runs, starts it again and waits for its ports.
    pub async fn restart(&mut self) {
        self.operator.restart();
        self.await_ports().await;
    }

    async fn await_ports(&mut self) {
        for port in [Some(self.health_port), self.api_port].into_iter().flatten() {
            eventually("the operator listens", async || {
                assert_eq!(self.operator.exit_status(), None, "the operator exited");
                TcpStream::connect(("127.0.0.1", port)).await
            })
            .await;
        }
    }
}

impl Deref for Fixture {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl FixtureBuilder {
    /// Adds a tenant namespace, and returns its name.
    pub async fn add_tenant(&mut self) -> String {
        let name = self.cluster.namespace("tenant").await;
        self.tenants.push(name.clone());
        name
    }

    /// Sets one field of the HSMDevice's spec, such as `access` or `pkcs11.libraryPath`.
    pub fn device_field(mut self, dotted_path: &str, value: Value) -> Self {
        let spec = self.device.as_mut().expect("the fixture has no HSMDevice");
        *dotted_path.split('.').fold(spec, |parent, field| &mut parent[field]) = value;
        self
    }

    /// Serves the REST API on a free port.
    pub fn with_api(self) -> Self {
        Self { api_port: Some(free_port()), ..self }
    }

    /// Leaves out `--watch-namespaces`. Use it on a private control plane only.
    pub fn watching_all_namespaces(self) -> Self {
        Self { watch_all: true, ..self }
    }

    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.command.arg(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.command.env(name, value.into());
        self
    }

    /// Applies the HSMDevice, starts the operator and waits for its ports.
    pub async fn start(self) -> Fixture {
        let Self { cluster, namespace, tenants, tokens, device, mut command, api_port, watch_all } = self;
        if let Some(spec) = device {
            let mut object = resource("HSMDevice", &namespace, "lab");
            object["spec"] = spec;
            cluster.apply(object).await;
        }
        let health_port = free_port();
        command.arg(format!("--health-probe-bind-address=127.0.0.1:{health_port}"));
        command.args(api_port.map(|port| format!("--api-port={port}")));
        if !watch_all {
            command.arg(format!("--watch-namespaces={namespace},{}", tenants.join(",")));
        }
        if !command.get_envs().any(|(name, _)| name == "KUBECONFIG") {
            let user = operator_user(&namespace);
            command.env("KUBECONFIG", cluster.kubeconfig_for_user(&user, &["system:masters"]).await);
        }
        let operator = Process::spawn("the operator", command);
        let mut fixture = Fixture { operator, cluster, namespace, tenants, tokens, health_port, api_port };
        fixture.await_ports().await;
        fixture
    }
}

fn operator_user(namespace: &str) -> String {
    format!("user-{namespace}")
}

/// The skeleton of one of our namespaced resources.
pub fn resource(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

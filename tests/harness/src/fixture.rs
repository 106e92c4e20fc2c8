//! One test's own operator: namespaces, tokens, an HSMDevice, a `standalone` process and an administrator of it.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{
    AuditLog, Caller, Cluster, ControlPlane, EVERY_VERB, ManagerAccount, PIN, Process, Run, Token, Tokens,
    VALUES, eventually, free_port, run, softhsm_module, unique_name,
};

/// The name of the operator's ServiceAccount.
const MANAGER: &str = "manager";

/// Dereferences to its [`Cluster`].
pub struct Fixture {
    // First, so that it is gone before its tokens are.
    pub operator: Process,
    pub account: ManagerAccount,
    pub cluster: Cluster,
    /// The operator's namespace, with the HSMDevice `lab` and the Secret `hsm-pin`.
    pub namespace: String,
    /// The other namespaces that the operator watches.
    pub tenants: Vec<String>,
    pub tokens: Tokens,
    pub health_port: u16,
    pub api_port: u16,
    /// May do everything through the REST API.
    pub admin: Caller,
    /// The plugin's home directory, and a place for files.
    pub home: TempDir,
    plugin: PathBuf,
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
    api_port: u16,
    admin: Caller,
    account: Option<ManagerAccount>,
    watch_all: bool,
}

impl Fixture {
    /// One tenant and the empty token `token-a`, ready for use. `binary` is `env!("CARGO_BIN_EXE_hsm-operator")`.
    pub async fn start(binary: &str) -> Self {
        Self::prepare(binary, &["token-a"]).await.start_ready().await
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
        let (mut command, api_port) = (Command::new(binary), free_port());
        command.args(["standalone", "--namespace", &namespace]).arg(format!("--api-port={api_port}"));
        // The name that the plugin falls back to under the administrator's certificate kubeconfig.
        let admin =
            Caller::new(&cluster, &format!("http://127.0.0.1:{api_port}"), &namespace, "kubectl-hsm").await;
        admin.grant(&cluster, None, json!({"resources": [VALUES, "hsmadmin"], "verbs": EVERY_VERB})).await;
        let (device, account) = (Some(device), None);
        FixtureBuilder {
            cluster,
            namespace,
            tenants,
            tokens,
            device,
            command,
            api_port,
            admin,
            account,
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

    /// The API requests of this operator alone, without those for its Lease.
    pub fn operator_audit(&self) -> AuditLog {
        self.account.audit().without_leases()
    }

    /// Kills the operator if it still runs, starts it again and waits for its ports.
    pub async fn restart(&mut self) {
        self.operator.restart();
        self.await_ports().await;
    }

    /// Makes the operator's and the administrator's accounts again, after their namespace was deleted.
    pub async fn renew_accounts(&mut self) {
        self.account =
            ManagerAccount::install(&self.cluster, &self.namespace, MANAGER, self.operator.command_mut())
                .await;
        self.admin = Caller::new(self, &self.admin.base, &self.namespace, &self.admin.name).await;
    }

    /// A new ServiceAccount without rights.
    pub async fn caller(&self, namespace: &str) -> Caller {
        Caller::new(self, &self.admin.base, namespace, &unique_name("user")).await
    }

    /// Waits until the REST API shows the token in that state, and returns its entry.
    pub async fn await_token(&self, serial: &str, state: &str) -> Value {
        eventually(&format!("{serial} is {state}"), async || {
            let devices = self.admin.get("hsm/devices").await.body["data"]["devices"].take();
            let tokens =
                devices.as_array().unwrap().iter().flat_map(|device| device["tokens"].as_array().unwrap());
            tokens
                .clone()
                .find(|token| token["serial"] == serial && token["state"] == state)
                // Discovery can miss a token before its agent does, and until then the store still uses it.
                .filter(|token| state != "Lost" || token["secrets"].is_null())
                .cloned()
                .ok_or(devices.to_string())
        })
        .await
    }

    /// Writes a file into [`home`](Self::home), and returns its path.
    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.home.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Writes a key file for backups, and returns its public key.
    pub async fn age_key(&self, name: &str) -> String {
        let key = run(Command::new("age-keygen"), b"").await.unwrap();
        self.file(name, &key);
        key.split_whitespace().find(|word| word.starts_with("age1")).unwrap().to_owned()
    }

    /// `kubectl hsm` under the administrator's kubeconfig. `line` is split at spaces.
    pub fn plugin(&self, line: &str) -> Command {
        let mut command = Command::new(&self.plugin);
        command.args(line.split(' ')).current_dir(self.home.path());
        command
            .env("HOME", self.home.path())
            .env("KUBECONFIG", self.kubeconfig())
            .env("HSM_SERVER", &self.admin.base);
        command
    }

    /// Runs [`plugin`](Self::plugin).
    pub async fn hsm(&self, line: &str) -> Run {
        Run::of(self.plugin(line), b"").await
    }

    async fn await_ports(&mut self) {
        for port in [self.health_port, self.api_port] {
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

    /// Gives the operator its rights, for a test that needs them before it starts. They follow from its flags and
    /// tenants, so set those first.
    pub async fn account(&mut self) -> &ManagerAccount {
        let account = self.take_account().await;
        self.account.insert(account)
    }

    async fn take_account(&mut self) -> ManagerAccount {
        if let Some(account) = self.account.take() {
            return account;
        }
        if !self.watch_all {
            self.command.arg(format!("--watch-namespaces={},{}", self.namespace, self.tenants.join(",")));
        }
        ManagerAccount::install(&self.cluster, &self.namespace, MANAGER, &mut self.command).await
    }

    /// Applies the HSMDevice, starts the operator and waits for its ports.
    pub async fn start(self) -> Fixture {
        self.start_within(|command| command).await
    }

    /// The same, for an operator that another program runs.
    pub async fn start_within(mut self, wrap: impl FnOnce(Command) -> Command) -> Fixture {
        let account = self.take_account().await;
        let Self { cluster, namespace, tenants, tokens, device, mut command, api_port, admin, .. } = self;
        if let Some(spec) = device {
            let mut object = resource("HSMDevice", &namespace, "lab");
            object["spec"] = spec;
            cluster.apply(object).await;
        }
        let health_port = free_port();
        command.arg(format!("--health-probe-bind-address=127.0.0.1:{health_port}"));
        // Cargo builds the two side by side.
        let plugin = Path::new(command.get_program()).with_file_name("kubectl-hsm");
        let (operator, home) = (Process::spawn("the operator", wrap(command)), tempfile::tempdir().unwrap());
        let mut fixture = Fixture {
            operator,
            account,
            cluster,
            namespace,
            tenants,
            tokens,
            health_port,
            api_port,
            admin,
            home,
            plugin,
        };
        fixture.await_ports().await;
        fixture
    }

    /// [`start`](Self::start), and waits until the HSMDevice is ready.
    pub async fn start_ready(self) -> Fixture {
        let fixture = self.start().await;
        fixture.await_ready(&fixture.device(), None).await;
        fixture
    }
}

/// The skeleton of one of our namespaced resources.
pub fn resource(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

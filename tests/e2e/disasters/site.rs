//! A cluster that runs `git.yaml` from imitated Picos.

use std::collections::BTreeMap;

use hsm_harness::{ControlPlane, Fixture, SecretData, repo_path};
use strict_token::{Profile, StrictToken};

use super::witness::Witness;
use crate::support::*;

pub const SHOP: &str = "shop";
pub const PROFILE: Profile = Profile::Pico027;
pub const ORDERS: &str = "ns/shop/orders-db";
const LIVE: &[&str] = &["orders-db", "signing", "adopted", "company-ca"];

pub struct Site {
    pub lab: Lab,
    expected: Option<Expected>,
    // Last, so that it outlives the operator.
    pub plane: ControlPlane,
}

/// What must not change unasked.
struct Expected {
    values: BTreeMap<&'static str, Option<SecretData>>,
    rollouts: Value,
    witness: Witness,
}

pub fn pull(name: &str) -> Value {
    resource("HSMSecret", SHOP, name)
}

pub fn push(name: &str) -> Value {
    resource("HSMPushSecret", SHOP, name)
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn workload() -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": SHOP, "name": "orders"}})
}

impl Site {
    /// The operator and the tenant's namespace, without a token or anything from Git.
    pub async fn empty(serials: &[&str]) -> Self {
        let plane = ControlPlane::start();
        let access =
            json!([{"namespaceSelector": {"matchLabels": {"trusts-ca": "true"}}, "paths": ["shared/ca"]}]);
        let builder = (Fixture::prepare_on(&plane, crate::OPERATOR, &[]).await)
            .watching_all_namespaces()
            .arg("--reload-debounce=1s")
            .device_field("pkcs11.libraryPath", json!(strict_token::module_path().unwrap()))
            .device_field("serials", json!(serials))
            .device_field("access", access);
        builder.cluster.apply(secret_with(&builder.namespace, "hsm-pin", &[("pin", PROFILE.pin())])).await;
        builder.cluster.apply(with(namespace(SHOP), "metadata.labels", json!({"trusts-ca": "true"}))).await;
        Self { lab: Lab::unready(builder).await, expected: None, plane }
    }

    /// Everything is in use on these tokens, and any other token would be admitted.
    pub async fn running(tokens: &[&str]) -> Self {
        Self::running_with(tokens, &["*"]).await
    }

    pub async fn running_with(tokens: &[&str], serials: &[&str]) -> Self {
        let mut site = Self::empty(serials).await;
        for serial in tokens {
            site.attach_blank(serial).await;
        }
        site.lab.hsm("create shared/ca --from-literal ca.crt=the-ca").await.says("created");
        site.lab.hsm("create ns/shop/adopted --from-literal token=from-before").await.says("created");
        site.lab.apply(secret_with(SHOP, "adopted", &[("token", "from-before")])).await;
        site.set_source("first").await;
        site.apply_git().await;
        site.accept().await;
        site
    }

    pub async fn apply_git(&self) {
        let file = repo_path("tests/e2e/disasters/git.yaml");
        self.lab.kubectl(&["apply", "-f", file.to_str().unwrap()]).await.unwrap();
    }

    pub async fn set_source(&self, value: &str) {
        self.lab.apply(secret_with(SHOP, "signing-source", &[("key", value)])).await;
    }

    /// A token with the pool's first PIN and no secret.
    pub async fn attach_blank(&self, serial: &str) {
        let token = self.lab.token(serial);
        StrictToken::create(token.in_drawer(), PROFILE, "lab").unwrap();
        self.attach(serial).await;
    }

    pub async fn attach(&self, serial: &str) {
        self.lab.token(serial).plug();
        self.lab.await_token(serial, "Ready").await;
    }

    pub async fn detach(&self, serial: &str) {
        self.lab.token(serial).unplug();
        self.lab.await_token(serial, "Lost").await;
    }

    /// The controls of an attached token.
    pub fn card(&self, serial: &str) -> StrictToken {
        StrictToken::open(self.lab.token(serial).path())
    }

    pub async fn forget(&self, serial: &str) {
        self.lab.hsm(&format!("devices forget {serial} --force")).await.says("forgotten");
    }

    pub async fn back_up(&self) {
        let recipient = self.lab.age_key("key.txt").await;
        self.lab.hsm(&format!("backup lab.age --recipient {recipient}")).await.says("Saved");
    }

    pub async fn restore(&self, flags: &str) -> Run {
        self.lab.hsm(format!("restore lab.age --identity key.txt {flags}").trim_end()).await
    }

    pub async fn annotate(&self, object: &Value, name: &str, value: &str) {
        self.lab.patch(object, annotations(json!({format!("hsm.j5t.io/{name}"): value}))).await;
    }

    pub async fn value(&self, secret: &str, key: &str) -> String {
        String::from_utf8(self.lab.secret_data(SHOP, secret).await.unwrap()[key].clone()).unwrap()
    }

    pub async fn await_value(&self, secret: &str, key: &str, value: &str) {
        eventually(&format!("{secret} has the expected {key}"), async || {
            self.value(secret, key).await == value
        })
        .await;
    }

    /// Asks for a new password, and waits until it is live.
    pub async fn rotate(&self, request: &str) {
        let before = self.value("orders-db", "password").await;
        self.annotate(&push("orders-db"), "rotate", request).await;
        eventually("it rotates", async || self.value("orders-db", "password").await != before).await;
    }

    /// Waits for the hold, and runs the command with which its message offers to write the live values back.
    pub async fn write_back(&self, name: &str, reason: &str) {
        let held = self.lab.await_ready(&push(name), Some(reason)).await;
        let command = message(&held).split('`').find_map(|part| part.strip_prefix("kubectl hsm ")).unwrap();
        assert!(message(&held).contains("hsm.j5t.io/rotate="), "{}", message(&held));
        self.lab.hsm(command).await.says("Imported");
    }

    /// Deletes the operator's namespace, with the pool's state, and installs the operator again.
    pub async fn reinstall(&mut self) {
        let (home, device) =
            (namespace(&self.lab.namespace), self.lab.get(&self.lab.device()).await.unwrap());
        self.lab.operator.kill();
        self.lab.delete(&home).await;
        await_gone(&self.lab, &home).await;
        self.lab.apply(home).await;
        let lab = &mut self.lab;
        lab.apply(secret_with(&lab.namespace, "hsm-pin", &[("pin", PROFILE.pin())])).await;
        lab.apply(with(lab.device(), "spec", device["spec"].clone())).await;
        lab.restart().await;
        lab.admin = Caller::new(lab, &lab.admin.base, &lab.namespace, &lab.admin.name).await;
    }

    pub async fn await_all_ready(&self) {
        let pushes = ["orders-db", "signing"].map(push);
        for object in pushes.into_iter().chain(LIVE.iter().map(|name| pull(name))) {
            self.lab.await_ready(&object, None).await;
        }
    }

    async fn values(&self) -> BTreeMap<&'static str, Option<SecretData>> {
        let mut values = BTreeMap::new();
        for name in LIVE {
            values.insert(*name, self.lab.secret_data(SHOP, name).await);
        }
        values
    }

    /// The workload's generation, which rises with each restart.
    pub async fn rollouts(&self) -> Value {
        self.lab.get(&workload()).await.unwrap()["metadata"]["generation"].take()
    }

    /// Waits until everything is ready, and takes what is live then as what was asked for.
    pub async fn accept(&mut self) {
        self.await_all_ready().await;
        await_silence(&self.lab).await;
        let witness = Witness::start(&self.lab, SHOP, LIVE).await;
        self.expected =
            Some(Expected { values: self.values().await, rollouts: self.rollouts().await, witness });
    }

    /// Once the operator is idle, no value has changed since [`accept`](Self::accept), and nothing has rolled.
    pub async fn assert_undisturbed(&self) {
        await_silence(&self.lab).await;
        let Expected { values, rollouts, witness } = self.expected.as_ref().unwrap();
        assert_eq!(witness.changed(), Vec::<String>::new(), "live values changed");
        assert!(self.values().await == *values, "live values changed");
        assert_eq!(self.rollouts().await, *rollouts, "the workload rolled");
    }

    /// The same, once everything is ready again.
    pub async fn assert_recovered(&self) {
        self.await_all_ready().await;
        self.assert_undisturbed().await;
    }

    /// Whether these are the values that the other site's workload uses.
    pub async fn has_values_of(&self, other: &Self) -> bool {
        self.values().await == other.values().await
    }
}

//! A shop that runs `git.yaml` from imitated Picos, and the steps that the runbook takes on it.

use std::collections::BTreeMap;

use hsm_harness::{ControlPlane, Fixture, SecretData, repo_path};
use strict_token::{Profile, StrictToken};

use super::witness::Witness;
use crate::support::*;

pub const SHOP: &str = "shop";
pub const PROFILE: Profile = Profile::Card;
pub const ORDERS: &str = "ns/shop/orders-db";
const LIVE: &[&str] = &["orders-db", "signing", "adopted", "company-ca"];

/// What must not change unasked.
pub struct Baseline {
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

/// The operator and the tenant's namespace, without a token or anything from Git.
pub async fn empty(plane: &ControlPlane, serials: &[&str]) -> Fixture {
    let access =
        json!([{"namespaceSelector": {"matchLabels": {"trusts-ca": "true"}}, "paths": ["shared/ca"]}]);
    let builder = (Fixture::prepare_on(plane, crate::OPERATOR, &[]).await)
        .watching_all_namespaces()
        .arg("--reload-debounce=1s")
        .device_field("pkcs11.libraryPath", json!(strict_token::module_path().unwrap()))
        .device_field("serials", json!(serials))
        .device_field("access", access);
    builder.cluster.apply(secret_with(&builder.namespace, "hsm-pin", &[("pin", Profile::PIN)])).await;
    builder.cluster.apply(with(namespace(SHOP), "metadata.labels", json!({"trusts-ca": "true"}))).await;
    builder.start().await
}

/// Everything is in use on these tokens, and any other token would be admitted.
pub async fn running(plane: &ControlPlane, tokens: &[&str]) -> (Fixture, Baseline) {
    running_with(plane, tokens, &["*"]).await
}

pub async fn running_with(plane: &ControlPlane, tokens: &[&str], serials: &[&str]) -> (Fixture, Baseline) {
    let f = empty(plane, serials).await;
    for serial in tokens {
        attach_blank(&f, serial).await;
    }
    f.hsm("create shared/ca --from-literal ca.crt=the-ca").await.says("created");
    f.hsm("create ns/shop/adopted --from-literal token=from-before").await.says("created");
    f.apply(secret_with(SHOP, "adopted", &[("token", "from-before")])).await;
    set_source(&f, "first").await;
    apply_git(&f).await;
    let baseline = Baseline::take(&f).await;
    (f, baseline)
}

pub async fn apply_git(f: &Fixture) {
    let file = repo_path("tests/e2e/disasters/git.yaml");
    f.kubectl(&["apply", "-f", file.to_str().unwrap()]).await.unwrap();
}

pub async fn set_source(f: &Fixture, value: &str) {
    f.apply(secret_with(SHOP, "signing-source", &[("key", value)])).await;
}

/// A token with the pool's first PIN and no secret.
pub async fn attach_blank(f: &Fixture, serial: &str) {
    let token = f.token(serial);
    StrictToken::create(token.in_drawer(), PROFILE, "lab").unwrap();
    attach(f, serial).await;
}

pub async fn attach(f: &Fixture, serial: &str) {
    f.token(serial).plug();
    f.await_token(serial, "Ready").await;
}

pub async fn detach(f: &Fixture, serial: &str) {
    f.token(serial).unplug();
    f.await_token(serial, "Lost").await;
}

/// The controls of an attached token.
pub fn card(f: &Fixture, serial: &str) -> StrictToken {
    StrictToken::open(f.token(serial).path())
}

pub async fn forget(f: &Fixture, serial: &str) {
    f.hsm(&format!("devices forget {serial} --force")).await.says("forgotten");
}

pub async fn back_up(f: &Fixture) {
    let recipient = f.age_key("key.txt").await;
    f.hsm(&format!("backup lab.age --recipient {recipient}")).await.says("Saved");
}

pub async fn restore(f: &Fixture, flags: &str) -> Run {
    f.hsm(format!("restore lab.age --identity key.txt {flags}").trim_end()).await
}

pub async fn annotate(f: &Fixture, object: &Value, name: &str, value: &str) {
    f.patch(object, annotations(json!({format!("hsm.j5t.io/{name}"): value}))).await;
}

pub async fn live_value(f: &Fixture, secret: &str, key: &str) -> String {
    String::from_utf8(f.secret_data(SHOP, secret).await.unwrap()[key].clone()).unwrap()
}

pub async fn await_value(f: &Fixture, secret: &str, key: &str, value: &str) {
    eventually(&format!("{secret} has the expected {key}"), async || {
        live_value(f, secret, key).await == value
    })
    .await;
}

/// Asks for a new password, and waits until it is live.
pub async fn rotate(f: &Fixture, request: &str) {
    let before = live_value(f, "orders-db", "password").await;
    annotate(f, &push("orders-db"), "rotate", request).await;
    eventually("it rotates", async || live_value(f, "orders-db", "password").await != before).await;
}

/// Waits for the hold, and runs the command with which its message offers to write the live values back.
pub async fn write_back(f: &Fixture, name: &str, reason: &str) {
    let held = f.await_ready(&push(name), Some(reason)).await;
    let command = message(&held).split('`').find_map(|part| part.strip_prefix("kubectl hsm ")).unwrap();
    assert!(message(&held).contains("hsm.j5t.io/rotate="), "{}", message(&held));
    f.hsm(command).await.says("Imported");
}

/// Deletes the operator's namespace, with the pool's state, and installs the operator again.
pub async fn reinstall(f: &mut Fixture) {
    let (home, device) = (namespace(&f.namespace), f.get(&f.device()).await.unwrap());
    f.operator.kill();
    f.delete(&home).await;
    await_gone(f, &home).await;
    f.apply(home).await;
    f.apply(secret_with(&f.namespace, "hsm-pin", &[("pin", Profile::PIN)])).await;
    f.apply(with(f.device(), "spec", device["spec"].clone())).await;
    f.renew_accounts().await;
    f.restart().await;
}

pub async fn await_all_ready(f: &Fixture) {
    let pushes = ["orders-db", "signing"].map(push);
    for object in pushes.into_iter().chain(LIVE.iter().map(|name| pull(name))) {
        f.await_ready(&object, None).await;
    }
}

async fn live_values(f: &Fixture) -> BTreeMap<&'static str, Option<SecretData>> {
    let mut values = BTreeMap::new();
    for name in LIVE {
        values.insert(*name, f.secret_data(SHOP, name).await);
    }
    values
}

/// The workload's generation, which rises with each restart.
pub async fn rollouts(f: &Fixture) -> Value {
    f.get(&workload()).await.unwrap()["metadata"]["generation"].take()
}

/// Whether the workloads of the two clusters use the same values.
pub async fn same_values(one: &Fixture, other: &Fixture) -> bool {
    live_values(one).await == live_values(other).await
}

impl Baseline {
    /// Waits until everything is ready, and takes what is live then as what was asked for.
    pub async fn take(f: &Fixture) -> Self {
        await_all_ready(f).await;
        await_silence(f).await;
        let witness = Witness::start(f, SHOP, LIVE).await;
        Self { values: live_values(f).await, rollouts: rollouts(f).await, witness }
    }

    /// Once the operator is idle, no value has changed since this was taken, and nothing has rolled.
    pub async fn assert_undisturbed(&self, f: &Fixture) {
        await_silence(f).await;
        assert_eq!(self.witness.changed(), Vec::<String>::new(), "live values changed");
        assert!(live_values(f).await == self.values, "live values changed");
        assert_eq!(rollouts(f).await, self.rollouts, "the workload rolled");
    }

    /// The same, once everything is ready again.
    pub async fn assert_recovered(&self, f: &Fixture) {
        await_all_ready(f).await;
        self.assert_undisturbed(f).await;
    }
}

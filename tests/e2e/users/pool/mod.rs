//! A pool's tokens: how they come and go, are unlocked, and mirror one another.

mod backups;
mod cards;
mod copies;
mod history;
mod lifecycle;
mod mirror;
mod pin;
mod rotation;

use hsm_harness::{Fixture, FixtureBuilder, PIN, Token, condition, eventually, run};
use serde_json::{Value, json};
use strict_token::{Profile, StrictToken};

use crate::OPERATOR;
use crate::support::route_of;

const THREE: [&str; 3] = ["a", "b", "c"];
const STRICT: Profile = Profile::Card;

/// Strict tokens in place of SoftHSM's forgiving ones, and their PIN in the Secret.
async fn strict(serials: &[&str]) -> (FixtureBuilder, Vec<StrictToken>) {
    let builder = Fixture::prepare(OPERATOR, &[]).await;
    let create =
        |serial: &&str| StrictToken::create(builder.tokens.get(serial).path(), STRICT, "lab").unwrap();
    let tokens = serials.iter().map(create).collect();
    set_pin(&builder.cluster, &builder.namespace, Profile::PIN).await;
    (builder.device_field("pkcs11.libraryPath", json!(strict_token::module_path().unwrap())), tokens)
}

async fn set_pin(cluster: &hsm_harness::Cluster, namespace: &str, pin: &str) {
    let metadata = json!({"name": "hsm-pin", "namespace": namespace});
    cluster
        .apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"pin": pin}}),
        )
        .await;
}

/// `hsm-operator token VERB` on a token that has just been unplugged, once its agent has let go.
async fn offline(token: &Token, verb: &str, args: &[&str]) -> String {
    eventually("the agent lets go of the token", async || token.run(verb, args).await).await
}

/// The same for a strict token.
async fn offline_strict(token: &Token, pin: &str, verb: &str, args: &[&str]) -> String {
    let attempt = async || {
        let mut command = std::process::Command::new(OPERATOR);
        command
            .args(["token", verb, "--pkcs11-library"])
            .arg(strict_token::module_path().unwrap())
            .args(args);
        command.env("SOFTHSM2_CONF", token.config()).env("HSM_PIN", pin);
        run(command, b"").await
    };
    eventually("the agent lets go of the token", attempt).await
}

/// What these tests do to the fixture's pool, and ask of it.
trait PoolSteps {
    /// Waits until the pool's status satisfies `holds`, and returns it.
    async fn await_pool(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value;
    /// Waits until the pool's status gives the token these fields, and returns its entry.
    async fn await_member(&self, serial: &str, fields: Value) -> Value;
    async fn await_state(&self, serial: &str, state: &str) -> Value;
    async fn await_in_sync(&self, serials: &[&str]);
    async fn unplug(&self, serials: &[&str]);
    async fn plug(&self, serials: &[&str]);
    /// Returns the number of copies that the reply names.
    async fn write(&self, path: &str, value: &str) -> Value;
    async fn value(&self, path: &str) -> String;
    /// An HSMSecret in the operator's namespace, for the path of the same name.
    async fn sync(&self, name: &str) -> Value;
    async fn await_value(&self, name: &str, value: &str);
    /// Changes with every write to the Secret.
    async fn secret_revision(&self, name: &str) -> Value;
    /// Waits until the pool's own Secret and its status hold all that the manager knows.
    async fn await_saved(&self);
    /// The process id of a token's agent.
    fn agent(&self, serial: &str) -> Option<u32>;
    async fn event_reasons(&self) -> Vec<String>;
    async fn await_event(&self, reason: &str);
}

impl PoolSteps for Fixture {
    async fn await_pool(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let status = self.get(&self.pool()).await.unwrap_or_default()["status"].take();
            if holds(&status) { Ok(status) } else { Err(status.to_string()) }
        })
        .await
    }

    async fn await_member(&self, serial: &str, fields: Value) -> Value {
        let entry = |status: &Value| {
            let tokens = status["tokens"].as_array().into_iter().flatten();
            let fits = |token: &&Value| {
                fields.as_object().unwrap().iter().all(|(name, value)| token[name] == *value)
            };
            tokens.filter(|token| token["serial"] == serial).find(fits).cloned()
        };
        entry(&self.await_pool(&format!("{serial} has {fields}"), |status| entry(status).is_some()).await)
            .unwrap()
    }

    async fn await_state(&self, serial: &str, state: &str) -> Value {
        self.await_member(serial, json!({"state": state})).await
    }

    async fn await_in_sync(&self, serials: &[&str]) {
        for serial in serials {
            self.await_member(serial, json!({"state": "Ready", "inSync": true})).await;
        }
    }

    async fn unplug(&self, serials: &[&str]) {
        serials.iter().for_each(|serial| self.token(serial).unplug());
        for serial in serials {
            // Without a word on syncing, the store has let go of it too.
            self.await_member(serial, json!({"state": "Lost", "inSync": null})).await;
        }
    }

    async fn plug(&self, serials: &[&str]) {
        serials.iter().for_each(|serial| self.token(serial).plug());
        for serial in serials {
            self.await_state(serial, "Ready").await;
        }
    }

    async fn write(&self, path: &str, value: &str) -> Value {
        self.admin.put(path, json!({"k": value})).await.data(201)["copies"].take()
    }

    async fn value(&self, path: &str) -> String {
        self.hsm(&format!("get {path} --key k")).await.text()
    }

    async fn sync(&self, name: &str) -> Value {
        self.hsm_secret(&self.namespace, name, json!({"path": name})).await
    }

    async fn await_value(&self, name: &str, value: &str) {
        self.await_secret(&self.namespace, name, &[("k", value)]).await;
    }

    async fn secret_revision(&self, name: &str) -> Value {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": self.namespace}});
        self.get(&secret).await.unwrap()["metadata"]["resourceVersion"].take()
    }

    async fn await_saved(&self) {
        for (actor, state) in [("state", "Saved"), ("status", "Written")] {
            eventually(&format!("the pool's {actor} is {state}"), async || {
                let actor = self.admin.get(&format!("debug/actors?path=pool/lab-pool/{actor}")).await.body["data"]["root"].take();
                let at_rest = actor["mailboxDepth"] == 0 && actor["nextTimer"].is_null() && actor["busySince"].is_null();
                if at_rest && actor["state"] == state { Ok(()) } else { Err(actor.to_string()) }
            })
            .await;
        }
    }

    fn agent(&self, serial: &str) -> Option<u32> {
        self.operator.children_with(&format!("--serial={serial}")).first().copied()
    }

    async fn event_reasons(&self) -> Vec<String> {
        self.events(&self.namespace, "lab-pool").await.into_iter().filter_map(|event| event.reason).collect()
    }

    async fn await_event(&self, reason: &str) {
        eventually(&format!("an Event {reason}"), async || {
            self.event_reasons().await.iter().any(|found| found == reason)
        })
        .await;
    }
}

/// The `field` of each version of the path, newest first.
async fn history(f: &Fixture, path: &str, field: &str) -> Vec<String> {
    let versions = f.hsm(&format!("history {path} -o json")).await.json()["versions"].take();
    versions.as_array().unwrap().iter().map(|version| version[field].as_str().unwrap().into()).collect()
}

fn signal(process: u32, name: &str) {
    assert!(
        std::process::Command::new("kill")
            .args(["-s", name, &process.to_string()])
            .status()
            .unwrap()
            .success()
    );
}

fn is_running(process: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn assert_mentions(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "no {part:?} in {text}");
}

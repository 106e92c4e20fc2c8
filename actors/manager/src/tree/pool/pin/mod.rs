//! Reads the user's PIN Secret, and again whenever it changes.

use std::{convert::Infallible, time::Duration};

use hsm_crds::reasons;
use hsm_proto::Pin;
use hsm_supervisor::{Child, Context, Outcome, Worker};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::Pool;
use crate::kube::{ApiError, Key, RETRY, request};
use hsm_supervisor::Subscription;

/// For a Secret in a namespace that is not watched.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq)]
pub enum SecretPin {
    #[default]
    NotReadYet,
    /// Why, and what to do.
    Unavailable(String),
    Read(Pin),
}

impl SecretPin {
    pub fn pin(&self) -> Option<&Pin> {
        if let Self::Read(pin) = self { Some(pin) } else { None }
    }
}

pub fn reader(pool: &Pool) -> Child<Infallible> {
    let pool = pool.clone();
    Child::new("pin", move || Reader { pool: pool.clone(), read: None, failures: 0, _inputs: Vec::new() })
        .stop_within(Duration::ZERO)
}

struct Reader {
    pool: Pool,
    /// The Secret, its key and its resourceVersion as last read.
    read: Option<(Key, String, Option<String>)>,
    failures: usize,
    _inputs: Vec<Subscription>,
}

impl Worker for Reader {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let manager = &self.pool.manager;
        self._inputs = vec![self.pool.subscribe_device(cx.waker())];
        let Some(device) = self.pool.device() else { return Ok(()) };
        let Some(reference) = device.spec.pkcs11_settings().pin_secret else {
            self.read = None;
            self.publish(
                SecretPin::Unavailable("the HSMDevice names no PIN; set spec.pkcs11.pinSecret".into()),
                cx,
            );
            return Ok(());
        };
        let secret = Key::new(reference.namespace_or(&manager.settings.namespace), &reference.name);
        self._inputs.push(manager.caches.secrets.subscribe(secret.clone(), cx.waker()));
        let version =
            manager.caches.secrets.get(&secret).and_then(|secret| secret.metadata.resource_version.clone());
        let source = (secret.clone(), reference.key.clone(), version);
        if !manager.settings.watches(&secret.namespace) {
            cx.wake_after("poll", POLL_INTERVAL);
        } else if self.read.as_ref() == Some(&source) {
            return Ok(());
        }
        match self.fetch(&secret, &reference.key).await {
            Ok(pin) => {
                (self.read, self.failures) = (Some(source), 0);
                self.publish(pin, cx);
            }
            Err(error) => {
                cx.wake_after("retry", RETRY.delay(self.failures));
                self.failures += 1;
                self.publish(
                    SecretPin::Unavailable(format!("cannot read the PIN Secret {secret}: {error}")),
                    cx,
                );
            }
        }
        Ok(())
    }
}

impl Reader {
    async fn fetch(&self, secret: &Key, key: &str) -> Result<SecretPin, ApiError> {
        let api = Api::<Secret>::namespaced(self.pool.manager.client.clone(), &secret.namespace);
        let Some(found) = request(api.get_opt(&secret.name)).await? else {
            return Ok(SecretPin::Unavailable(format!(
                "the PIN Secret {secret} does not exist; create it with the key {key}"
            )));
        };
        let mut values: std::collections::BTreeMap<_, _> = found
            .data
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, hsm_proto::Value::new(value.0)))
            .collect();
        Ok(match values.remove(key).map(|line| Pin::from_line(line.expose())).filter(|pin| !pin.is_empty()) {
            Some(pin) => SecretPin::Read(pin),
            None => SecretPin::Unavailable(format!(
                "the PIN Secret {secret} has nothing under the key {key}; put the PIN there"
            )),
        })
    }

    fn publish(&self, pin: SecretPin, cx: &Context) {
        match &pin {
            SecretPin::Unavailable(problem) => cx.report().troubled(reasons::PIN_UNAVAILABLE, problem),
            _ => cx.report().healthy("Read"),
        }
        self.pool.secret_pin.set(pin);
    }
}
